"""The JSON documents from which the dashboard's script draws one stream and one run."""

import json
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from remwatch.engine.data.durations import FULL_MEMORY, Memory
from remwatch.engine.data.period import Period
from remwatch.formatting.effect_descriptions import describe_effect
from remwatch.formatting.incident_summary import group_incidents
from remwatch.formatting.model_summary import REJECTED, describe_exclusions
from remwatch.plotting.rendering import render_macro
from remwatch.plotting.traces import TimeAxis
from remwatch.sql import dashboard_queries
from remwatch.sql.database import QueryRunner, Row
from remwatch.sql.runs import GROUPS_SERIES, WHOLE_PERIOD_SERIES
from remwatch.sql.streams import StoredStream
from remwatch.web.dashboard_charts import RunCharts
from remwatch.web.property_lists import render_run_settings, render_stream_health

MAX_INCIDENTS = 200

_NO_RUN_ID = 0
_COMMANDS_WITHOUT_WINDOWS = ("fit", "test", "stats")


class _Tile(NamedTuple):
    heading: str
    value: str
    remark: str


def list_streams_and_runs(
    streams: Sequence[StoredStream], runs: Sequence[Row], live_run_ids: Collection[int]
) -> list[Row]:
    """List each of `streams` with its `runs`: the live run first, then runs with windows, the newest first."""

    def rank_run(run: Row) -> tuple[bool, bool, int]:
        return run["run"] not in live_run_ids, run["command"] in _COMMANDS_WITHOUT_WINDOWS, -run["run"]

    runs_by_stream_id = defaultdict(list)
    live_stream_ids = set()
    for run in sorted(runs, key=rank_run):
        command = run["command"]
        if run["run"] in live_run_ids:
            command += " (live)"
            live_stream_ids.add(run["stream_id"])
        label = f"{run['run']} · {command} · {run['model']}"
        runs_by_stream_id[run["stream_id"]].append({"run": run["run"], "label": label})

    def rank_stream(stream: StoredStream) -> tuple[bool, bool, str]:
        return stream.stream_id not in live_stream_ids, stream.stream_id not in runs_by_stream_id, stream.name

    ordered_streams = sorted(streams, key=rank_stream)
    return [{"name": stream.name, "runs": runs_by_stream_id[stream.stream_id]} for stream in ordered_streams]


def build_view(store: QueryRunner, stream: StoredStream, run: Row | None, zoom: Period | None) -> dict[str, Any]:
    """Build the charts and the HTML fragments of `stream` and `run`, for the period `zoom` or for all of it."""
    run_id = run["run"] if run else _NO_RUN_ID
    is_monitor_run = run is not None and run["command"] == "watch"
    has_datetimes = bool(stream.has_datetimes)
    memory = _get_run_memory(run) if run else FULL_MEMORY

    event_counts = dashboard_queries.count_events_by_reason(store, stream.stream_id)
    rejected_count = dashboard_queries.count_rejected_messages(store, stream.stream_id)
    series = dashboard_queries.fetch_series_summaries(store, run_id)
    window_series = [row for row in series if row["series"] not in (WHOLE_PERIOD_SERIES, GROUPS_SERIES)]
    overall_estimates = dashboard_queries.fetch_estimates(store, run_id, WHOLE_PERIOD_SERIES)
    full_period = _get_full_period(store, stream, event_counts, series, is_monitor_run)
    axis = TimeAxis(zoom or full_period, has_datetimes)
    incidents = group_incidents(dashboard_queries.fetch_incident_alerts(store, run_id, axis.period, MAX_INCIDENTS))
    incident_counts = dashboard_queries.count_incidents(store, run_id)

    run_charts = RunCharts(store, run_id, memory, axis, incidents)
    overview_charts = []
    if event_counts:
        overview_charts.append(run_charts.build_volume_chart(stream.stream_id))
        if is_monitor_run:
            overview_charts += run_charts.build_window_test_charts()
        else:
            overview_charts += run_charts.build_period_test_charts()
    overall_by_term = {row["term"]: row["estimate"] for row in overall_estimates}
    effect_charts = [*run_charts.build_effect_charts(window_series, overall_by_term), *run_charts.build_group_charts()]

    tiles = _build_event_tiles(event_counts, rejected_count)
    if window_series or is_monitor_run:
        tiles.append(_build_window_tile(window_series))
    if is_monitor_run:
        remark = f"of {incident_counts['incidents']:,} in all"
        tiles.append(_Tile("Open incidents", f"{incident_counts['open']:,}", remark))
    estimate_rows = [row | {"meaning": describe_effect(row["effect"], memory)} for row in overall_estimates]
    incident_notes = _list_incident_notes(len(incidents), incident_counts["incidents"], is_monitor_run)
    return {
        "dated": has_datetimes,
        "whole": [full_period.begin, full_period.end],
        "charts": {
            "overview": [vars(chart) for chart in overview_charts],
            "effects": [vars(chart) for chart in effect_charts],
        },
        "parts": {
            "tiles": render_macro("tiles", tiles),
            "notes": render_macro("notes", list(_generate_run_notes(store, run, bool(series), bool(event_counts)))),
            "estimates": render_macro("estimates", estimate_rows),
            "incident-notes": render_macro("notes", incident_notes),
            "incidents": render_macro("incidents", list(reversed(incidents)), has_datetimes),
            "health": render_stream_health(stream, event_counts, rejected_count),
            "settings": render_run_settings(run, has_datetimes) if run else "",
        },
    }


