"""Translate a model into the layout of the state table, and into the program that computes its statistics."""

import math
from collections.abc import Collection
from enum import Enum, auto
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from remwatch.engine.data.events import TWO_MODE
from remwatch.engine.model import opcodes
from remwatch.engine.model.effects import Family, StatisticPart
from remwatch.engine.model.opcodes import DYAD, GLOBAL, NONE, RECEIVER, SENDER, UNIFORM_SLOT_COUNT
from remwatch.engine.model.specification import Model
from remwatch.engine.model.terms import Factor
from remwatch.engine.runtime.arrays import Records
from remwatch.engine.state.dtypes import (
    ANY_EVENT,
    EVENT_SUM,
    LAST_AMOUNT,
    LAST_TIMESTAMP_INDEX,
    NETWORK,
    STATE_CONFIG,
    VALUE_SPEC,
)
from remwatch.engine.state.standardization_kernels import RUNNING_VARIANCE
from remwatch.engine.state.statistic_kernels import FACTOR, LOGARITHMIC, PART, STANDARDIZED, UNSCALED, Program

# A value that has decayed to this becomes 0, so that dyads share rows again.
MIN_DECAYED_VALUE = 2.0**-60
# Proportions and standardised values do not decay with their counts, so those counts stay while their squares exist.
MIN_DECAYED_VALUE_FOR_RATIOS = 2.0**-450

_ROLES = SENDER, RECEIVER
_TWO_PATH_RULES = opcodes.TWO_PATHS, opcodes.SHARED_RECEIVERS, opcodes.SHARED_SENDERS
# These rules give a history to dyads that have had no event.
_INDIRECT_RULES = opcodes.EXOGENOUS, *_TWO_PATH_RULES, opcodes.THREE_PATHS
_SCALING_CODES = {"std": STANDARDIZED, "log": LOGARITHMIC}


class RowLayout(Enum):
    """How dyads are assigned to the rows of the state table."""

    # Dyads with equal values share a row, which names the actors whose values it reads. The rows are the risk set.
    ATTACHED = auto()
    # Dyads share rows regardless of their actors. A reader copies a dyad's row and fills in the actor columns.
    DETACHED = auto()
    # As DETACHED, but each dyad with a history has a row of its own.
    PRIVATE = auto()


class _Network(NamedTuple):
    """The constant fields of a NETWORK record."""

    aggregation: int
    event_type: int
    is_weighted: bool = False
    is_last_timestamp_only: bool = False
    window: float = math.inf
    half_life: float = math.inf


class _StoredValue(NamedTuple):
    """The identity of a stored value. Parts that read equal values share one."""

    rule: int
    scope: int  # DYAD, GLOBAL, or SENDER for a value of each actor
    is_reversed: bool
    source: _Network | int  # for a static or exogenous value, the index of the one factor that reads it


_PRESENCE_VALUES = [_StoredValue(NONE, SENDER, False, role) for role in _ROLES]


