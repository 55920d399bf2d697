"""Write the fixture of a store that was filled from files, and whose monitors stopped during an incident.

It uses only the public API, and must run with a release that writes format 1:
PYTHONPATH=tests python tests/sql/stores/write_from_files.py
"""

import gzip
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
from pyarrow import parquet

import remwatch

from store_fixtures import ADDRESSES, FILE_MONITOR_SETTINGS, FIXTURE_DIRECTORY, INT96_FILE, INT96_SETTINGS

START_SECONDS = 1_704_672_000  # 2024-01-08
UNITS_PER_SECOND = {"microseconds": 10**6, "restricted": 1}  # by stream


def watch_events(store):
    simulation = remwatch.simulate(
        "step",
        model="inertia(scaling='log') + reciprocity(scaling='log', memory='decay:40')",
        likelihood="choice",
        parameters=[0.3, 0.5],
        step_size=2.0,
        step_at=5001,
        events=6000,
        actors={"actor": ADDRESSES},
    )
    for stream, settings in FILE_MONITOR_SETTINGS.items():
        events = [
            event | {"time": (START_SECONDS + 60 * index) * UNITS_PER_SECOND[stream]}
            for index, event in enumerate(simulation.events.to_pylist())
        ]
        list(remwatch.watch(events, store=store, stream=stream, **settings))


def load_int96_file(store):
    times = pa.array([START_SECONDS, START_SECONDS + 60], pa.timestamp("s"))
    events = pa.table({"time": times, "sender": ["a", "b"], "receiver": ["b", "a"]})
    parquet.write_table(events, INT96_FILE, use_deprecated_int96_timestamps=True, store_schema=False)
    remwatch.load(INT96_FILE, store, **INT96_SETTINGS)


def main():
    with TemporaryDirectory() as directory:
        store = Path(directory) / "fixture.duckdb"
        watch_events(store)
        load_int96_file(store)
        with (FIXTURE_DIRECTORY / "format-1-files.duckdb.gz").open("xb") as file:  # never replaces a fixture
            file.write(gzip.compress(store.read_bytes(), mtime=0))


if __name__ == "__main__":
    main()
