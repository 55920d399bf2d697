import copy
import pickle
from datetime import timedelta
from fractions import Fraction

import cloudpickle
import pytest

from remwatch.engine.data.durations import DurationWithUnit, parse_duration

COPY_FUNCTIONS = {
    "pickle": lambda value: pickle.loads(pickle.dumps(value)),
    "cloudpickle": lambda value: pickle.loads(cloudpickle.dumps(value)),
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
}


@pytest.mark.parametrize("copy_function", COPY_FUNCTIONS.values(), ids=COPY_FUNCTIONS)
@pytest.mark.parametrize(
    ("text", "seconds", "expected_text"),
    [("6h", "21600", "6 h"), ("1/3 s", "1/3", "1/3 s"), ("1.5D", "129600", "1.5 d")],
)
def test_copy_of_duration_keeps_value_and_unit(copy_function, text, seconds, expected_text):
    duration = copy_function(parse_duration(text))
    assert isinstance(duration, DurationWithUnit)
    assert duration == Fraction(seconds)
    assert str(duration) == seconds
    assert duration.text == expected_text


def test_duration_with_unit_compares_with_floats():
    assert parse_duration("6h") == 21600.0
    assert parse_duration("6h") < 21600.5


@pytest.mark.parametrize(("value", "expected"), [("0.1", "1/10"), (3, "3"), (timedelta(minutes=2), "120")])
def test_duration_without_unit_is_exact_fraction(value, expected):
    duration = parse_duration(value)
    assert type(duration) is Fraction
    assert duration == Fraction(expected)
