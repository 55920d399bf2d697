"""The read position of a topic, and its watermark in event time.

Each partition has a clock, which depends only on that partition's messages. An event is late if it lies more than the
allowed lateness behind that clock, so the flag does not depend on batch boundaries or restarts. The watermark follows
the slowest clock. Wall-clock time is used only to advance it past idle partitions.
"""

import math
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from remwatch.engine.runtime.arrays import Floats, Ints
from remwatch.engine.runtime.jit import kernel

DEFAULT_LATENESS_SECONDS = 10.0  # seconds; applies if times are datetimes
IDLE_TIMEOUT_SECONDS = 5.0  # after this long without a newer event, a fully read partition is idle
MAX_PARTITION_SKEW_SECONDS = 1.0  # by which a producer's writes to two partitions may be reordered
MAX_REAL_TIME_DELAY_SECONDS = 60.0  # from an event's time to its arrival, in a topic that runs in real time
MAX_STEP_RATIO = 10  # a clock step of more than this multiple of the mean step is a jump
STEP_SMOOTHING_WEIGHT = 1 / 8  # of the newest step in the exponential moving average
JUMP_CONFIRMATION_COUNT = 2  # messages that must confirm a jump
FUTURE_JUMP_CONFIRMATION_COUNT = 100  # the same, for a jump beyond the wall-clock time


def resolve_lateness(lateness: float | None, has_datetimes: bool | None) -> float:
    """Return `lateness` or, if it is None, the default for times that are datetimes or bare numbers."""
    if lateness is not None:
        return lateness
    return DEFAULT_LATENESS_SECONDS if has_datetimes else 0.0


@dataclass(slots=True)
class PartitionState:
    """The read position and the clock of one partition."""

    partition_id: int
    next_offset: int
    leader_epoch: int | None = None  # of the message before `next_offset`; None if it is unknown
    reread_offset: int | None = None  # where the next run starts instead; see `RejectionTracker`
    clock: float = -math.inf  # the latest confirmed event time
    mean_step: float = 0.0  # the moving average of the clock's steps
    pending_jump_time: float = math.inf  # the earliest unconfirmed time far ahead of the clock
    confirmation_count: int = 0  # consecutive messages that were that far ahead


@kernel
def _advance_clock(
    times: Floats,
    offsets: Ints,
    is_late: NDArray[np.bool_],
    clock: float,
    mean_step: float,
    pending_jump_time: float,
    confirmation_count: int,
    watermark: float,
    lateness: float,
    future_start: float,
) -> tuple[float, float, float, int]:
    """Advance a partition's clock over n events, and flag the late ones in `is_late` (n,).

    `times` (n,) and all float arguments are in units of event time. Events with equal `offsets` (n,) are one message.
    The clock follows a jump only once later messages confirm it, and needs more of them beyond `future_start`.
    Return the new `clock`, `mean_step`, `pending_jump_time` and `confirmation_count`.
    """
    for index, timestamp in enumerate(times):
        if index > 0 and offsets[index] == offsets[index - 1]:
            is_late[index] = is_late[index - 1]
            continue
        is_late[index] = timestamp < watermark or timestamp < clock - lateness
        is_jump = True
        while is_jump:  # after a confirmed jump, `timestamp` is compared with the new clock
            max_step = MAX_STEP_RATIO * mean_step
            is_jump = timestamp - clock > lateness and timestamp - clock > max_step
            new_clock = timestamp
            if is_jump:
                if timestamp != pending_jump_time:
                    confirmation_count += 1
                pending_jump_time = min(pending_jump_time, timestamp)
                is_future = pending_jump_time > future_start
                required_count = FUTURE_JUMP_CONFIRMATION_COUNT if is_future else JUMP_CONFIRMATION_COUNT
                if confirmation_count < required_count:
                    break
                new_clock = pending_jump_time
            pending_jump_time = math.inf
            confirmation_count = 0
            if new_clock > clock:
                step = new_clock - clock
                if step < math.inf:
                    capped_step = max_step if step > max_step > 0 else step
                    mean_step += STEP_SMOOTHING_WEIGHT * (capped_step - mean_step)
                clock = new_clock
    return clock, mean_step, pending_jump_time, confirmation_count


@dataclass
class SourcePosition:
    """The state that a reader needs in order to resume after a restart."""

    topic_id: str | None = None
    has_datetimes: bool | None = None  # None until it is known
    watermark: float = -math.inf
    arrival_delay_seconds: float | None = None  # None unless the topic runs in real time
    partitions: dict[int, PartitionState] = field(default_factory=dict)

    @classmethod
    def restore(cls, state: Mapping[str, Any], partitions: pa.Table) -> SourcePosition:
        """Return the position that was exported as `state` and `partitions`."""
        return cls(**state, partitions={row["partition_id"]: PartitionState(**row) for row in partitions.to_pylist()})

    def export_state(self) -> dict[str, Any]:
        """Return all fields except `partitions`, by name."""
        return {name: value for name, value in vars(self).items() if name != "partitions"}

    def export_partitions(self) -> pa.Table:
        """Return a table with a row for each partition and a column for each of its fields."""
        return pa.Table.from_pylist([asdict(partition) for partition in self.partitions.values()])

    def get_next_offsets(self) -> dict[int, int]:
        """Return the offset of the next message to read, by partition id."""
        return {partition_id: partition.next_offset for partition_id, partition in self.partitions.items()}


