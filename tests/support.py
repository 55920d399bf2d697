"""Shared test helpers: seeded generators of test cases, and adapters that pass them to remwatch."""

import csv
import io
import os
import subprocess
import sys
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import remwatch
from remwatch.api.monitor import watch_with_config
from remwatch.engine.model.effects import CATALOG, EFFECTS_BY_NAME, Family
from remwatch.monitoring.config import MonitorConfig

from reference import Case, Event, Term

REPOSITORY_ROOT = Path(__file__).parents[1]
REMWATCH_COMMAND = [sys.executable, "-P", str(Path(__file__).with_name("minimal_command.py"))]
COMMAND_TIMEOUT_SECONDS = 240
DEFAULT_CONFIG = MonitorConfig()
WORKPLACE_MODEL = "same('department') + recencyContinue() + inertia(scaling='std') + sp(scaling='std')"
BASIC_EFFECTS = ("send", "difference", "same", "outdegree_sender", "inertia", "reciprocity", "transitivity", "recency")
NETWORK_LIKELIHOOD_PAIRS = [
    *product(["directed", "undirected", "two-mode"], ["interval", "ordinal"]),
    *product(["directed", "two-mode"], ["choice", "rate"]),
]


def skip_or_fail_test(reason):
    """Skip the current test because a prerequisite is missing. In CI, fail it instead."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def list_seeds(count, fast_count=2):
    """Return the seeds below `count` as test parameters. All but the first `fast_count` are marked `slow`."""
    slow_seeds = [pytest.param(seed, marks=pytest.mark.slow) for seed in range(fast_count, count)]
    return [*range(fast_count), *slow_seeds]


def list_applicable_terms(network, has_attributes, likelihood="interval"):
    """Return a term for each applicable effect of the catalog, so that a new effect is tested automatically.

    Calendar effects have their own tests, and dyadic covariates need a table that the caller adds.
    """
    terms = []
    for effect in CATALOG:
        if network not in effect.networks or effect.family in (Family.CALENDAR, Family.COVARIATE):
            continue
        if likelihood == "rate" and not effect.depends_only_on_sender:
            continue
        if effect.attribute is None:
            terms.append(Term(effect.name))
        elif has_attributes:
            terms.append(Term(effect.name, "age" if effect.attribute.is_numeric else "team"))
    return terms


def _choose(rng, options):
    """Return a random element of `options`. Unlike `rng.choice`, this keeps its Python type."""
    return options[rng.integers(len(options))]


def _randomize_arguments(term, network, rng):
    effect = EFFECTS_BY_NAME[term.name]
    scalings = ["none", "std", "log"]
    if effect.proportion_part and (network, term.name) != ("undirected", "inertia"):
        scalings.append("prop")
    term = term._replace(scaling=_choose(rng, scalings))
    if effect.family is Family.COUNT:
        term = term._replace(
            memory=_choose(rng, [None, "window:3", "window:20", "decay:0.5", "decay:15"]),
            unique=_choose(rng, [False, False, True]),
            weighted=_choose(rng, [True, True, False]),
        )
    if term.column is None:
        term = term._replace(type=_choose(rng, [None, None, "call"]))
    return term


def generate_events(rng, actors, event_count, tie_probability=0.3):
    """Return (time, sender, receiver) tuples among `actors` of unequal activity, which often repeat a recent dyad."""
    activity = rng.dirichlet(np.full(len(actors), 2.0))
    time = float(rng.integers(-5, 5))
    events = []
    for _ in range(event_count):
        if rng.random() >= tie_probability:
            time += round(rng.exponential(2.0), 2) + 0.25
        dyad = rng.choice(actors, 2, replace=False, p=activity).tolist()
        if events and rng.random() < 0.3:
            lag = rng.integers(1, min(len(events), 5) + 1)
            _, *recent_dyad = events[-lag]
            dyad = rng.permutation(recent_dyad).tolist()
        events.append((time, *dyad))
    return events


def _generate_attributes(rng, names):
    return {name: {"age": float(rng.integers(20, 60)), "team": "xyz"[index % 3]} for index, name in enumerate(names)}


def generate_basic_case(seed, actor_count=6, event_count=60, term_count=4):
    """Return a case with basic effects and these numbers of actors, events and terms.

    The four lowest bits of `seed` select the direction, the actor table, the likelihood and the timing convention, so
    seeds 0 to 15 cover all combinations.
    """
    rng = np.random.default_rng(seed)
    network = "directed" if seed & 1 else "undirected"
    has_actor_table = bool(seed & 2)
    likelihood = "ordinal" if seed & 4 else "interval"
    as_published = bool(seed & 8)

    names = [f"a{index}" for index in range(actor_count)]
    attributes = _generate_attributes(rng, names)
    candidates = [term for term in list_applicable_terms(network, has_actor_table) if term.name in BASIC_EFFECTS]
    selected_terms = [
        candidates[index]._replace(scaling=_choose(rng, ["none", "std"]))
        for index in rng.permutation(len(candidates))[:term_count]
    ]
    active_names = names[:-1] if has_actor_table else names  # the table also lists an actor without events
    return Case(
        generate_events(rng, active_names, event_count),
        selected_terms,
        network,
        attributes if has_actor_table else None,
        likelihood,
        as_published,
    )


def generate_full_case(seed, event_count=50, term_count=None):
    """Return a case with a random combination of all model features. By default it has every applicable term."""
    rng = np.random.default_rng(seed)
    network, likelihood = NETWORK_LIKELIHOOD_PAIRS[seed % len(NETWORK_LIKELIHOOD_PAIRS)]
    names = list("abcdef")
    bare_events = generate_events(rng, names, event_count)
    if network == "two-mode":
        bare_events = [(time, sender, "ABCD"[ord(receiver) % 4]) for time, sender, receiver in bare_events]
        names += list("ABCD")

    case = Case([], [], network, likelihood=likelihood)
    for event in bare_events:
        weight = rng.choice([0.1, 0.7, 1, 2.5])
        event_type = "call" if rng.random() < 0.6 else "mail"
        case.events.append((*event, weight, event_type))
    if rng.random() < 0.7:
        case.actors = _generate_attributes(rng, names)
    case.ties = _choose(rng, ["together", "together", "spread", "order"])
    case.as_published = rng.random() < 0.2
    if not case.as_published:
        _add_exogenous_changes(case, rng)
    if rng.random() < 0.25:
        extra_dyad = names[-6], names[-1]  # valid in one-mode and two-mode networks
        case.allowed = sorted({Event(*event).dyad for event in case.events} | {extra_dyad})
        case.joins_by_event = not case.actors
    if rng.random() < 0.2 and not case.changes:
        case.joins_by_event = True
    if rng.random() < 0.15:
        case.outcome = "call"
    case.terms = _select_terms(case, term_count, rng)
    return case


def _select_terms(case, term_count, rng):
    """Return `term_count` random terms, or all if it is None. The first one is an interaction."""
    candidates = list_applicable_terms(case.network, bool(case.actors), case.likelihood)
    if case.likelihood == "choice" and term_count:  # a sender's own statistics cancel, so they cannot be estimated
        candidates = [term for term in candidates if not EFFECTS_BY_NAME[term.name].depends_only_on_sender]
    if case.covariates:
        candidates.append(Term("tie", "bond"))
    indices = rng.permutation(len(candidates))[:term_count]
    terms = [_randomize_arguments(candidates[index], case.network, rng) for index in indices]
    interaction = _randomize_arguments(_choose(rng, candidates), case.network, rng)
    terms[0] = terms[0]._replace(interaction=interaction)
    return terms


def _draw_change_times(event_times, count, rng):
    """Return up to `count` distinct times, each exactly at an event or shortly after one."""
    return np.unique(rng.choice(event_times, count) + rng.choice([0, 0.125], count)).tolist()


def _add_exogenous_changes(case, rng):
    event_times = np.array([time for time, *_ in case.events])
    if case.actors and case.ties != "spread" and rng.random() < 0.5:
        add_actor_changes(case, rng)
    if case.likelihood != "rate" and rng.random() < 0.5:
        for time in [-np.inf, *_draw_change_times(event_times, 10, rng)]:
            dyad = Event(*_choose(rng, case.events)).dyad
            case.covariates.append((time, *dyad, rng.integers(4)))
    if rng.random() < 0.3:
        case.periods = [(event_times[3], event_times[15] + 0.1), (event_times[20] - 0.1, event_times[-1] + 5)]
    if rng.random() < 0.3:
        case.longest_gap = 4.125


def add_actor_changes(case, rng):
    """Make actors of `case` leave, return and change attributes, remove absent actors' events, and return `case`."""
    for time in _draw_change_times([time for time, *_ in case.events], 12, rng):
        attributes = {"age": float(rng.integers(20, 60)), "team": str(rng.choice(list("xyw")))}
        actor = str(rng.choice(list(case.actors)))
        leaves = rng.random() >= 0.8
        case.changes.append((time, actor, None if leaves else attributes))

    def has_present_actors(event):
        return set(event.dyad) <= case.get_actors_at(event.time).keys()

    case.events = [event for event in case.events if has_present_actors(Event(*event))]
    return case


