"""Paging and spilling to temporary files do not change any result."""

import math

import numpy as np
import pyarrow as pa
import pytest

import remwatch
from remwatch.batch.analyses import compute_change_tests
from remwatch.batch.dataset import ModelDataset
from remwatch.engine.inference.jobs import run_on_threads
from remwatch.engine.runtime import arrays
from remwatch.ingestion.disk_spill import PagingConfig, concatenate_pages, split_into_pages, split_into_time_pages
from remwatch.settings.analyses import ModelSettings
from remwatch.sql import streams

MODEL = "inertia(scaling='std') + reciprocity(scaling='log') + indegree_receiver(scaling='log')"
SMALL_PAGES = PagingConfig(events_per_page=200, max_bytes_in_memory=10_000)


@pytest.fixture(scope="module", params=["sorted", "shuffled"])
def events(request):
    """Return events with ties, self-events and a timestamp outlier."""
    rng = np.random.default_rng(0)
    times = np.append(np.sort(rng.integers(2000, size=3000)), 10**9)
    senders, receivers = rng.integers(20, size=(2, len(times)))
    table = pa.table({"time": times, "sender": senders, "receiver": receivers})
    if request.param == "shuffled":
        return table.take(rng.permutation(len(table)))
    return table


@pytest.fixture(scope="module")
def store(events, tmp_path_factory):
    path = tmp_path_factory.mktemp("paging") / "events.duckdb"
    remwatch.load(events, path)
    return path


def is_memory_mapped(table):
    """Return whether `table` is backed by a file, whose mapping is read-only, unlike the arrays of these tests."""
    _validity, values = table["time"].chunk(0).buffers()
    return not values.is_mutable


@pytest.mark.parametrize(("paging", "expected"), [(PagingConfig(), False), (SMALL_PAGES, True)])
def test_concatenate_pages_spills_only_above_limit(events, paging, expected):
    table = concatenate_pages(split_into_pages(events, SMALL_PAGES), paging)
    assert table.equals(events)
    assert is_memory_mapped(table) == expected


def test_time_pages_partition_events_by_time(events):
    begin = -math.inf
    page_sizes = []
    for page, end in split_into_time_pages(events, SMALL_PAGES):
        assert all(begin <= time < end for time in page["time"].to_pylist())
        page_sizes.append(len(page))
        begin = end
    assert sum(page_sizes) == len(events)
    assert max(page_sizes) < 3 * SMALL_PAGES.events_per_page


@pytest.mark.parametrize("settings", [{}, {"sums": "sampled"}, {"ties": "spread"}])
def test_change_test_is_unchanged_by_paging(store, settings, monkeypatch):
    model_settings = ModelSettings.from_keywords(model=MODEL, **settings)
    expected = compute_change_tests(ModelDataset.load(store, model_settings, "seen"), [3], run_on_threads)
    monkeypatch.setattr(arrays, "MAX_BYTES_IN_MEMORY", SMALL_PAGES.max_bytes_in_memory)  # for the timeline's buffers
    monkeypatch.setattr(streams, "PAGE_ROWS", 300)
    dataset = ModelDataset.load(store, model_settings, "seen", paging=SMALL_PAGES)
    actual = compute_change_tests(dataset, [3], run_on_threads)
    assert is_memory_mapped(dataset.events)
    assert actual.notes == expected.notes
    np.testing.assert_allclose(actual.table["log_bf"], expected.table["log_bf"], rtol=1e-6, equal_nan=False)


def test_temporary_file_larger_than_disk_is_refused():
    with pytest.raises(remwatch.InputError, match="set TMPDIR"):
        arrays.create_temporary_file(2**62)