@dataclass(frozen=True, slots=True)
class _ClockSample:
    """The value of an event-time clock at a time of `time.monotonic`."""

    sampled_at: float
    clock: float


class WatermarkTracker:
    """The tracker that advances the clocks and the watermark of `position`.

    `lateness` is in units of event time, or None for the default. A fully read topic is silent after `silence_seconds`
    without a newer event.
    """

    def __init__(self, position: SourcePosition, lateness: float | None, silence_seconds: float) -> None:
        self.slowest_clock = -math.inf  # with idle partitions advanced
        self._position = position
        self._lateness = lateness
        self._silence_seconds = silence_seconds
        self._last_advances: dict[int, _ClockSample] = {}  # by partition id
        self._max_clock = -math.inf
        self._max_clock_history = deque([_ClockSample(-math.inf, -math.inf)])
        self._is_fully_read = False

    @property
    def lateness(self) -> float:
        """The allowed lateness, in units of event time."""
        return resolve_lateness(self._lateness, self._position.has_datetimes)

    @property
    def silent_seconds(self) -> float:
        """The time since the clock of any partition last advanced."""
        samples = list(self._last_advances.values())  # a copy, since other threads read this property
        if not samples:
            return 0.0
        return time.monotonic() - max(sample.sampled_at for sample in samples)

    @property
    def is_silent(self) -> bool:
        """Whether the topic is fully read and has had no newer event for `silence_seconds`."""
        return self._is_fully_read and self.silent_seconds >= self._silence_seconds

    def observe_events(self, partition_id: int, times: Floats, offsets: Ints) -> NDArray[np.bool_]:
        """Advance the clock of `partition_id` over the events at `times` and `offsets`, and return which are late."""
        partition = self._position.partitions[partition_id]
        future_start = time.time() + MAX_REAL_TIME_DELAY_SECONDS if self._position.has_datetimes else math.inf
        is_late = np.empty(len(times), bool)
        partition.clock, partition.mean_step, partition.pending_jump_time, partition.confirmation_count = (
            _advance_clock(
                times,
                offsets,
                is_late,
                partition.clock,
                partition.mean_step,
                partition.pending_jump_time,
                partition.confirmation_count,
                float(self._position.watermark),
                float(self.lateness),
                future_start,
            )
        )
        return is_late

    def reset_silence(self) -> None:
        """Restart the idle and silence timers. After an outage, producers also need time to reconnect."""
        self._last_advances.clear()
        self._is_fully_read = False

    def advance(self, end_offsets: Mapping[int, int], is_complete: bool, is_rejecting: bool = False) -> None:
        """Advance the watermark after `observe_events`.

        `end_offsets` must have been fetched after the observed events. `is_complete` means that no message will be
        added, so a fully read partition is idle at once. While `is_rejecting`, the watermark does not follow the wall
        clock, which would make the rejected messages late by the time they are reread.
        """
        position = self._position
        now = time.monotonic()
        self._record_clock_advances(now)
        max_clock = max(partition.clock for partition in position.partitions.values())
        if max_clock > self._max_clock:
            self._measure_arrival_delay(max_clock)
            self._max_clock = max_clock
            self._max_clock_history.append(_ClockSample(now, max_clock))
        unread_ids = {key for key, offset in position.get_next_offsets().items() if offset < end_offsets[key]}
        self._is_fully_read = not unread_ids

        delayed_max_clock = self._find_max_clock_before(now - MAX_PARTITION_SKEW_SECONDS)
        idle_clock = max_clock if is_complete else delayed_max_clock
        if position.arrival_delay_seconds is not None and self.is_silent and not is_rejecting:
            idle_clock = max(idle_clock, math.floor(time.time() - position.arrival_delay_seconds))

        idle_timeout_seconds = min(IDLE_TIMEOUT_SECONDS, self._silence_seconds)
        clocks = []
        for partition_id, partition in position.partitions.items():
            has_timed_out = now - self._last_advances[partition_id].sampled_at >= idle_timeout_seconds
            is_idle = partition_id not in unread_ids and (is_complete or has_timed_out)
            clocks.append(max(partition.clock, idle_clock) if is_idle else partition.clock)
        self.slowest_clock = min(clocks)
        position.watermark = max(position.watermark, self.slowest_clock - self.lateness)

    def _record_clock_advances(self, now: float) -> None:
        for partition_id, partition in self._position.partitions.items():
            last_advance = self._last_advances.get(partition_id)
            if last_advance is None or partition.clock > last_advance.clock:
                self._last_advances[partition_id] = _ClockSample(now, partition.clock)

    def _measure_arrival_delay(self, max_clock: float) -> None:
        position = self._position
        if not position.has_datetimes:
            return
        delay_seconds = time.time() - max_clock
        is_real_time = abs(delay_seconds) <= MAX_REAL_TIME_DELAY_SECONDS + self.lateness
        was_real_time = position.arrival_delay_seconds is not None and self._is_fully_read
        if is_real_time or was_real_time:
            position.arrival_delay_seconds = max(delay_seconds, 0.0)

    def _find_max_clock_before(self, monotonic_time: float) -> float:
        """Return the most advanced clock as it was before `monotonic_time`, and drop older samples."""
        history = self._max_clock_history
        while len(history) > 1 and history[1].sampled_at < monotonic_time:
            history.popleft()
        return history[0].clock
