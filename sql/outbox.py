"""The transactional outbox: each sink's queue of alerts in the store, and the runs whose alerts are deliverable."""

import hashlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa

from remwatch.sql.database import Database, Row

PENDING = "pending"
DELIVERED = "delivered"
SKIPPED = "skipped"  # the incident is history to this sink
OMITTED = "omitted"  # the sink takes no alerts with this state

type AlertPredicate = Callable[[Row], bool]


@dataclass(frozen=True)
class DeliveryResult:
    """The result of one attempt to deliver the outbox row at `position`."""

    position: int
    status: str
    delayed: bool
    error_message: str | None = None
    receipts: frozenset[str] = frozenset()
    disables_sink: bool = False
    finished_at: datetime = field(default_factory=lambda: datetime.now(UTC))


def register_sinks(database: Database, sink_type: str, targets_by_url: Mapping[str, str]) -> dict[str, str]:
    """Store the sinks of `sink_type` in `targets_by_url`, and return the name of each by its URL.

    A known URL keeps its name. A new URL takes over the name, and therefore the outbox, of a sink that is no longer
    configured, so that no alert is lost when a URL is corrected or a token is replaced.
    """
    salt = database.fetch_value("SELECT store_id FROM remwatch_format").encode()
    urls_by_fingerprint = {_compute_fingerprint(url, salt): url for url in targets_by_url}
    query = "SELECT fingerprint, receiver FROM stored_receivers WHERE kind = ? ORDER BY rowid"
    names = database.fetch_mapping(query, sink_type)
    unused_names = [name for fingerprint, name in names.items() if fingerprint not in urls_by_fingerprint]
    for number in range(len(names) + 1, len(urls_by_fingerprint) + 1):
        unused_names.append(sink_type if number == 1 else f"{sink_type}-{number}")
    for fingerprint, url in urls_by_fingerprint.items():
        if fingerprint in names:
            continue
        name = unused_names.pop(0)
        names[fingerprint] = name
        database.execute("DELETE FROM stored_receivers WHERE receiver = ?", name)
        insert = "INSERT INTO stored_receivers (receiver, kind, target, fingerprint) VALUES (?, ?, ?, ?)"
        database.execute(insert, name, sink_type, targets_by_url[url], fingerprint)
    return {url: names[fingerprint] for fingerprint, url in urls_by_fingerprint.items()}


def _compute_fingerprint(url: str, salt: bytes) -> str:
    """Return a slow, salted digest of `url`, which may contain a password."""
    return hashlib.scrypt(ascii(url).encode(), salt=salt, n=1 << 14, r=8, p=1).hex()


def count_deliveries(database: Database, status: str) -> Counter[str]:
    """Return the number of outbox rows with `status`, by sink name."""
    query = "SELECT receiver, count(*) FROM stored_deliveries WHERE status = ? GROUP BY ALL"
    return Counter(database.fetch_mapping(query, status))


def read_live_runs(database: Database) -> dict[int, float]:
    """Return the event time at which the history of each live run ends, by run id."""
    return database.fetch_mapping("SELECT run, since FROM stored_live_runs")


def write_live_runs(database: Database, live_since: Mapping[int, float]) -> None:
    """Store `live_since`, an event time by run id. Each run replaces the previous live run of its stream."""
    database.execute(
        """MERGE INTO stored_live_runs USING (SELECT stream_id, run, since FROM new_runs JOIN stored_runs USING (run))
        USING (stream_id) WHEN MATCHED THEN UPDATE WHEN NOT MATCHED THEN INSERT""",
        new_runs=pa.table({"run": list(live_since), "since": list(live_since.values())}),
    )


