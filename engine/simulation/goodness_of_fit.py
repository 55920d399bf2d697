"""Goodness of fit by simulation: motif counts of the observed events, and of events redrawn from the fitted model."""

import math
from collections.abc import Iterator
from copy import deepcopy
from itertools import pairwise

import numpy as np
import pyarrow as pa

from remwatch.engine.data.population import Population
from remwatch.engine.data.reorder_buffer import ReorderBuffer
from remwatch.engine.history.event_history import EventHistory
from remwatch.engine.inference.diagnostics import MAX_ROWS_READ
from remwatch.engine.model.opcodes import NONE
from remwatch.engine.runtime.arrays import Floats, Ints, Records
from remwatch.engine.simulation.motif_counts import MotifCounter
from remwatch.engine.simulation.simulator import Simulator

MIN_SIMULATED_EVENTS = 100
MAX_SIMULATED_EVENTS = 500


class MotifSimulation:
    """Redraws the dyads of a history's last events at their observed times, given the observed earlier events.

    Args:
        history: The closed history to which the model was fitted.
        population: The population of `history`.
        events: All events that were added to `history`.
        fitted_event_indices: The indices of the events in the likelihood. Only those are redrawn.
        run_count: The planned number of simulations. The more there are, the fewer events each one redraws.

    Attributes:
        event_count: The number of events in the simulated part of the history.
        observed_counts: The motif counts of the observed events in that part.
    """

    def __init__(
        self,
        history: EventHistory,
        population: Population,
        events: pa.Table,
        fitted_event_indices: Ints,
        run_count: int,
    ) -> None:
        model = history.model
        buffer = ReorderBuffer(model.directed, keeps_row_order=model.ties != "together")
        buffer.add_events(events)
        events = buffer.release_events(math.inf)[: history.timeline.events.stop]

        self._begin = min(history.begin, history.first_time)
        self._simulator = Simulator(model, population)
        steps = self._simulator.state.step_builder.build_event_steps(events)
        steps["is_outcome"] = np.isin(np.arange(len(steps)), fitted_event_indices)

        # The cost of a draw is known only once most events are applied, so the start is chosen in two stages.
        earliest_start = _find_suffix_start(steps, fitted_event_indices, MAX_SIMULATED_EVENTS)
        self._replay_events(steps, events, 0, earliest_start)
        affordable_count = MAX_ROWS_READ // (run_count * self._simulator.rows_per_draw)
        start = _find_suffix_start(steps, fitted_event_indices, max(MIN_SIMULATED_EVENTS, affordable_count))
        start = max(start, earliest_start)
        self._replay_events(steps, events, earliest_start, start)

        self._steps = steps[start:]
        self._event_types: list[str | None] = events["type"][start:].to_pylist()
        self._motif_counter = MotifCounter(model.network, _iterate_events(steps[:start]))
        self.event_count = len(self._steps)
        self.observed_counts = self._motif_counter.count_motifs(_iterate_events(self._steps))

    def simulate_counts(self, coefficients: Floats, rng: np.random.Generator) -> dict[str, int]:
        """Run one simulation with the terms' `coefficients`, and return its motif counts."""
        model = self._simulator.state.model
        simulator = deepcopy(self._simulator, memo={id(model): model})  # the immutable model is shared
        steps = self._steps.copy()
        group_starts = np.flatnonzero(steps["ends_spell"]).tolist()
        for start, stop in pairwise([*group_starts, len(steps)]):
            time = steps["time"][start]
            simulator.apply_changes_until(time, self._begin)
            for step in steps[start:stop]:
                if step["is_outcome"]:
                    _redraw_dyad(simulator, step, time, coefficients, rng)
            simulator.apply_events(steps[start:stop], self._event_types[start:stop])
        return self._motif_counter.count_motifs(_iterate_events(steps))

    def _replay_events(self, steps: Records, events: pa.Table, start: int, stop: int) -> None:
        """Apply the observed events from index `start` to `stop`, and the exogenous changes before event `stop`."""
        step_builder = self._simulator.state.step_builder
        end_time = steps["time"][stop]
        all_steps = step_builder.merge_steps(steps[start:stop], events[start:stop], end_time, (self._begin, math.inf))
        self._simulator.apply_steps(all_steps)


def _find_suffix_start(steps: Records, fitted_event_indices: Ints, event_count: int) -> int:
    """Return the index of the first step at the timestamp where the last `event_count` fitted events begin."""
    first_event_index = fitted_event_indices[-event_count:][0]
    return int(steps["time"].searchsorted(steps["time"][first_event_index]))


def _redraw_dyad(
    simulator: Simulator, step: np.void, time: float, coefficients: Floats, rng: np.random.Generator
) -> None:
    """Replace the actors of `step` in place, unless no dyad is at risk."""
    draw = simulator.draw_dyad(time, coefficients, rng, step["sender"])
    if draw.sender == NONE:
        return
    # The rate likelihood does not model receivers. The observed one is kept unless that would make a self-event.
    if simulator.state.model.likelihood != "rate":
        step["receiver"] = draw.receiver
    elif draw.sender == step["receiver"]:
        step["receiver"] = step["sender"]
    step["sender"] = draw.sender


def _iterate_events(steps: Records) -> Iterator[tuple[float, int, int]]:
    """Iterate over (time, sender, receiver), where the time is the number of the step's group of tied events."""
    group_numbers = steps["ends_spell"].cumsum().tolist()
    return zip(group_numbers, steps["sender"].tolist(), steps["receiver"].tolist(), strict=True)
