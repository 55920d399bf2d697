"""Reads and writes of the alerts of one run."""

import pyarrow as pa

from remwatch.sql.database import Database


class StoredAlerts:
    """The alerts of the run `run_id` in `database`.

    `alert_count` is the number of stored alerts. `last_time` is the time of the latest one that was stored when this
    object was created, or negative infinity.
    """

    def __init__(self, database: Database, run_id: int) -> None:
        self._database = database
        self._run_id = run_id
        query = """SELECT count(*) AS alert_count, coalesce(max(time), '-infinity') AS last_time
            FROM stored_alerts WHERE run = ?"""
        summary = database.fetch_rows(query, run_id)[0]
        self.alert_count: int = summary["alert_count"]
        self.last_time: float = summary["last_time"]

    def save_alerts(self, alerts: pa.Table) -> None:
        """Append the rows `alerts` to the run."""
        self._database.insert_rows("stored_alerts", alerts, run=self._run_id)
        self.alert_count += len(alerts)

    def fetch_unannounced(self) -> pa.Table:
        """Return the alerts that were committed but never yielded to the monitor's caller, oldest first."""
        query = "SELECT * EXCLUDE (run, announced) FROM stored_alerts WHERE run = ? AND NOT announced ORDER BY number"
        return self._database.execute(query, self._run_id)

    def mark_announced(self) -> None:
        """Record that all stored alerts have been yielded to the monitor's caller."""
        self._database.execute(
            "UPDATE stored_alerts SET announced = true WHERE run = ? AND NOT announced", self._run_id
        )
