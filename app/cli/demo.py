"""The demo: a monitor with default settings on simulated messages, in which replies become more common."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa

from remwatch import News, simulate, watch
from remwatch.cli.monitor_output import print_monitor_updates
from remwatch.engine.data.events import DIRECTED
from remwatch.engine.data.period import Period
from remwatch.engine.model.specification import Model
from remwatch.formatting.incident_summary import Incident, group_incidents
from remwatch.formatting.values import format_page_timestamp
from remwatch.modeling.model_factory import build_model_for_actors
from remwatch.modeling.model_inputs import apply_monitor_defaults, load_model_inputs
from remwatch.plotting import charts
from remwatch.plotting.html_report import (
    ReportSection,
    build_effect_charts,
    build_incident_sections,
    check_writable,
    write_report,
)
from remwatch.plotting.rendering import TEST_CAPTION, Chart
from remwatch.plotting.traces import TimeAxis
from remwatch.settings.analyses import ModelSettings

ACTORS = ["ana", "ben", "cai", "dee", "ed", "fay", "gus", "hal", "ida", "jo", "kim", "lea", "max", "ned", "oda", "pia"]
EVENT_COUNT = 12_000
FIRST_CHANGED_EVENT = 7001  # Counted from 1.
START_TIME = datetime(2024, 1, 8, tzinfo=UTC).timestamp()
EVENT_INTERVAL_SECONDS = 120

logger = logging.getLogger(__name__)


def run_demo(report_path: Path) -> None:
    """Monitor the simulated events, print the alerts, and write a report to `report_path`."""
    check_writable(report_path)
    events = _simulate_events()
    times = events["time"].to_numpy()
    change_time = format_page_timestamp(times[FIRST_CHANGED_EVENT - 1], has_datetimes=True)
    scenario_description = (
        f"This stream is simulated: {EVENT_COUNT:,} messages among {len(ACTORS)} people. "
        f"From {change_time} on, they reply more. The monitor is not told."
    )
    logger.info("%s", scenario_description)

    updates = list(watch(events))
    updates_without_estimates = [replace(update, estimates=update.estimates[:0]) for update in updates]
    print_monitor_updates(updates_without_estimates, "table")

    alerts = [alert for update in updates for alert in update.alerts.to_pylist()]
    findings = [alert["message"] for alert in alerts if alert["state"] == "firing"] or ["No alert fired."]
    axis = TimeAxis(Period(START_TIME, float(times.max())), has_datetimes=True)
    sections = _build_sections(updates, group_incidents(alerts), axis)
    write_report("A change, caught as it happens", [*findings, scenario_description], sections, report_path)
    logger.info("The report is in %s.", report_path)


def _simulate_events() -> pa.Table:
    events = simulate(
        "step",
        model="inertia(scaling='log') + reciprocity(scaling='log', memory='decay:40')",
        likelihood="choice",
        parameters=[0.3, 0.8],
        step_size=1.4,  # Applies to the last term.
        step_at=FIRST_CHANGED_EVENT,
        events=EVENT_COUNT,
        actors={"actor": ACTORS},
        seed=1,
    ).events
    # Under the choice likelihood, the simulated times are the event numbers, from 1.
    event_indices = events["time"].to_numpy() - 1
    return events.set_column(0, "time", [START_TIME + EVENT_INTERVAL_SECONDS * event_indices])


def _build_sections(updates: Sequence[News], incidents: Sequence[Incident], axis: TimeAxis) -> list[ReportSection]:
    estimates = pa.concat_tables(update.estimates for update in updates)
    effect_charts = build_effect_charts(_build_default_model(), {"windows": estimates}, axis, incidents=incidents)
    tests = pa.concat_tables(update.tests for update in updates)
    test_figure = charts.plot_bayes_factors_over_time(tests, axis, incidents)
    return [
        *build_incident_sections("The alerts", incidents, axis.has_datetimes),
        ReportSection(
            "The effects over time",
            ["Rolling estimates with their 95% intervals."],
            effect_charts,
            chart_column_count=2,
        ),
        ReportSection(
            "Evidence of change",
            ["At the end of each window, the last three that do not overlap are compared."],
            [Chart("All effects together", TEST_CAPTION, test_figure)],
        ),
    ]


def _build_default_model() -> Model:
    """Build the monitor's default model, whose labels and descriptions the charts show."""
    inputs = load_model_inputs(ModelSettings.from_keywords(), "seen")
    inputs = apply_monitor_defaults(inputs, DIRECTED, width=None)
    return build_model_for_actors(inputs, DIRECTED, actors=None)
