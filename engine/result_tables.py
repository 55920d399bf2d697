"""Results as Arrow tables. The command line, the Python API and the SQL views all use these column names."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from remwatch.engine.inference.adaptive_windows import AdaptiveWindow
from remwatch.engine.inference.bayes_factor import ChangeTest
from remwatch.engine.inference.fit import Fit
from remwatch.engine.inference.moving_windows import Window, WindowTest
from remwatch.engine.model.specification import Model

type Row = dict[str, Any]

# The value of `effect` in the row of a joint test.
JOINT_EFFECT_LABEL = "all"
FIT_CRITERION_COLUMNS = ("null_deviance", "deviance", "aic", "aicc", "bic")

FIT_SCHEMA = pa.schema(
    {
        "effect": pa.string(),
        "estimate": pa.float64(),
        "se": pa.float64(),
        "loglik": pa.float64(),
        "events": pa.int64(),
        "term": pa.int64(),
        "z": pa.float64(),
        "p": pa.float64(),
        **dict.fromkeys(FIT_CRITERION_COLUMNS, pa.float64()),
    }
)
GROUP_SCHEMA = pa.schema(
    {
        "group": pa.string(),
        "effect": pa.string(),
        "estimate": pa.float64(),
        "se": pa.float64(),
        "loglik": pa.float64(),
        "events": pa.int64(),
        "status": pa.string(),
        "term": pa.int64(),
    }
)
_PERIOD_ESTIMATE_FIELDS = {
    "begin": pa.float64(),
    "end": pa.float64(),
    "events": pa.int64(),
    "status": pa.string(),
    "effect": pa.string(),
    "estimate": pa.float64(),
    "se": pa.float64(),
    "loglik": pa.float64(),
    "term": pa.int64(),
}
WINDOW_SCHEMA = pa.schema({**_PERIOD_ESTIMATE_FIELDS, "window_index": pa.int64()})
ADAPTIVE_WINDOW_SCHEMA = pa.schema({**_PERIOD_ESTIMATE_FIELDS, "centre": pa.float64(), "log_bf": pa.float64()})
_TEST_FIELDS = {
    "k": pa.int64(),
    "effect": pa.string(),
    "log_bf": pa.float64(),
    "status": pa.string(),
    "term": pa.int64(),
}
CHANGE_TEST_SCHEMA = pa.schema(_TEST_FIELDS)
WINDOW_TEST_SCHEMA = pa.schema({"begin": pa.float64(), "end": pa.float64(), **_TEST_FIELDS, "window_index": pa.int64()})
ALERT_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "state": pa.string(),
        "effect": pa.string(),
        "term": pa.int64(),
        "direction": pa.string(),
        "before": pa.float64(),
        "after": pa.float64(),
        "log_bf": pa.float64(),
        "time": pa.float64(),
        "event": pa.int64(),
        "onset_time": pa.float64(),
        "onset_event": pa.int64(),
        "message": pa.string(),
        "observed": pa.float64(),
        "expected": pa.float64(),
        "actors": pa.list_(pa.struct({"actor": pa.string(), "role": pa.string(), "share": pa.float64()})),
        "dyads": pa.list_(pa.struct({"sender": pa.string(), "receiver": pa.string(), "share": pa.float64()})),
        "number": pa.int64(),
    }
)


def build_table(schema: pa.Schema, rows: Sequence[Row]) -> pa.Table:
    """Return the columns of `rows` that `schema` names as a table, with null in place of NaN."""
    columns = [pa.array([row[field.name] for row in rows], field.type, from_pandas=True) for field in schema]
    return pa.table(columns, schema=schema)


def build_fit_table(model: Model, fit: Fit, null_loglik: float) -> pa.Table:
    """Return one row per effect of `fit`, with its Wald test and the fit's information criteria."""
    effect_count = len(model.effects)
    deviance = -2 * fit.loglik
    aic = deviance + 2 * effect_count
    aicc = math.nan
    if fit.event_count > effect_count + 1:
        aicc = aic + 2 * effect_count * (effect_count + 1) / (fit.event_count - effect_count - 1)
    bic = deviance + effect_count * math.log(fit.event_count)
    rows = list(
        _generate_estimate_rows(
            model, fit, null_deviance=-2 * null_loglik, deviance=deviance, aic=aic, aicc=aicc, bic=bic
        )
    )
    for row in rows:
        row["z"] = row["estimate"] / row["se"]
        row["p"] = math.erfc(abs(row["z"]) / math.sqrt(2))
    return build_table(FIT_SCHEMA, rows)


def build_group_table(model: Model, fits_by_group: Mapping[str, Fit]) -> pa.Table:
    """Return one row per group and effect."""
    rows: list[Row] = []
    for group, fit in fits_by_group.items():
        rows += _generate_estimate_rows(model, fit, group=group)
    return build_table(GROUP_SCHEMA, rows)


def build_window_table(model: Model, windows: Iterable[Window]) -> pa.Table:
    """Return one row per moving window and effect."""
    rows: list[Row] = []
    for window in windows:
        rows += _generate_estimate_rows(
            model, window.fit, begin=window.begin, end=window.end, window_index=window.index
        )
    return build_table(WINDOW_SCHEMA, rows)


def build_adaptive_window_table(model: Model, windows: Iterable[AdaptiveWindow]) -> pa.Table:
    """Return one row per data-driven window and effect."""
    rows: list[Row] = []
    for window in windows:
        period = window.selected.period
        rows += _generate_estimate_rows(
            model, window.fit, begin=period.begin, end=period.end, centre=window.center, log_bf=window.selected.log_bf
        )
    return build_table(ADAPTIVE_WINDOW_SCHEMA, rows)


def build_change_test_table(model: Model, tests: Iterable[ChangeTest]) -> pa.Table:
    """Return, for each of `tests`, a row for the joint test and one per effect."""
    rows: list[Row] = []
    for test in tests:
        rows += _generate_test_rows(model, test)
    return build_table(CHANGE_TEST_SCHEMA, rows)


def build_window_test_table(model: Model, window_tests: Iterable[WindowTest]) -> pa.Table:
    """Return, for each of `window_tests`, a row for the joint test and one per effect."""
    rows: list[Row] = []
    for window_test in window_tests:
        first, *_, last = window_test.windows
        rows += _generate_test_rows(model, window_test.test, begin=first.begin, end=last.end, window_index=last.index)
    return build_table(WINDOW_TEST_SCHEMA, rows)


def _generate_estimate_rows(model: Model, fit: Fit, **extra_columns: object) -> Iterator[Row]:
    common_columns = {"events": fit.event_count, "status": fit.status, "loglik": fit.loglik, **extra_columns}
    estimates = fit.estimates.tolist()
    standard_errors = fit.standard_errors.tolist()
    for effect, position, estimate, se in zip(model.effects, model.positions, estimates, standard_errors, strict=True):
        yield {"effect": effect, "term": position, "estimate": estimate, "se": se, **common_columns}


def _generate_test_rows(model: Model, test: ChangeTest, **extra_columns: object) -> Iterator[Row]:
    common_columns = {"k": len(test.fits), "status": test.status, **extra_columns}
    yield {"effect": JOINT_EFFECT_LABEL, "term": None, "log_bf": test.compute_joint_log_bf(), **common_columns}
    for effect, position, log_bf in zip(model.effects, model.positions, test.compute_log_bf_per_effect(), strict=True):
        yield {"effect": effect, "term": position, "log_bf": log_bf, **common_columns}
