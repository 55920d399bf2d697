"""Lookup and validation of the fields of a deserialized message."""

from collections.abc import Container
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from remwatch.connectors.decoders.base import InvalidMessageError, Record
from remwatch.connectors.parsing.column_mapping import (
    DEFAULT_COLUMN_NAMES,
    MISSING_FIELD,
    get_field_by_normalized_name,
    get_nested_field,
    normalize_column_name,
)
from remwatch.connectors.parsing.values import MAX_ID_LENGTH, normalize_text
from remwatch.engine.data.events import MAX_WEIGHT
from remwatch.engine.errors import SettingsError

RECORD_TIMESTAMP = "kafka:timestamp"
RECORD_KEY = "kafka:key"

_MAX_RECORD_TIMESTAMP_MILLISECONDS = 2e14  # within the range of `datetime`
_MAX_EXACT_FLOAT_INTEGER = 2**53

type Message = dict[str, Any]


class MessageField:
    """Locates a value by field name, by a path such as `header.from`, or in the Kafka record.

    Args:
        setting: The setting that names the field, such as "sender".
        name: The value of that setting, or None for the default names.
    """

    def __init__(self, setting: str, name: str | None) -> None:
        record_attribute = RECORD_TIMESTAMP if setting == "time" else RECORD_KEY
        if name and name.startswith("kafka:") and name != record_attribute:
            raise SettingsError(f"`{setting}` cannot be {name!r}. Expected a field name or {record_attribute!r}.")
        self._setting = setting
        self._names = (name,) if name else DEFAULT_COLUMN_NAMES[setting]

    def find_value(self, message: Message, record: Record) -> Any:
        """Return the field's value in `message` or `record`, or `MISSING_FIELD`."""
        for name in self._names:
            if name in message:
                return message[name]
        _, timestamp, key, _ = record
        first_name = self._names[0]
        if first_name == RECORD_TIMESTAMP:
            if not 0 < timestamp < _MAX_RECORD_TIMESTAMP_MILLISECONDS:
                raise InvalidMessageError("the record has no valid timestamp")
            return datetime.fromtimestamp(timestamp / 1000, UTC)
        if first_name == RECORD_KEY:
            return MISSING_FIELD if key is None else key.decode(errors="backslashreplace")
        if "." in first_name:
            return get_nested_field(message, first_name.split("."))
        for name in self._names:
            value = get_field_by_normalized_name(message, name)
            if value is not MISSING_FIELD:
                return value
        return MISSING_FIELD

    def require_value(self, message: Message, record: Record) -> Any:
        """Return the field's value in `message` or `record`, or raise InvalidMessageError if there is none."""
        value = self.find_value(message, record)
        if value is MISSING_FIELD:
            raise InvalidMessageError(f"no field {self._names[0]!r}; name the field with `{self._setting}`")
        return value

    def select_name(self, field_names: Container[str]) -> str:
        """Return the most preferred of the field's names that is in `field_names`, or raise KeyError."""
        for name in self._names:
            if name in field_names:
                return name
        raise KeyError(self._names[0])


@lru_cache(maxsize=200)
def detect_field(setting: str, field_names: tuple[str, ...]) -> MessageField | None:
    """Return the field among `field_names` that has a default name of `setting`, if there is one."""
    for default_name in DEFAULT_COLUMN_NAMES[setting]:
        for name in sorted(field_names, reverse=True):  # lower case first
            if normalize_column_name(name) == default_name:
                return MessageField(setting, name)
    return None


def parse_name(value: Any, role: str) -> str:
    """Return `value` as an id or a label, or raise an InvalidMessageError that calls it `role`."""
    if type(value) is str:
        name = normalize_text(value)
        if 0 < len(name) <= MAX_ID_LENGTH:
            return name
    elif type(value) is int:
        return str(value)
    elif type(value) is float and value.is_integer() and abs(value) < _MAX_EXACT_FLOAT_INTEGER:
        return str(int(value))
    raise InvalidMessageError(
        f"the {role} {value!r:.60} is not an integer or a name of 1 to {MAX_ID_LENGTH:,} characters"
    )


def parse_optional_name(value: Any, role: str) -> str | None:
    """Return None if `value` is absent, null or blank, and otherwise the result of `parse_name`."""
    return None if _is_missing(value) else parse_name(value, role)


def parse_weight(value: Any) -> float | None:
    """Return `value` as a weight, or None if it is null or blank."""
    if _is_missing(value):
        return None
    with suppress(ValueError, TypeError, OverflowError):
        weight = float(value)
        if 0 <= weight <= MAX_WEIGHT:
            return weight
    raise InvalidMessageError(
        f"the weight {value!r:.60} is not a number from 0 to {MAX_WEIGHT:g}; `weight='none'` ignores it"
    )


def _is_missing(value: Any) -> bool:
    return value is None or value is MISSING_FIELD or (type(value) is str and not normalize_text(value))