class Layout:
    """The assignment of a model's stored values to the columns and scalar slots of the state table.

    The columns are the attribute factors, the offsets of the row's actors where needed, and the other dyadic values.
    The slots are the uniform proportions, the networks' base times, the global values, and each actor's values.

    If `is_detached`, which is any `row_layout` but ATTACHED, or if an actor value is standardised, two more slots hold
    each actor's presence.

    Args:
        model: The model whose statistics are stored.
        separating_roles: Dyads share a row only if they have the same actors in these roles.
        has_allowed_list: Whether only listed dyads are at risk.
        row_layout: How dyads are assigned to rows.
    """

    def __init__(
        self, model: Model, separating_roles: Collection[int], has_allowed_list: bool, row_layout: RowLayout
    ) -> None:
        self.event_types = list(dict.fromkeys(factor.type for factor in model.factors if factor.type is not None))
        self.row_layout = row_layout
        self.is_detached = row_layout is not RowLayout.ATTACHED

        parts_by_factor = [get_parts(factor, model) for factor in model.factors]
        values_by_factor = [
            [self._identify_value(model.factors[index], index, part) for part in parts]
            for index, parts in enumerate(parts_by_factor)
        ]
        read_values = (value for factor_values in values_by_factor for value in factor_values)
        values = list(dict.fromkeys(value for value in read_values if value.rule != NONE))
        sources = dict.fromkeys(value.source for value in values if isinstance(value.source, _Network))
        self._networks = sorted(sources, key=lambda network: network.half_life)
        self.decaying_network_count = sum(network.half_life < math.inf for network in self._networks)

        roles = {*separating_roles, *(part.scope for parts in parts_by_factor for part in parts)} & set(_ROLES)
        if self.is_detached:
            roles.update(_ROLES)
        if model.likelihood == "choice" or model.cluster == "sender":
            roles.add(SENDER)
        static_values = [value for value in values if value.rule == opcodes.STATIC]
        dynamic_values = [value for value in values if value.scope == DYAD and value not in static_values]
        self._columns = [*static_values, *sorted(roles), *dynamic_values]
        self.actor_columns = [self._columns.index(role) if role in roles else NONE for role in _ROLES]

        tracked_factors = [
            index
            for index, factor in enumerate(model.factors)
            if _has_running_variance(factor, model, has_allowed_list)
        ]
        has_presence = self.is_detached or any(parts_by_factor[index][0].scope != DYAD for index in tracked_factors)
        global_values = [value for value in values if value.scope == GLOBAL]
        actor_values = [value for value in values if value.scope == SENDER]
        if has_presence:
            actor_values += _PRESENCE_VALUES
        self._slots = [*range(UNIFORM_SLOT_COUNT + self.decaying_network_count), *global_values, *actor_values]
        self.presence_slot = self._slots.index(_PRESENCE_VALUES[SENDER]) if has_presence else NONE
        self.stride = max(len(actor_values), 1)
        self.global_slot_count = len(self._slots) - len(actor_values)

        self.value_specs = np.array([self._build_value_spec(value) for value in values], VALUE_SPEC)
        first_values = [factor_values[0] for factor_values in values_by_factor]
        # By factor index: the value index that SET_VALUE steps name
        self.exogenous_value_indices = {
            index: values.index(value) for index, value in enumerate(first_values) if value.rule == opcodes.EXOGENOUS
        }
        last_time_columns = [self._get_location(value) for value in values if value.rule == opcodes.LAST_TIME]
        self.default_row = np.zeros(len(self._columns))
        self.default_row[last_time_columns] = -math.inf

        network_by_factor = [self._get_network_index(value) for value in first_values]
        self.networks = _build_network_records(self._networks, model.factors, network_by_factor)
        part_records = [
            self._build_part_record(part, value)
            for parts, factor_values in zip(parts_by_factor, values_by_factor, strict=True)
            for part, value in zip(parts, factor_values, strict=True)
        ]
        self.program = Program(
            term_bounds=np.array([0, *accumulate(len(term.factors) for term in model.statistics)]),
            factors=_build_factor_records(model, parts_by_factor, network_by_factor),
            parts=np.array(part_records, PART),
            last_time_columns=np.array(last_time_columns, np.int64),
            previous_pages=np.zeros(0, np.int64),
        )
        self.config = self._build_config(model, roles, has_allowed_list)
        self.running_variances = self._build_running_variances(tracked_factors)

    def _identify_value(self, factor: Factor, factor_index: int, part: StatisticPart) -> _StoredValue:
        """Return the stored value that `part` of `factor` reads."""
        scope = SENDER if part.scope == RECEIVER else part.scope
        if part.rule in (opcodes.STATIC, opcodes.EXOGENOUS):
            return _StoredValue(part.rule, scope, False, factor_index)
        event_type = NONE if factor.type is None else self.event_types.index(factor.type)
        window, half_life = factor.memory
        if factor.effect.family is Family.SHIFT:
            network = _Network(EVENT_SUM, event_type, is_last_timestamp_only=True)
        elif factor.effect.family is not Family.COUNT:
            network = _Network(LAST_TIMESTAMP_INDEX, event_type)
        elif factor.unique:
            aggregation = LAST_AMOUNT if half_life < math.inf else ANY_EVENT
            network = _Network(aggregation, event_type, window=window, half_life=half_life)
        else:
            network = _Network(EVENT_SUM, event_type, factor.weighted, window=window, half_life=half_life)
        return _StoredValue(part.rule, scope, part.reverse, network)

    def _get_location(self, value: _StoredValue) -> int:
        """Return the column of a dyadic `value`, and otherwise its scalar slot."""
        return self._columns.index(value) if value.scope == DYAD else self._slots.index(value)

    def _get_network_index(self, value: _StoredValue) -> int:
        return self._networks.index(value.source) if isinstance(value.source, _Network) else NONE

    def _build_value_spec(self, value: _StoredValue) -> tuple[int, ...]:
        is_dyadic = value.scope == DYAD
        return value.rule, self._get_network_index(value), value.is_reversed, is_dyadic, self._get_location(value)

    def _build_part_record(self, part: StatisticPart, value: _StoredValue) -> tuple[float, ...]:
        column = NONE
        slot = NONE
        if part.scope == DYAD:
            column = self._get_location(value)
        elif part.rule != NONE:
            slot = self._get_location(value)
        if part.scope in _ROLES:
            column = self.actor_columns[part.scope]
        return part.operator, column, slot, part.fallback_slot, part.multiplier

    def _build_config(self, model: Model, roles: set[int], has_allowed_list: bool) -> Records:
        """Return the STATE_CONFIG record for a table with actor columns for `roles`."""
        rules = self.value_specs["rule"]
        has_indirect_history = np.isin(rules[self.value_specs["is_dyadic"] == 1], _INDIRECT_RULES).any()
        is_expiring = (self.networks["window"] < math.inf) | (self.networks["is_last_timestamp_only"] == 1)
        config = np.zeros(1, STATE_CONFIG)
        config["is_directed"] = model.directed
        config["is_two_mode"] = model.network == TWO_MODE
        config["is_rate_likelihood"] = model.likelihood == "rate"
        config["is_paged"] = model.likelihood == "choice" and not self.is_detached
        config["has_allowed_list"] = has_allowed_list
        config["has_private_rows"] = self.row_layout is RowLayout.PRIVATE
        config["tracks_history_keys"] = self.row_layout is RowLayout.DETACHED and has_indirect_history
        config["reads_at_event"] = model.reads_at_event
        config["expires_events"] = is_expiring.any()
        config["has_proportions"] = any(factor.scaling == "prop" for factor in model.factors)
        config["stride"] = self.stride
        config["presence_slot"] = self.presence_slot
        config["neighbor_rule_count"] = np.isin(rules, [*_TWO_PATH_RULES, opcodes.RANK]).sum()
        config["three_path_rule_count"] = np.sum(rules == opcodes.THREE_PATHS)
        config["private_actor_columns"] = self.actor_columns
        if self.is_detached:
            config["actor_columns"] = NONE
        else:
            config["actor_columns"] = self.actor_columns
            # In an undirected network, an actor's role depends on the other actor of the dyad.
            config["groups_by_actor"] = [role in roles for role in _ROLES] if model.directed else bool(roles)
        return config

    def _build_running_variances(self, tracked_factors: list[int]) -> Records:
        """Return a RUNNING_VARIANCE for each factor, whose sums are computed at their first use."""
        first_parts = self.program.parts[self.program.factors["first_part"]]
        variances = np.zeros(len(first_parts), RUNNING_VARIANCE)
        variances["column"] = NONE
        variances["column"][tracked_factors] = first_parts["column"][tracked_factors]
        variances["slot"] = first_parts["slot"]
        variances["role"] = np.where(first_parts["column"] == self.actor_columns[RECEIVER], RECEIVER, SENDER)
        variances["first_actor_slot"] = self.global_slot_count
        variances["presence_slot"] = self.presence_slot
        variances["stride"] = self.stride
        variances["private_actor_columns"] = self.actor_columns if self.config["has_private_rows"][0] else NONE
        variances["can_scan_table"] = not self.is_detached
        variances["peak"] = math.inf
        return variances


