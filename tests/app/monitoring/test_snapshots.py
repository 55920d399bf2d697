"""Restarts of a monitor from a snapshot, and the snapshots that it must not load."""

import os
import pickle
import pwd
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import remwatch
from remwatch.monitoring.config import MonitorConfig
from remwatch.monitoring.snapshot_key import load_snapshot_key
from remwatch.monitoring.snapshots import SnapshotCache
from remwatch.sql.database import open_for_writing

from support import (
    build_case_settings,
    generate_events,
    generate_full_case,
    read_stored_results,
    watch_until_end,
)

# A snapshot is due after every batch.
CONFIG = MonitorConfig(replay_batch_events=1000, snapshot_interval_seconds=0, min_unsaved_seconds_at_shutdown=0)
DUMMY_MODEL = object()
EVENT_COUNT = 2400
START_SECONDS = 1_700_000_000
ACTOR_IDS = [f"a{index}" for index in range(8)]
ACTORS = pa.table({"actor": ACTOR_IDS, "team": list("xyxyxyxy")})

# Each restart case takes one entry of every list. The first list is the longest.
SETTING_CHOICES = [
    [
        {},
        {},
        {},
        {"likelihood": "ordinal"},
        {"model": "inertia(scaling='std') + same('team')", "actors": ACTORS},
        {"model": "inertia(scaling='log') + reciprocity(scaling='log')", "likelihood": "choice"},
        {"model": "outdegree_sender(scaling='log')", "likelihood": "rate"},
        {"model": "inertia(scaling='log') + sp(scaling='log')", "undirected": True, "memory": "window:5h"},
        {"model": "inertia(scaling='log')", "two_mode": True, "memory": "decay:2h"},
        {"model": "inertia(scaling='log') + recencyContinue()", "sums": "sampled", "seed": 3},
    ],
    [{"width": "6h"}, {"width": "50m", "overlap": 0}, {"width": 20_000, "overlap": "1/2"}, {}],
    [
        {},
        {"rule": "plain"},
        {"false_alarms_every": "30d"},
        {"false_alarms_every": 5000, "min_change": "10%"},
        {"quiet": "Mon-Sun 2:00-4:00"},
    ],
    [{}, {"longest_gap": "5m"}, {"hours": "Mon-Sun 1:00-23:00", "timezone": "US/Eastern"}],
    [{}, {"ties": "spread"}, {"ties": "order"}],
    [{}, {"cluster": "sender"}, {"begin": "2023-11-15 00:00"}],
]


def run_monitor(source, store, settings, caplog):
    """Watch `source` to its end, and return the number of events that a snapshot spared it from estimating again."""
    caplog.clear()
    with caplog.at_level("DEBUG", "remwatch"):
        watch_until_end(source, CONFIG, store=store, **settings)
    return sum(getattr(record, "restored_event_count", 0) for record in caplog.records)


@pytest.fixture
def database(tmp_path):
    with open_for_writing(tmp_path / "s.duckdb") as opened_database:
        yield opened_database


@pytest.fixture
def key_path(tmp_path, monkeypatch):
    """Return the path of the key in a new home directory."""
    home_directory = tmp_path / "home"
    home_directory.mkdir()
    monkeypatch.setenv("HOME", str(home_directory))
    monkeypatch.delenv("XDG_STATE_HOME")
    return home_directory / ".local" / "state" / "remwatch" / "snapshot.key"


def choose_settings(seed):
    """Return the settings of a restart case. Any ten consecutive seeds cover every entry of `SETTING_CHOICES`."""
    settings = {}
    round_index, case_index = divmod(seed, len(SETTING_CHOICES[0]))
    rng = np.random.default_rng(round_index)
    for choices in SETTING_CHOICES:
        order = rng.permutation(len(SETTING_CHOICES[0]))
        settings |= choices[order[case_index] % len(choices)]
    return settings


