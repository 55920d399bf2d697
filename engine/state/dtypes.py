"""The record types and arrays of the state store, as its kernels see them.

The state table is indexed as `table[column, row]`. Dyads whose stored values are all equal share one row. The columns
are the value columns (see `layout`), the weight column, and the scalar column. A row's weight is the number of dyads at
risk that share it. The scalar column does not belong to the rows: its slots hold the global values, and then `stride`
values for each actor. A sender's degree therefore changes one slot, and not one value per dyad. Every write to the
table is also appended to the change log.

A network is the events as a group of terms counts them: of one type, weighted or not, and with one memory. An edge is
a dyad that has had an event. Under decay an event counts 2^((time - base_time) / half_life), so that the passing of
time alone changes no stored value.

A dyad has a history once a step has changed one of its values. Arrays of length 2 are indexed by role: SENDER or
RECEIVER. Times are in the unit of the events' timestamps.
"""

from typing import NamedTuple

import numpy as np

from remwatch.engine.runtime.arrays import Floats, Ints, Records

# The last two columns of the state table. The change log names them by their non-negative indices.
WEIGHT_COLUMN = -2
SCALAR_COLUMN = -1
SPECIAL_COLUMN_COUNT = 2

PAGE_SIZE = 32  # rows that are allocated together
PLACEHOLDER_RECEIVER = 0  # the index of the placeholder actor that is the only receiver under the rate likelihood

# Aggregations: what a network stores for an edge
EVENT_SUM = 0  # the sum of its events' amounts
ANY_EVENT = 1  # 1 if it has an event in memory
LAST_AMOUNT = 2  # the amount of its last event
LAST_TIMESTAMP_INDEX = 3  # the ordinal number of its last event's timestamp

# Actions of a step
EVENT = 0
WAIT = 1  # change nothing, and only mark the state
SET_ACTOR_CLASSES = 2  # give the actor `sender` its `actor_classes`; with NONE for both, it leaves the risk set
ALLOW_DYAD = 3  # with a nonzero `value`, the dyad is pending: it enters the risk set at a later ALLOW_DYAD step
SET_VALUE = 4  # set the exogenous value with the index `code` to `value`

# One instruction to the state store
STEP = np.dtype(
    [
        ("time", "f8"),
        ("value", "f8"),  # an event's weight; for SET_ACTOR_CLASSES, nonzero if the actor joins at its first event
        ("message", "i8"),  # the hash of an event's message id
        ("sender", "i4"),
        ("receiver", "i4"),
        ("actor_classes", "i4", 2),
        ("code", "i4"),  # an event's type index, or the value index of SET_VALUE
        ("action", "i1"),
        ("ends_spell", "?"),  # this step and the events up to the next such step see the same state
        ("is_outcome", "?"),  # the event is an outcome of the likelihood
    ],
    align=True,
)

# The state that a step saw, also called its mark. The timeline fills in `first_event`, `event_count` and the times.
SPELL = np.dtype(
    [
        ("log_position", "i8"),  # the length of the change log
        ("first_event", "i8"),
        ("end", "f8"),  # the time at which the spell ends
        ("previous_event_time", "f8"),
        ("dyad_count", "f8"),  # the number of dyads at risk
        ("first_row", "i4"),  # the risk set is the rows `first_row:stop_row` and, if paged, the earlier pages
        ("stop_row", "i4"),
        ("row_count", "i4"),  # the number of those rows
        ("row", "i4"),  # the row of the step's event, or NONE
        ("event_count", "i4"),  # the number of events that end the spell
    ],
    align=True,
)

# An entry of the change log
CHANGE = np.dtype([("column", "i4"), ("row", "i4"), ("value", "f8")])

# A request for the row of a dyad, as a step sees it. The kernel fills in `row` and `stratum_size`.
PROBE = np.dtype(
    [
        ("weight", "f8"),  # the sampling weight; if `is_history_draw`, a uniform variate that selects the dyad
        ("step", "i4"),
        ("sender", "i4"),
        ("receiver", "i4"),
        ("row", "i4"),
        ("stratum_size", "i4"),  # the number of history keys if the dyad has a history but no edge either way, or 0
        ("is_history_draw", "?"),  # the kernel draws the dyad from `StateArrays.history_keys`
        ("is_event", "?"),
    ],
    align=True,
)

# The definition of a stored value
VALUE_SPEC = np.dtype(
    [
        ("rule", "i8"),
        ("network", "i8"),
        ("is_reversed", "i8"),  # it is stored for the dyad in the opposite direction
        ("is_dyadic", "i8"),
        ("location", "i8"),  # its column if it is dyadic, and otherwise its scalar slot (for the first actor)
    ]
)

NETWORK = np.dtype(
    [
        ("aggregation", "i8"),
        ("event_type", "i8"),  # NONE for all types
        ("is_weighted", "i8"),
        ("is_last_timestamp_only", "i8"),  # its events expire at the next timestamp
        ("base_slot", "i8"),  # the scalar slot that holds `base_time`
        ("oldest_event", "i8"),  # an index into `StateArrays.retained_events`
        ("decaying_count", "i8"),  # its entries in `StateArrays.decaying_entries`
        ("rescaled_count", "i8"),  # how many of them a change of `base_time` in progress has processed
        ("surviving_count", "i8"),  # how many of those are still above `min_value`
        ("window", "f8"),
        ("half_life", "f8"),
        ("base_time", "f8"),
        ("min_value", "f8"),  # a value that has decayed to this becomes 0
    ]
)

