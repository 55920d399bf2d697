"""The names that the package remwatch exports."""

import pytest

import remwatch
from remwatch.engine import errors


@pytest.mark.parametrize("name", remwatch.__all__)
def test_exported_name_resolves(name):
    assert getattr(remwatch, name).__name__ == name


def test_every_error_class_is_exported():
    error_classes = [
        value for value in vars(errors).values() if isinstance(value, type) and issubclass(value, Exception)
    ]
    assert remwatch.SettingsError in error_classes
    for error_class in error_classes:
        assert getattr(remwatch, error_class.__name__) is error_class
        assert issubclass(error_class, remwatch.InputError)