def generate_event_table(seed):
    """Return events with datetimes and ties, whose rate quadruples after three quarters of them."""
    times, senders, receivers = zip(*generate_events(np.random.default_rng(seed), ACTOR_IDS, EVENT_COUNT), strict=True)
    gaps = np.diff(times, prepend=times[0])
    gaps[EVENT_COUNT * 3 // 4 :] /= 4
    seconds = START_SECONDS + np.round(40 * gaps.cumsum()).astype(np.int64)
    return pa.table({"time": pa.array(seconds, pa.timestamp("s", "UTC")), "sender": senders, "receiver": receivers})


def assert_restart_matches_uninterrupted_run(events, settings, stop_count, directory, caplog):
    """Stop after about `stop_count` events and restart. Require a used snapshot and identical stored results."""
    store = directory / "restarted.duckdb"
    reference_store = directory / "uninterrupted.duckdb"
    watch_until_end(events, store=reference_store, **settings)
    first_events = events.filter(pc.less_equal(events["time"], events["time"][stop_count]))
    run_monitor(first_events, store, settings, caplog)
    restored_count = run_monitor(events, store, settings, caplog)

    assert restored_count > stop_count // 2
    expected = read_stored_results(reference_store)
    assert len(expected["estimates"]) > 0
    assert read_stored_results(store) == expected


@pytest.mark.slow
@pytest.mark.min_seed_count(len(SETTING_CHOICES[0]))
@pytest.mark.parametrize("seed", range(20))
def test_restart_with_random_settings_matches_uninterrupted_run(seed, tmp_path, caplog):
    stop_count = int(np.random.default_rng(seed).integers(1500, 2200))
    settings = choose_settings(seed)
    assert_restart_matches_uninterrupted_run(generate_event_table(seed), settings, stop_count, tmp_path, caplog)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_restart_with_random_terms_and_tables_matches_uninterrupted_run(seed, tmp_path, caplog):
    settings = build_case_settings(generate_full_case(seed, event_count=400, term_count=3)) | {"width": 100}
    events = settings.pop("events")
    assert_restart_matches_uninterrupted_run(events, settings, len(events) * 2 // 3, tmp_path, caplog)


def test_restart_with_default_model_and_duration_width_matches_uninterrupted_run(tmp_path, caplog):
    assert_restart_matches_uninterrupted_run(generate_event_table(0), {"width": "6h"}, 1500, tmp_path, caplog)


@pytest.mark.slow
@pytest.mark.parametrize("width", ["50m", None])
def test_repeated_restarts_repeat_no_estimated_event(stepped, tmp_path, caplog, width):
    events, settings = stepped
    settings = settings | {"width": width}
    store = tmp_path / "restarted.duckdb"
    reference_store = tmp_path / "uninterrupted.duckdb"
    watch_until_end(events, store=reference_store, **settings)
    repeated_count = 0
    for stored_count, event_count in pairwise([0, 500, 3000, 6900, 9000]):
        repeated_count += stored_count - run_monitor(events[:event_count], store, settings, caplog)
    assert 0 <= repeated_count < 10  # the events at the watermark are repeated
    assert read_stored_results(store) == read_stored_results(reference_store)


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault", ["truncated", "another key", "store from a backup", "events deleted", "another store"]
)
def test_invalid_snapshot_causes_replay(stepped, tmp_path, caplog, key_path, fault):
    events, settings = stepped
    store = tmp_path / "s.duckdb"
    run_monitor(events[:2000], store, settings, caplog)
    shutil.copy(store, tmp_path / "backup")
    assert run_monitor(events[:4000], store, settings, caplog) > 0
    match fault:
        case "truncated":
            os.truncate(tmp_path / "s.duckdb.cache" / "run-1", 5000)
        case "another key":
            key_path.unlink()
        case "store from a backup":
            shutil.copy(tmp_path / "backup", store)
        case "events deleted":
            with duckdb.connect(store) as connection:
                connection.execute("DELETE FROM stored_events WHERE time < 100")
        case "another store":
            with duckdb.connect(store) as connection:
                connection.execute("UPDATE remwatch_format SET store_id = uuid()")
    assert run_monitor(store, store, settings, caplog) == 0
    actual = remwatch.query(store, "FROM estimates ORDER BY window_index, term")[-1:]
    expected = remwatch.windows(store, **settings).table[-1:]  # the last window depends on all earlier events
    assert actual["estimate"].to_pylist() == pytest.approx(expected["estimate"].to_pylist())


@pytest.mark.slow
def test_monitor_without_home_directory_replays(stepped, tmp_path, caplog, key_path):
    (tmp_path / "home").rmdir()
    events, settings = stepped
    store = tmp_path / "s.duckdb"
    run_monitor(events[:2000], store, settings, caplog)
    assert run_monitor(events[:4000], store, settings, caplog) == 0
    expected = remwatch.windows(events[:4000], **settings).table["estimate"]
    assert remwatch.query(store, "FROM estimates ORDER BY window_index, term")["estimate"] == expected
    assert not (tmp_path / "s.duckdb.cache").exists()
    assert not key_path.exists()


def test_snapshot_with_any_altered_byte_is_not_unpickled(database, tmp_path, monkeypatch):
    snapshots = SnapshotCache(database)
    snapshots.save(1, DUMMY_MODEL, [1.0, 2.0])
    assert snapshots.load(1, DUMMY_MODEL) == [1.0, 2.0]
    monkeypatch.setattr(
        "remwatch.monitoring.snapshots._SnapshotUnpickler", lambda *_: pytest.fail("The snapshot was unpickled.")
    )
    path = tmp_path / "s.duckdb.cache" / "run-1"
    content = path.read_bytes()
    for index in range(len(content)):
        altered_content = bytearray(content)
        altered_content[index] ^= 1
        path.write_bytes(altered_content)
        assert snapshots.load(1, DUMMY_MODEL) is None


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["missing", "unknown", "unwritable"])
def test_cache_is_disabled_without_usable_home_directory(database, tmp_path, key_path, monkeypatch, fault):
    match fault:
        case "missing":
            (tmp_path / "home").rmdir()
        case "unknown":
            monkeypatch.delenv("HOME")
            monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
        case "unwritable":
            (tmp_path / "home" / ".local").touch()  # Unlike a mode, a file at this path also stops root.
    snapshots = SnapshotCache(database)
    snapshots.save(1, DUMMY_MODEL, [1.0])
    assert snapshots.load(1, DUMMY_MODEL) is None
    assert not (tmp_path / "s.duckdb.cache").exists()


