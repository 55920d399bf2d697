"""Stores read by DuckDB 1.x clients, which pip installs into build/ on the first run."""

import json
import os
import shutil
import subprocess
import sys

import pandas as pd
import pytest

import remwatch

from support import REPOSITORY_ROOT, build_table_from_events, skip_or_fail_test, watch_until_end

PYTHON_VERSIONS = ("3.12", "3.11", "3.10")  # for which all these clients have wheels
READ_VIEWS_SCRIPT = """
import duckdb, json, sys
store = duckdb.connect(sys.argv[1], read_only=True)
views = [name for name, in store.sql("SELECT view_name FROM duckdb_views() WHERE NOT internal").fetchall()]
print(json.dumps({view: sorted(store.sql(f"SELECT to_json(v) FROM {view} v").fetchall()) for view in views}))
"""


@pytest.fixture(scope="module")
def store(stepped, tmp_path_factory):
    events, settings = stepped
    path = tmp_path_factory.mktemp("old") / "s.duckdb"
    datetime_events = events.to_pandas().assign(time=lambda frame: pd.to_datetime(frame["time"] + 1.7e9, unit="s"))
    watch_until_end(datetime_events, store=path, **settings)
    remwatch.fit(path, "1")
    remwatch.stats(path, "inertia()", at="2030-01-01")
    return path


@pytest.fixture(scope="module")
def store_without_attributes(tmp_path_factory):
    path = tmp_path_factory.mktemp("old") / "s.duckdb"
    remwatch.load(build_table_from_events([(1, "a", "b")]), path)
    remwatch.load(build_table_from_events([(2, "a", "b")]), path, actors={"actor": ["a", "b"]})
    return path


def is_python_installed(python_version):
    """Return whether `python_version` runs. A version manager may put a shim on the PATH for a missing version."""
    executable = shutil.which(f"python{python_version}")
    return executable and subprocess.run([executable, "--version"], capture_output=True).returncode == 0


def read_views(python, store, **environment):
    process = subprocess.run(
        [python, "-c", READ_VIEWS_SCRIPT, store], capture_output=True, text=True, env=os.environ | environment
    )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


@pytest.mark.slow
@pytest.mark.parametrize("version", ["1.0.0", "1.5.6"])
def test_old_client_reads_same_rows_as_current_client(store, store_without_attributes, version):
    python = next(filter(is_python_installed, PYTHON_VERSIONS), None)
    if not python:
        skip_or_fail_test(f"DuckDB {version} needs one of Python {', '.join(PYTHON_VERSIONS)} on the PATH.")
    client_directory = REPOSITORY_ROOT / "build" / f"duckdb-{version}-python{python}"
    if not client_directory.exists():
        install = ["install", "--quiet", "--no-deps", "--only-binary", ":all:", "--python-version", python]
        subprocess.run(
            [sys.executable, "-m", "pip", *install, "--target", client_directory, f"duckdb=={version}"], check=True
        )
    for path in (store_without_attributes, store):
        views = read_views(f"python{python}", path, PYTHONPATH=str(client_directory))
        assert views == read_views(sys.executable, path)
    assert all(views[name] for name in ("events", "actors", "runs", "estimates", "tests", "alerts", "stats"))
