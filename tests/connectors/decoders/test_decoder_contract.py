"""The contract of `MessageDecoder`. A new decoder needs an entry in `ENCODINGS`."""

import json
from codecs import BOM_UTF8
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest

from remwatch.connectors.decoders.base import DECODED_SCHEMA, DecoderLimits
from remwatch.connectors.decoders.json_decoder import JsonMessageDecoder
from remwatch.connectors.parsing.column_mapping import ParseOptions
from remwatch.connectors.parsing.time_kind_vote import TimeKindVote

NOON = 1710331200.0
MESSAGE = {"time": NOON, "sender": "a", "receiver": "b"}


@dataclass(frozen=True)
class Encoding:
    decoder_class: type
    encode_message: Callable[[dict], bytes]

    def create_records(self, messages):
        """Return a record for each of `messages`, at even offsets. Bytes and None are used as payloads."""
        payloads = [self.encode_message(message) if type(message) is dict else message for message in messages]
        return [(2 * index, 0, None, payload) for index, payload in enumerate(payloads)]

    def create_decoder(self, limits=None, stream_names=(), **options):
        return self.decoder_class(ParseOptions(**options), TimeKindVote(), stream_names, limits)

    def decode_messages(self, messages, **arguments):
        decoder = self.create_decoder(**arguments)
        records = self.create_records(messages)
        decoder.update_time_kind(records)
        return decoder.decode_records(records)


def encode_json(message):
    return json.dumps(message).encode()


ENCODINGS = {
    "json": Encoding(JsonMessageDecoder, encode_json),
    "json-with-bom": Encoding(JsonMessageDecoder, lambda message: BOM_UTF8 + encode_json(message)),
    # The schema id ends with the code of "{".
    "json-with-schema-id": Encoding(JsonMessageDecoder, lambda message: b"\0\0\0\x01{" + encode_json(message)),
}


@pytest.fixture(params=list(ENCODINGS))
def encoding(request):
    return ENCODINGS[request.param]


def test_message_yields_one_event_per_receiver(encoding):
    message = MESSAGE | {"receiver": ["b", "c"], "weight": 2, "type": "call", "id": 5, "team": "red"}
    batch = encoding.decode_messages([message], message_id="id", key="team")
    shared_fields = {"time": NOON, "sender": "a", "weight": 2, "type": "call", "message_id": "5", "stream": "red"}
    assert batch.events.schema == DECODED_SCHEMA
    assert batch.events.to_pylist() == [shared_fields | {"receiver": receiver, "position": 0} for receiver in "bc"]
    assert batch.rejected == []


def test_no_records_yield_empty_batch_and_unknown_time_kind(encoding):
    decoder = encoding.create_decoder()
    assert decoder.update_time_kind([]) is None
    batch = decoder.decode_records([])
    assert batch.events == DECODED_SCHEMA.empty_table()
    assert batch.rejected == []


@pytest.mark.parametrize(
    "invalid",
    [None, b"", b"\0", b"\0\0\0\0\x01", b"\xff" * 9, {"time": NOON}, MESSAGE | {"time": "soon"}, MESSAGE | {"time": 1}],
    ids=repr,
)
def test_invalid_record_is_rejected_without_affecting_others(encoding, invalid):
    messages = [MESSAGE, invalid, MESSAGE]
    batch = encoding.decode_messages(messages)
    [rejected] = batch.rejected
    offset, _, _, payload = encoding.create_records(messages)[1]
    assert (rejected.offset, rejected.payload) == (offset, payload)
    assert rejected.reason
    assert batch.events["position"].to_pylist() == [0, 4]


@pytest.mark.parametrize("missing_value", [None, "", " "])
@pytest.mark.parametrize("options", [{}, {"weight": "weight", "type": "type"}])
@pytest.mark.parametrize("receiver", ["b", ["b"]])
def test_null_optional_fields_are_missing_values(encoding, missing_value, options, receiver):
    message = MESSAGE | {"receiver": receiver} | dict.fromkeys(["weight", "type", "id"], missing_value)
    batch = encoding.decode_messages([message], message_id="id", **options)
    [event] = batch.events.select(["weight", "type", "message_id"]).to_pylist()
    assert event == {"weight": None, "type": None, "message_id": None}


@pytest.mark.parametrize(
    ("times", "expected"),
    [([1, NOON, "2024-03-13"], True), ([NOON, 1, 2], False), ([1, NOON], True), (["soon", "2999-01-01"], None)],
)
def test_time_kind_follows_majority_of_valid_messages(encoding, times, expected):
    messages = [{"time": 1}] * 5 + [MESSAGE | {"time": time} for time in times]
    assert encoding.create_decoder().update_time_kind(encoding.create_records(messages)) is expected


def test_oversized_payload_is_rejected(encoding):
    messages = [MESSAGE, MESSAGE | {"text": "x" * 200}]
    [rejected] = encoding.decode_messages(messages, limits=DecoderLimits(max_payload_bytes=200)).rejected
    assert rejected.offset == 2
    assert "oversized" in rejected.reason


def test_key_beyond_stream_limit_is_rejected(encoding):
    messages = [MESSAGE | {"team": team} for team in ("blue", "green", "red")]
    batch = encoding.decode_messages(messages, limits=DecoderLimits(max_streams=2), stream_names=["red"], key="team")
    assert batch.events["stream"].to_pylist() == ["blue", "red"]
    assert [rejected.reason for rejected in batch.rejected] == ["the key 'green' would exceed the limit of 2 streams"]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.slow
def test_result_is_independent_of_chunk_size(encoding, seed):
    random = np.random.default_rng(seed)
    options = {"message_id": "id", "key": "team"} if seed % 2 else {}
    template = {"t": 5, "from": " a", "to": 1, "id": "m", "team": 7}
    if seed % 4 > 1:
        template |= {"weight": 1, "type": "call"}
    unusual_values = [None, True, 1.0, 1.5, "", "1", ["b", "c"], "b;c", "B <B@x.org>", {}, "2024-01-01", 10**30]
    field_names = [*template, "time", "sender", "Sender", "weight", "type", "Weight", "event_type"]
    messages = [dict(template) for _ in range(200)]
    for index in random.choice(len(messages), 40):
        messages[index][str(random.choice(field_names))] = unusual_values[random.integers(len(unusual_values))]
    messages.append(None)  # so that one chunk of all records is decoded message by message

    expected = encoding.decode_messages(messages, **options)
    assert len(expected.events) > 150
    for chunk_size in (1, 4):
        assert (
            encoding.decode_messages(messages, limits=DecoderLimits(records_per_chunk=chunk_size), **options)
            == expected
        )
