"""Checks of the events themselves, which need no fitted model."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from remwatch.batch.dataset import ModelDataset
from remwatch.engine.data.actor_table import build_actor_key
from remwatch.engine.data.events import DIRECTED, OUTSIDE_RISK_SET, SELF_EVENT
from remwatch.engine.errors import format_names
from remwatch.engine.inference.moving_windows import MIN_OUTAGE_EVENTS
from remwatch.engine.model.opcodes import RECEIVER
from remwatch.engine.simulation.motif_counts import compute_return_gaps
from remwatch.formatting.values import format_duration, format_timestamp
from remwatch.modeling.model_factory import get_actor_mode

MAX_LISTED_ACTORS = 5


class Check(NamedTuple):
    """A row of the table of checks. If the model holds, `value` usually lies between `low` and `high`."""

    name: str
    value: float = math.nan
    expected: float = math.nan
    low: float = math.nan
    high: float = math.nan
    remark: str = ""


def run_data_checks(dataset: ModelDataset) -> Iterator[Check]:
    """Yield the checks of the rows, the actors and the gaps of `dataset`."""
    yield from _check_rows(dataset)
    yield from _check_actors(dataset)
    yield from _check_gaps(dataset)
    if dataset.model.network == DIRECTED:
        yield from _check_immediate_returns(dataset)


def _check_rows(dataset: ModelDataset) -> Iterator[Check]:
    events = dataset.data.events
    times = events["time"].to_numpy()
    _, tie_sizes = np.unique(times, return_counts=True)
    tie_remark = f"up to {tie_sizes.max():,} at one time; see `ties`"
    yield Check("events", len(events))
    yield _create_count_check("rows out of time order", int(np.sum(np.diff(times) < 0)), "are sorted")
    yield _create_count_check("tied events", len(times) - len(tie_sizes), tie_remark)
    yield _create_count_check("duplicates", _count_duplicates(dataset), "are kept")
    yield _create_count_check("self-events", dataset.excluded_counts[SELF_EVENT], "are set aside")
    yield _create_count_check(
        "events outside the risk set", dataset.excluded_counts[OUTSIDE_RISK_SET], "are set aside here, and stop a fit"
    )


def _count_duplicates(dataset: ModelDataset) -> int:
    """Count the events that repeat the time, type and dyad of another."""
    events = dataset.data.events
    first_actors = events["sender"]
    second_actors = events["receiver"]
    if not dataset.model.directed:
        first_actors = pc.min_element_wise(events["sender"], events["receiver"])
        second_actors = pc.max_element_wise(events["sender"], events["receiver"])
    keys = events.select(["time", "type"]).append_column("first", first_actors).append_column("second", second_actors)
    return len(events) - len(keys.group_by(keys.column_names).aggregate([]))


def _check_actors(dataset: ModelDataset) -> Iterator[Check]:
    events = dataset.data.events
    receiver_mode = get_actor_mode(dataset.model.network, RECEIVER)
    active_keys = set(pc.unique(events["sender"]).to_pylist())
    active_keys.update(build_actor_key(name, receiver_mode) for name in pc.unique(events["receiver"]).to_pylist())
    yield Check("actors with events", len(active_keys))
    if dataset.data.actors:
        inactive = [key.lstrip() for key in dataset.data.actors.keys if key not in active_keys]
        unknown = dataset.unknown_actors
        yield _create_count_check("actors without events", len(inactive), format_names(inactive, MAX_LISTED_ACTORS))
        yield _create_count_check("unknown actors", len(unknown), format_names(unknown, MAX_LISTED_ACTORS))


def _check_gaps(dataset: ModelDataset) -> Iterator[Check]:
    times = np.unique(dataset.events["time"].to_numpy())
    gaps = np.diff(times)
    if not len(gaps):
        return
    yield _create_duration_check("median gap between timestamps", float(np.median(gaps)), dataset.has_datetimes)

    longest_gap = _create_duration_check("longest gap", gaps.max(), dataset.has_datetimes)
    gap_start = format_timestamp(times[gaps.argmax()], dataset.has_datetimes)
    yield longest_gap._replace(remark=f"{longest_gap.remark} after {gap_start}".strip())

    long_gaps = gaps[gaps > MIN_OUTAGE_EVENTS * gaps.mean()]
    remark = f"{long_gaps.sum() / gaps.sum():.0%} of the time; see `longest_gap` and `hours`"
    yield _create_count_check("long gaps", len(long_gaps), remark)


def _check_immediate_returns(dataset: ModelDataset) -> Iterator[Check]:
    columns = dataset.events.sort_by("time").select(["time", "sender", "receiver"]).to_pydict()
    gaps = compute_return_gaps(zip(*columns.values(), strict=True))
    yield Check("immediate returns", len(gaps), remark="reverse an event of the timestamp before")
    if gaps:
        yield _create_duration_check("median gap of immediate returns", float(np.median(gaps)), dataset.has_datetimes)


def _create_count_check(name: str, count: int, remark: str) -> Check:
    return Check(name, count, remark=remark if count else "")


def _create_duration_check(name: str, length: float, has_datetimes: bool) -> Check:
    remark = format_duration(Fraction(length), has_datetimes) if has_datetimes else ""
    return Check(name, length, remark=remark)
