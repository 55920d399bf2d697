"""Exports the statistics of dyads, at every event or at one time. Fits never use these tables."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from remwatch.engine.data.population import Population
from remwatch.engine.errors import LimitExceededError
from remwatch.engine.history.event_history import EventHistory
from remwatch.engine.model.opcodes import NONE, RECEIVER, SENDER
from remwatch.engine.model.specification import Model
from remwatch.engine.runtime.arrays import Floats, Ints
from remwatch.engine.state.dtypes import PLACEHOLDER_RECEIVER, PROBE, STEP, WAIT
from remwatch.engine.state.risk_set_view import read_risk_set
from remwatch.engine.state.store import StateStore

EXPORTED_ROLES = SENDER, RECEIVER
MAX_EXPORTED_DYADS = 25_000_000


def build_statistics_schema(model: Model) -> pa.Schema:
    """Return the schema of the tables of `generate_statistics_per_event`."""
    key_fields = [("event", pa.int64()), ("sender", pa.string()), ("receiver", pa.string())]
    return pa.schema(key_fields + [(term.label, pa.float64()) for term in model.statistics])


def generate_statistics_per_event(history: EventHistory) -> Iterator[pa.Table]:
    """Yield one table per event in the observation period, with a row per dyad at risk. Events count from 1.

    `history` must have been created with `EXPORTED_ROLES`, so that each dyad has its own state row.
    """
    timeline = history.timeline
    schema = build_statistics_schema(history.model)
    sorter = _DyadSorter(history.actor_index.get_names(), history.model.directed)
    start, stop = timeline.find_spell_range(history.get_observation_period())
    spell_indices = start + np.flatnonzero(timeline.spells[start:stop]["event_count"])
    for spell, risk_set in zip(
        timeline.spells.take(spell_indices), timeline.generate_risk_sets(spell_indices), strict=True
    ):
        rows_at_risk = np.flatnonzero(risk_set.dyad_counts)
        dyads = np.array([risk_set.get_actors(role, rows_at_risk) for role in EXPORTED_ROLES])
        order, name_columns = sorter.sort_dyads(dyads)
        columns = [*name_columns, *risk_set.statistics[:, rows_at_risk[order]]]
        for event_number in spell["first_event"] + 1 + np.arange(spell["event_count"]):
            yield pa.table([np.full(len(order), event_number), *columns], schema=schema)


def compute_statistics_at(
    model: Model, population: Population, events: pa.Table, time: float, all_dyads: bool
) -> pa.Table:
    """Return the statistics at `time`, given the `events` before it, with one row per dyad at risk.

    Without `all_dyads`, only dyads whose actors have interacted are included, and the cost is proportional to their
    number.
    """
    if model.has_baseline and model.terms:
        # The ordinal likelihood evaluates memories and recencies at the time of reading.
        model = replace(model, likelihood="ordinal")
    state, dyads = _replay_state_until(model, population, events, time)
    if all_dyads or model.likelihood == "rate":
        dyads = _list_all_dyads(state)
    dyads, statistics = _read_statistics(state, dyads, time)
    order, name_columns = _DyadSorter(state.actor_index.get_names(), model.directed).sort_dyads(dyads)
    schema = build_statistics_schema(model).set(0, pa.field("time", pa.float64()))
    return pa.table([np.full(len(order), time), *name_columns, *statistics[:, order]], schema=schema)


class _DyadSorter:
    """Sorts dyads by the names of their actors."""

    def __init__(self, actor_names: list[str], directed: bool) -> None:
        order = np.argsort(np.array(actor_names, object), kind="stable")
        self._sorted_names = pa.array([name or None for name in actor_names], pa.string()).take(order)
        self._ranks = np.argsort(order)
        self._directed = directed

    def sort_dyads(self, dyads: Ints) -> tuple[Ints, list[pa.Array]]:
        """Return the permutation that sorts `dyads`, shape (2, n), and the sorted sender and receiver names."""
        ranks = self._ranks[dyads]
        if not self._directed:
            ranks = np.sort(ranks, axis=0)
        order = np.lexsort((ranks[RECEIVER], ranks[SENDER]))
        return order, [self._sorted_names.take(role_ranks[order]) for role_ranks in ranks]


def _replay_state_until(model: Model, population: Population, events: pa.Table, time: float) -> tuple[StateStore, Ints]:
    """Apply the `events` before `time` to a new state store.

    Returns the store, and the dyads with an event in either direction, shape (2, n), sorted by sender.
    """
    history = EventHistory(model, population)
    history.reorder_buffer.add_events(events)
    sorted_events = history.reorder_buffer.release_events(math.inf)
    state = history.timeline.state
    event_steps = state.step_builder.build_event_steps(sorted_events)
    event_steps = event_steps[: event_steps["time"].searchsorted(time)]
    watermark = math.nextafter(time, math.inf)
    steps = state.step_builder.merge_steps(event_steps, sorted_events[: len(event_steps)], watermark, (time, watermark))
    state.apply_steps(steps, keeps_log=False)

    dyads = np.array([event_steps["sender"], event_steps["receiver"]], np.int64)
    dyads = np.hstack([dyads, np.flipud(dyads)]) if model.directed else np.sort(dyads, axis=0)
    return state, np.unique(dyads, axis=1)


def _list_all_dyads(state: StateStore) -> Ints:
    """Return all pairs of present actors, shape (2, n), sorted by sender."""
    senders = state.get_present_actors()
    receivers = np.array([PLACEHOLDER_RECEIVER]) if state.model.likelihood == "rate" else senders
    dyad_count = len(senders) * len(receivers)
    if dyad_count > MAX_EXPORTED_DYADS:
        raise LimitExceededError(
            f"{len(senders):,} actors form {dyad_count:,} pairs; the limit for `all_dyads=True` is "
            f"{MAX_EXPORTED_DYADS:,}."
        )
    dyads = np.array([senders.repeat(len(receivers)), np.tile(receivers, len(senders))])
    if state.model.directed:
        return dyads
    return dyads[:, dyads[SENDER] < dyads[RECEIVER]]


def _read_statistics(state: StateStore, dyads: Ints, time: float) -> tuple[Ints, Floats]:
    """Return those of `dyads` that are at risk at `time`, shape (2, n), and their statistics, shape (statistics, n)."""
    # Under the choice likelihood each sender has its own risk set. Otherwise one step reads all dyads.
    senders = np.unique(dyads[SENDER]) if state.model.likelihood == "choice" else np.zeros(1, np.int64)
    steps = np.zeros(len(senders), STEP)
    steps["time"] = time
    steps["action"] = WAIT
    steps["sender"] = senders
    steps["ends_spell"] = True

    probes = np.zeros(dyads.shape[1], PROBE)
    probes["step"] = len(steps)
    probes["sender"] = dyads[SENDER]
    probes["receiver"] = dyads[RECEIVER]
    marks = state.apply_steps(steps, keeps_log=False, probes=probes)
    marks["end"] = time
    marks["previous_event_time"] = time

    statistics_by_row = np.zeros((len(state.model.statistics), state.row_count))
    for index in range(len(senders)):
        risk_set = read_risk_set(state, state.table, marks[index : index + 1])
        *_, state_rows = risk_set.columns
        statistics_by_row[:, state_rows.astype(np.int64)] = risk_set.statistics
    is_at_risk = probes["row"] != NONE
    return dyads[:, is_at_risk], statistics_by_row[:, probes["row"][is_at_risk]]
