"""Reading of the tables that accompany events: actors, dyads, observed periods and simulation parameters."""

import logging
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from remwatch.connectors.formats.table_reader import TableSource
from remwatch.connectors.parsing.actor_ids import normalize_id
from remwatch.connectors.parsing.column_mapping import (
    DEFAULT_COLUMN_NAMES,
    ParseOptions,
    normalize_column_name,
)
from remwatch.connectors.sources.covariate_reader import FALLBACK_ID_NAMES, ID_NAMES, CovariateTableReader, TextRow
from remwatch.engine.data.actor_table import ActorInterval, ActorTable, check_actor_limit
from remwatch.engine.data.column_values import parse_finite_number
from remwatch.engine.data.interval_sets import FixedIntervals
from remwatch.engine.data.population import DyadRow, DyadTable
from remwatch.engine.errors import DataError, format_names

logger = logging.getLogger(__name__)

_BEGIN_NAMES = ("begin", "start", "from")
_END_NAMES = ("end", "stop", "to")
_MODES = {"1": 1, "sender": 1, "2": 2, "receiver": 2}
# Columns that would restrict a row of their table in a way that is not supported
_UNSUPPORTED_ALLOWED_COLUMNS = {
    *("begin", "start", "since", "joined", "validfrom", "starttime", "startdate"),
    *("end", "stop", "until", "left", "validto", "endtime", "enddate"),
    "allowed",
}
_UNSUPPORTED_OBSERVED_COLUMNS = {"actor", "actorid", "nodeid", "node", "sender", "receiver", "stream", "observed"}


class _ActorRow(NamedTuple):
    joined: float
    left: float
    time: float  # from when `values` hold
    values: TextRow

    @property
    def membership(self) -> tuple[float, float]:
        return self.joined, self.left


def read_actors(source: TableSource, options: ParseOptions = ParseOptions(), two_mode: bool = False) -> ActorTable:  # noqa: B008
    """Read the actor table in `source`. Its ids, times and numbers are parsed with the events' `options`."""
    id_names = [options.actor_id, *ID_NAMES, *FALLBACK_ID_NAMES]
    reader = CovariateTableReader(source, "actor table", "actors", [id_names], options)
    raw_ids = reader.validate_ids(reader.pop_id_column(options.actor_id))
    actor_ids = [normalize_id(actor_id, options.ids) for actor_id in raw_ids]
    check_actor_limit(len(set(actor_ids)))
    times = reader.parse_times(reader.pop_column("time"), default=-math.inf)
    join_times = reader.parse_times(reader.pop_column("joined"), default=-math.inf)
    leave_times = reader.parse_times(reader.pop_column("left"), default=math.inf)
    modes = [0] * len(actor_ids)
    if two_mode:
        modes = [_parse_mode(text) for text in reader.pop_column("mode") or ["1"] * len(actor_ids)]
    attribute_names, attribute_rows = reader.parse_remaining_columns()

    rows_by_actor: dict[tuple[str, int], list[_ActorRow]] = defaultdict(list)
    rows = map(_ActorRow, join_times, leave_times, times, attribute_rows, strict=True)
    for actor_id, mode, row in zip(actor_ids, modes, rows, strict=True):
        if row.left < row.joined:
            raise DataError(f"In the actor table, {actor_id!r} left before joining.")
        rows_by_actor[actor_id, mode].append(row)
    intervals: list[ActorInterval] = []
    for (actor_id, mode), actor_rows in rows_by_actor.items():
        intervals += _build_intervals(actor_id, mode, actor_rows)
    return ActorTable.from_intervals(attribute_names, intervals)


def read_dyads(source: TableSource, options: ParseOptions) -> DyadTable:
    """Read the dyad covariates in `source`: a sender, a receiver, an optional time, and values.

    Ids stay as written, because the table is read before the id rule of the stream is known.
    """
    return _read_dyad_table(source, options, "dyad table", "dyads")


def read_allowed_dyads(source: TableSource, options: ParseOptions) -> DyadTable:
    """Read the allowed dyads in `source` like `read_dyads`. A row's time is when its dyad enters the risk set."""
    description = "list of allowed dyads"
    table = _read_dyad_table(source, options, description, "allowed")
    advice = "Every listed dyad is at risk from the value in its column 'time' on, or always without one."
    _check_unused_columns(table.columns, _UNSUPPORTED_ALLOWED_COLUMNS, description, advice)
    return table