class Outbox:
    """The stored queue of the sink named `sink_name`, with one row per alert."""

    def __init__(self, database: Database, sink_name: str) -> None:
        self._database = database
        self._sink_name = sink_name

    def append_alerts(self, run_ids: Sequence[int], is_deliverable: AlertPredicate, is_delayed: AlertPredicate) -> None:
        """Append the alerts of `run_ids` that have no row yet.

        All rows of an incident are skipped unless `is_deliverable` is true for its firing row.
        """
        query = """SELECT run, number, id, state, time,
                coalesce(bool_or(status <> ?) OVER (PARTITION BY run, id), false) AS is_incident_queued
            FROM stored_alerts LEFT JOIN (FROM stored_deliveries WHERE receiver = ?) USING (run, number)
            WHERE run IN (FROM runs) QUALIFY status IS NULL ORDER BY run, number"""
        alerts = self._database.execute(query, SKIPPED, self._sink_name, runs=_build_run_table(run_ids)).to_pylist()
        new_incidents = {
            (alert["run"], alert["id"]) for alert in alerts if alert["state"] == "firing" and is_deliverable(alert)
        }
        query = "SELECT coalesce(max(position), 0) FROM stored_deliveries WHERE receiver = ?"
        last_position = self._database.fetch_value(query, self._sink_name)
        rows = []
        for position, alert in enumerate(alerts, last_position + 1):
            is_pending = alert["is_incident_queued"] or (alert["run"], alert["id"]) in new_incidents
            rows.append(
                {
                    "position": position,
                    "run": alert["run"],
                    "number": alert["number"],
                    "delivery_id": _compute_delivery_id(alert),
                    "status": PENDING if is_pending else SKIPPED,
                    "delayed": is_pending and is_delayed(alert),
                }
            )
        now = datetime.now(UTC).replace(tzinfo=None)
        self._database.insert_rows(
            "stored_deliveries", pa.Table.from_pylist(rows), receiver=self._sink_name, queued_at=now
        )

    def delete_skipped(self, run_ids: Sequence[int]) -> None:
        """Delete the skipped rows of `run_ids`, so that their alerts can be appended again."""
        delete = "DELETE FROM stored_deliveries WHERE receiver = ? AND status = ? AND run IN (FROM runs)"
        self._database.execute(delete, self._sink_name, SKIPPED, runs=_build_run_table(run_ids))

    def read_pending(self, after_position: int) -> list[Row]:
        """Return the pending rows that follow `after_position`, in order."""
        return self._read_rows("WHERE d.status = ? AND d.position > ?", PENDING, after_position)

    def read_last_delivered(self, run_ids: Sequence[int]) -> list[Row]:
        """Return the latest delivered row of each incident of `run_ids`."""
        is_last = "d.position = max(d.position) OVER (PARTITION BY d.run, d.id)"
        rows = self._read_rows(f"WHERE d.status = ? QUALIFY {is_last}", DELIVERED)
        return [row for row in rows if row["alert"]["run"] in run_ids]

    def read_disabled_reason(self) -> str | None:
        """Return why the sink's URL is disabled, or None if it is enabled."""
        query = "SELECT disabled_reason FROM stored_receivers WHERE receiver = ?"
        reason: str | None = self._database.fetch_value(query, self._sink_name)
        return reason

    def write_result(self, result: DeliveryResult) -> None:
        """Update the row that `result` refers to. The message of its last failure is retained after a success."""
        delivered_at = result.finished_at.replace(tzinfo=None) if result.status == DELIVERED else None
        self._database.execute(
            """UPDATE stored_deliveries SET attempts = attempts + ?, delayed = ?, problem = coalesce(?, problem),
            status = ?, delivered_at = ?, receipts = ? WHERE receiver = ? AND position = ?""",
            0 if result.status == OMITTED else 1,
            result.delayed,
            result.error_message,
            result.status,
            delivered_at,
            sorted(result.receipts) or None,
            self._sink_name,
            result.position,
        )
        if result.disables_sink:
            update = "UPDATE stored_receivers SET disabled_reason = ? WHERE receiver = ?"
            self._database.execute(update, result.error_message, self._sink_name)

    def _read_rows(self, condition: str, *parameters: object) -> list[Row]:
        """Return the rows `d` that satisfy the SQL `condition`, each with its alert and its incident's firing alert."""
        query = f"""WITH outbox AS (
                SELECT s.*, id, state FROM stored_deliveries s JOIN stored_alerts USING (run, number) WHERE receiver = ?
            )
            SELECT d.*, f.queued_at AS firing_queued_at, alert, firing_alert
            FROM outbox d JOIN outbox f ON (f.run, f.id, f.state) = (d.run, d.id, 'firing')
            JOIN alerts alert ON (alert.run, alert.number) = (d.run, d.number)
            JOIN alerts firing_alert ON (firing_alert.run, firing_alert.number) = (f.run, f.number)
            {condition} ORDER BY d.position"""
        return [_attach_utc(row) for row in self._database.fetch_rows(query, self._sink_name, *parameters)]


def _build_run_table(run_ids: Sequence[int]) -> pa.Table:
    return pa.table({"run": pa.array(run_ids, pa.int32())})


def _compute_delivery_id(alert: Row) -> str:
    """Return an id that depends only on `alert`, so that it is stable even for a monitor without a store."""
    digest = hashlib.sha256(repr((alert["number"], alert["time"])).encode()).hexdigest()
    return f"{alert['id']}-{digest[:8]}"


def _attach_utc(value: Any) -> Any:
    """Return `value` with UTC as the time zone of each datetime, also in nested dictionaries."""
    if isinstance(value, dict):
        return {name: _attach_utc(item) for name, item in value.items()}
    if isinstance(value, datetime):
        return value.replace(tzinfo=UTC)
    return value
