"""The state store: the statistics that it maintains, and the number of rows that it needs."""

import io

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv

from remwatch.engine.data.period import Period
from remwatch.engine.errors import LimitExceededError
from remwatch.engine.history.statistic_export import EXPORTED_ROLES, generate_statistics_per_event
from remwatch.engine.inference.fit import fit_period
from remwatch.engine.inference.likelihood import build_likelihood
from remwatch.engine.state.dtypes import PAGE_SIZE
from remwatch.engine.state.store import StateConfig
from remwatch.engine.summation.config import SummationConfig

from histories import SMALL_BUFFERS, build_history, load_dataset, replay_dataset
from reference import Case, Term
from support import (
    build_case_settings,
    generate_basic_case,
    generate_full_case,
    get_row_tuples,
    list_seeds,
    lowercase_if_string,
    run_command,
)

KEY_COLUMN_COUNT = 3  # event, sender and receiver


@pytest.mark.parametrize("seed", list_seeds(60))
def test_statistics_of_every_dyad_match_reference(seed):
    case = generate_full_case(seed, event_count=40)
    dataset = load_dataset(**build_case_settings(case))
    history = replay_dataset(dataset, config=SMALL_BUFFERS, begin=-10, roles=EXPORTED_ROLES)
    groups = case.group_events()
    events = [(group_index, event) for group_index, group in enumerate(groups) for event in group]

    for table, (group_index, event) in zip(generate_statistics_per_event(history), events, strict=True):
        dyads, expected = case.compute_statistics(groups[:group_index], event.time, event.sender)
        expected_dyads = [tuple(map(lowercase_if_string, dyad)) for dyad in dyads]
        assert get_row_tuples(table.select(["sender", "receiver"])) == expected_dyads
        for term, column, expected_column in zip(case.terms, table.columns[KEY_COLUMN_COUNT:], expected.T, strict=True):
            message = f"{term.formula} at {event}"
            np.testing.assert_allclose(column, expected_column, rtol=1e-7, atol=1e-7, err_msg=message)


@pytest.mark.slow
@pytest.mark.parametrize("case_name", ["directed", "undirected", "directed_window_25", "directed_decay_25"])
def test_stats_command_matches_remstats(shared, case_name):
    directory = shared / "reference" / "statistics"
    network, *memory = case_name.split("_")
    expected = csv.read_csv(directory / f"{case_name}.csv")
    formula = " + ".join(expected.column_names[KEY_COLUMN_COUNT:])
    options = ["--model", formula, "--actors", directory / "actors.csv", "--memory", ":".join(memory) or "full"]
    if network == "undirected":
        options.append("--undirected")

    process = run_command(
        "stats", directory / "events.csv", *options, "--begin", 0, "--as-published", "--format", "csv"
    )

    actual = csv.read_csv(io.BytesIO(process.stdout.encode()))
    assert actual.column_names == expected.column_names
    assert actual.select(range(KEY_COLUMN_COUNT)).equals(expected.select(range(KEY_COLUMN_COUNT)))
    actual_statistics = np.array(actual.columns[KEY_COLUMN_COUNT:], float)
    np.testing.assert_allclose(actual_statistics, np.array(expected.columns[KEY_COLUMN_COUNT:], float), atol=1e-6)


@pytest.mark.parametrize("seed", list_seeds(8, fast_count=0))
def test_fit_is_bit_identical_for_any_batch_boundaries(seed):
    case = generate_basic_case(seed, actor_count=60, event_count=1500)
    case.terms = [("recency", None, "none"), ("inertia", None, "std"), ("transitivity", None, "std")]
    period = Period(case.events[1000][0], case.events[-1][0])
    timeline = build_history(case).timeline

    expected = fit_period(timeline, period)
    actual = fit_period(build_history(case, batch_starts=range(len(case.events))).timeline, period)

    assert expected.is_ok
    assert build_likelihood(timeline, period).subsample_spells() is not None
    assert actual.estimates.tolist() == expected.estimates.tolist()
    assert actual.covariance.tolist() == expected.covariance.tolist()


def test_eviction_does_not_change_later_fit():
    case = generate_basic_case(3, actor_count=10, event_count=500, term_count=3)
    timeline = build_history(case, config=SMALL_BUFFERS).timeline
    period = Period(case.events[300][0], case.events[-1][0])
    expected = fit_period(timeline, period)

    timeline.evict_before(period.begin)

    assert timeline.state.log.start > 0
    assert fit_period(timeline, period).estimates.tolist() == expected.estimates.tolist()


def generate_disjoint_events(event_count):
    return [(float(index), f"a{index}", f"b{index}") for index in range(event_count)]


@pytest.mark.slow
def test_dyads_with_equal_values_share_rows_among_many_actors():
    case = generate_basic_case(1, term_count=1)
    case.events = generate_disjoint_events(20_000)
    case.terms = [("inertia", None, "std"), ("transitivity", None, "std")]
    assert build_history(case).timeline.state.row_count <= PAGE_SIZE


def test_dyads_with_decayed_or_expired_values_share_rows_again():
    terms = [Term("inertia", memory="decay:1"), Term("reciprocity", memory="window:10")]
    assert build_history(Case(generate_disjoint_events(5000), terms)).timeline.state.row_count < 200


def test_triadic_term_around_hub_raises_above_dyad_limit():
    neighbors = np.arange(1, 401)
    hub = np.zeros(400, np.int64)
    events = pa.table({"time": np.arange(800.0), "sender": [*neighbors, *hub], "receiver": [*hub, *neighbors]})
    config = SummationConfig(state=StateConfig(max_dyads=10_000))
    with pytest.raises(LimitExceededError, match="More than 10,000 pairs have a history"):
        replay_dataset(load_dataset(events, model="transitivity()"), config=config)
