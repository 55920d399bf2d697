"""Checks of the covariate tables and custom terms against the formula and the events."""

from functools import partial

import numpy as np
import pyarrow as pa
import pytest

import remwatch

from support import build_table_from_events, generate_events, watch_until_end

EVENTS = build_table_from_events(generate_events(np.random.default_rng(1), list("abcd"), 50))
DYADS = pa.table({"sender": ["a", "b"], "receiver": ["b", "c"], "distance": [1, 2]})
DYADS_WARNING = "Not using `dyads`: the formula has no tie() term for any of its columns ('distance')."
TERMS_WARNING = "Not using `terms`: the formula has none of these terms ('has_sent')."


@remwatch.term(of="sender")
def has_sent(event, memory):
    yield event.sender, 1


def run_simulation(model, **settings):
    remwatch.simulate(model=model, parameters=[0, 0], actors=pa.table({"actor": [*"abcd"]}), events=5, **settings)


COMMANDS = {
    "stats": partial(remwatch.stats, EVENTS, at=1000),
    "simulate": run_simulation,
    "watch": lambda model, **settings: watch_until_end(EVENTS, model=model, width=1000, **settings),
}


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("inertia()", [DYADS_WARNING, TERMS_WARNING]),
        ("tie('distance')", [TERMS_WARNING]),
        ("inertia():has_sent()", [DYADS_WARNING]),
        ("has_sent() + offset(tie('distance'))", []),
    ],
)
def test_unused_inputs_are_logged_once(command, model, expected, caplog):
    COMMANDS[command](model, dyads=DYADS, terms=has_sent)
    assert [message for message in caplog.messages if message.startswith("Not using")] == expected


@pytest.mark.parametrize("year", [1900, 2025])
def test_year_in_actor_table_is_refused_for_events_with_dates(year):
    events = build_table_from_events([("2025-03-01 10:00", "a", "b"), ("2025-03-02 10:00", "b", "a")])
    actors = pa.table({"actor": ["a", "b"], "joined": [None, year]})
    with pytest.raises(remwatch.DataError, match=f"actor table has the time {year}, which looks like .* a year"):
        remwatch.fit(events, "inertia()", actors=actors)
