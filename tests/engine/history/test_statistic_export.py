"""The export of dyad statistics at one time."""

from dataclasses import replace

import numpy as np
import pytest

import remwatch
from remwatch.engine.errors import LimitExceededError

from support import (
    build_case_settings,
    build_table_from_events,
    generate_full_case,
    get_row_tuples,
    list_seeds,
    lowercase_if_string,
)


@pytest.mark.parametrize("seed", list_seeds(40))
def test_statistics_at_time_match_reference(seed):
    case = generate_full_case(seed, event_count=40)
    settings = build_case_settings(case)
    time = case.events[len(case.events) * 2 // 3][0]
    if seed // 10 % 2:
        time += 0.1  # between two events
    all_dyads_table = remwatch.stats(at=time, all_dyads=True, **settings).table
    default_table = remwatch.stats(at=time, all_dyads=False, **settings).table

    # Time-dependent statistics are evaluated at `time`, as under the likelihoods without a baseline.
    case = replace(case, likelihood=case.likelihood.replace("interval", "ordinal"), as_published=False)
    earlier_groups = [tie_group for tie_group in case.group_events() if tie_group[0].time < time]
    senders = sorted({event[1] for event in case.events} | set("abcdef")) if case.likelihood == "choice" else [None]
    risk_sets = [case.compute_statistics(earlier_groups, time, sender) for sender in senders]
    expected = {
        tuple(map(lowercase_if_string, dyad)): row
        for dyads, rows in risk_sets
        for dyad, row in zip(dyads, rows, strict=False)
    }
    interacted_dyads = {
        tuple(map(lowercase_if_string, pair))
        for tie_group in earlier_groups
        for event in tie_group
        for pair in (event[1:3], event[2:0:-1])
    }
    if case.network == "two-mode":
        interacted_dyads = {
            tuple(map(lowercase_if_string, event[1:3])) for tie_group in earlier_groups for event in tie_group
        }

    assert get_row_tuples(all_dyads_table.select(["sender", "receiver"])) == list(expected)
    np.testing.assert_allclose(np.array(all_dyads_table.columns[3:]).T, list(expected.values()), rtol=1e-7, atol=1e-7)
    assert get_row_tuples(default_table) == [
        row for row in get_row_tuples(all_dyads_table) if row[1:3] in interacted_dyads or case.likelihood == "rate"
    ]


@pytest.mark.slow
def test_statistics_of_large_network_include_only_dyads_with_events():
    events = build_table_from_events([(float(index), f"a{index}", f"b{index}") for index in range(10_000)])
    table = remwatch.stats(events, "inertia() + reciprocity()", at=9000).table
    assert len(table) == 2 * 9000
    assert get_row_tuples(table.take([0, 9000])) == [(9000, "a0", "b0", 1, 0), (9000, "b0", "a0", 0, 1)]
    with pytest.raises(
        LimitExceededError, match="20,000 actors form 400,000,000 pairs; the limit for `all_dyads=True`"
    ):
        remwatch.stats(events, "inertia()", at=9000, all_dyads=True)
    with pytest.raises(remwatch.InputError, match="before the first event"):
        remwatch.stats(events, "inertia()", at=-1)
