"""Offsets, categorical variables, event types and custom terms."""

import runpy
from functools import partial

import numpy as np
import pyarrow as pa
import pytest

import remwatch

import reference
from reference import Term
from support import (
    build_case_settings,
    build_table_from_events,
    generate_basic_case,
    run_command,
    watch_until_end,
    write_events,
)

CUSTOM_TERMS_SOURCE = """
import remwatch

@remwatch.term()
def contacts(event, memory):
    dyad = event.sender, event.receiver
    memory[dyad] = memory.get(dyad, 0) + 1
    yield *dyad, memory[dyad]

@remwatch.term(of="receiver")
def popularity(event, memory):
    memory[event.receiver] = memory.get(event.receiver, 0) + 1
    yield event.receiver, memory[event.receiver]
"""


@pytest.mark.parametrize("seed", [3, 7])
def test_offset_is_term_with_coefficient_one(seed):
    estimated_term = Term("send", "age", "std")
    offset_term = Term("inertia", scaling="log")
    offset_formula = f"offset({offset_term.formula})"
    case = generate_basic_case(seed, event_count=200)
    case.terms = [estimated_term, offset_term]
    settings = build_case_settings(case)

    table = remwatch.fit(**settings | {"model": f"{offset_formula} + {estimated_term.formula}"}).table

    parameters = np.append(table["estimate"], 1)
    log_likelihood, gradient, information = reference.evaluate_likelihood(
        case.likelihood, case.compute_spells(), parameters
    )
    estimated = slice(len(table))
    covariance = np.linalg.inv(information[estimated, estimated])
    np.testing.assert_allclose(gradient[estimated], 0, atol=1e-5)
    np.testing.assert_allclose(table["se"], np.sqrt(covariance.diagonal()), rtol=1e-4)
    assert table["loglik"][0].as_py() == pytest.approx(log_likelihood)
    if case.likelihood == "interval":
        null_table = remwatch.fit(**settings | {"model": offset_formula}).table
        assert table["null_deviance"][0].as_py() == pytest.approx(null_table["deviance"][0].as_py())


def test_categorical_attribute_equals_explicit_indicators():
    settings = build_case_settings(generate_basic_case(3, event_count=200))
    teams = np.array(settings["actors"]["team"])
    settings["actors"] = settings["actors"].append_column("y", [teams == "y"]).append_column("z", [teams == "z"])

    actual = remwatch.fit(**settings | {"model": "send('team')"}).table
    expected = remwatch.fit(**settings | {"model": "send('y') + send('z')"}).table

    assert actual["effect"].to_pylist() == ["baseline", "send('team', level='y')", "send('team', level='z')"]
    for column in ("estimate", "se", "loglik"):
        np.testing.assert_allclose(actual[column], expected[column])


def test_numeric_column_with_typo_raises():
    actors = pa.table({"actor": list("abc"), "age": ["41", "2g", "35"]})
    with pytest.raises(remwatch.InputError, match="must be a number, but is '2g' for actor 'b'"):
        remwatch.fit(build_table_from_events([(1, "a", "b"), (2, "b", "c")]), "send('age')", actors=actors)


def test_attributes_change_at_row_times():
    actors = pa.table({"name": list("aabc"), "time": [0, 2, 0, 0], "age": [1, 5, 2, 3]})
    events = build_table_from_events([(1, "a", "b"), (2, "b", "c")])
    statistics = remwatch.stats(events, "send('age')", actors=actors, begin=0).read_all()
    assert statistics["send('age')"].to_pylist() == [1, 1, 2, 2, 3, 3, 5, 5, 2, 2, 3, 3]
    with pytest.raises(remwatch.InputError, match="no 'age' for 'a', 'b', 'c'"):
        remwatch.fit(events, "send('age')", actors=actors, begin=-1)


def test_unknown_event_type_raises():
    with pytest.raises(remwatch.InputError, match=r"No event has the type 'cal'\. Did you mean 'call'"):
        remwatch.fit(
            build_table_from_events([(1, "a", "b", 1, "call"), (2, "b", "a", 1, "mail")]), "inertia(type='cal')"
        )


def test_spelling_variants_of_event_type_raise():
    with pytest.raises(remwatch.InputError, match="the types 'call' and 'Call'"):
        remwatch.fit(
            build_table_from_events([(1, "a", "b", 1, "call"), (2, "b", "a", 1, "Call")]), "inertia(type='call')"
        )


@pytest.mark.parametrize("likelihood", ["interval", "choice"])
@pytest.mark.slow
def test_custom_terms_match_equivalent_built_in_terms(tmp_path, likelihood):
    terms_path = tmp_path / "custom_terms.py"
    terms_path.write_text(CUSTOM_TERMS_SOURCE)
    namespace = runpy.run_path(terms_path)
    events = write_events(tmp_path / "events.csv", generate_basic_case(1, event_count=400).events)
    custom_formula = "contacts(scaling='log') + popularity(scaling='std')"
    built_in_formula = "inertia(scaling='log') + indegree_receiver(scaling='std')"
    settings = {"width": 200, "likelihood": likelihood}
    expected = remwatch.windows(events, built_in_formula, **settings).table["estimate"]

    terms = [namespace["contacts"], namespace["popularity"]]
    windows = remwatch.windows(events, custom_formula, terms=terms, **settings).table
    np.testing.assert_allclose(windows["estimate"], expected, rtol=1e-6)

    updates = watch_until_end(events, model=custom_formula, terms=terms_path, store=tmp_path / "s.duckdb", **settings)
    estimates = pa.concat_tables(update.estimates for update in updates)
    np.testing.assert_allclose(estimates["estimate"], expected, rtol=1e-6)

    process = run_command("check", events, "--terms", terms_path, "--model", custom_formula, "--likelihood", likelihood)
    assert "distinct dyads" in process.stdout


def test_custom_term_from_partial_or_callable_object_has_name():
    def has_contact(event, memory, value):
        """Pairs that have interacted do so again."""
        yield event.sender, event.receiver, value

    class HasContact:
        def __call__(self, event, memory):
            yield event.sender, event.receiver, 1

    from_partial = remwatch.term()(partial(has_contact, value=1))
    from_object = remwatch.term()(HasContact())

    assert from_partial.meaning == "Pairs that have interacted do so again."
    events = build_table_from_events(generate_basic_case(1, actor_count=12, event_count=100).events)
    expected = remwatch.fit(events, "inertia(unique=TRUE)").table["estimate"]
    for formula, term in (("has_contact()", from_partial), ("HasContact()", from_object)):
        np.testing.assert_allclose(remwatch.fit(events, formula, terms=term).table["estimate"], expected, rtol=1e-6)


def test_custom_term_with_malformed_change_raises():
    @remwatch.term()
    def broken(event, memory):
        yield event.sender, 1

    with pytest.raises(remwatch.InputError, match=r"custom term broken failed on Event\(time=1.0.*expected 2 ids"):
        remwatch.fit(build_table_from_events([(1, "a", "b"), (2, "b", "a")]), "broken()", terms=broken)


@pytest.mark.slow
def test_effects_command_finds_effect_by_remstats_name():
    output = run_command("effects", "psABBA").stdout
    assert output.startswith("immediate_return: ")
    assert "relevent: PSAB-BA" in output
