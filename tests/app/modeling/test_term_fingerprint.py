"""Custom terms share a run only if their source and all values that they read are equal."""

import inspect
import math
import os
import subprocess
import sys
from functools import partial, update_wrapper
from math import log

import numpy as np
import pytest

import remwatch
from remwatch.engine.errors import SettingsError
from remwatch.modeling.term_fingerprint import compute_terms_fingerprint

from support import build_table_from_events

EVENTS = build_table_from_events([(1, "a", "b"), (2, "b", "a"), (3, "a", "b")])
RULE = "def rule(event, memory{}):\n    yield event.sender, event.receiver, {}\n"
# Each program defines `rule`, and reads the global VALUE in another way.
PROGRAMS = {
    "global": RULE.format("", "VALUE"),
    "generator expression": RULE.format("", "sum(VALUE for _ in range(2))"),
    "default": RULE.format(", scale=VALUE", "scale"),
    "keyword default": RULE.format(", *, scale=VALUE", "scale"),
    "helper": "def helper(n):\n    return helper(n - 1) if n else VALUE\n" + RULE.format("", "helper(1)"),
    "cached helper": "@functools.cache\ndef helper():\n    return VALUE\n" + RULE.format("", "helper()"),
    "lambda": "helper = [lambda: 1, lambda: 2][VALUE - 1]\n" + RULE.format("", "helper()"),
    "library alias": "helper = [math.log, math.sqrt][VALUE - 1]\n" + RULE.format("", "helper(2)"),
    "partial": "helper = functools.partial(pow, VALUE)\n" + RULE.format("", "helper(2)"),
    "class": "class Config:\n    scale = VALUE\n" + RULE.format("", "Config.scale"),
    "instance": "config = types.SimpleNamespace(scale=VALUE)\n" + RULE.format("", "config.scale"),
    "module": "config = types.ModuleType('config')\nconfig.scale = VALUE\n" + RULE.format("", "config.scale"),
    "set": "NAMES = {'ann', 'ben', 'cem', 'dan', str(VALUE)}\n" + RULE.format("", "event.sender in NAMES"),
    "array": "TABLE = numpy.zeros(5000)\nTABLE[2500] = VALUE\n" + RULE.format("", "TABLE.sum()"),
    "pattern": "PATTERN = re.compile('a' * VALUE)\n" + RULE.format("", "bool(PATTERN.match(event.sender))"),
    "no source": "exec(" + repr(RULE.format("", "%d")) + " % VALUE)\n",
}
PREAMBLE = "import functools, math, os, re, types, numpy, remwatch\nVALUE = int(os.environ['TERM_VALUE'])\n"
PRINT_FINGERPRINTS = """
import pathlib, runpy, sys
from remwatch.modeling.term_fingerprint import compute_terms_fingerprint
for path in sys.argv[1:]:
    print(repr(compute_terms_fingerprint([runpy.run_path(path)["term"]], pathlib.Path(path).read_text())))
"""


def create_term(scale):
    @remwatch.term()
    def scaled(event, memory):
        yield event.sender, event.receiver, scale

    return scaled


def yield_scale(event, memory, scale=1):
    yield event.sender, scale


def get_fingerprint(term):
    return compute_terms_fingerprint([term], None)


@pytest.mark.slow
def test_terms_from_one_factory_get_separate_runs(tmp_path):
    store = tmp_path / "store.duckdb"
    remwatch.load(EVENTS, store)
    runs = [remwatch.stats(store, "scaled()", terms=create_term(scale), at=3).run for scale in (1, 100, 1)]
    assert runs == [1, 2, 1]


@pytest.mark.slow
def test_fingerprint_depends_on_values_and_not_on_process(tmp_path):
    paths = [tmp_path / f"terms_{index}.py" for index in range(len(PROGRAMS))]
    for path, program in zip(paths, PROGRAMS.values(), strict=True):
        path.write_text(f"{PREAMBLE}{program}term = remwatch.term()(rule)\n")

    def compute_fingerprints(value, hash_seed):
        environment = os.environ | {"TERM_VALUE": str(value), "PYTHONHASHSEED": str(hash_seed)}
        output = subprocess.check_output([sys.executable, "-c", PRINT_FINGERPRINTS, *paths], env=environment, text=True)
        return dict(zip(PROGRAMS, output.splitlines(), strict=True))

    first = compute_fingerprints(value=1, hash_seed=1)
    assert compute_fingerprints(value=1, hash_seed=2) == first
    assert not compute_fingerprints(value=2, hash_seed=1).items() & first.items()


def test_fingerprint_covers_partial_arguments_and_role():
    def create_partial_term(scale):
        return remwatch.term("sender")(update_wrapper(partial(yield_scale, scale=scale), yield_scale))

    terms = [create_partial_term(1), create_partial_term(2)]
    terms += [remwatch.term(role)(yield_scale) for role in ("sender", "receiver")]
    assert len(set(map(get_fingerprint, terms))) == len(terms)
    assert get_fingerprint(create_partial_term(1)) == get_fingerprint(terms[0])


def test_fingerprint_of_self_contained_rule_is_its_source():
    @remwatch.term(of="sender")
    def activity(event, memory, half_life=24 * 3600, cap=math.inf):
        yield event.sender, min(cap, math.exp(-log(2) * event.time / half_life) + np.log1p(event.weight))

    assert get_fingerprint(activity) == inspect.getsource(activity.update_function)


def test_fingerprint_ignores_reference_to_own_term():
    @remwatch.term()
    def recursive(event, memory):
        yield event.sender, event.receiver, len(recursive.name)

    assert get_fingerprint(recursive) == inspect.getsource(recursive.update_function)


def test_fingerprint_of_self_contained_file_is_its_source():
    term = create_term(100)
    file_text = "import math\nimport remwatch\nSCALE = math.sqrt(2)\n"
    assert compute_terms_fingerprint([term], file_text) == file_text + inspect.getsource(term.update_function)


@pytest.mark.parametrize(
    ("terms", "message"),
    [([create_term(1), create_term(2)], "two different terms called 'scaled'"), ([create_term(1), log], "not marked")],
)
def test_term_that_would_be_dropped_is_refused(terms, message):
    with pytest.raises(SettingsError, match=message):
        remwatch.fit(EVENTS, "scaled()", terms=terms)
