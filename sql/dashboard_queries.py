"""The dashboard's queries about events, results and incidents. Long series are downsampled to fit a chart."""

import math

import pyarrow as pa

from remwatch.engine.data.period import Period
from remwatch.sql.database import QueryRunner, Row
from remwatch.sql.streams import LATE_REASON

_OVERLAPS_PERIOD_SQL = 'run = $1 AND "end" >= $2 AND "begin" <= $3'


def fetch_runs(store: QueryRunner) -> list[Row]:
    """Return all runs in `store`, ordered by id."""
    columns = "run, stream_id, command, model, settings, width, half_life, saved_at"
    return store.fetch_rows(f"SELECT {columns} FROM stored_runs ORDER BY run")


def count_rows(store: QueryRunner) -> Row:
    """Return row counts of `store`, of which at least one changes whenever a monitor or a load adds data."""
    query = """SELECT
        (SELECT count(*) FROM stored_events) AS events,
        (SELECT count(*) FROM stored_estimates) AS estimates,
        (SELECT count(*) FROM stored_alerts) AS alerts,
        (SELECT count(*) FROM stored_rejected) AS rejected,
        (SELECT count(*) FROM stored_estimates WHERE provisional) AS provisional"""
    return store.fetch_rows(query)[0]


def count_events_by_reason(store: QueryRunner, stream_id: int) -> list[Row]:
    """Return the number and time range of the events of `stream_id` per exclusion `reason` (None if included)."""
    query = f"""SELECT if(late, '{LATE_REASON}', excluded) AS reason, count(*) AS events,
            min(time) AS first, max(time) AS last
        FROM stored_events WHERE stream_id = ? GROUP BY ALL"""
    return store.fetch_rows(query, stream_id)


def count_rejected_messages(store: QueryRunner, stream_id: int) -> int:
    """Return the number of rejected messages of `stream_id`. Those of a keyed topic count for every stream."""
    query = "SELECT count(*) FROM stored_rejected JOIN stored_feeds USING (feed_id) WHERE coalesce(stream_id = ?, true)"
    return int(store.fetch_value(query, stream_id))


def count_events_by_bin(store: QueryRunner, stream_id: int, period: Period, bin_width: float) -> dict[float, int]:
    """Return the event count of `stream_id` by bin start, for the non-empty bins of `bin_width` that cover `period`."""
    query = """SELECT floor(time / $4) * $4 AS start, count(*) AS events FROM stored_events
        WHERE stream_id = $1 AND time >= floor($2 / $4) * $4 AND time < (floor($3 / $4) + 1) * $4
        GROUP BY ALL ORDER BY ALL"""
    return store.fetch_mapping(query, stream_id, period.begin, period.end, bin_width)


def fetch_series_summaries(store: QueryRunner, run_id: int) -> list[Row]:
    """Return a summary of each series of estimates of `run_id`.

    Fixed-width series come first, widest first. Data-driven series, whose windows alone have a centre, come last.
    """
    query = """SELECT series, count(DISTINCT term) AS effects, count(*) // effects AS windows,
            count(*) FILTER (status != 'ok') // effects AS failed, min("begin") AS first, max("end") AS last
        FROM stored_estimates WHERE run = ? GROUP BY series ORDER BY count(centre) > 0, windows"""
    return store.fetch_rows(query, run_id)


def fetch_effects(store: QueryRunner, run_id: int) -> list[tuple[int, str]]:
    """Return the position in the formula and the name of each effect of `run_id`."""
    query = "SELECT DISTINCT term, effect FROM stored_estimates WHERE run = ? ORDER BY term"
    return [(row["term"], row["effect"]) for row in store.fetch_rows(query, run_id)]


def is_outdated(store: QueryRunner, run_id: int) -> bool:
    """Return whether the stream of `run_id` has gained events or another actor table since the run was saved."""
    return bool(store.fetch_value("SELECT outdated FROM runs WHERE run = ?", run_id))


def fetch_estimates(store: QueryRunner, run_id: int, series_name: str) -> list[Row]:
    """Return every estimate of `series_name` in `run_id`. Use it only for short series: nothing is downsampled."""
    query = "FROM stored_estimates WHERE run = ? AND series = ? ORDER BY window_index, term"
    return store.fetch_rows(query, run_id, series_name)