def get_parts(factor: Factor, model: Model) -> tuple[StatisticPart, ...]:
    """Return the parts of `factor` in the network of `model`, including the denominator of scaling='prop'."""
    effect = factor.effect
    parts = effect.parts
    if not model.directed and effect.undirected_parts:
        parts = effect.undirected_parts
    if effect.proportion_part and factor.scaling == "prop":
        return *parts, effect.proportion_part
    return parts


def is_stored_value(factor: Factor) -> bool:
    """Return whether `factor`, before scaling, equals a single stored value."""
    return len(factor.effect.parts) == 1 and factor.effect.family is not Family.RECENCY


def is_affine_between_changes(factor: Factor) -> bool:
    """Return whether only the centre and the scale of `factor` vary between the changes of one stored value."""
    scalings = ("none", "std", "log") if factor.memory.half_life == math.inf else ("none", "std")
    return is_stored_value(factor) and factor.scaling in scalings


def _has_running_variance(factor: Factor, model: Model, has_allowed_list: bool) -> bool:
    """Return whether `factor` is standardised by running sums, and not by a scan of the risk set."""
    if factor.scaling != "std" or not is_stored_value(factor):
        return False
    if model.likelihood == "choice":  # Each sender has a risk set of its own.
        return False
    scope = get_parts(factor, model)[0].scope
    # Sums over actors need all actors to have equally many dyads.
    return scope == DYAD or (scope in _ROLES and not has_allowed_list)


def _build_network_records(networks: list[_Network], factors: list[Factor], network_by_factor: list[int]) -> Records:
    records = np.zeros(len(networks), NETWORK)
    for name in _Network._fields:
        records[name] = [getattr(network, name) for network in networks]
    records["base_time"] = -math.inf
    records["base_slot"] = UNIFORM_SLOT_COUNT + np.arange(len(networks))
    records["min_value"] = MIN_DECAYED_VALUE
    for factor, network_index in zip(factors, network_by_factor, strict=True):
        if network_index != NONE and factor.scaling in ("std", "prop"):
            records["min_value"][network_index] = MIN_DECAYED_VALUE_FOR_RATIOS
    return records


def _build_factor_records(
    model: Model, parts_by_factor: list[tuple[StatisticPart, ...]], network_by_factor: list[int]
) -> Records:
    records = np.zeros(len(model.factors), FACTOR)
    part_count = 0
    for record, factor, parts in zip(records, model.factors, parts_by_factor, strict=True):
        record["first_part"] = part_count
        part_count += len(parts)
        record["stop_part"] = part_count
        record["scaling"] = _SCALING_CODES.get(factor.scaling, UNSCALED)
        record["is_recency"] = factor.effect.family is Family.RECENCY
        record["reads_at_end"] = model.reads_at_event if record["is_recency"] else model.decays_to_event
        record["half_life"] = math.inf if factor.scaling == "prop" else factor.memory.half_life
    records["base_slot"] = UNIFORM_SLOT_COUNT + np.array(network_by_factor)
    return records