def build_table_from_events(events):
    """Build a table from (time, sender, receiver) tuples, which may also have a weight and a type."""
    columns = zip(*events, strict=True)
    return pa.table(dict(zip(Event._fields, columns, strict=False)))


def build_case_settings(case):
    """Return `case` as keyword arguments of `remwatch.fit`.

    Names are lowercased, so that the two modes of a two-mode network share ids.
    """
    return {
        "events": build_table_from_events([tuple(map(lowercase_if_string, event)) for event in case.events]),
        "model": case.formula,
        "actors": _build_table(["actor", "mode", "joined", "left", "age", "team"], _list_actor_rows(case)),
        "dyads": _build_table(["time", "sender", "receiver", "bond"], case.covariates),
        "allowed": _build_table(["sender", "receiver"], case.allowed),
        "observed": _build_table(["begin", "end"], case.periods),
        "longest_gap": case.longest_gap if case.longest_gap < np.inf else None,
        "risk_set": "seen" if case.joins_by_event or not case.actors else None,
        "undirected": not case.directed,
        "two_mode": case.network == "two-mode",
        "likelihood": case.likelihood,
        "as_published": case.as_published,
        "ties": case.ties,
        "outcome": case.outcome,
    }


def _list_actor_rows(case):
    rows = []
    for name, initial_attributes in (case.actors or {}).items():
        mode = 2 if name.isupper() else 1
        changes = [(time, attributes) for time, actor, attributes in case.changes if actor == name]
        for (since, attributes), (until, _) in pairwise([(-np.inf, initial_attributes), *changes, (np.inf, None)]):
            if attributes:
                left = np.nextafter(until, -np.inf) if until < np.inf else until  # the column `left` is inclusive
                rows.append((name, mode, since, left, attributes["age"], attributes["team"]))
    return rows


