"""Runs that reject every message, and rereading those messages with corrected settings."""

import pytest
from kafka import TopicPartition

import remwatch
from remwatch.connectors.parsing.schemas import RejectedMessage
from remwatch.connectors.sources.rejections import RejectionSummary, RejectionTracker
from remwatch.engine.errors import DataError

from support import query_rows, run_command, watch_until_end


def build_calls(times):
    """Return messages whose sender is found only with `sender="origin_user"`."""
    return [{"time": time, "origin_user": "ann", "receiver": "ben"} for time in times]


def build_rejected(partition_id, offsets, reason="malformed JSON"):
    return [RejectedMessage(partition_id, offset, reason, b"{") for offset in offsets]


def count_events_and_rejected(store):
    [counts] = query_rows(store, "SELECT (SELECT count(*) FROM events), (SELECT count(*) FROM rejected)")
    return counts


def load_topic(topic, store, **settings):
    remwatch.load(topic.url, store, **settings)


def watch_topic(topic, store, **settings):
    watch_until_end(topic.url, store=store, model="1", width=1000, stop_at_end=True, **settings)


@pytest.mark.parametrize("read_topic", [load_topic, watch_topic])
def test_run_without_accepted_message_fails_until_setting_is_corrected(broker, tmp_path, read_topic):
    topic = broker.create_topic(partitions=2)
    store = tmp_path / "s.duckdb"
    topic.send([b"{", *build_calls(range(30))])
    for _ in range(2):
        with pytest.raises(DataError, match=r"31 messages were all rejected.*\(30 of them\): no field 'sender'"):
            read_topic(topic, store)
        assert count_events_and_rejected(store) == (0, 31)
    for _ in range(2):
        read_topic(topic, store, sender="origin_user")
        assert count_events_and_rejected(store) == (30, 1)


def test_load_command_exits_with_status_2_and_reason(broker, tmp_path):
    topic = broker.create_topic()
    topic.send(build_calls(range(3)))
    result = run_command("load", topic.url, "--store", tmp_path / "s.duckdb", expected_status=2)
    assert "no field 'sender'; name the field with --sender" in result.stderr.splitlines()[-1]


def test_messages_after_format_change_are_reread(broker, tmp_path, caplog):
    topic = broker.create_topic()
    store = tmp_path / "s.duckdb"
    topic.send([b"{", *[(time, "ann", "ben") for time in range(10)], *build_calls(range(10, 160))])
    assert remwatch.load(topic.url, store).added == 10
    assert "The last 150 messages were all rejected" in caplog.text
    assert remwatch.load(topic.url, store, sender="origin_user").added == 150
    assert count_events_and_rejected(store) == (160, 1)


def test_few_trailing_rejections_and_tombstones_fail_no_run(broker, tmp_path):
    topic = broker.create_topic()
    store = tmp_path / "s.duckdb"
    topic.send([(1, "ann", "ben"), b"{"])
    assert remwatch.load(topic.url, store).rejected == 1
    topic.send([None])
    assert remwatch.load(topic.url, store).rejected == 1
    assert remwatch.load(topic.url, store).rejected == 0


def test_rejected_run_does_not_fix_time_type(broker, tmp_path):
    topic = broker.create_topic()
    store = tmp_path / "s.duckdb"
    topic.send(call | {"sent": "2024-03-01T09:30:00Z"} for call in build_calls(range(5)))
    with pytest.raises(DataError):
        remwatch.load(topic.url, store)
    assert remwatch.load(topic.url, store, time="sent", sender="origin_user").added == 5


def test_rejected_messages_deleted_by_retention_stay_in_view(broker, tmp_path):
    topic = broker.create_topic()
    store = tmp_path / "s.duckdb"
    topic.send(build_calls(range(10)))
    with pytest.raises(DataError):
        remwatch.load(topic.url, store)
    with broker.open_admin_client() as admin:
        admin.delete_records({TopicPartition(topic.name, 0): 4})
    remwatch.load(topic.url, store, sender="origin_user")
    assert count_events_and_rejected(store) == (6, 4)


def test_tracker_groups_reasons_that_differ_only_in_values():
    tracker = RejectionTracker()
    rejected = build_rejected(0, range(2), "empty")
    for offset in range(2, 5):
        rejected += build_rejected(0, [offset], f"the time 'day {chr(97 + offset)}' is invalid at column {offset}")
    tracker.record_batch({}, rejected)
    assert tracker.summary == RejectionSummary(5, "the time 'day c' is invalid at column 2", 3)


def test_tracker_recovers_with_accepted_message():
    tracker = RejectionTracker(max_consecutive_count=3)
    tracker.record_batch({0: 4}, build_rejected(0, [2, 5, 6]))
    assert (tracker.summary, tracker.get_reread_offset(0)) == (None, None)
    tracker.record_batch({}, build_rejected(1, [0]))
    assert (tracker.summary.message_count, tracker.get_reread_offset(0), tracker.get_reread_offset(1)) == (3, 5, 0)
    tracker.record_batch({0: 7}, build_rejected(1, range(1, 9)))
    assert (tracker.summary, tracker.get_reread_offset(1)) == (None, None)


@pytest.mark.parametrize("value", ["ann", "o'ann", "'\"ann", ["x", "ann"], {"ann": 1}, "ann" * 50])
def test_redacted_summary_quotes_no_value(value):
    summary = RejectionSummary(2, f"the sender {value!r:.60} is invalid", 2)
    assert "ann" not in summary.format_message(redact_values=True)
