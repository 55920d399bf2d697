"""The examples in the docstrings of the public API."""

import doctest

import pytest

import remwatch

# The example of `simulation_study` simulates eight histories, which the manual's own example also does.
NAMES_WITH_EXAMPLES = [
    name for name in remwatch.__all__ if ">>>" in getattr(remwatch, name).__doc__ and name != "simulation_study"
]


@pytest.mark.parametrize("name", NAMES_WITH_EXAMPLES)
def test_docstring_example_gives_its_stated_output(name):
    docstring = getattr(remwatch, name).__doc__
    example = doctest.DocTestParser().get_doctest(docstring, {"remwatch": remwatch}, name, None, None)
    result = doctest.DocTestRunner().run(example)
    assert result.attempted > 0
    assert result.failed == 0
