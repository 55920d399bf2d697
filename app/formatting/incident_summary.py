"""Incidents, assembled from alert rows for pages and charts."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from remwatch.sql.database import Row

MAX_CONTRIBUTORS = 5


class Contributor(NamedTuple):
    """An actor or a dyad, and its part of a change as a percentage."""

    name: str
    percentage: str


@dataclass(frozen=True)
class Incident:
    """The rows of the view `alerts` that share an id."""

    ordinal: int | None  # The number that pages show, from 1.
    alerts: Sequence[Row]  # The firing row and its updates.
    resolution: Row | None = None

    @property
    def latest_alert(self) -> Row:
        """The last row before the incident was resolved."""
        return self.alerts[-1]

    @property
    def onset_time(self) -> float:
        """The latest estimate of the time at which the change began."""
        return float(self.latest_alert["onset_time"])

    @property
    def firing_time(self) -> float:
        """The event time at which the incident fired."""
        return float(self.alerts[0]["time"])

    def concerns_term(self, term: int) -> bool:
        """Return whether any alert names the formula's `term`, where 0 is the baseline."""
        return any(alert["term"] == term for alert in self.alerts)

    def group_contributors(self) -> dict[str, list[Contributor]]:
        """Return the actors and dyads that contribute most, by heading."""
        groups = defaultdict(list)
        for actor in self._get_latest_list("actors"):
            heading = f"{actor['role'].capitalize()}s"
            groups[heading].append(Contributor(actor["actor"], _format_percentage(actor["share"])))
        for dyad in self._get_latest_list("dyads"):
            name = f"{dyad['sender']} \u2192 {dyad['receiver']}"
            groups["Pairs"].append(Contributor(name, _format_percentage(dyad["share"])))
        return {heading: contributors[:MAX_CONTRIBUTORS] for heading, contributors in groups.items()}

    def _get_latest_list(self, column: str) -> Sequence[Row]:
        """Return the last non-empty value of the list `column`."""
        for alert in reversed(self.alerts):
            if alert.get(column):
                return list(alert[column])
        return []


def group_incidents(alerts: Iterable[Row]) -> list[Incident]:
    """Group `alerts`, which are in firing order, into incidents. A row's own `ordinal` takes precedence."""
    alerts_by_id = defaultdict(list)
    for alert in alerts:
        alerts_by_id[alert["id"]].append(alert)
    incidents = []
    for ordinal, rows in enumerate(alerts_by_id.values(), 1):
        last_row = rows[-1]
        resolution = last_row if last_row["state"] == "resolved" else None
        open_rows = [row for row in rows if row["state"] != "resolved"]
        incidents.append(Incident(last_row.get("ordinal", ordinal), open_rows or rows, resolution))
    return incidents


def _format_percentage(proportion: float | None) -> str:
    return "" if proportion is None else f"{proportion:.0%}"
