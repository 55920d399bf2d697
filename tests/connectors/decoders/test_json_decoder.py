"""Field lookup and validation in JSON messages. test_decoder_contract.py covers what all decoders share."""

import pytest

from remwatch.connectors.decoders.json_decoder import JsonMessageDecoder
from remwatch.connectors.parsing.column_mapping import ParseOptions
from remwatch.connectors.parsing.time_kind_vote import TimeKindVote
from remwatch.engine.errors import SettingsError

from broker import encode_payload

NOON = 1710331200.0


def decode_message(message, has_datetimes=True, **options):
    decoder = JsonMessageDecoder(ParseOptions(**options), TimeKindVote(has_datetimes, is_fixed=True))
    return decoder.decode_records([(0, 1710331200250, b"red", encode_payload(message))])


def test_default_field_names_ignore_case_and_spaces():
    [event] = decode_message({"Time Stamp": NOON, "from": " a ", "To": 7}).events.to_pylist()
    assert (event["time"], event["sender"], event["receiver"]) == (NOON, "a", "7")


def test_fields_can_be_nested_paths_or_record_attributes():
    mail = {"head": {"From": {"id": "a"}, "to": [{"id": "b"}, {"id": "c"}, {"id": "b"}]}, "meta.id": 12}
    paths = {"sender": "head.from.id", "receiver": "head.to.id", "message_id": "meta.id"}
    events = decode_message(mail, time="kafka:timestamp", key="kafka:key", **paths).events
    assert events.select(["time", "sender", "receiver", "message_id", "stream"]).to_pylist() == [
        {"time": NOON + 0.25, "sender": "a", "receiver": receiver, "message_id": "12", "stream": "red"}
        for receiver in "bc"
    ]


def test_record_timestamp_as_sender_raises_settings_error():
    with pytest.raises(SettingsError, match="`sender` cannot be 'kafka:timestamp'"):
        decode_message((NOON, "a", "b"), sender="kafka:timestamp")


@pytest.mark.parametrize(
    ("fields", "options", "expected"),
    [
        ({}, {}, (None, None)),
        ({"weight": "2.5", "type": "call"}, {}, (2.5, "call")),
        ({"Weight": 2, "eventType": "call"}, {}, (2.0, "call")),
        ({"weight": "heavy", "type": {"of": "call"}}, {"weight": "none"}, (None, None)),
        ({"size": 3, "type": {"of": "call"}}, {"weight": "size", "type": "type.of"}, (3.0, "call")),
    ],
)
def test_weight_and_type_come_from_named_or_default_fields(fields, options, expected):
    [event] = decode_message({"time": NOON, "from": "a", "to": "b", **fields}, **options).events.to_pylist()
    assert (event["weight"], event["type"]) == expected


@pytest.mark.parametrize(
    ("text", "separator", "expected"),
    [
        ("ben; cai", None, ["ben", "cai"]),
        ("ben@example.org, cai@example.org", None, ["ben@example.org", "cai@example.org"]),
        ("Doe, J", None, ["Doe, J"]),
        ("AT&amp;T", None, ["AT&amp;T"]),
        ("{ben,cai}", None, ["ben", "cai"]),
        ("ben;cai", "none", ["ben;cai"]),
        ("ben;cai|dan", "|", ["ben;cai", "dan"]),
    ],
)
def test_receiver_text_is_split_into_receivers(text, separator, expected):
    events = decode_message((NOON, "a", text), receiver_separator=separator).events
    assert events["receiver"].to_pylist() == expected


@pytest.mark.parametrize(
    ("rule", "sender", "receivers"),
    [("auto", "ann@x.org", ["ben@x.org"]), ("exact", "Ann <Ann@x.org>", ["BEN@x.org", "ben@x.org"])],
)
def test_mail_addresses_follow_id_rule(rule, sender, receivers):
    events = decode_message((NOON, "Ann <Ann@x.org>", ["BEN@x.org", "ben@x.org"]), ids=rule).events
    assert set(events["sender"].to_pylist()) == {sender}
    assert events["receiver"].to_pylist() == receivers


@pytest.mark.parametrize("weight", [-1, "heavy", [1], "nan", 1e300])
def test_invalid_weight_is_rejected(weight):
    [rejected] = decode_message({"time": NOON, "from": "a", "to": "b", "weight": weight}).rejected
    assert rejected.reason.startswith("the weight")


@pytest.mark.parametrize("time", [1.7e9, 1.7e12, 1.7e15])
def test_large_number_stays_unscaled_in_stream_of_bare_numbers(time):
    assert decode_message((time, "a", "b"), has_datetimes=False).events["time"].to_pylist() == [time]


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        ((NOON, "a", []), "list of receivers is empty"),
        ((NOON, "a", ["b", None]), "the receiver None"),
        ((NOON, {"name": "a"}, "b"), "the sender"),
        ((NOON, "a" * 1001, "b"), "1 to 1,000 characters"),
        ((NOON, "a" * 300_000, "b"), "oversized"),
        ((12, "a", "b"), "not a date like the others"),
        ((True, "a", "b"), "neither a number nor a date"),
        ((None, "a", "b"), "neither a number nor a date"),
        ((float("nan"), "a", "b"), "not a number between"),
        ((10**400, "a", "b"), "not a number between"),
        (("2999-01-01", "a", "b"), "more than 365 days ahead"),
        (("0001-01-01T00:00:00Z", "a", "b"), "not a valid date"),
        (("1970-01-01T00:00:00Z", "a", "b"), "placeholder for a missing time"),
        (b'{"time": 1710331200, "sender": "\\ud800", "receiver": "b"}', "malformed"),
        (b"[" * 100_000, "malformed"),
        (b"[1]", "not a JSON object"),
        (b"\0\0\0\0\x07\x02a\x02b", "Schema Registry prefix, and Avro and Protobuf are not supported"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_rejected_message_states_reason(message, reason):
    [rejected] = decode_message(message).rejected
    assert reason in rejected.reason
