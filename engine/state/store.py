"""The incremental state store: the current stored values of all dyads, and a log of their changes."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from remwatch.engine.data.population import Population
from remwatch.engine.errors import LimitExceededError
from remwatch.engine.model.opcodes import NONE
from remwatch.engine.model.specification import Model
from remwatch.engine.runtime.arrays import AppendBuffer, Floats, Ints, Records, ensure_capacity
from remwatch.engine.state import update_kernels
from remwatch.engine.state.actor_classes import check_row_limit
from remwatch.engine.state.dtypes import (
    ACTOR,
    ACTOR_GROUP,
    CHANGE,
    COUNTERS,
    DECAYING_ENTRY,
    DYAD_SLOT,
    NEIGHBOR,
    PAGE_SIZE,
    PROBE,
    ROW_LINK,
    SPECIAL_COLUMN_COUNT,
    SPELL,
    STEP,
    StateArrays,
)
from remwatch.engine.state.hash_table import compute_capacity, rehash_dyads
from remwatch.engine.state.layout import Layout, RowLayout
from remwatch.engine.state.statistic_kernels import Program
from remwatch.engine.state.step_builder import StepBuilder
from remwatch.engine.state.table_kernels import rehash_rows

NO_PROBES = np.zeros(0, PROBE)


@dataclass(frozen=True)
class StateConfig:
    """The limits of a state store."""

    # Limits on the number of dyads with a history. Either corresponds to about 6 GB.
    max_dyads: int = 100_000_000
    max_dyads_with_private_rows: int = 25_000_000
    log_buffer_size: int = 1 << 16  # changes that the kernel can log in one call, beyond those of the largest step


_DEFAULT_CONFIG = StateConfig()


class StateStore:
    """Apply the steps that `step_builder` builds to the state table, and keep the change log.

    Dyads share a row only if they have the same actors in `separating_roles`, and in those that the model needs.
    """

    def __init__(
        self,
        model: Model,
        population: Population,
        separating_roles: Collection[int] = (),
        row_layout: RowLayout = RowLayout.ATTACHED,
        config: StateConfig = _DEFAULT_CONFIG,
    ) -> None:
        has_allowed_list = population.allowed_dyads is not None
        layout = Layout(model, separating_roles, has_allowed_list, row_layout)
        self._config = config
        self.model = model
        self.layout = layout
        self.step_builder = StepBuilder(model, population, layout)
        self.actor_index = self.step_builder.actor_index
        self.log = AppendBuffer(CHANGE)
        self._actor_count = 0
        self._arrays = StateArrays(
            config=layout.config,
            counters=np.zeros(1, COUNTERS),
            value_specs=layout.value_specs,
            networks=layout.networks,
            initial_statistics=np.zeros((0, 0, 0)),
            default_row=layout.default_row,
            actors=np.zeros(0, ACTOR),
            groups=np.zeros((2, 0), ACTOR_GROUP),
            dyads=np.zeros(0, DYAD_SLOT),
            history_keys=np.zeros(0, np.int64),
            neighbors=np.zeros(0, NEIGHBOR),
            edge_values=np.zeros((2 * len(layout.networks), 0)),
            retained_events=np.zeros(0, STEP),
            decaying_entries=np.zeros((layout.decaying_network_count, 0), DECAYING_ENTRY),
            table=np.zeros((len(layout.default_row) + SPECIAL_COLUMN_COUNT, 0)),
            row_links=np.zeros(0, ROW_LINK),
            row_buckets=np.zeros(0, np.int64),
            previous_pages=np.zeros(0, np.int64),
            scratch_row=np.zeros(len(layout.default_row)),
            log=np.zeros(0, CHANGE),
        )
        self.initial_mark = self.apply_steps(self.step_builder.initial_steps)[-1:].copy()
        del self.step_builder.initial_steps

    @property
    def program(self) -> Program:
        """The program that computes the model's statistics from the table."""
        if self.layout.config["is_paged"][0]:
            return self.layout.program._replace(previous_pages=self._arrays.previous_pages)
        return self.layout.program

    @property
    def row_count(self) -> int:
        """The number of allocated rows, including free rows."""
        return int(self._arrays.counters["row_count"][0])

    @property
    def table(self) -> Floats:
        """The current state table, of shape (column, row)."""
        return self._arrays.table

    @property
    def table_shape(self) -> tuple[int, int]:
        """The smallest shape of a table into which the whole change log can be replayed."""
        return len(self.table), max(self.row_count, self._scalar_slot_count)

    def apply_steps(self, steps: Records, keeps_log: bool = True, probes: Records = NO_PROBES) -> Records:
        """Apply `steps`, fill in `probes`, and return a mark (SPELL) for each step and one for the final state.

        The steps must be in time order, and must not split a timestamp. Without `keeps_log`, changes are not logged.
        """
        self._register_actors()
        counters = self._arrays.counters
        counters["probe_count"] = 0
        marks = np.zeros(len(steps) + 1, SPELL)
        next_step = 0
        while True:
            next_step = update_kernels.apply_steps(self._arrays, next_step, steps, marks, probes)
            change_count = counters["buffered_change_count"]
            if keeps_log:
                self.log.append(self._arrays.log[: change_count[0]])
            change_count[0] = 0
            if next_step == len(steps):
                return marks
            self._grow_capacity()

    def get_present_actors(self) -> Ints:
        """Return the indices of the actors that are in the risk set."""
        return np.flatnonzero(self._arrays.actors["is_present"])

    def find_receiver(self, sender: int, row: int, rank: int) -> int:
        """Return the receiver of the `rank`-th dyad (from 0) of `sender` that is at risk and has `row`."""
        return update_kernels.find_receiver(self._arrays, sender, row, rank)

    @property
    def _scalar_slot_count(self) -> int:
        return self.layout.global_slot_count + self.layout.stride * max(self._actor_count, 1)

    def _register_actors(self) -> None:
        """Extend the arrays for the actors and actor classes that are new in the actor index."""
        arrays = self._arrays
        actor_count = len(self.actor_index.index_by_key)
        initial_statistics = self.actor_index.actor_classes.get_initial_statistics()
        if actor_count == self._actor_count and initial_statistics is arrays.initial_statistics:
            return
        actors = ensure_capacity(arrays.actors, max(actor_count, 1))
        actors["free_row"][len(arrays.actors) :] = NONE
        actors["last_page"][len(arrays.actors) :] = NONE
        new_actors = actors[self._actor_count : actor_count]
        new_actors["actor_class"] = np.reshape(self.actor_index.initial_classes[self._actor_count :], (-1, 2))
        new_actors["has_classes"] = new_actors["actor_class"].max(axis=1) != NONE
        new_actors["joins_by_event"] = new_actors["has_classes"]
        self._actor_count = actor_count
        self._arrays = arrays._replace(
            actors=actors,
            groups=ensure_capacity(arrays.groups, max(actor_count, *initial_statistics.shape[:2])),
            initial_statistics=initial_statistics,
            table=ensure_capacity(arrays.table, self._scalar_slot_count),
        )

    def _check_limits(self) -> None:
        if not self.layout.is_detached:
            check_row_limit(self.row_count)
        max_dyads = self._config.max_dyads
        if self.layout.row_layout is RowLayout.PRIVATE:
            max_dyads = self._config.max_dyads_with_private_rows
        if self._arrays.counters["dyad_count"][0] > max_dyads:
            raise LimitExceededError(
                f"More than {max_dyads:,} pairs have a history, which is the limit. Triadic terms give a history to "
                "all pairs of a hub's neighbours, so remove those terms or the hubs."
            )

    def _grow_capacity(self) -> None:
        """Grow the arrays so that they can take at least the largest step so far."""
        self._check_limits()
        arrays = self._arrays
        config = arrays.config[0]
        counters = arrays.counters[0]
        headroom = 2 * int(counters["max_changed_dyads"])

        dyads = arrays.dyads
        if len(dyads) < 2 * (counters["dyad_count"] + headroom):
            dyads = np.zeros(compute_capacity(counters["dyad_count"] + headroom), DYAD_SLOT)
            rehash_dyads(arrays.dyads, dyads)

        owner_count = len(arrays.actors) if config["is_paged"] else 1
        row_links = ensure_capacity(arrays.row_links, self.row_count + 2 * headroom + PAGE_SIZE * owner_count)
        row_buckets = arrays.row_buckets
        if len(row_buckets) < 2 * len(row_links):
            row_buckets = np.full(compute_capacity(len(row_links)), NONE)
            rehash_rows(row_links[: self.row_count], row_buckets)

        max_decaying_count = arrays.networks["decaying_count"].max(initial=0)
        self._arrays = arrays._replace(
            dyads=dyads,
            history_keys=ensure_capacity(arrays.history_keys, len(dyads) // 2 if config["tracks_history_keys"] else 0),
            row_links=row_links,
            row_buckets=row_buckets,
            table=ensure_capacity(arrays.table, len(row_links)),
            previous_pages=ensure_capacity(arrays.previous_pages, len(row_links) // PAGE_SIZE + 1),
            neighbors=ensure_capacity(arrays.neighbors, counters["neighbor_slot_count"] + 2 * headroom),
            edge_values=ensure_capacity(arrays.edge_values, counters["edge_count"] + headroom),
            retained_events=self._compact_retained_events(),
            decaying_entries=ensure_capacity(arrays.decaying_entries, max_decaying_count + headroom),
            log=ensure_capacity(arrays.log, self._config.log_buffer_size + headroom * len(arrays.table)),
        )

    def _compact_retained_events(self) -> Records:
        """Return the retained events with spare capacity. If they are full, drop those that all networks expired."""
        events = self._arrays.retained_events
        networks = self._arrays.networks
        counters = self._arrays.counters
        event_count = int(counters["retained_event_count"][0])
        if event_count < len(events):
            return events
        is_expiring = (networks["window"] < math.inf) | (networks["is_last_timestamp_only"] == 1)
        expired_count = networks["oldest_event"][is_expiring].min(initial=event_count)
        networks["oldest_event"][is_expiring] -= expired_count
        counters["retained_event_count"] -= expired_count
        capacity = 2 * (event_count - expired_count) + 1 + self._config.log_buffer_size // 16
        return ensure_capacity(events[expired_count:], capacity)
