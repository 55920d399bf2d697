"""Simulation of events from a model with time-varying parameters, using the same state store as estimation."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from remwatch.engine.data.events import build_event_table
from remwatch.engine.data.population import Population
from remwatch.engine.errors import SettingsError
from remwatch.engine.model.opcodes import NONE, SENDER
from remwatch.engine.model.specification import Model
from remwatch.engine.runtime.arrays import Floats, Records
from remwatch.engine.state.dtypes import EVENT, PLACEHOLDER_RECEIVER, STEP, WAIT
from remwatch.engine.state.risk_set_view import read_risk_set
from remwatch.engine.state.store import StateStore

# Maps the previous event's time and the next event's number (from 1) to the parameters, in `Model.effects` order.
ParameterFunction = Callable[[float, int], Floats]

_MAX_LOG_WAITING_TIME = 700  # `math.exp` overflows above 709


class DyadDraw(NamedTuple):
    """A dyad drawn in proportion to its rate. Both actor indices are `NONE` if no dyad is at risk."""

    log_total_rate: float  # of the risk set, without the baseline
    sender: int
    receiver: int


class _SimulatedEvent(NamedTuple):
    time: float
    sender: int
    receiver: int


class Simulator:
    """A state store from whose current risk set dyads can be drawn.

    Attributes:
        state: The state store.
        next_change_time: A lower bound on the time of the next exogenous change (of a table or a calendar effect).
    """

    def __init__(self, model: Model, population: Population) -> None:
        self.state = StateStore(model, population, separating_roles=[SENDER])
        self.next_change_time = -math.inf
        self._last_event_time = 0.0
        self._current_spell = self.state.initial_mark  # an array of one record

    @property
    def rows_per_draw(self) -> int:
        """The number of rows of statistics that a draw currently reads."""
        return max(int(self._current_spell["row_count"][0]), 1)

    def apply_steps(self, steps: Records) -> None:
        """Advance the state store by `steps`."""
        self._current_spell = self.state.apply_steps(steps, keeps_log=False)[-1:]
        event_times = steps["time"][steps["action"] == EVENT]
        if len(event_times) > 0:
            self._last_event_time = event_times[-1]

    def apply_changes_until(self, time: float, begin: float) -> None:
        """Apply the exogenous changes up to and including `time`, for a history that starts at `begin`."""
        if self.next_change_time > time:
            return
        schedule = self.state.step_builder
        self.apply_steps(schedule.pop_exogenous_steps(math.nextafter(time, math.inf), (begin, math.inf)))
        self.next_change_time = schedule.get_next_change_time()

    def apply_events(self, event_steps: Records, event_types: list[str | None]) -> None:
        """Apply `event_steps`, which share one timestamp. Custom terms receive `event_types`, one per step."""
        schedule = self.state.step_builder
        if schedule.has_custom_terms:
            names = np.array(self.state.actor_index.get_names())
            senders = names[event_steps["sender"]]
            receivers = names[event_steps["receiver"]]
            events = build_event_table(sender=senders, receiver=receivers, type=event_types)
            event_steps = schedule.insert_custom_term_steps(event_steps, events)
        self.apply_steps(event_steps)

    def draw_dyad(self, time: float, coefficients: Floats, rng: np.random.Generator, sender: int = 0) -> DyadDraw:
        """Draw the dyad of an event at `time`, given the `coefficients` of the terms.

        Under the choice likelihood, only the dyads of `sender` are at risk. Under the rate likelihood, the result's
        receiver is a placeholder.
        """
        state = self.state
        if state.model.reads_at_event:
            self._current_spell = state.apply_steps(_build_step(time, WAIT, sender), keeps_log=False)[:1]
        self._current_spell["end"] = time
        self._current_spell["previous_event_time"] = self._last_event_time
        risk_set = read_risk_set(state, state.table, self._current_spell)
        return DyadDraw(*risk_set.draw_dyad(coefficients, rng))


def simulate_events(
    model: Model,
    population: Population,
    get_parameters: ParameterFunction,
    event_count: int,
    begin: float,
    rng: np.random.Generator,
) -> Iterator[tuple[float, str, str]]:
    """Yield the time, sender and receiver of `event_count` events after `begin`.

    Rates are constant between events and exogenous changes (Butts 2008). If the likelihood has no baseline, events are
    one time unit apart, and the actor that it does not model is drawn uniformly.

    Raises:
        SettingsError: The risk set is empty, or the rates are so high that time no longer advances.
    """
    simulator = Simulator(model, population)
    event_types = simulator.state.layout.event_types
    step = _build_step(begin, EVENT, sender=0)
    step["value"] = 1.0
    step["is_outcome"] = True
    step["code"] = event_types.index(model.outcome) if model.outcome in event_types else NONE

    draw_event = _draw_timed_event if model.has_baseline else _draw_ordinal_event
    names = simulator.state.actor_index.get_names()
    simulator.apply_changes_until(begin, begin)
    time = begin
    for event_number in range(1, event_count + 1):
        event = draw_event(simulator, time, get_parameters(time, event_number), begin, rng)
        if event.sender == NONE:
            raise SettingsError(f"No dyad is at risk for event {event_number:,}.")
        if event.time <= time or math.isnan(event.time):
            raise SettingsError(f"The rates explode at event {event_number:,}. Use smaller effects, or scaling='log'.")
        time = event.time
        step["time"] = time
        step["sender"] = event.sender
        step["receiver"] = event.receiver
        simulator.apply_events(step, [model.outcome])
        if max(event.sender, event.receiver) >= len(names):
            names = simulator.state.actor_index.get_names()
        yield time, names[event.sender], names[event.receiver]


def _draw_timed_event(
    simulator: Simulator, time: float, parameters: Floats, begin: float, rng: np.random.Generator
) -> _SimulatedEvent:
    """Draw the first event after `time`, with an exponential waiting time."""
    baseline = parameters[0]
    coefficients = parameters[1:]
    while True:
        draw = simulator.draw_dyad(time, coefficients, rng)
        log_mean_waiting_time = min(-baseline - draw.log_total_rate, _MAX_LOG_WAITING_TIME)
        time += rng.standard_exponential() * math.exp(log_mean_waiting_time)
        stays_empty = draw.sender == NONE and not simulator.state.step_builder.has_pending_risk_set_changes
        if time < simulator.next_change_time or stays_empty:
            return _SimulatedEvent(time, draw.sender, draw.receiver)
        # The rates change first. Exponential waiting times are memoryless, so the draw restarts at the change.
        time = simulator.next_change_time
        simulator.apply_changes_until(time, begin)


def _draw_ordinal_event(
    simulator: Simulator, previous_time: float, coefficients: Floats, begin: float, rng: np.random.Generator
) -> _SimulatedEvent:
    """Draw the event one time unit after `previous_time`, for a likelihood without a baseline."""
    time = previous_time + 1
    simulator.apply_changes_until(time, begin)
    state = simulator.state
    no_event = _SimulatedEvent(time, NONE, NONE)

    if state.model.likelihood == "choice":
        for sender in rng.permutation(state.get_present_actors()).tolist():
            draw = simulator.draw_dyad(time, coefficients, rng, sender)
            if draw.sender != NONE:
                return _SimulatedEvent(time, draw.sender, draw.receiver)
        return no_event

    draw = simulator.draw_dyad(time, coefficients, rng)
    if state.model.likelihood != "rate":
        return _SimulatedEvent(time, draw.sender, draw.receiver)
    receivers = np.setdiff1d(state.get_present_actors(), [draw.sender, PLACEHOLDER_RECEIVER])
    if len(receivers) == 0:
        return no_event
    return _SimulatedEvent(time, draw.sender, int(rng.choice(receivers)))


def _build_step(time: float, action: int, sender: int) -> Records:
    step = np.zeros(1, STEP)
    step["time"] = time
    step["action"] = action
    step["sender"] = sender
    step["ends_spell"] = True
    return step
