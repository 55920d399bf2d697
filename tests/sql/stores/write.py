"""Write a store fixture of the current format, with a row in every table, and a summary of each of its views.

Run it once for each new format: PYTHONPATH=tests python tests/sql/stores/write.py
"""

import gzip
import json
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa

import remwatch
from remwatch.sql.migrations import FORMAT_VERSION

from broker import Broker
from fake_sinks import WEBHOOK_SECRET, RecordingHttpServer
from store_fixtures import FIXTURE_DIRECTORY, MONITOR_SETTINGS, VIEWS, summarize_table
from support import watch_until_end

START_SECONDS = 1_704_672_000  # 2024-01-08
ACTORS = [{"actor": name, "team": "sales" if n % 2 else "support"} for n, name in enumerate("abcdefghijké")]


def simulate_messages():
    """Return 6,000 messages whose reciprocity increases at message 5,001."""
    simulation = remwatch.simulate(
        "step",
        model="inertia(scaling='log') + reciprocity(scaling='log', memory='decay:40')",
        likelihood="choice",
        parameters=[0.3, 0.5],
        step_size=2.0,
        step_at=5001,
        events=6000,
        actors=ACTORS,
    )
    return [
        event
        | {"time": START_SECONDS + 60 * n, "id": f"m{n}", "type": ["mail", "call"][n % 2], "weight": 1 + (n % 10 == 0)}
        for n, event in enumerate(simulation.events.to_pylist())
    ]


def watch_topic(store, directory):
    messages = simulate_messages()
    unusable_messages = [
        messages[0] | {"id": "late"},
        messages[-1] | {"id": "self", "sender": "a", "receiver": "a"},
        b"not JSON",
    ]
    updated_actors = [ACTORS[0] | {"team": "sales"}, *ACTORS[1:]]
    with (
        Broker(directory) as broker,
        RecordingHttpServer(status=503) as failing_sink,
        RecordingHttpServer() as working_sink,
        RecordingHttpServer() as new_sink,
    ):
        topic = broker.create_topic(name="messages")
        settings = MONITOR_SETTINGS | {"store": store, "message_id": "id", "stop_at_end": True}
        topic.send(messages[:3000])
        watch_until_end(topic.url, actors=ACTORS, **settings)
        topic.send(messages[3000:] + unusable_messages)
        watch_until_end(topic.url, actors=updated_actors, webhook=[failing_sink.url, working_sink.url], **settings)
        watch_until_end(topic.url, webhook=[failing_sink.url, working_sink.url, new_sink.url], **settings)


def analyze_file(store, directory):
    users = [{"actor": str(n), "mode": mode} for mode, count in ((1, 6), (2, 4)) for n in range(count)]
    model = "inertia(scaling='log')"
    file = directory / "forum.csv"
    remwatch.simulate(model=model, parameters=[-3, 0.3], events=300, two_mode=True, actors=users, out=file)
    remwatch.load(file, store, stream="forum", two_mode=True)
    remwatch.stats(store, "inertia()", stream="forum", at=50)
    remwatch.load({"time": [0], "sender": ["0"], "receiver": ["0"]}, store, stream="forum")  # outdates that run
    remwatch.fit(store, model, stream="forum")
    remwatch.test(store, model, stream="forum", k="2..3")
    remwatch.windows(store, model, stream="forum", min_width=60)
    remwatch.fit(store, "1", stream="messages", by="weekday")


def feed_monitor(store):
    with remwatch.Monitor("inertia()", store=store, stream="fed", width="1d") as monitor:
        monitor.feed(pa.table({"time": ["31/01/2024 09:30"], "sender": ["a"], "receiver": ["b"]}))


def main():
    os.environ["REMWATCH_WEBHOOK_SECRET"] = WEBHOOK_SECRET
    with TemporaryDirectory() as name:
        directory = Path(name)
        store = directory / "fixture.duckdb"
        watch_topic(store, directory)
        analyze_file(store, directory)
        feed_monitor(store)
        with (FIXTURE_DIRECTORY / f"format-{FORMAT_VERSION}.duckdb.gz").open("xb") as file:  # never replaces a fixture
            file.write(gzip.compress(store.read_bytes(), mtime=0))
        views = {view: summarize_table(remwatch.query(store, f"FROM {view}")) for view in VIEWS}
        (FIXTURE_DIRECTORY / f"format-{FORMAT_VERSION}.json").write_text(json.dumps(views, indent=1) + "\n")


if __name__ == "__main__":
    main()