def _get_full_period(
    store: QueryRunner, stream: StoredStream, event_counts: list[Row], series: list[Row], is_monitor_run: bool
) -> Period:
    """Return the period of the run's `series` or, without any, that of `stream` without timestamp outliers."""
    if series:
        begin = min(row["first"] for row in series)
        end = max(row["last"] for row in series)
        if is_monitor_run and event_counts:
            last_event_time = max(row["last"] for row in event_counts)
            end = max(end, min(stream.watermark, last_event_time))
    elif event_counts:
        begin = min(row["first"] for row in event_counts)
        end = stream.read_last_time(store)
    else:
        return Period(0, 1)
    return Period(begin, end if end > begin else begin + 1)


def _get_run_memory(run: Row) -> Memory:
    settings = json.loads(run["settings"])
    half_life = run["half_life"] or settings.get("half_life", math.inf)
    return Memory(settings.get("window", math.inf), half_life)


def _build_event_tiles(event_counts: Sequence[Row], rejected_count: int) -> list[_Tile]:
    stored_count = sum(row["events"] for row in event_counts)
    excluded_counts = {row["reason"]: row["events"] for row in event_counts if row["reason"]}
    excluded_counts[REJECTED] = rejected_count
    return [
        _Tile("Events", f"{stored_count:,}", "stored in this stream"),
        _Tile(
            "Left out",
            f"{sum(excluded_counts.values()):,}",
            describe_exclusions(excluded_counts) or "none late or rejected",
        ),
    ]


def _build_window_tile(series: Sequence[Row]) -> _Tile:
    window_count = sum(row["windows"] for row in series)
    failed_count = sum(row["failed"] for row in series)
    remark = ""
    if failed_count:
        remark = f"{failed_count:,} without an estimate"
    elif series:
        remark = "each with an estimate"
    return _Tile("Windows", f"{window_count:,}", remark)


def _generate_run_notes(store: QueryRunner, run: Row | None, has_estimates: bool, has_events: bool) -> Iterator[str]:
    if not has_events:
        yield "This stream has no events yet."
    elif not run:
        yield "Nothing has been estimated on this stream. Run remwatch watch, windows or analyze on the store."
    elif run["command"] == "watch" and not has_estimates:
        yield "No window has ended yet. The effects appear with the first."
    elif run["command"] == "stats":
        yield "This run saved statistics, and no estimates. Query the view stats below."
    if run and run["command"] != "watch" and dashboard_queries.is_outdated(store, run["run"]):
        yield f"The stream has changed since this run. Run remwatch {run['command']} again to bring it up to date."


def _list_incident_notes(visible_count: int, total_count: int, is_monitor_run: bool) -> list[str]:
    if not total_count:
        return ["None so far." if is_monitor_run else "This run has none."]
    if visible_count == total_count:
        return []
    if visible_count == MAX_INCIDENTS:
        return [f"The last {visible_count:,} of {total_count:,}. Zoom in on an earlier time for others."]
    return [f"{visible_count:,} of {total_count:,} are in this stretch of time."]
