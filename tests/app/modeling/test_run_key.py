"""Run keys are part of the store format. The literals here come from stores of format 1."""

from pathlib import Path

import pytest

import remwatch

MODEL = "inertia()"
FILES = {
    "events.csv": "time,sender,receiver,type\n1,ana,ben,call\n2,ben,ana,call\n3,ana,cem,mail\n4,ana,ben,call\n",
    "actors.csv": "actor,team,joined\nana,sales,\nben,it's,0.5\ncem,NA,\n",
    "allowed.csv": "sender,receiver\nben,ana\nana,ben\nana,cem\n",
    "dyads.csv": "sender,receiver,time,distance\nana,ben,,1.5\nben,cem,2,\n",
    "one_dyad.csv": "sender,receiver,distance\nana,ben,3\n",
    "observed.csv": "begin,end\n0,2.5\n3,10\n",
    "terms.py": "import remwatch\n\n@remwatch.term(of='sender')\ndef sent(event, memory):\n    yield event.sender, 1\n",
}
SETTINGS = {
    "defaults": {},
    "actors": {"actors": "actors.csv", "risk_set": "all"},
    "tables": {"allowed": "allowed.csv", "dyads": "dyads.csv", "observed": "observed.csv", "terms": "terms.py"},
    "one_row": {"dyads": "one_dyad.csv", "risk_set": "active", "memory": "window:2m"},
    "options": {
        "longest_gap": "1.5h",
        "memory": "decay:6h",
        "weight": "none",
        "outcome": "call",
        "cluster": "sender",
        "sums": "exact",
        "seed": 3,
        "begin": 1,
        "end": 9,
        "timezone": "Europe/Paris",
        "time_format": "number",
        "ties": "order",
    },
}
WATCH_KEYS = {
    "defaults": (
        '{"network": "directed", "timezone": "UTC", "likelihood": "interval", "ties": "together", "as_published": '
        'false, "risk_set": "seen", "begin": null, "end": null, "width": "21600", "overlap": "2/3", '
        '"false_alarms_every": "2592000s"}'
    ),
    "actors": (
        '{"network": "directed", "timezone": "UTC", "likelihood": "interval", "ties": "together", "as_published": '
        'false, "risk_set": "table", "begin": null, "end": null, "actors": "ccffce1ca239", "width": "21600", '
        '"overlap": "2/3", "false_alarms_every": "2592000s"}'
    ),
    "tables": (
        '{"network": "directed", "timezone": "UTC", "likelihood": "interval", "ties": "together", "as_published": '
        'false, "risk_set": "allowed", "begin": null, "end": null, "allowed": "dad37568a8ac", "dyads": '
        '"26c8df0acdef", "observed": "c4bcaa4864ac", "terms": "e12eff67e661", "width": "21600", "overlap": "2/3", '
        '"false_alarms_every": "2592000s"}'
    ),
    "one_row": (
        '{"network": "directed", "timezone": "UTC", "likelihood": "interval", "ties": "together", "as_published": '
        'false, "risk_set": "active", "begin": null, "end": null, "window": 120.0, "allowed": "dad37568a8ac", '
        '"dyads": "146f9d88f4c7", "width": "21600", "overlap": "2/3", "false_alarms_every": "2592000s"}'
    ),
    "options": (
        '{"network": "directed", "timezone": "Europe/Paris", "likelihood": "interval", "ties": "order", '
        '"as_published": false, "risk_set": "seen", "begin": 1.0, "end": 9.0, "outcome": "call", "cluster": "sender",'
        ' "sums": "exact", "seed": 3, "half_life": 21600.0, "weight": "none", "longest_gap": "5400", "width": '
        '"21600", "overlap": "2/3", "false_alarms_every": "2592000s"}'
    ),
}
BATCH_KEYS = {
    "defaults": (
        '{"network": "directed", "timezone": "UTC", "likelihood": "interval", "ties": "together", "as_published": '
        'false, "risk_set": "all", "begin": null, "end": null, "where": "time < 5", "at": 4.0, "all_dyads": false}'
    ),
    "actors": (
        '{"network": "directed", "timezone": "UTC", "likelihood": "interval", "ties": "together", "as_published": '
        'false, "risk_set": "table", "begin": null, "end": null, "actors": "ccffce1ca239", "where": "time < 5", '
        '"actor_table": "ccffce1ca239", "at": 4.0, "all_dyads": false}'
    ),
    "tables": (
        '{"network": "directed", "timezone": "UTC", "likelihood": "interval", "ties": "together", "as_published": '
        'false, "risk_set": "allowed", "begin": null, "end": null, "allowed": "dad37568a8ac", "dyads": '
        '"26c8df0acdef", "observed": "c4bcaa4864ac", "terms": "e12eff67e661", "where": "time < 5", "at": 4.0, '
        '"all_dyads": false}'
    ),
    "one_row": (
        '{"network": "directed", "timezone": "UTC", "likelihood": "interval", "ties": "together", "as_published": '
        'false, "risk_set": "active", "begin": null, "end": null, "window": 120.0, "allowed": "dad37568a8ac", '
        '"dyads": "146f9d88f4c7", "where": "time < 5", "at": 4.0, "all_dyads": false}'
    ),
    "options": (
        '{"network": "directed", "timezone": "Europe/Paris", "likelihood": "interval", "ties": "order", '
        '"as_published": false, "risk_set": "all", "begin": 1.0, "end": 9.0, "outcome": "call", "cluster": "sender", '
        '"sums": "exact", "seed": 3, "half_life": 21600.0, "weight": "none", "longest_gap": "5400", "time_format": '
        '"number", "where": "time < 5", "at": 4.0, "all_dyads": false}'
    ),
}


@pytest.fixture(autouse=True)
def input_directory(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)


def read_run_key() -> str:
    [key] = remwatch.query("store.duckdb", "SELECT settings FROM stored_runs")["settings"].to_pylist()
    return key


def create_watch_key(case: str) -> str:
    settings = {"model": MODEL, "width": "6h", "false_alarms_every": "30d", **SETTINGS[case]}
    list(remwatch.watch("events.csv", store="store.duckdb", **settings))
    return read_run_key()


def create_batch_key(case: str) -> str:
    remwatch.load("events.csv", "store.duckdb")
    remwatch.stats("store.duckdb", model=MODEL, at=4, where="time < 5", **SETTINGS[case])
    return read_run_key()


@pytest.mark.parametrize("case", SETTINGS)
def test_watch_key_equals_format_1_key(case):
    assert create_watch_key(case) == WATCH_KEYS[case]


@pytest.mark.parametrize("case", SETTINGS)
def test_batch_key_equals_format_1_key(case):
    assert create_batch_key(case) == BATCH_KEYS[case]
