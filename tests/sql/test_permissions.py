"""The modes of a store and of the files beside it."""

import os
import shutil
import stat
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import remwatch
from remwatch.engine.errors import StoreError
from remwatch.sql.database import open_for_reading, open_for_writing

from support import build_table_from_events, generate_basic_case

SPILLING_QUERY = "SELECT md5(range::VARCHAR) AS digest FROM range(1000000)"


@pytest.fixture(autouse=True)
def permissive_umask(monkeypatch):
    """Set the umask to 0, and make any attempt to change it fail."""
    set_umask = os.umask
    previous_umask = set_umask(0)
    monkeypatch.delattr(os, "umask")
    yield
    set_umask(previous_umask)


@pytest.fixture
def store(tmp_path):
    return tmp_path / "s.duckdb"


def get_mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def get_modes(directory):
    return {path.name: get_mode(path) for path in directory.iterdir()}


def kill_writer_after_commit(store):
    """Leave `store` with a WAL that holds the table `numbers`."""
    script = """if True:
        import duckdb, os, sys
        connection = duckdb.connect(sys.argv[1])
        connection.execute("CREATE TABLE numbers AS FROM range(3)")
        os._exit(0)"""
    subprocess.run([sys.executable, "-c", script, store], check=True)


def test_new_store_is_private_and_no_other_file_remains(store):
    remwatch.load(build_table_from_events([(1, "a", "b")]), store)
    assert get_modes(store.parent) == {"s.duckdb": 0o600}


def test_new_store_is_private_without_hard_links(store, monkeypatch):
    def reject_link(*_):
        raise PermissionError

    monkeypatch.setattr(Path, "hardlink_to", reject_link)
    assert remwatch.load(build_table_from_events([(1, "a", "b")]), store).added == 1
    assert get_modes(store.parent) == {"s.duckdb": 0o600}


def test_files_of_running_monitor_are_private(store):
    with closing(
        remwatch.watch(build_table_from_events(generate_basic_case(1).events), "1", store=store, width=20)
    ) as updates:
        next(updates)
        modes = get_modes(store.parent)
    assert modes == {"s.duckdb": 0o600, "s.duckdb.wal": 0o600, "s.duckdb.monitor": 0o600, "s.duckdb.tmp": 0o700}


@pytest.mark.parametrize("use_transaction", [False, True])
@pytest.mark.parametrize("checkpoint", ["CHECKPOINT", "INSERT INTO numbers FROM range(20000)"])
def test_wal_is_private_after_checkpoint(store, checkpoint, use_transaction):
    wal_path = Path(f"{store}.wal")
    with open_for_writing(store) as database:
        database.execute("CREATE TABLE numbers (number BIGINT)")
        database.execute("SET checkpoint_threshold = '100KB'")
        for _ in range(3):
            database.execute(checkpoint)
            assert not wal_path.exists()
            if use_transaction:
                with database.transaction():
                    database.execute("INSERT INTO numbers VALUES (1)")
            else:
                database.execute("INSERT INTO numbers VALUES (1)")
            assert wal_path.stat().st_size > 0
            assert get_mode(wal_path) == 0o600


@pytest.mark.parametrize("open_store", [open_for_reading, open_for_writing])
def test_spill_directory_is_private_and_removed(store, open_store):
    remwatch.load(build_table_from_events([(1, "a", "b")]), store)
    with open_store(store) as database:
        database.execute("SET threads = 1")
        database.execute("SET memory_limit = '24MB'")
        database.execute(f"CREATE TEMPORARY TABLE digests AS {SPILLING_QUERY}")
        directory = Path(database.fetch_value("SELECT path FROM duckdb_temporary_files()")).parent
        assert get_mode(directory) == 0o700
    assert not directory.exists()


def test_overlapping_readers_share_store(store):
    remwatch.load(build_table_from_events([(1, "a", "b")]), store)
    with open_for_reading(store) as database:
        assert len(remwatch.query(store, "FROM events")) == 1
        assert Path(database.fetch_value("SELECT current_setting('temp_directory')")).is_dir()


def test_existing_store_keeps_its_mode(store):
    remwatch.load(build_table_from_events([(1, "a", "b")]), store)
    store.chmod(0o640)
    remwatch.load(build_table_from_events([(2, "a", "b")]), store)
    assert get_modes(store.parent) == {"s.duckdb": 0o640}


def test_world_readable_wal_of_killed_writer_is_restricted_and_replayed(store):
    remwatch.load(build_table_from_events([(1, "a", "b")]), store)
    kill_writer_after_commit(store)
    assert get_mode(f"{store}.wal") == 0o666
    with open_for_writing(store) as database:
        assert get_mode(f"{store}.wal") == 0o600
        assert database.fetch_value("SELECT count(*) FROM numbers") == 3


def test_wal_of_deleted_store_is_discarded(store):
    kill_writer_after_commit(store)
    store.unlink()
    assert remwatch.load(build_table_from_events([(1, "a", "b")]), store).added == 1
    assert len(remwatch.query(store, "FROM duckdb_tables() WHERE table_name = 'numbers'")) == 0


def test_commit_to_precreated_wal_is_durable(store, tmp_path):
    copy_path = tmp_path / "copy.duckdb"
    with open_for_writing(store) as database:
        database.execute("CHECKPOINT")
        database.execute("CREATE TABLE numbers AS FROM range(3)")
        shutil.copy(store, copy_path)
        shutil.copy(f"{store}.wal", f"{copy_path}.wal")
    assert len(remwatch.query(copy_path, "FROM numbers")) == 3


def test_store_in_missing_directory_raises_store_error(tmp_path):
    with pytest.raises(StoreError, match=r"missing/s\.duckdb.*No such file or directory"):
        remwatch.load(build_table_from_events([(1, "a", "b")]), tmp_path / "missing" / "s.duckdb")
