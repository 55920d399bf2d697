"""The output of `watch`: a line for each window and for each alert, as they arrive."""

import logging
import sys
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from remwatch.cli.messages import VERBATIM
from remwatch.formatting.datetime_columns import add_datetime_columns
from remwatch.formatting.tables import escape_control_characters, format_json_lines, write_csv
from remwatch.formatting.values import format_timestamp
from remwatch.monitoring.results import News

type _Row = Mapping[str, Any]

_STREAM_COLUMN_WIDTH = 12
_TIME_COLUMN_WIDTH = 19
_MIN_EFFECT_COLUMN_WIDTH = 9

logger = logging.getLogger(__name__)


def print_monitor_updates(updates: Iterable[News], output_format: str) -> None:
    """Print `updates`: "csv" has the estimates and logs the alerts, "json" has the alerts, and "table" has both."""
    needs_header = True
    for update in updates:
        if output_format == "csv":
            estimates = _append_stream_column(
                add_datetime_columns(update.estimates, update.has_datetimes), update.stream
            )
            write_csv([estimates], sys.stdout, needs_header)
            needs_header = False
            for alert in update.alerts.to_pylist():
                logger.warning("%s", _format_alert(update, alert), extra=VERBATIM)
        elif output_format == "json":
            for line in format_json_lines(_append_stream_column(update.alerts, update.stream)):
                print(line)
        else:
            for line in _format_table_lines(update, needs_header):
                print(line)
            if len(update.estimates):
                needs_header = False
        sys.stdout.flush()


def _append_stream_column(table: pa.Table, stream_name: str) -> pa.Table:
    return table.append_column("stream", pa.repeat(stream_name, len(table)))


def _format_table_lines(update: News, needs_header: bool) -> Iterator[str]:
    """Yield the lines of the windows and the alerts of `update`, in time order."""
    joint_log_bfs = {row["window_index"]: row["log_bf"] for row in update.tests.to_pylist() if row["term"] is None}
    rows_by_window = defaultdict(list)
    for row in update.estimates.to_pylist():
        rows_by_window[row["window_index"]].append(row)
    alerts = deque(update.alerts.to_pylist())
    for window_index, rows in rows_by_window.items():
        if needs_header:
            yield _format_header(update, rows)
            needs_header = False
        while alerts and alerts[0]["time"] < rows[0]["end"]:
            yield _format_alert(update, alerts.popleft())
        yield _format_window(update, rows, joint_log_bfs.get(window_index))
    for alert in alerts:
        yield _format_alert(update, alert)


def _format_header(update: News, rows: Sequence[_Row]) -> str:
    cells = []
    if update.has_multiple_streams:
        cells.append("stream".ljust(_STREAM_COLUMN_WIDTH))
    cells += ["window ends".ljust(_TIME_COLUMN_WIDTH), "events", " log BF"]
    cells += [escape_control_characters(row["effect"]).rjust(_MIN_EFFECT_COLUMN_WIDTH) for row in rows]
    return "  ".join(cells)


def _format_window(update: News, rows: Sequence[_Row], joint_log_bf: float | None) -> str:
    """Format one window, whose `rows` hold one effect each."""
    window = rows[0]
    cells = []
    if update.has_multiple_streams:
        cells.append(escape_control_characters(update.stream).ljust(_STREAM_COLUMN_WIDTH))
    cells.append(format_timestamp(window["end"], update.has_datetimes).ljust(_TIME_COLUMN_WIDTH))
    cells.append(f"{window['events']:6}")
    cells.append(" " * 7 if joint_log_bf is None else f"{joint_log_bf:7.1f}")
    if window["status"] == "ok":
        for row in rows:
            column_width = max(len(escape_control_characters(row["effect"])), _MIN_EFFECT_COLUMN_WIDTH)
            cells.append(f"{row['estimate']:{column_width}.4g}")
    else:
        cells.append(escape_control_characters(window["status"]))
    if update.provisional:
        cells.append("(provisional)")
    return "  ".join(cells)


def _format_alert(update: News, alert: _Row) -> str:
    state = "ALERT" if alert["state"] == "firing" else alert["state"].upper()
    heading = f"{state} {alert['id']}"
    if update.has_multiple_streams:
        heading += f" in {update.stream}"
    return escape_control_characters(f"{heading}: {alert['message']}")
