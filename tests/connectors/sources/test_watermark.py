"""Partition clocks and the watermark, with a simulated wall clock."""

import time

import numpy as np
import pytest

from remwatch.connectors.sources import watermark
from remwatch.connectors.sources.watermark import PartitionState, SourcePosition, WatermarkTracker

NOW = 1.8e9
SILENCE_SECONDS = 60


class FakeTime:
    def __init__(self):
        self.elapsed_seconds = 0.0

    def time(self):
        return NOW + self.elapsed_seconds

    def monotonic(self):
        return self.elapsed_seconds


class FakeTopic:
    """A topic with two partitions, whose tracker uses a wall clock that the test advances."""

    def __init__(self, monkeypatch, has_datetimes):
        self._clock = FakeTime()
        monkeypatch.setattr(watermark, "time", self._clock)
        partitions = {partition_id: PartitionState(partition_id, 0) for partition_id in range(2)}
        self._position = SourcePosition(has_datetimes=has_datetimes, partitions=partitions)
        self.tracker = WatermarkTracker(self._position, None, SILENCE_SECONDS)

    def poll_after(self, seconds, first_times=(), second_times=(), unread_count=0, is_rejecting=False):
        """Wait `seconds`, observe each partition's event times, and return the watermark.

        The second partition has `unread_count` more messages.
        """
        self._clock.elapsed_seconds += seconds
        for partition_id, times in enumerate((first_times, second_times)):
            self.tracker.observe_events(partition_id, np.array(times, float), np.arange(len(times)))
        self.tracker.advance({0: 0, 1: unread_count}, is_complete=False, is_rejecting=is_rejecting)
        return self._position.watermark


@pytest.mark.parametrize(
    ("times", "expected_clock"),
    [
        ([1, 2, 3, 4], 4),
        ([1, 2, 3, 1e6, 4], 4),
        ([1e6, 1, 2, 3], 3),
        ([1, 2, 3, 1e6, 1e6, 1e6], 3),  # one timestamp, however many messages carry it
        ([1, 2, 3, 1e6, 4, 2e6, 5], 5),
        ([1, 2, 3, 1e6, 500, 501], 501),
        ([1, 2, 3, 1e6, 1e6 + 1], 1e6 + 1),  # a real gap
        ([1, 2, 3, 1], 3),
    ],
)
def test_clock_follows_jump_only_after_confirmation(times, expected_clock):
    assert compute_clock(times, 1.0, has_datetimes=False) == expected_clock


def test_clock_ignores_burst_of_future_timestamps():
    now = time.time()
    future_times = [now + 86_400 + index for index in range(50)]
    assert compute_clock([now - 2, now - 1, *future_times, now], 10.0, has_datetimes=True) == now


def compute_clock(times, lateness, has_datetimes):
    position = SourcePosition(has_datetimes=has_datetimes, partitions={0: PartitionState(0, 0)})
    WatermarkTracker(position, lateness, SILENCE_SECONDS).observe_events(
        0, np.array(times, float), np.arange(len(times))
    )
    return position.partitions[0].clock


def test_watermark_waits_for_lagging_but_not_idle_partition(monkeypatch):
    topic = FakeTopic(monkeypatch, has_datetimes=False)
    assert topic.poll_after(0, range(100), range(10), unread_count=5) == 9
    assert topic.poll_after(100, unread_count=5) == 9
    assert topic.poll_after(0, second_times=range(10, 20)) == 19
    assert topic.poll_after(4, range(100, 200)) == 19
    assert topic.poll_after(2, range(200, 300)) == 199  # not 299: the producer may still be writing to the other
    assert topic.poll_after(2) == 299
    assert topic.poll_after(1000) == 299


def test_watermark_follows_wall_clock_for_silent_real_time_topic(monkeypatch):
    topic = FakeTopic(monkeypatch, has_datetimes=True)
    assert topic.poll_after(0, [NOW - 4, NOW - 3], [NOW - 4, NOW - 3]) == NOW - 13
    assert topic.poll_after(59) == NOW - 13
    assert topic.poll_after(1, is_rejecting=True) == NOW - 13
    assert topic.poll_after(0) == NOW - 13 + 60
    topic.tracker.reset_silence()
    assert topic.poll_after(500) == NOW - 13 + 60


def test_watermark_ignores_wall_clock_for_silent_historical_topic(monkeypatch):
    topic = FakeTopic(monkeypatch, has_datetimes=True)
    assert topic.poll_after(0, [1e9, 1e9 + 1], [1e9, 1e9 + 1]) == 1e9 - 9
    assert topic.poll_after(1000) == 1e9 - 9
    assert topic.tracker.is_silent
