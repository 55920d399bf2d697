"""Persistence of a batch analysis in the store that its events came from."""

import json
from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pyarrow as pa

from remwatch.batch.dataset import ModelDataset
from remwatch.engine.errors import InputError
from remwatch.formatting.datetime_columns import DATETIME_COLUMN_NAMES
from remwatch.formatting.values import format_duration
from remwatch.modeling.run_key import build_run_key, build_source_key, hash_actor_table
from remwatch.results import Result
from remwatch.sql.runs import save_batch_run
from remwatch.version import __version__

_ESTIMATE_COLUMNS = ("begin", "end", "events", "status", "effect", "term", "estimate", "se", "loglik")


def save_result(
    result: Result, dataset: ModelDataset, command: str, options: Mapping[str, object], **rows: list[pa.Table]
) -> Result:
    """Save `rows` as the run of `command` with `options`, and return `result` with a note on the outcome.

    The keywords in `rows` name tables: estimates, tests, alerts or statistics. Without a store, nothing is saved.
    """
    if dataset.origin is None:
        return result
    set_options = {name: value for name, value in options.items() if value is not None}
    settings = json.dumps(build_batch_key(dataset) | set_options)
    try:
        run = save_batch_run(dataset.origin, command, dataset.model.formula, settings, __version__, rows)
    except InputError as error:
        return replace(result, notes=[f"The results were not saved. {error}", *result.notes])
    return replace(result, notes=[f"Saved in {dataset.origin.path} as run {run}.", *result.notes], run=run)


def format_moving_series_name(dataset: ModelDataset, width: Fraction) -> str:
    """Return the name under which the moving windows of `width` are stored and plotted."""
    return f"width {format_duration(width, dataset.has_datetimes)}"


def format_adaptive_series_name(dataset: ModelDataset, min_width: Fraction) -> str:
    """Return the name under which the data-driven windows of at least `min_width` are stored and plotted."""
    return f"data-driven from {format_duration(min_width, dataset.has_datetimes)}"


def build_estimate_rows(dataset: ModelDataset, series: str, table: pa.Table) -> pa.Table:
    """Convert a `table` of windows, of groups or of the whole period to the stored estimates of `series`."""
    table = _prepare_rows(dataset, table, series=series, status="ok")
    optional_columns = [name for name in ("series", "group", "centre", "log_bf") if name in table.column_names]
    window_indices = np.arange(len(table)) // len(dataset.model.effects)
    return table.select([*_ESTIMATE_COLUMNS, *optional_columns]).append_column("window_index", [window_indices])


def build_change_test_rows(dataset: ModelDataset, table: pa.Table) -> pa.Table:
    """Convert a `table` of change tests to stored tests."""
    return _prepare_rows(dataset, table, window_index=0)


def build_statistic_rows(dataset: ModelDataset, table: pa.Table) -> list[pa.Table]:
    """Convert the wide `table` of `stats` to one table of stored statistics per term."""
    dyads = table.select(["time", "sender", "receiver"])
    values = table.columns[dyads.num_columns :]
    return [
        _add_constant_columns(dyads, effect=term.label, term=index + 1).append_column("value", values[index])
        for index, term in enumerate(dataset.model.statistics)
    ]


def _prepare_rows(dataset: ModelDataset, table: pa.Table, **defaults: object) -> pa.Table:
    table = table.drop_columns([name for name in DATETIME_COLUMN_NAMES.values() if name in table.column_names])
    return _add_constant_columns(
        table, begin=dataset.observation_period.begin, end=dataset.observation_period.end, **defaults
    )


def _add_constant_columns(table: pa.Table, **defaults: object) -> pa.Table:
    for name, value in defaults.items():
        if name not in table.column_names:
            table = table.append_column(name, pa.repeat(value, len(table)))
    return table


def build_batch_key(dataset: ModelDataset) -> dict[str, object]:
    """Return what the results of `dataset` depend on besides the store and the formula, such as a filter."""
    data = dataset.data
    key = build_run_key(dataset.inputs, data.network, data.actors, dataset.population)
    key |= build_source_key(dataset.inputs.settings)
    if not data.has_stored_actors:
        key["actor_table"] = hash_actor_table(data.actors)
    return key
