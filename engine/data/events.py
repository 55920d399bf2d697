"""The table schema in which events enter the engine, and constants that describe events."""

import math
from collections.abc import Sequence
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc

# Only time, sender and receiver are required. `position` is the event's index in its file or its Kafka partition.
EVENT_SCHEMA = pa.schema(
    {
        "time": pa.float64(),
        "sender": pa.string(),
        "receiver": pa.string(),
        "weight": pa.float64(),
        "type": pa.string(),
        "message_id": pa.string(),
        "position": pa.int64(),
    }
)
MAX_WEIGHT = 1e15

# Network types
DIRECTED = "directed"
UNDIRECTED = "undirected"
TWO_MODE = "two-mode"

# Reasons to exclude an event from fits. If several apply, the last of them is reported.
LACKS_ATTRIBUTE = "lacks an attribute"
OUTSIDE_RISK_SET = "outside the risk set"
SELF_EVENT = "self-event"

# Limits on the trailing timestamps that can be treated as outliers
MAX_TIMESTAMP_OUTLIERS = 10
_MIN_EVENTS_PER_OUTLIER = 10
_OUTLIER_GAP_RATIO = 10


def build_event_table(**columns: object) -> pa.Table:
    """Build a table of `EVENT_SCHEMA` from `columns`. All other columns are null."""
    table = pa.table(columns)
    arrays = [
        table[field.name] if field.name in columns else pa.nulls(len(table), field.type) for field in EVENT_SCHEMA
    ]
    return pa.table(arrays, schema=EVENT_SCHEMA)


def get_max_time(events: pa.Table) -> float:
    """Return the largest timestamp in `events`, or -inf if there are no events."""
    if len(events) == 0:
        return -math.inf
    return float(pc.max(events["time"]).as_py())


def find_end_without_outliers(first_time: float, last_times: Sequence[float], event_count: int) -> float:
    """Return the last timestamp of a stream that is not an outlier.

    Up to ten trailing timestamps are outliers if the gap before them exceeds ten times the preceding time span.

    Args:
        first_time: The stream's first timestamp.
        last_times: The stream's last distinct timestamps, in ascending order.
        event_count: The number of events in the stream.
    """
    max_outliers = min(MAX_TIMESTAMP_OUTLIERS, event_count // _MIN_EVENTS_PER_OUTLIER)
    for time, next_time in pairwise(last_times[-(max_outliers + 1) :]):
        preceding_span = time - first_time
        if preceding_span > 0 and next_time - time > _OUTLIER_GAP_RATIO * preceding_span:
            return time
    return last_times[-1]