def fetch_window_estimates(
    store: QueryRunner, run_id: int, series_name: str, period: Period, max_points: int, max_se_ratio: float
) -> list[Row]:
    """Return the estimates of `series_name` in the windows that overlap `period`, in about `max_points` rows per term.

    A row that aggregates several windows has their median estimate and standard error. Its `lowest` and `highest`
    estimates exclude windows whose standard error exceeds `max_se_ratio` times the term's median.
    """
    from_clause = f"FROM stored_estimates WHERE {_OVERLAPS_PERIOD_SQL} AND series = $4"
    parameters = (run_id, period.begin, period.end, series_name)
    windows_per_point = _compute_windows_per_point(store, from_clause, parameters, max_points)
    query = f"""WITH selected AS (
            SELECT term, effect, window_index, "begin", "end", centre, estimate, se {from_clause}
        ), medians AS (
            SELECT term, median(se) AS median_se FROM selected GROUP BY term
        )
        SELECT term, any_value(effect) AS effect, count(*) AS windows, min("begin") AS "begin", max("end") AS "end",
            avg(coalesce(centre, ("begin" + "end") / 2)) AS centre, median(estimate) AS estimate, median(se) AS se,
            if(count(estimate) > 0, 'ok', 'none') AS status,
            min(estimate) FILTER (se <= $6 * median_se) AS lowest,
            max(estimate) FILTER (se <= $6 * median_se) AS highest
        FROM selected JOIN medians USING (term) GROUP BY term, window_index // $5 ORDER BY term, min(window_index)"""
    return store.fetch_rows(query, *parameters, windows_per_point, max_se_ratio)


def fetch_window_tests(store: QueryRunner, run_id: int, period: Period, max_points: int) -> pa.Table:
    """Return the joint tests of the monitor run `run_id` that overlap `period`, in about `max_points` rows.

    A row that aggregates several tests has the lowest log Bayes factor among them.
    """
    from_clause = f"FROM stored_tests WHERE {_OVERLAPS_PERIOD_SQL} AND term IS NULL"
    parameters = (run_id, period.begin, period.end)
    windows_per_point = _compute_windows_per_point(store, from_clause, parameters, max_points)
    query = f"""SELECT any_value(effect) AS effect, count(*) AS tests, min(log_bf) FILTER (isfinite(log_bf)) AS log_bf,
            coalesce(arg_min("end", log_bf), max("end")) AS "end"
        {from_clause} GROUP BY window_index // $4 ORDER BY min(window_index)"""
    return store.execute(query, *parameters, windows_per_point)


def fetch_period_tests(store: QueryRunner, run_id: int) -> pa.Table:
    """Return the tests of the batch run `run_id`, with null for a log Bayes factor that is not finite."""
    query = """SELECT k, effect, if(isfinite(log_bf), log_bf, NULL) AS log_bf
        FROM stored_tests WHERE run = ? ORDER BY k, term"""
    return store.execute(query, run_id)


def count_incidents(store: QueryRunner, run_id: int) -> Row:
    """Return the number of `incidents` of `run_id`, and how many of them are `open`."""
    query = """SELECT count(DISTINCT id) AS incidents,
            incidents - count(DISTINCT id) FILTER (state = 'resolved') AS open
        FROM stored_alerts WHERE run = ?"""
    return store.fetch_rows(query, run_id)[0]


def fetch_incident_alerts(store: QueryRunner, run_id: int, period: Period, max_incidents: int) -> list[Row]:
    """Return the alerts of at most `max_incidents` incidents of `run_id` that overlap `period`.

    Open incidents take precedence, then the latest. Each row has its incident's `ordinal` in the run, from 1.
    """
    query = """WITH incidents AS (
            SELECT id, row_number() OVER (ORDER BY min(number)) AS ordinal, min(onset_time) AS start_time,
                coalesce(max(time) FILTER (state = 'resolved'), 'infinity') AS end_time
            FROM stored_alerts WHERE run = $1 GROUP BY id
        ), selected AS (
            SELECT id, ordinal FROM incidents WHERE end_time >= $2 AND start_time <= $3
            ORDER BY isinf(end_time) DESC, ordinal DESC LIMIT $4
        )
        SELECT alerts.*, ordinal FROM alerts JOIN selected USING (id) WHERE run = $1 ORDER BY number"""
    return store.fetch_rows(query, run_id, period.begin, period.end, max_incidents)


def _compute_windows_per_point(
    store: QueryRunner, from_clause: str, parameters: tuple[object, ...], max_points: int
) -> int:
    """Return how many of the windows in `from_clause` to aggregate into each of at most `max_points` points.

    The result is a power of two, so that the groups stay the same while a live run grows.
    """
    query = f"SELECT coalesce(max(window_index) - min(window_index) + 1, 0) {from_clause}"
    window_count = store.fetch_value(query, *parameters)
    reduction_factor = max(window_count / max_points, 1)
    return 1 << math.ceil(math.log2(reduction_factor))