def read_periods(source: TableSource, options: ParseOptions) -> FixedIntervals:
    """Read the observed periods in `source`, which has a begin and an end in each row."""
    description = "table of observed periods"
    reader = CovariateTableReader(source, description, "observed", [_BEGIN_NAMES, _END_NAMES], options)
    begins = reader.parse_times(reader.pop_required_column(*_BEGIN_NAMES), default=math.nan)
    ends = reader.parse_times(reader.pop_required_column(*_END_NAMES), default=math.nan)
    periods = list(zip(begins, ends, strict=True))
    for row, (begin, end) in enumerate(periods):
        if not begin < end:
            raise DataError(f"{reader.locate_row(row)}: an observed period needs a begin, and an end after it.")
    advice = "Every listed period holds for all actors. For single actors, use 'joined' and 'left' in `actors`."
    _check_unused_columns(reader.remaining_names, _UNSUPPORTED_OBSERVED_COLUMNS, description, advice)
    return FixedIntervals.from_intervals(periods)


def read_estimates(source: TableSource) -> list[tuple[float, str, float]]:
    """Return the start time, the effect and the value of each row in `source`, an output of `fit` or `windows`.

    Rows without a value are skipped.
    """
    reader = CovariateTableReader(source, "table of parameters", "estimates", [["effect"]], ParseOptions())
    effects = reader.validate_ids(reader.pop_required_column("effect"))
    texts = reader.normalize_numbers(reader.pop_required_column("estimate", "value"))
    times = reader.parse_times(reader.pop_column("begin", "time"), default=-math.inf)
    estimates = []
    for time, effect, text in zip(times, effects, texts, strict=True):
        if not text:
            continue
        value = parse_finite_number(text)
        if value is None:
            raise DataError(f"The parameter {text!r} of {effect} is not a number.")
        estimates.append((time, effect, value))
    has_duplicates = len({(time, effect) for time, effect, _ in estimates}) < len(estimates)
    if has_duplicates and "group" in reader.remaining_names:
        raise DataError("The table of parameters has several groups for one time. Keep the rows of one group.")
    return estimates


def _read_dyad_table(source: TableSource, options: ParseOptions, description: str, default_table: str) -> DyadTable:
    sender_names = [options.sender, *DEFAULT_COLUMN_NAMES["sender"]]
    receiver_names = [options.receiver, *DEFAULT_COLUMN_NAMES["receiver"]]
    reader = CovariateTableReader(source, description, default_table, [sender_names, receiver_names], options)
    senders = reader.validate_ids(reader.pop_required_column(*sender_names))
    receivers = reader.validate_ids(reader.pop_required_column(*receiver_names))
    times = reader.parse_times(reader.pop_column(options.time, *DEFAULT_COLUMN_NAMES["time"]), default=-math.inf)
    # In a row with a time, NA means no change. Without a time it would count as 0, so it stays for a model to refuse.
    keeps_na = [
        time == -math.inf and sender != receiver
        for time, sender, receiver in zip(times, senders, receivers, strict=True)
    ]
    names, rows = reader.parse_remaining_columns(keeps_na)
    return DyadTable(tuple(names), tuple(map(DyadRow, times, senders, receivers, rows, strict=True)))


def _check_unused_columns(names: Sequence[str], unsupported: Collection[str], description: str, advice: str) -> None:
    """Raise `DataError` if one of the column `names` is `unsupported`, and log the others."""
    for name in names:
        if normalize_column_name(name) in unsupported:
            raise DataError(f"The {description} cannot have a column {name!r}. {advice}")
    if names:
        logger.info("These columns of the %s are not used: %s.", description, format_names(names))


def _build_intervals(actor_id: str, mode: int, rows: list[_ActorRow]) -> Iterator[ActorInterval]:
    """Yield the intervals in which one actor is at risk. Until a membership's first `time`, its values are missing."""
    rows = sorted(rows, key=lambda row: (row.joined, row.left, row.time))
    previous_rows = [None, *rows[:-1]]
    next_rows = [*rows[1:], None]
    for previous_row, row, next_row in zip(previous_rows, rows, next_rows, strict=True):
        # The actor is still at risk at the time `left`, unless the next membership starts then.
        is_rejoining = next_row is not None and next_row.joined == row.left
        until = row.left if is_rejoining else math.nextafter(row.left, math.inf)
        if previous_row is None or previous_row.membership != row.membership:
            missing_values = (None,) * len(row.values)
            yield ActorInterval(actor_id, row.joined, min(row.time, until), missing_values, mode)
        if next_row is not None and next_row.membership == row.membership and next_row.time > row.time:
            until = min(until, next_row.time)
        yield ActorInterval(actor_id, max(row.joined, row.time), until, row.values, mode)


def _parse_mode(text: str | None) -> int:
    mode = _MODES.get(normalize_column_name(text or ""))
    if mode is None:
        raise DataError(f"The actor table's mode is {text!r}. Write 1 for those who send, and 2 for those who receive.")
    return mode
