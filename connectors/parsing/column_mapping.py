"""Options for parsing events, and the mapping of columns and message fields to their roles."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from remwatch.connectors.parsing.actor_ids import DEFAULT_ID_RULE, IdRule
from remwatch.engine.errors import DataError, InputError, format_names

NO_COLUMN = "none"
TIME_INDEX_COLUMN = "time_index"  # the column name given to a data frame's unnamed index of timestamps
DATE_ROLE = "date"  # the role of a column of days, beside a time column that may hold only the time of day
DAY_FIRST = "day first"  # a key of `InferredFormats.decisions`, and a stored value
MISSING_FIELD: Any = object()  # the result of looking up a field that a message lacks

# By role, in order of preference
DEFAULT_COLUMN_NAMES = {
    "time": (
        "time",
        "timestamp",
        "datetime",
        "eventtime",
        "ts",
        "t",
        "date",
        "time_at",
        "unixts",
        "unixtime",
        TIME_INDEX_COLUMN,
    ),
    "sender": ("sender", "actor1", "from", "source", "src", "caller", "senderid", "sourceid", "fromnodeid"),
    "receiver": (
        "receiver",
        "actor2",
        "to",
        "target",
        "dst",
        "recipient",
        "recipients",
        "receivers",
        "destination",
        "callee",
        "receiverid",
        "recipientid",
        "targetid",
        "tgt",
        "tonodeid",
    ),
    "weight": ("weight",),
    "type": ("type", "eventtype"),
}


@lru_cache(maxsize=1000)
def normalize_column_name(name: str) -> str:
    """Return the column `name` in lower case, without spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


@dataclass
class InferredFormats:
    """What earlier batches imply about the format of later ones. Parsing a batch adds its decisions."""

    senders: set[str] = field(default_factory=set)
    receivers: set[str] = field(default_factory=set)
    decisions: dict[str, bool] = field(default_factory=dict)  # for DAY_FIRST, and whether a character separates ids
    has_bare_numbers: bool = False  # the times are bare numbers, and not dates written as numbers
    has_ambiguous_display_names: bool = False  # these are reported once per source

    def add_actors(self, events: pa.Table) -> None:
        """Record the senders and receivers of `events` as known ids."""
        self.senders.update(pc.unique(events["sender"]).to_pylist())
        self.receivers.update(pc.unique(events["receiver"]).to_pylist())


