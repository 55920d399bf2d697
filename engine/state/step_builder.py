"""Build the steps of the state store from events, covariate tables, calendars and custom terms."""

import hashlib
import math
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from remwatch.engine.data.interval_sets import SECONDS_PER_WEEK, WeeklySchedule, contains_times
from remwatch.engine.data.population import DyadTable, Population
from remwatch.engine.errors import DataError
from remwatch.engine.model.custom_terms import Event, compute_custom_changes
from remwatch.engine.model.effects import Family
from remwatch.engine.model.opcodes import NONE, RECEIVER, SENDER
from remwatch.engine.model.specification import Model
from remwatch.engine.runtime.arrays import Floats, Records
from remwatch.engine.state.actor_classes import parse_covariate
from remwatch.engine.state.actor_index import EARLIEST_FINITE_TIME, ActorIndex
from remwatch.engine.state.dtypes import EVENT, SET_VALUE, STEP
from remwatch.engine.state.layout import Layout


class _Assignment(NamedTuple):
    """The fields of a SET_VALUE step. An actor that the value does not depend on is 0."""

    time: float
    code: int  # the value index
    sender: int
    receiver: int
    value: float


class StepBuilder:
    """Build STEP arrays in time order. Each exogenous change is returned once.

    Within a timestamp, exogenous changes come first, then the events, and then the changes made by custom terms.
    """

    def __init__(self, model: Model, population: Population, layout: Layout) -> None:
        self.actor_index = ActorIndex(model, population)
        self.has_custom_terms = any(factor.effect.update_function for factor in model.factors)
        self._model = model
        self._event_types = layout.event_types
        self._value_indices = layout.exogenous_value_indices
        self._custom_term_states: dict[int, dict[Any, Any]] = {index: {} for index in self._value_indices}
        self._calendar_time: float | None = None  # up to which calendar steps have been built
        actor_steps = self.actor_index.build_initial_steps()
        self._pending_covariate_steps = self._build_covariate_steps(population.dyads)
        covariate_steps = self._pop_covariate_steps(EARLIEST_FINITE_TIME)
        self.initial_steps = np.concatenate([actor_steps, covariate_steps], dtype=STEP)

    def merge_steps(
        self, steps: Records, events: pa.Table, until: float, calendar_period: tuple[float, float]
    ) -> Records:
        """Merge `steps`, the steps of `events`, with those of custom terms and the exogenous changes before `until`.

        A calendar repeats forever, so its changes are limited to `calendar_period`.
        """
        changes = self.pop_exogenous_steps(until, calendar_period)
        steps = self.insert_custom_term_steps(steps, events)
        if len(changes) == 0:
            return steps
        return np.insert(steps, steps["time"].searchsorted(changes["time"]), changes)

    def pop_exogenous_steps(self, until: float, calendar_period: tuple[float, float]) -> Records:
        """Return the steps of the pending exogenous changes before `until`; for calendars, within `calendar_period`."""
        calendar_begin, calendar_end = calendar_period
        calendar_steps = self._pop_calendar_steps(calendar_begin, min(calendar_end, until))
        actor_steps = self.actor_index.pop_steps_before(until)
        steps = np.concatenate([actor_steps, self._pop_covariate_steps(until), *calendar_steps], dtype=STEP)
        steps = steps[steps["time"].argsort(kind="stable")]
        steps["ends_spell"] = np.diff(steps["time"], prepend=math.nan) != 0
        return steps

    @property
    def has_pending_risk_set_changes(self) -> bool:
        """Whether the actor table or the list of allowed dyads has changes that are still pending."""
        return self.actor_index.next_change_time < math.inf

    def get_next_change_time(self) -> float:
        """Return the time of the first pending exogenous change, or infinity."""
        times = [self.actor_index.next_change_time, *self._pending_covariate_steps["time"][:1]]
        if self._calendar_time is not None:
            for calendar in self._get_calendars().values():
                bounds = calendar.get_bounds(self._calendar_time, self._calendar_time + SECONDS_PER_WEEK)
                times += bounds[bounds >= self._calendar_time][:1].tolist()
        return float(min(times))

    def insert_custom_term_steps(self, steps: Records, events: pa.Table) -> Records:
        """Return `steps`, the steps of `events`, with the changes of custom terms inserted after each timestamp."""
        if not self.has_custom_terms:
            return steps
        custom_effects = {
            index: factor.effect for index, factor in enumerate(self._model.factors) if factor.effect.update_function
        }
        event_fields = zip(
            steps["time"].tolist(),
            events["sender"].to_pylist(),
            events["receiver"].to_pylist(),
            steps["value"].tolist(),
            events["type"].to_pylist(),
            strict=True,
        )
        event_indices = []
        assignments = []
        for event_index, fields in enumerate(event_fields):
            event = Event(*fields)
            for factor_index, effect in custom_effects.items():
                scope = effect.parts[0].scope
                for names, value in compute_custom_changes(effect, event, self._custom_term_states[factor_index]):
                    if scope in (SENDER, RECEIVER):
                        [name] = names
                        sender = self.actor_index.register_actor(name, scope)
                        receiver = 0
                    else:
                        sender, receiver = self._register_dyad(*names)
                        if sender == receiver:
                            continue
                    event_indices.append(event_index)
                    value_index = self._value_indices[factor_index]
                    assignments.append(_Assignment(event.time, value_index, sender, receiver, value))
        spell_starts = np.append(np.flatnonzero(steps["ends_spell"]), len(steps))
        positions = spell_starts[spell_starts.searchsorted(event_indices, "right")]
        return np.insert(steps, positions, _build_assignment_steps(assignments))

    def build_event_steps(self, events: pa.Table, next_time: float = math.inf) -> Records:
        """Return a step for each of `events`, which are sorted and not excluded. The next event is at `next_time`."""
        model = self._model
        times = events["time"].to_numpy()
        steps = np.zeros(len(events), STEP)
        steps["action"] = EVENT
        steps["value"] = events["weight"].fill_null(1.0).to_numpy()
        steps["time"] = _spread_ties(times, next_time) if model.ties == "spread" else times
        steps["sender"], steps["receiver"] = self.actor_index.encode_actors(events)
        if model.ties == "together":
            steps["ends_spell"] = np.diff(times, prepend=math.nan) != 0
        else:
            steps["ends_spell"] = True
        if self._event_types:
            steps["code"] = pc.index_in(events["type"], pa.array(self._event_types)).fill_null(NONE).to_numpy()
        if model.outcome is None:
            steps["is_outcome"] = True
        else:
            steps["is_outcome"] = pc.equal(events["type"], model.outcome).fill_null(False).to_numpy()
        if model.cluster == "message":
            # Without an id, a message is the events of one timestamp and, in a directed network, of one sender.
            rows = zip(events["message_id"].to_pylist(), times.tolist(), events["sender"].to_pylist(), strict=True)
            steps["message"] = [
                _hash_message(message_id or (time, sender if model.directed else ""))
                for message_id, time, sender in rows
            ]
        return steps

    def _register_dyad(self, sender: str, receiver: str) -> tuple[int, int]:
        return self.actor_index.register_actor(sender, SENDER), self.actor_index.register_actor(receiver, RECEIVER)

    def _build_covariate_steps(self, dyads: DyadTable | None) -> Records:
        """Return the steps that set the model's covariates from the table `dyads`, in time order."""
        values: dict[tuple[float, int, int, int], float] = {}
        for factor_index, factor in enumerate(self._model.factors):
            if dyads is None or factor.effect.family is not Family.COVARIATE:
                continue
            for row, text in zip(dyads.rows, dyads.get_column(str(factor.variable)), strict=True):
                sender, receiver = self._register_dyad(row.sender, row.receiver)
                if text is None or sender == receiver:
                    continue
                pair = f"{row.sender!r} and {row.receiver!r}"
                value = parse_covariate(factor, text)
                if value is None:
                    raise DataError(f"In the dyad table, {factor.label} cannot use {text!r} for {pair}.")
                if not self._model.directed and sender > receiver:
                    sender, receiver = receiver, sender
                key = row.time, self._value_indices[factor_index], sender, receiver
                if values.setdefault(key, value) != value:
                    raise DataError(f"The dyad table has two values of {factor.variable!r} for {pair} at one time.")
        return _build_assignment_steps([_Assignment(*key, value) for key, value in sorted(values.items())])

    def _pop_covariate_steps(self, until: float) -> Records:
        steps = self._pending_covariate_steps
        due_count = steps["time"].searchsorted(until)
        self._pending_covariate_steps = steps[due_count:]
        return steps[:due_count]

    def _get_calendars(self) -> dict[int, WeeklySchedule]:
        """Return the weekly schedules of the model's calendar terms, by value index."""
        factors = enumerate(self._model.factors)
        return {self._value_indices[index]: factor.hours for index, factor in factors if factor.hours}

    def _pop_calendar_steps(self, begin: float, until: float) -> list[Records]:
        """Return each calendar's pending steps before `until`. The first call also sets the values at `begin`."""
        is_first_call = self._calendar_time is None
        since = begin if self._calendar_time is None else self._calendar_time
        if since >= until:
            return []
        self._calendar_time = until
        steps = []
        for value_index, calendar in self._get_calendars().items():
            bounds = calendar.get_bounds(since, until)
            times = np.union1d([since] if is_first_call else [], bounds[(since <= bounds) & (bounds < until)])
            changes = zip(times, contains_times(bounds, times), strict=True)
            assignments = [_Assignment(time, value_index, 0, 0, is_inside) for time, is_inside in changes]
            steps.append(_build_assignment_steps(assignments))
        return steps


def _build_assignment_steps(assignments: list[_Assignment]) -> Records:
    steps = np.zeros(len(assignments), STEP)
    if assignments:
        steps[list(_Assignment._fields)] = assignments
    steps["action"] = SET_VALUE
    steps["value"] += 0.0  # Rows are hashed by their bits, so -0.0 must become 0.0.
    return steps


def _spread_ties(times: Floats, next_time: float) -> Floats:
    """Return the sorted `times` with ties spaced evenly over one time unit, or up to the next timestamp if nearer."""
    distinct_times, first_indices, counts = np.unique(times, return_index=True, return_counts=True)
    spacings = np.minimum(np.diff(distinct_times, append=next_time), 1.0) / counts
    ranks = np.arange(len(times)) - first_indices.repeat(counts)
    return np.asarray(times + ranks * spacings.repeat(counts))


def _hash_message(identity: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(identity).encode(), digest_size=8).digest(), signed=True)
