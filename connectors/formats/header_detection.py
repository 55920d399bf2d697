"""Header detection in tables of text, where the header may follow titles and comments, or be absent."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

import pyarrow as pa

from remwatch.connectors.formats.table_reader import ROWS_PER_BATCH, TableReader
from remwatch.connectors.parsing.column_mapping import ParseOptions
from remwatch.connectors.parsing.numeric_times import get_unix_unit
from remwatch.connectors.parsing.values import normalize_text
from remwatch.engine.data.events import DIRECTED, TWO_MODE, UNDIRECTED
from remwatch.engine.errors import DataError

HEAD_RECORD_COUNT = 200  # the header is searched for among these first records

_COMMENT_PREFIXES = ("#", "%", "```")  # the last is a Markdown code fence
_KONECT_NETWORKS = {"asym": DIRECTED, "sym": UNDIRECTED, "bip": TWO_MODE}
_KONECT_HEADER = ["sender", "receiver", "weight", "time"]
_TIME = re.compile(r"[-+.]?\d.*|\D+\d+\D.*\d{4}.*")  # starts with a number, or is a date that starts with a word
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")


class TextTable(ABC):
    """A sequence of text records whose header is not known yet. Record indices start at 0, and count empty records."""

    is_text = False  # whether the file stores numbers as text too

    def __init__(self, name: str) -> None:
        self.name = name
        self.head = [
            [normalize_text(value) for value in record] for record in islice(self.iter_records(), HEAD_RECORD_COUNT)
        ]
        nonempty_records = [record for record in self.head if any(record)]
        if not nonempty_records:
            raise DataError(f"{name} is empty.")
        data_records = [record for record in nonempty_records if not is_comment(record)]
        width_counts = Counter(map(len, data_records or nonempty_records))
        self.modal_width = max(width_counts, key=lambda width: (width_counts[width], width))

    @abstractmethod
    def iter_records(self) -> Iterator[list[str]]:
        """Yield all records, from the first."""

    @abstractmethod
    def locate_record(self, record_index: int) -> str:
        """Describe where the record at `record_index` starts, for an error message."""

    def create_reader(self, first_index: int, header: list[str]) -> TableReader:
        """Return a reader for the records from `first_index` on. None of them may be wider than `header`."""
        return TableReader(
            header,
            partial(self.read_batches, first_index, len(header)),
            lambda row_index: self.locate_record(first_index + row_index),
            is_text=self.is_text,
        )

    def read_batches(self, first_index: int, width: int, column_indices: Sequence[int]) -> Iterator[list[pa.Array]]:
        """Yield the columns at `column_indices` of the records from `first_index` on, which have `width` fields."""
        records = islice(self.iter_records(), first_index, None)
        while batch := list(islice(records, ROWS_PER_BATCH)):
            if set(map(len, batch)) != {width} or "#" in map(itemgetter(0), batch):
                batch = [self._pad_record(record, width, index) for index, record in enumerate(batch, first_index)]
            first_index += len(batch)
            yield [pa.array(list(map(itemgetter(index), batch)), pa.string()) for index in column_indices]

    def find_densest_record(self) -> int:
        """Return the index of the first record with the most values. It is the likeliest header: titles have fewer."""
        value_counts = [
            0 if is_comment(record) else min(sum(map(bool, record)), self.modal_width) for record in self.head
        ]
        return value_counts.index(max(value_counts))

    def get_header(self, record_index: int) -> list[str]:
        """Return the record at `record_index` as a header, without a leading comment prefix."""
        record = self.head[record_index]
        has_comment_prefix = len(record) == self.modal_width + 1 and record[0] in _COMMENT_PREFIXES
        return record[1:] if has_comment_prefix else record

    def _pad_record(self, record: list[str], width: int, record_index: int) -> list[str]:
        """Return `record` with at least `width` fields. A comment becomes an empty record."""
        if is_comment(record) and (len(record) != width or record[0] == "#"):
            return [""] * width
        if any(value.strip() for value in record[width:]):
            raise DataError(
                f"{self.locate_record(record_index)} has {len(record)} fields where {width} are expected: "
                f"{record!r:.300}. Put quotes around a value that contains the separator."
            )
        return record + [""] * (width - len(record))


def is_comment(record: list[str]) -> bool:
    """Return whether `record` is a comment. An id such as #general does not start one."""
    if not record or not record[0].startswith(_COMMENT_PREFIXES):
        return False
    return len(record) == 1 or not record[0][1:2].isalnum()


def open_event_table(table: TextTable, options: ParseOptions) -> TableReader:
    """Detect the header of `table`, whose event columns `options` describes, and return a reader for the events."""
    if options.is_positional:
        return _open_by_position(table, options)
    for index in range(len(table.head)):
        header = table.get_header(index)
        is_free_text = is_comment(header) and len(header) != table.modal_width
        if options.matches_header(header) and not is_free_text:
            return table.create_reader(index + 1, header)
    densest_index = table.find_densest_record()
    if network := _detect_konect_network(table):
        return replace(table.create_reader(densest_index, _KONECT_HEADER), network=network)
    record = table.head[densest_index]
    if len(record) >= 3 and any(map(_TIME.fullmatch, record)) and not options.has_required_name(record):
        raise DataError(
            f"{table.locate_record(densest_index)} is not a header: {record!r:.300}. "
            f"Give each column's position from 1, as in {_suggest_positions(record)}."
        )
    return table.create_reader(densest_index + 1, record)  # the caller reports which column is missing