# If the table is paged, each sender owns its rows. Otherwise the first actor owns all rows.
ACTOR = np.dtype(
    [
        ("has_classes", "i8"),
        ("joins_by_event", "i8"),  # it enters the risk set only at its first event
        ("is_present", "i8"),
        ("has_entered", "i8"),  # it has been present at some time
        ("may_have_history", "i8"),
        ("free_row", "i8"),  # the head of its list of free rows
        ("last_page", "i8"),  # the first row of its newest page
        ("row_count", "i8"),
        ("dyad_count", "i8"),  # the total weight of its rows
        ("next_pending", "i8"),  # the link in the list of actors with a `pending_delta`
        ("pending_delta", "f8"),  # the change in the paths that end at this actor
        ("actor_class", "i8", 2),  # NONE for a role that the actor never has
        ("first_neighbor", "i8", 2),
        ("neighbor_count", "i8", 2),
    ]
)

# Present actors whose dyads start with equal rows
ACTOR_GROUP = np.dtype([("member_count", "i8"), ("actor_class", "i8")])

DYAD_SLOT = np.dtype([("key", "i8"), ("row", "i4"), ("edge", "i4")])
NEIGHBOR = np.dtype([("actor", "i4"), ("edge", "i4")])

# A nonzero value of a decaying network. A `value_index` of NONE stands for the edge value.
DECAYING_ENTRY = np.dtype([("value_index", "i4"), ("sender", "i4"), ("receiver", "i4")])

ROW_LINK = np.dtype(
    [
        ("hash", "u8"),
        ("weight_log_position", "i8"),  # the length of the change log after the last change of the row's weight
        ("reference_count", "i8"),  # unlike the weight, it includes dyads that are not at risk
        ("next", "i4"),  # the next row in its hash bucket, or in the list of free rows
        ("owner", "i4"),
    ]
)

STATE_CONFIG = np.dtype(
    [
        ("is_directed", "i8"),
        ("is_two_mode", "i8"),
        ("is_rate_likelihood", "i8"),
        ("is_paged", "i8"),
        ("has_allowed_list", "i8"),  # only allowed dyads are at risk
        ("has_private_rows", "i8"),  # each dyad with a history has a row of its own, with weight 0
        ("tracks_history_keys", "i8"),
        ("reads_at_event", "i8"),
        ("expires_events", "i8"),
        ("has_proportions", "i8"),
        ("stride", "i8"),  # scalar slots per actor
        ("presence_slot", "i8"),  # the first of two slots that hold the first actor's presence by role, or NONE
        ("neighbor_rule_count", "i8"),  # values whose rule visits an actor's neighbours
        ("three_path_rule_count", "i8"),
        ("actor_columns", "i8", 2),  # the column that holds `stride` times a shared row's actor index, or NONE
        ("private_actor_columns", "i8", 2),  # the column that holds a private row's actor index
        ("groups_by_actor", "i8", 2),  # each actor is a group of its own; otherwise each class is one
    ]
)

COUNTERS = np.dtype(
    [
        ("row_count", "i8"),
        ("actor_count", "i8"),
        ("dyad_count", "i8"),
        ("history_key_count", "i8"),
        ("edge_count", "i8"),
        ("neighbor_slot_count", "i8"),
        ("retained_event_count", "i8"),
        ("buffered_change_count", "i8"),  # entries in `StateArrays.log`
        ("log_position", "i8"),  # changes since the start
        ("marked_position", "i8"),  # `log_position` at the last mark
        ("is_step_marked", "i8"),  # the current step was marked before the kernel stopped for capacity
        ("probe_count", "i8"),
        ("timestamp_count", "i8"),
        ("max_changed_dyads", "i8"),  # the largest bound so far on the dyads that one step changes
        ("group_count", "i8", 2),
        ("present_count", "i8", 2),
    ]
)


class StateArrays(NamedTuple):
    """All arrays of a state store. Most have spare capacity, and `counters` holds the used lengths."""

    config: Records  # (1,) STATE_CONFIG
    counters: Records  # (1,) COUNTERS
    value_specs: Records  # (value,) VALUE_SPEC
    networks: Records  # (network,) NETWORK, with the decaying networks first
    initial_statistics: Floats  # (sender class, receiver class, static column)
    default_row: Floats  # (value column,) the values of a dyad without history
    actors: Records  # (actor,) ACTOR
    groups: Records  # (role, group) ACTOR_GROUP
    dyads: Records  # (slot,) DYAD_SLOT: the hash table of the dyads with a history
    history_keys: Ints  # the keys of those dyads in order of insertion, if `tracks_history_keys`
    neighbors: Records  # NEIGHBOR: a block per actor and role, which moves to the end when it doubles
    edge_values: Floats  # (2 * network, edge): each network's values, and then each network's event counts
    retained_events: Records  # STEP: the events that have yet to expire from some network
    decaying_entries: Records  # (decaying network, entry) DECAYING_ENTRY
    table: Floats  # (column, row)
    row_links: Records  # (row,) ROW_LINK
    row_buckets: Ints  # (bucket,) the first row of each hash chain
    previous_pages: Ints  # (page,) the first row of the owner's previous page, or NONE
    scratch_row: Floats  # (value column,) the values that are being looked up
    log: Records  # CHANGE: the changes since the kernel was called
