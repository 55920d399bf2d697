"""The end of the backlog that a reader has to catch up with."""

import math

from remwatch.connectors.sources.backlog import BacklogTracker
from remwatch.connectors.sources.watermark import PartitionState, SourcePosition


def track_backlog(polls, max_lag_seconds):
    """Return the backlog's end time after each of `polls`, which are pairs of a read offset and an end offset."""
    partition = PartitionState(0, 0)
    backlog = BacklogTracker(SourcePosition(partitions={0: partition}), max_lag_seconds)
    backlog.start_backlog({0: 10})
    end_times = []
    for read_offset, end_offset in polls:
        partition.next_offset = read_offset
        partition.clock = read_offset
        backlog.update_progress({0: end_offset})
        end_times.append(backlog.end_time)
    return end_times


def test_backlog_ends_although_busy_topic_is_never_fully_read():
    assert track_backlog([(5, 12), (11, 14), (14, 17), (15, 50)], max_lag_seconds=3600) == [math.inf, 11, 11, 11]


def test_backlog_restarts_when_lag_exceeds_limit():
    end_times = track_backlog([(11, 14), (15, 50), (40, 60), (55, 70)], max_lag_seconds=-1)
    assert end_times == [11, math.inf, math.inf, 55]
