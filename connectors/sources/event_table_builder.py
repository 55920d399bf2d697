"""Conversion of the rows of an open table to validated events."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from remwatch.connectors.formats.duckdb_file import query_events
from remwatch.connectors.formats.table_reader import (
    TableReader,
    check_row_limit,
)
from remwatch.connectors.parsing.actor_ids import normalize_id_column
from remwatch.connectors.parsing.column_mapping import DATE_ROLE, ParseOptions
from remwatch.connectors.parsing.receiver_lists import ReceiverListParser
from remwatch.connectors.parsing.schemas import INCOMING_EVENT_SCHEMA
from remwatch.connectors.parsing.timestamps import combine_dates_and_times, parse_time_column
from remwatch.connectors.parsing.values import (
    MAX_ID_LENGTH,
    InvalidValueError,
    cast_to_string,
    convert_column_to_text,
    convert_to_numeric_or_text,
    infer_numeric_column,
    parse_numbers,
)
from remwatch.engine.data.actor_table import check_actor_limit
from remwatch.engine.data.events import MAX_WEIGHT
from remwatch.engine.errors import DataError

_ROW_COLUMN = "remwatch:row"  # the index of the source row that an event came from
_SECONDS_COLUMN = "remwatch:seconds"  # the parsed time
_ADVICE_BY_ROLE = {"weight": " To count every event once, add `weight='none'`."}
_INVALID_ID_PATTERNS = {
    r"^[0-9]\.[0-9]+[eE]\+[0-9]{2}$": "is a long number that has lost digits; keep ids as text or as whole numbers",
    r'^(\[|\{)".*(\]|\})$': "is not a single name",
    r"^#(N/A|[A-Z/0]+!|NAME\?)$": "is a spreadsheet's error",
}


@dataclass(frozen=True)
class ParsedEvents:
    """The parsed events of a source."""

    table: pa.Table  # INCOMING_EVENT_SCHEMA, in the source's row order
    has_datetimes: bool
    network: str | None = None  # if the file declares it


class EventTableBuilder:
    """Parses, filters and validates the events in `rows`. SQL can read the columns at `sql_indices`.

    `max_events` limits the rows, before and after lists of receivers are expanded.

    `table` has a column for each role. Values may be missing until `build_events`, so that a filter can remove them.
    """

    def __init__(self, rows: TableReader, options: ParseOptions, sql_indices: list[int], max_events: int) -> None:
        self._max_events = max_events
        self._rows = rows
        self._options = rows.adapt_options(options)
        self._sql_indices = sql_indices
        self._role_indices: dict[str, int] = {}
        if not sql_indices or options.matches_header(rows.header):
            self._role_indices = options.locate_columns(rows.header)
        indices = list(dict.fromkeys([*self._role_indices.values(), *sql_indices]))
        self._raw_columns = dict(zip(indices, rows.read_columns(indices, max_events), strict=True))
        self._has_datetimes = False
        self.table = pa.table({})

    def parse_values(self) -> None:
        """Fill `table` with parsed times, weights and ids, and one row per receiver."""
        self._options.locate_columns(self._rows.header)  # raises if a required column is missing
        table = self._take_role_columns()
        table = self._parse_times(table)
        table = self._parse_weights(table)
        self.table = self._parse_ids(table)

    def get_sql_columns(self) -> dict[str, pa.ChunkedArray]:
        """Return the columns at `sql_indices` under their source names. Those with a role hold the parsed values."""
        roles_by_index = {self._role_indices[role]: role for role in self._get_roles()}
        sql_columns = {}
        for index, raw_column in self._raw_columns.items():
            name = self._rows.header[index]
            if not name or name in sql_columns:
                name = f"column{index + 1}"
            if index in roles_by_index:
                column = self.table[roles_by_index[index]]
            else:
                column = infer_numeric_column(raw_column, self._options.decimal_mark)
                if _ROW_COLUMN in self.table.column_names:
                    column = column.take(self.table[_ROW_COLUMN])
            sql_columns[name] = column
        return sql_columns

    def filter_events(self, condition: str) -> None:
        """Keep the events that meet the SQL `condition`, which sees the source's columns and those of stored events."""
        standard_columns = {role.replace("-", "_"): self.table[role] for role in self._get_roles()}
        if self._has_datetimes:
            standard_columns["time_at"] = _to_timestamps(self.table[_SECONDS_COLUMN], None)
        sql_columns = self.get_sql_columns()
        source_names = {name.casefold() for name in sql_columns}
        sql_columns |= {name: column for name, column in standard_columns.items() if name not in source_names}
        sql_columns[_ROW_COLUMN] = np.arange(len(self.table))
        query = f'SELECT "{_ROW_COLUMN}" FROM events WHERE {condition}'
        selected = query_events(pa.table(sql_columns), query, "`where`", self._options.timezone)
        self.table = self.table.take(np.sort(selected[_ROW_COLUMN].to_numpy()))

    def build_events(self) -> ParsedEvents:
        """Validate `table` and convert it to the schema of incoming events."""
        self._require_complete_rows()
        sender_ids = self._validate_ids("sender")
        receiver_ids = self._validate_ids("receiver")
        if not self._options.two_mode:
            self._refuse_float_formatted_ids("sender", sender_ids, receiver_ids)
            self._refuse_float_formatted_ids("receiver", receiver_ids, sender_ids)
        check_actor_limit(pc.count_distinct(pa.chunked_array([sender_ids, receiver_ids])).as_py())

        event_count = len(self.table)
        field_names = {"message-id": "message_id", "key": "stream"}
        values = {field_names.get(role, role): self.table[role] for role in self._get_roles()}
        values["time"] = self.table[_SECONDS_COLUMN]
        values["position"] = np.arange(event_count)
        values["late"] = np.zeros(event_count, bool)
        arrays = [
            values[field.name] if field.name in values else pa.nulls(event_count, field.type)
            for field in INCOMING_EVENT_SCHEMA
        ]
        return ParsedEvents(pa.table(arrays, schema=INCOMING_EVENT_SCHEMA), self._has_datetimes, self._rows.network)

    def _get_roles(self) -> list[str]:
        return [role for role in self._role_indices if role in self.table.column_names]

    def _take_role_columns(self) -> pa.Table:
        """Return the non-empty rows with a column for each role, and release the raw columns that SQL does not need."""
        values = {}
        for role, index in self._role_indices.items():
            convert = convert_to_numeric_or_text if role in ("time", "weight") else convert_column_to_text
            values[role] = convert(self._raw_columns[index])
        self._raw_columns = {index: self._raw_columns[index] for index in self._sql_indices}

        if DATE_ROLE in values:
            values["time"] = combine_dates_and_times(values["time"], values.pop(DATE_ROLE))
        row_count = len(values["time"])
        if self._options.weight is None and "weight" in values and values["weight"].null_count == row_count:
            del values["weight"]
        table = pa.table(values | {_ROW_COLUMN: np.arange(row_count, dtype=np.int32)})
        if table["time"].null_count:
            table = table.filter(np.any([column.is_valid().to_numpy() for column in values.values()], axis=0))
        return table

    def _parse_times(self, table: pa.Table) -> pa.Table:
        """Add the column of seconds. `time` becomes what SQL sees: the number that was written, or a timestamp."""
        timed_rows = _drop_nulls(table, "time")
        if not len(timed_rows):
            return table.append_column(_SECONDS_COLUMN, pa.nulls(len(table), pa.float64()))
        with self._locate_errors(timed_rows, "time"):
            times = parse_time_column(timed_rows["time"], self._options)
        self._has_datetimes = times.has_datetimes
        seconds = _restore_nulls(times.values, table["time"])
        if times.raw_numbers is None:
            sql_times = _to_timestamps(seconds, "UTC")
        else:
            sql_times = _restore_nulls(times.raw_numbers, table["time"])
        return _replace_column(table, "time", sql_times).append_column(_SECONDS_COLUMN, seconds)

    def _parse_weights(self, table: pa.Table) -> pa.Table:
        if "weight" not in table.column_names:
            return table
        weighted_rows = _drop_nulls(table, "weight")
        if not len(weighted_rows):
            return table
        problem = f"is not a number from 0 to {MAX_WEIGHT:g}"
        with self._locate_errors(weighted_rows, "weight"):
            weights = parse_numbers(weighted_rows["weight"], self._options.decimal_mark)
            if weights is None:
                raise InvalidValueError(0, problem)
            is_valid = (weights >= 0) & (weights <= MAX_WEIGHT)
            if not is_valid.all():
                raise InvalidValueError(int(is_valid.argmin()), problem)
        return _replace_column(table, "weight", _restore_nulls(weights, table["weight"]))

    def _parse_ids(self, table: pa.Table) -> pa.Table:
        """Normalize the senders and receivers, and repeat each row once for each of its receivers."""
        table = _replace_column(table, "sender", normalize_id_column(table["sender"], self._options.ids))
        with self._locate_errors(table, "receiver"):
            receiver_lists = ReceiverListParser(self._options).split_column(table["sender"], table["receiver"])
        if receiver_lists is None:
            return _replace_column(table, "receiver", normalize_id_column(table["receiver"], self._options.ids))
        receiver_counts = pc.list_value_length(receiver_lists).to_numpy()
        check_row_limit(self._max_events, int(receiver_counts.sum()))
        table = table.take(np.repeat(np.arange(len(table)), receiver_counts))
        return _replace_column(table, "receiver", pc.list_flatten(receiver_lists))

    def _require_complete_rows(self) -> None:
        roles = self._get_roles()
        nullable_roles = {"message-id", "type"}
        if self._rows.has_optional_weights:
            nullable_roles.add("weight")
        for role in roles:
            if self.table[role].null_count and role not in nullable_roles:
                row = self.table.slice(pc.index(self.table[role].is_null(), True).as_py(), 1)
                values = ", ".join(f"{name} {_format_first_value(row[name])}" for name in roles)
                location = self._rows.locate_row(row[_ROW_COLUMN][0].as_py())
                raise DataError(f"{location} has no {role}: {values}.{_ADVICE_BY_ROLE.get(role, '')}")

    def _validate_ids(self, role: str) -> pa.Array:
        """Return the distinct ids in the column `role`. Raise `DataError` if one is invalid."""
        ids = pc.unique(self.table[role])
        masks = {problem: pc.match_substring_regex(ids, pattern) for pattern, problem in _INVALID_ID_PATTERNS.items()}
        masks[f"is longer than the limit of {MAX_ID_LENGTH:,} characters"] = pc.greater(
            pc.utf8_length(ids), MAX_ID_LENGTH
        )
        for problem, is_invalid in masks.items():
            invalid_ids = ids.filter(is_invalid)
            if len(invalid_ids):
                self._refuse_id(role, invalid_ids[0], problem)
        return ids

    def _refuse_float_formatted_ids(self, role: str, ids: pa.Array, other_ids: pa.Array) -> None:
        """Raise `DataError` if all `ids` end in ".0" and `other_ids` has several of them without that suffix.

        A data frame saves 12 as 12.0 in a column that once had a missing value, which would double the actors.
        """
        if not pc.all(pc.match_substring_regex(ids, r"^[0-9]+\.0$")).as_py():
            return
        duplicated_ids = ids.filter(pc.is_in(pc.replace_substring(ids, ".0", ""), other_ids))
        if len(duplicated_ids) > 1:
            problem = "has '.0' like all its column, but the other column has the same id without; save both alike"
            self._refuse_id(role, duplicated_ids[0], problem)

    def _refuse_id(self, role: str, actor_id: pa.Scalar, problem: str) -> None:
        with self._locate_errors(self.table, role):
            raise InvalidValueError(pc.index(self.table[role], actor_id).as_py(), problem)

    @contextmanager
    def _locate_errors(self, table: pa.Table, role: str) -> Iterator[None]:
        """Convert an `InvalidValueError` about the column `role` of `table` to a `DataError` that names its line."""
        try:
            yield
        except InvalidValueError as error:
            location = self._rows.locate_row(table[_ROW_COLUMN][error.row].as_py())
            value = _format_first_value(table[role].slice(error.row, 1))
            raise DataError(f"{location}: the {role} {value} {error}.{_ADVICE_BY_ROLE.get(role, '')}") from None


def _format_first_value(column: pa.ChunkedArray) -> str:
    text = cast_to_string(column)[0].as_py() or ""
    if pa.types.is_timestamp(column.type):
        text = re.sub(r"\.0+(?=Z?$)", "", text)
    return f"{text!r:.100}"


def _drop_nulls(table: pa.Table, role: str) -> pa.Table:
    return table.filter(table[role].is_valid()) if table[role].null_count else table


def _restore_nulls(values: np.ndarray, original: pa.ChunkedArray) -> pa.Array:
    """Place `values` at the non-null positions of `original`, with nulls elsewhere."""
    if not original.null_count:
        return pa.array(values)
    is_valid = original.is_valid().to_numpy()
    return pa.array(values[np.cumsum(is_valid) - 1], mask=~is_valid)


def _replace_column(table: pa.Table, name: str, column: pa.Array) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, column)


def _to_timestamps(seconds: pa.Array, timezone: str | None) -> pa.Array:
    microseconds = pc.round(pc.multiply(seconds, 1e6)).cast(pa.int64(), safe=False)
    return microseconds.cast(pa.timestamp("us", timezone))