def open_table_with_header(table: TextTable, description: str, is_header: Callable[[list[str]], bool]) -> TableReader:
    """Detect the mandatory header of `table`, and return a reader for the records below it.

    Args:
        table: The records.
        description: What error messages call the table, such as "actor table".
        is_header: Recognizes a header by its column names. If no record passes, the densest one is used.
    """
    head = table.head
    header_index = table.find_densest_record()
    for index in range(len(head)):
        is_candidate = index <= header_index or not any(head[index - 1])
        header = table.get_header(index)
        if is_candidate and len(header) >= table.modal_width and is_header(header):
            return table.create_reader(index + 1, header)
    if header_index > 0 and _has_unnamed_index_column(head[header_index - 1], head[header_index]):
        header_index -= 1
    header = head[header_index]
    repeats_in_data = any(
        name and name == value for row in head[header_index + 1 :] for name, value in zip(header, row, strict=False)
    )
    if repeats_in_data or any(map(_NUMBER.fullmatch, header)):
        location = table.locate_record(header_index)
        raise DataError(f"{location}: the {description} needs a header row that names every column.")
    return table.create_reader(header_index + 1, header)


def _has_unnamed_index_column(header: list[str], first_row: list[str]) -> bool:
    """Return whether `header` names all columns of `first_row` but the first, as R and pandas write row names."""
    return len(header) > 1 and not header[0] and list(map(bool, header[1:])) == list(map(bool, first_row[1:]))


def _detect_konect_network(table: TextTable) -> str | None:
    """Return the type of network that the first line of `table` declares, if it is a KONECT edge list."""
    match " ".join(table.head[0]).split():
        case ["%", network_code, *_] if table.modal_width == len(_KONECT_HEADER):
            return _KONECT_NETWORKS.get(network_code)
    return None


class _EventFields(NamedTuple):
    time: str
    sender: str
    receiver: str

    @property
    def actor_ids(self) -> set[str]:
        return {self.sender, self.receiver} - {""}


def _open_by_position(table: TextTable, options: ParseOptions) -> TableReader:
    """Return a reader for `table`, whose event columns are given by position and which may lack a header."""
    header = [f"column{position}" for position in range(1, table.modal_width + 1)]
    column_indices = ParseOptions(options.time, options.sender, options.receiver).locate_columns(header).values()
    records = {index: record for index, record in enumerate(table.head) if any(record) and not is_comment(record)}
    fields = {}
    for index, record in records.items():
        padded_record = record + [""] * len(header)
        fields[index] = _EventFields(*(padded_record[column_index] for column_index in column_indices))
    first_event_index = _find_first_event(table, records, fields)
    for index, record in records.items():
        if index < first_event_index and len(record) >= len(header) and all(fields[index]):
            return table.create_reader(index + 1, record)
    for role, choice in (options.required_selectors | options.optional_selectors).items():
        if choice and choice.isdecimal() and 1 <= int(choice) <= len(header):
            header[int(choice) - 1] = role.replace("-", "_")
    return table.create_reader(first_event_index, header)


def _find_first_event(table: TextTable, records: dict[int, list[str]], fields: dict[int, _EventFields]) -> int:
    """Return the index of the first of `records` whose `fields` resemble an event.

    An invalid event counts too, so that it is reported rather than skipped as a title.
    """
    event_indices = {index for index, event in fields.items() if _TIME.fullmatch(event.time) and event.actor_ids}
    known_ids = {actor_id for index in event_indices for actor_id in fields[index].actor_ids}
    for index, event in fields.items():
        has_several_values = sum(map(bool, records[index])) > 1
        has_numeric_ids = event.sender.isdecimal() and event.receiver.isdecimal()
        if index in event_indices or (has_several_values and (has_numeric_ids or event.actor_ids & known_ids)):
            return index
    if len(records) < 2:
        raise DataError(f"{table.name} has no row with a time, a sender and a receiver in those columns.")
    return list(records)[1]


def _suggest_positions(record: list[str]) -> str:
    """Return the settings that probably fit `record`. The time is the last date or Unix time, or the last number."""
    positions = range(1, len(record) + 1)
    candidates = [position for position in positions if _TIME.fullmatch(record[position - 1])]
    dates = [position for position in candidates if _resembles_date(record[position - 1])]
    time = max(dates or candidates)
    sender, receiver, *_ = (position for position in positions if position != time)
    return f"`sender={sender}` `receiver={receiver}` `time={time}`"


def _resembles_date(text: str) -> bool:
    """Return whether `text`, which matches `_TIME`, is anything but a bare number."""
    return not _NUMBER.fullmatch(text) or get_unix_unit(float(text.replace(",", "."))) is not None