def test_snapshot_saved_under_another_key_is_ignored(database, key_path):
    SnapshotCache(database).save(1, DUMMY_MODEL, [1.0])
    assert SnapshotCache(database).load(1, DUMMY_MODEL) == [1.0]
    key_path.write_bytes(os.urandom(32))
    assert SnapshotCache(database).load(1, DUMMY_MODEL) is None


def test_snapshot_of_another_run_is_ignored(database, tmp_path):
    SnapshotCache(database).save(1, DUMMY_MODEL, [1.0])
    shutil.copy(tmp_path / "s.duckdb.cache" / "run-1", tmp_path / "s.duckdb.cache" / "run-2")
    assert SnapshotCache(database).load(1, DUMMY_MODEL) == [1.0]
    assert SnapshotCache(database).load(2, DUMMY_MODEL) is None


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["world-readable", "empty", "another owner"])
def test_unsafe_key_is_not_used(database, key_path, monkeypatch, fault):
    SnapshotCache(database).save(1, DUMMY_MODEL, [1.0])
    match fault:
        case "world-readable":
            key_path.chmod(0o644)
        case "empty":
            key_path.write_bytes(b"")
        case "another owner":
            monkeypatch.setattr(os, "geteuid", lambda: key_path.stat().st_uid + 1)
    SnapshotCache(database).save(1, DUMMY_MODEL, [1.0])
    assert SnapshotCache(database).load(1, DUMMY_MODEL) is None


def test_concurrent_first_starts_get_same_key(key_path):
    with ThreadPoolExecutor(8) as executor:
        futures = [executor.submit(load_snapshot_key) for _ in range(8)]
    assert {future.result() for future in futures} == {key_path.read_bytes()}
    assert list(key_path.parent.iterdir()) == [key_path]


@pytest.mark.parametrize("cache_exists", [False, True])
def test_key_and_cache_are_private_under_umask_zero(database, tmp_path, key_path, cache_exists):
    cache_directory = tmp_path / "s.duckdb.cache"
    previous_umask = os.umask(0)
    try:
        if cache_exists:
            cache_directory.mkdir()
        SnapshotCache(database).save(1, DUMMY_MODEL, [1.0])
    finally:
        os.umask(previous_umask)
    paths = [key_path.parent, key_path, cache_directory, cache_directory / "run-1"]
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o700, 0o600, 0o700, 0o600]


def test_save_does_not_write_through_link_in_cache(database, tmp_path):
    other_file = tmp_path / "other.txt"
    other_file.write_text("unchanged")
    (tmp_path / "s.duckdb.cache").mkdir()
    (tmp_path / "s.duckdb.cache" / "run-1.new").symlink_to(other_file)
    SnapshotCache(database).save(1, DUMMY_MODEL, [1.0])
    assert other_file.read_text() == "unchanged"
    assert SnapshotCache(database).load(1, DUMMY_MODEL) == [1.0]


def test_authentic_snapshot_cannot_call_function(database, tmp_path):
    marker_directory = tmp_path / "marker"

    class CreatesDirectoryWhenUnpickled:
        def __reduce__(self):
            return os.mkdir, (str(marker_directory),)

    SnapshotCache(database).save(1, DUMMY_MODEL, CreatesDirectoryWhenUnpickled())
    assert SnapshotCache(database).load(1, DUMMY_MODEL) is None
    assert not marker_directory.exists()
    pickle.loads(pickle.dumps(CreatesDirectoryWhenUnpickled()))
    assert marker_directory.exists()
