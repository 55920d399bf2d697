"""Export of the model's statistics, at one time or at every event."""

import sys
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from remwatch.batch.dataset import ModelDataset
from remwatch.batch.persistence import build_statistic_rows, save_result
from remwatch.connectors.formats.table_reader import TableSource
from remwatch.engine.errors import SettingsError
from remwatch.engine.history.statistic_export import (
    EXPORTED_ROLES,
    build_statistics_schema,
    compute_statistics_at,
    generate_statistics_per_event,
)
from remwatch.formatting.datetime_columns import add_datetime_columns
from remwatch.formatting.values import format_timestamp, pluralize_count
from remwatch.modeling.model_inputs import parse_time
from remwatch.progress import show_progress, track_progress
from remwatch.results import Result
from remwatch.settings.analyses import StatsSettings


def export_statistics(source: TableSource, settings: StatsSettings) -> Result | pa.RecordBatchReader:
    """Return the statistics of `source` at the time in `settings`, or without one, a reader of those at each event."""
    dataset = ModelDataset.load(source, settings, "all")
    if settings.at is None:
        return _open_statistics_reader(dataset)
    return _export_statistics_at(dataset, parse_time(dataset.inputs, settings.at, "`at`"), settings.all_dyads)


def _open_statistics_reader(dataset: ModelDataset) -> pa.RecordBatchReader:
    history = dataset.replay_history(dataset.model, EXPORTED_ROLES)

    def generate_batches() -> Iterator[pa.RecordBatch]:
        tables = generate_statistics_per_event(history)
        if not sys.stdout.isatty():  # On a terminal, the bar would be mixed with the rows.
            period = history.get_observation_period()
            event_count = sum(map(period.contains_time, dataset.events["time"].to_pylist()))
            tables = track_progress(tables, "Exporting", event_count)
        for table in tables:
            yield from table.to_batches()

    return pa.RecordBatchReader.from_batches(build_statistics_schema(dataset.model), generate_batches())


def _export_statistics_at(dataset: ModelDataset, time: float, all_dyads: bool) -> Result:
    time_text = format_timestamp(time, dataset.has_datetimes)
    if dataset.has_datetimes:
        time_text += " UTC"
    first_time = pc.min(dataset.events["time"]).as_py()
    if time < first_time:
        first_time_text = format_timestamp(first_time, dataset.has_datetimes)
        raise SettingsError(f"`at` is {time_text}, before the first event, which is at {first_time_text}.")
    with show_progress("Replaying the events"):
        table = compute_statistics_at(dataset.model, dataset.population, dataset.events, time, all_dyads)

    earlier_events = pluralize_count(pc.sum(pc.less(dataset.events["time"], time)).as_py(), "event")
    dyads = f"{pluralize_count(len(table), 'dyad')} at risk"
    if not all_dyads:
        dyads += " whose actors have interacted; `all_dyads=True` adds the others"
    notes = [f"Statistics at {time_text}, after {earlier_events}, of the {dyads}.", *dataset.exclusion_notes]
    result = Result(add_datetime_columns(table, dataset.has_datetimes), notes)
    options = {"at": time, "all_dyads": all_dyads}
    return save_result(result, dataset, "stats", options, statistics=build_statistic_rows(dataset, table))