def _build_table(column_names, rows):
    """Build a table with lowercase text and nulls for infinities, or return None if there are no `rows`."""
    if not rows:
        return None
    columns = {}
    for name, values in zip(column_names, zip(*rows, strict=True), strict=True):
        columns[name] = [None if value in (-np.inf, np.inf) else lowercase_if_string(value) for value in values]
    return pa.table(columns)


def lowercase_if_string(value):
    """Return `value` in lowercase if it is a string, and otherwise unchanged."""
    return value.lower() if isinstance(value, str) else value


def get_row_tuples(table):
    """Return the rows of an Arrow `table` as tuples."""
    return [tuple(row.values()) for row in table.to_pylist()]


def query_column(store, query):
    """Run `query` on `store`, and return the first column of its result as a list."""
    return remwatch.query(store, query)[0].to_pylist()


def query_rows(store, query):
    """Run `query` on `store`, and return its rows as tuples."""
    return get_row_tuples(remwatch.query(store, query))


def write_events(path, events):
    """Write (time, sender, receiver) tuples to the CSV file `path`, and return `path`."""
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("time", "sender", "receiver"), *events])
    return path


def run_command(*arguments, expected_status=0):
    """Run remwatch in a subprocess, assert its exit status and that it printed no traceback, and return the process."""
    command = [*REMWATCH_COMMAND, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, timeout=COMMAND_TIMEOUT_SECONDS)
    assert process.returncode == expected_status, process.stderr
    assert "Traceback" not in process.stderr
    return process


def parse_csv_rows(text):
    """Parse CSV `text` into one dict per row."""
    return list(csv.DictReader(io.StringIO(text)))


def read_stored_results(store):
    """Return the sorted estimates, tests and alerts in `store`, by view name."""
    return {view: remwatch.query(store, f"FROM {view} ORDER BY ALL") for view in ("estimates", "tests", "alerts")}


def read_store_contents(store):
    """Return the sorted results, events and rejected messages in `store`."""
    events = remwatch.query(store, "FROM events ORDER BY ALL")
    rejected = remwatch.query(store, "SELECT * EXCLUDE (topic) FROM rejected ORDER BY ALL")
    return read_stored_results(store), events, rejected


def watch_until_end(source, config=DEFAULT_CONFIG, **settings):
    """Run `remwatch.watch` with `config` until `source` is exhausted, and return all its updates."""
    return list(watch_with_config(config, source, **settings))
