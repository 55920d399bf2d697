"""The base class of decoders whose payloads deserialize to dictionaries."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from operator import itemgetter
from typing import Any, override

import numpy as np
import pyarrow as pa

from remwatch.connectors.decoders.base import (
    DECODED_SCHEMA,
    DecodedBatch,
    DecoderLimits,
    InvalidMessageError,
    MessageDecoder,
    Record,
    RejectedRecord,
)
from remwatch.connectors.decoders.fields import (
    Message,
    MessageField,
    detect_field,
    parse_name,
    parse_optional_name,
    parse_weight,
)
from remwatch.connectors.parsing.actor_ids import normalize_id
from remwatch.connectors.parsing.column_mapping import NO_COLUMN, ParseOptions
from remwatch.connectors.parsing.message_times import ParsedValues, parse_time_values
from remwatch.connectors.parsing.numeric_times import NUMBER_FORMAT
from remwatch.connectors.parsing.receiver_lists import ReceiverListParser
from remwatch.connectors.parsing.time_kind_vote import TimeKindVote
from remwatch.connectors.parsing.values import InvalidValueError

type _EventColumns = dict[str, Sequence[Any]]  # by the names of DECODED_SCHEMA


@dataclass(slots=True)
class _ExtractedMessage:
    """The validated fields of a message, except for the time, which is parsed for many messages at once."""

    offset: int
    payload: bytes | None
    raw_time: Any
    sender: str
    receivers: list[str]
    weight: float | None
    event_type: str | None
    message_id: str | None
    stream: str | None


class ObjectMessageDecoder(MessageDecoder, ABC):
    """Maps the fields of deserialized messages to events. A subclass implements `deserialize_payload`.

    Args:
        options: The names of the fields, and how their values are parsed.
        time_kind: The vote that `update_time_kind` adds to, and whose kind of time a valid message must have.
        stream_names: The existing streams, which count towards `limits.max_streams`.
        limits: None for the default limits.
    """

    def __init__(
        self,
        options: ParseOptions,
        time_kind: TimeKindVote,
        stream_names: Iterable[str] = (),
        limits: DecoderLimits | None = None,
    ) -> None:
        self._options = options
        self._time_kind = time_kind
        self._stream_names = set(stream_names)
        self._limits = limits or DecoderLimits()
        self._receiver_list_parser = ReceiverListParser(options)
        self._time_field = MessageField("time", options.time)
        self._sender_field = MessageField("sender", options.sender)
        self._receiver_field = MessageField("receiver", options.receiver)
        self._id_field = MessageField("message_id", options.message_id) if options.message_id else None
        self._key_field = MessageField("key", options.key) if options.key else None
        self._named_fields = {
            setting: None if name == NO_COLUMN else MessageField(setting, name)
            for setting, name in (("weight", options.weight), ("type", options.type))
            if name is not None
        }

    @abstractmethod
    def deserialize_payload(self, payload: bytes) -> Message:
        """Return the fields of the non-empty `payload`, or raise InvalidMessageError."""

    @override
    def update_time_kind(self, records: Sequence[Record]) -> bool | None:
        if not self._time_kind.is_final:
            messages, _ = self._extract_messages(records)
            parsed = self._parse_times([message.raw_time for message in messages])
            is_datetime = np.delete(parsed.is_datetime, list(parsed.errors))
            self._time_kind.add_votes(int(is_datetime.sum()), int((~is_datetime).sum()))
        return self._time_kind.has_datetimes

    @override
    def decode_records(self, records: Sequence[Record]) -> DecodedBatch:
        columns: dict[str, list[Any]] = {name: [] for name in DECODED_SCHEMA.names}
        rejected: list[RejectedRecord] = []
        for chunk in batched(records, self._limits.records_per_chunk, strict=False):
            try:
                chunk_columns = self._decode_by_column(chunk)
            except InvalidMessageError, KeyError, TypeError:
                chunk_columns, chunk_rejected = self._decode_by_message(chunk)
                rejected += chunk_rejected
            for name, values in chunk_columns.items():
                columns[name] += values
        return DecodedBatch(pa.table(columns, schema=DECODED_SCHEMA), rejected)

    def _decode_by_column(self, records: Sequence[Record]) -> _EventColumns:
        """Decode `records` on the fast path, which validates each distinct value only once.

        It raises InvalidMessageError, KeyError or TypeError unless all messages are valid and flat, have the same field
        names, and have one receiver each.
        """
        offsets, _, _, payloads = zip(*records, strict=True)
        if not all(payloads) or max(map(len, payloads)) > self._limits.max_payload_bytes:
            raise InvalidMessageError("a payload is empty or oversized")
        messages = list(map(self.deserialize_payload, payloads))
        field_names = set().union(*messages)

        def get_values(field: MessageField) -> list[Any]:
            return list(map(itemgetter(field.select_name(field_names)), messages))

        def convert_values(field: MessageField | None, convert: Callable[[Any], Any]) -> list[Any]:
            if field is None:
                return [None] * len(records)
            values = get_values(field)
            if bool in set(map(type, values)):  # True would share a dictionary key with 1
                raise TypeError("a field is a boolean")
            return list(map({value: convert(value) for value in dict.fromkeys(values)}.get, values))

        def parse_only_receiver(value: Any) -> str:
            receivers = self._parse_receivers(value)
            if len(receivers) > 1:
                raise TypeError("a message has several receivers")
            return receivers[0]

        columns: _EventColumns = {
            "sender": convert_values(self._sender_field, lambda value: self._parse_actor(value, "sender")),
            "receiver": convert_values(self._receiver_field, parse_only_receiver),
            "weight": convert_values(self._find_optional_field("weight", field_names), parse_weight),
            "type": convert_values(self._find_optional_field("type", field_names), self._parse_event_type),
            "message_id": convert_values(self._id_field, lambda value: parse_optional_name(value, "message id")),
            "position": offsets,
            "stream": convert_values(self._key_field, lambda value: parse_name(value, "key")),
        }
        parsed = self._parse_times(get_values(self._time_field))
        if parsed.errors or (parsed.is_datetime != self._time_kind.has_datetimes).any():
            raise InvalidMessageError("a time is invalid")
        for stream in dict.fromkeys(columns["stream"]):
            self._register_stream(stream)
        return columns | {"time": parsed.times.tolist()}

    def _decode_by_message(self, records: Sequence[Record]) -> tuple[_EventColumns, list[RejectedRecord]]:
        """Decode each of `records` separately. Return the events and the rejected messages."""
        messages, rejected = self._extract_messages(records)
        parsed = self._parse_times([message.raw_time for message in messages])
        rows = []
        for index, (message, event_time) in enumerate(zip(messages, parsed.times.tolist(), strict=True)):
            try:
                self._validate_time(message.raw_time, parsed, index)
                self._register_stream(message.stream)
            except InvalidMessageError as error:
                rejected.append(RejectedRecord(message.offset, message.payload, str(error)))
                continue
            details = message.weight, message.event_type, message.message_id, message.offset, message.stream
            rows += [(event_time, message.sender, receiver, *details) for receiver in message.receivers]
        rejected.sort(key=lambda message: message.offset)
        return dict(zip(DECODED_SCHEMA.names, zip(*rows, strict=True), strict=False)), rejected

    def _extract_messages(self, records: Sequence[Record]) -> tuple[list[_ExtractedMessage], list[RejectedRecord]]:
        messages = []
        rejected = []
        for record in records:
            try:
                messages.append(self._extract_message(record))
            except InvalidMessageError as error:
                offset, _, _, payload = record
                rejected.append(RejectedRecord(offset, payload, str(error)))
        return messages, rejected

    def _extract_message(self, record: Record) -> _ExtractedMessage:
        offset, _, _, payload = record
        if payload is None:
            raise InvalidMessageError("a tombstone")
        if not payload:
            raise InvalidMessageError("empty")
        if len(payload) > self._limits.max_payload_bytes:
            raise InvalidMessageError(
                f"oversized: {len(payload):,} bytes, where the limit is {self._limits.max_payload_bytes:,}"
            )
        message = self.deserialize_payload(payload)
        weight_field = self._find_optional_field("weight", message)
        type_field = self._find_optional_field("type", message)
        id_field = self._id_field
        key_field = self._key_field
        return _ExtractedMessage(
            offset=offset,
            payload=payload,
            raw_time=self._time_field.require_value(message, record),
            sender=self._parse_actor(self._sender_field.require_value(message, record), "sender"),
            receivers=self._parse_receivers(self._receiver_field.require_value(message, record)),
            weight=parse_weight(weight_field.require_value(message, record)) if weight_field else None,
            event_type=self._parse_event_type(type_field.find_value(message, record)) if type_field else None,
            message_id=parse_optional_name(id_field.find_value(message, record), "message id") if id_field else None,
            stream=parse_name(key_field.require_value(message, record), "key") if key_field else None,
        )

    def _find_optional_field(self, setting: str, field_names: Iterable[str]) -> MessageField | None:
        """Return the field that `setting` names or, if it is not set, the one of `field_names` with a default name."""
        if setting in self._named_fields:
            return self._named_fields[setting]
        return detect_field(setting, tuple(field_names))

    def _parse_actor(self, value: Any, role: str) -> str:
        return normalize_id(parse_name(value, role), self._options.ids)

    def _parse_receivers(self, value: Any) -> list[str]:
        """Return the distinct receivers in `value`, which is a list, a delimited string or a single id."""
        try:
            if type(value) is str:
                items = self._receiver_list_parser.split_text(value)
            else:
                items = self._receiver_list_parser.expand_items(value if type(value) is list else [value])
        except InvalidValueError as error:
            raise InvalidMessageError(f"the receiver {value!r:.60} {error}") from None
        if not items:
            raise InvalidMessageError("the list of receivers is empty")
        return list(dict.fromkeys([self._parse_actor(item, "receiver") for item in items]))

    def _parse_event_type(self, value: Any) -> str | None:
        try:
            return parse_optional_name(value, "type")
        except InvalidMessageError:
            if "type" in self._named_fields:
                raise
            return None  # the field was only detected by its name, and may have another purpose

    def _parse_times(self, raw_times: Sequence[Any]) -> ParsedValues:
        """Parse `raw_times`, and report placeholder dates and dates in the far future as errors too."""
        options = self._options
        if self._time_kind.is_final and self._time_kind.has_datetimes is False and options.time_format is None:
            options = replace(options, time_format=NUMBER_FORMAT)  # a counter may grow into the range of Unix times
        parsed = parse_time_values(raw_times, options)
        max_time = time.time() + self._limits.max_future_seconds
        for index in np.flatnonzero(parsed.is_datetime & (parsed.times > max_time)).tolist():
            parsed.errors[index] = InvalidValueError(
                index, f"is more than {self._limits.max_future_seconds / 86_400:g} days ahead"
            )
        for index in np.flatnonzero(parsed.is_datetime & (parsed.times == 0)).tolist():
            parsed.errors[index] = InvalidValueError(index, "is a placeholder for a missing time")
        return parsed

    def _validate_time(self, raw_time: Any, parsed: ParsedValues, index: int) -> None:
        if index in parsed.errors:
            raise InvalidMessageError(f"the time {raw_time!r:.60} {parsed.errors[index]}")
        if bool(parsed.is_datetime[index]) != self._time_kind.has_datetimes:
            expected_kind = "date" if self._time_kind.has_datetimes else "bare number"
            raise InvalidMessageError(f"the time {raw_time!r:.60} is not a {expected_kind} like the others")

    def _register_stream(self, name: str | None) -> None:
        if name is None or name in self._stream_names:
            return
        if len(self._stream_names) >= self._limits.max_streams:
            raise InvalidMessageError(
                f"the key {name!r:.60} would exceed the limit of {self._limits.max_streams:,} streams"
            )
        self._stream_names.add(name)
