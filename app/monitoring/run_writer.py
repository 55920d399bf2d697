"""Storage of one stream's estimates, tests and alerts in its run, each exactly once."""

import json
from collections.abc import Mapping
from fractions import Fraction

import pyarrow as pa

from remwatch.engine import result_tables
from remwatch.engine.data.period import to_decimal_fraction
from remwatch.engine.model.specification import Model
from remwatch.engine.rolling_estimator import EstimatorUpdate
from remwatch.modeling.alert_policy import build_alert_table
from remwatch.monitoring.results import News
from remwatch.sql.alerts import StoredAlerts
from remwatch.sql.database import Database
from remwatch.sql.runs import StoredRun
from remwatch.sql.streams import StoredStream
from remwatch.version import __version__


class RunWriter:
    """Writes the results of `stream` to the run with `formula` and `run_key`.

    The constructor creates the run if it is missing. Alert texts give times in `timezone`.

    Attributes:
        latest_estimates: The estimates of the last window that could be fitted, by effect.
    """

    def __init__(
        self,
        database: Database,
        stream: StoredStream,
        formula: str,
        run_key: Mapping[str, object],
        timezone: str,
        has_multiple_streams: bool,
    ) -> None:
        self._stream = stream
        self._run_key = json.dumps(run_key)
        self._timezone = timezone
        self._has_multiple_streams = has_multiple_streams
        self._run = StoredRun(database, stream.stream_id, formula, self._run_key, __version__)
        self._alerts = StoredAlerts(database, self._run.id)
        self.latest_estimates = self._run.fetch_latest_estimates()

    @property
    def run_id(self) -> int:
        """The id of the run in the store."""
        return self._run.id

    @property
    def final_window_count(self) -> int:
        """The number of stored windows that are not provisional."""
        return self._run.final_window_count

    def read_selected_width(self) -> Fraction | None:
        """Return the window width that an earlier start selected, if any."""
        width = self._run.fetch_selected_width()
        return to_decimal_fraction(width) if width else None

    def save_selected_parameters(self, width: Fraction | None, half_life: float | None) -> None:
        """Store the `width` and `half_life` that the monitor selected. None stands for a value that was given."""
        self._run.save_selected_parameters(float(width) if width else None, half_life)

    def save_update(self, model: Model, update: EstimatorUpdate) -> News | None:
        """Store and return the results of `model` in `update` that the run lacks, or return None if it has them all."""
        update = update.select_new_results(self._run.final_window_count, self._alerts.last_time)
        if not (update.windows or update.alerts):
            return None
        has_datetimes = bool(self._stream.has_datetimes)
        run_identity = (self._stream.name, model.formula, self._run_key)
        alerts = build_alert_table(update.alerts, has_datetimes, self._timezone, run_identity, self._alerts.alert_count)
        saved = self._build_news(model, update, alerts)
        self._run.save_results(saved.estimates, saved.tests, saved.provisional)
        self._alerts.save_alerts(saved.alerts)
        fits = [window.fit for window in update.windows if window.fit.is_ok]
        if fits:
            self.latest_estimates = dict(zip(model.effects, fits[-1].estimates.tolist(), strict=True))
        return saved

    def read_unpublished_update(self, model: Model) -> News | None:
        """Return the alerts that were committed, but not passed to the user before a crash, or None."""
        alerts = self._alerts.fetch_unannounced()
        if not len(alerts):
            return None
        schema = result_tables.ALERT_SCHEMA
        return self._build_news(model, EstimatorUpdate(), alerts.select(schema.names).cast(schema))

    def mark_published(self) -> None:
        """Record that the user has received all stored alerts."""
        self._alerts.mark_announced()

    def _build_news(self, model: Model, update: EstimatorUpdate, alerts: pa.Table) -> News:
        return News(
            stream=self._stream.name,
            estimates=result_tables.build_window_table(model, update.windows),
            tests=result_tables.build_window_test_table(model, update.tests),
            alerts=alerts,
            provisional=update.is_provisional,
            has_datetimes=bool(self._stream.has_datetimes),
            has_multiple_streams=self._has_multiple_streams,
        )