@dataclass(frozen=True)
class ParseOptions:
    """Which columns are read, and how their values are parsed.

    A column is given by its name, by its position from 1, or as None for the default names. `message_id` and `key` have
    no default names. NO_COLUMN turns off `weight` or `type`.
    """

    time: str | None = None
    sender: str | None = None
    receiver: str | None = None
    time_format: str | None = None
    message_id: str | None = None
    key: str | None = None
    weight: str | None = None
    type: str | None = None
    timezone: str = "UTC"  # of times without a zone
    clock_change: str | None = None  # "earlier" or "later"
    decimal_mark: str | None = None  # "comma" or "point"
    receiver_separator: str | None = None
    two_mode: bool = False
    actor_id: str | None = None  # the id column of the actor table
    ids: IdRule = DEFAULT_ID_RULE
    # For a source that arrives in batches
    inferred_formats: InferredFormats | None = field(default=None, compare=False)

    @property
    def required_selectors(self) -> dict[str, str | None]:
        """The selectors of the required columns, by role."""
        return {"time": self.time, "sender": self.sender, "receiver": self.receiver}

    @property
    def optional_selectors(self) -> dict[str, str]:
        """The selectors of the optional columns that are given explicitly, by role."""
        selectors = {"message-id": self.message_id, "key": self.key, "weight": self.weight, "type": self.type}
        return {role: selector for role, selector in selectors.items() if selector and selector != NO_COLUMN}

    @property
    def is_positional(self) -> bool:
        """Whether all required columns are given by position, so that no header is needed."""
        return all(selector and selector.isdecimal() for selector in self.required_selectors.values())

    def locate_columns(self, header: Sequence[str]) -> dict[str, int]:
        """Return each role's index in `header`: the time, the sender and the receiver, then the optional columns."""
        indices = {
            role: find_column_index(role, selector, header) for role, selector in self.required_selectors.items()
        }
        if len(set(indices.values())) < len(indices):
            raise DataError("The time, the sender and the receiver must be three different columns.")
        indices |= {
            role: find_column_index(role, selector, header) for role, selector in self.optional_selectors.items()
        }

        unused_names = {
            normalize_column_name(name) for index, name in enumerate(header) if index not in indices.values()
        }
        for role, selector in (("weight", self.weight), ("type", self.type)):
            if selector is None and not unused_names.isdisjoint(DEFAULT_COLUMN_NAMES[role]):
                indices[role] = find_column_index(role, None, header)
        if DATE_ROLE in unused_names:
            indices[DATE_ROLE] = [normalize_column_name(name) for name in header].index(DATE_ROLE)
        return indices

    def resolve_positions(self, header: Sequence[str]) -> ParseOptions:
        """Return a copy in which each position is replaced by its name in `header`."""
        names: dict[str, Any] = {
            _get_setting_name(role): header[find_column_index(role, selector, header)]
            for role, selector in (self.required_selectors | self.optional_selectors).items()
            if selector and selector.isdecimal()
        }
        return replace(self, **names)

    def has_required_name(self, record: Sequence[str]) -> bool:
        """Return whether `record` contains the name of at least one required column."""
        record_names = {normalize_column_name(value) for value in record}
        for role, selector in self.required_selectors.items():
            names = [selector] if selector else DEFAULT_COLUMN_NAMES[role]
            if any(not name.isdecimal() and normalize_column_name(name) in record_names for name in names):
                return True
        return False

    def matches_header(self, header: Sequence[str]) -> bool:
        """Return whether `header` has all selected columns."""
        try:
            self.locate_columns(header)
        except InputError:
            return False
        return True


def find_column_index(role: str, selector: str | None, header: Sequence[str]) -> int:
    """Return the index in `header` of the column for `role`. `selector` is a name, a position from 1, or None."""
    if selector and selector.isdecimal() and 1 <= int(selector) <= len(header):
        return int(selector) - 1
    setting = _get_setting_name(role)
    for candidate in [selector] if selector else DEFAULT_COLUMN_NAMES[role]:
        matches = [index for index, name in enumerate(header) if name == selector]
        if not matches:
            matches = [
                index
                for index, name in enumerate(header)
                if normalize_column_name(name) == normalize_column_name(candidate)
            ]
        if len(matches) > 1:
            raise DataError(
                f"Several columns are called {candidate!r}. Give the position of the {role} with `{setting}`."
            )
        if matches:
            return matches[0]
    problem = f"There is no column {selector!r}" if selector else f"Cannot tell which column is the {role}"
    raise DataError(
        f"{problem} among {format_names(header, 12)}. Give its name or its position from 1 with `{setting}`."
    )


def get_nested_field(value: Any, path: list[str]) -> Any:
    """Return the field of the JSON `value` at `path`, or `MISSING_FIELD`. The path maps over lists."""
    for depth, name in enumerate(path):
        if type(value) is list:
            items = [get_nested_field(item, path[depth:]) for item in value]
            return MISSING_FIELD if MISSING_FIELD in items else items
        if type(value) is not dict:
            return MISSING_FIELD
        value = value[name] if name in value else get_field_by_normalized_name(value, name)
    return value


def get_field_by_normalized_name(fields: dict[str, Any], name: str) -> Any:
    """Return the value in `fields` whose key equals `name` after normalization, or `MISSING_FIELD`."""
    normalized_name = normalize_column_name(name)
    return next(
        (value for key, value in fields.items() if normalize_column_name(key) == normalized_name), MISSING_FIELD
    )


def _get_setting_name(role: str) -> str:
    return role.replace("-", "_")
