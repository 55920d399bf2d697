"""The commands as users run them, each in a new process."""

import json
import re
import subprocess
import sys

import pytest

import remwatch

from support import parse_csv_rows, run_command, write_events

pytestmark = pytest.mark.slow

MODEL = "send('z') + difference('z') + inertia(scaling='std')"


@pytest.fixture(scope="module")
def events_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("cli") / "events.csv"
    run_command("simulate", "--scenario", "step", "--step-term", 0, "--step-size", 0.7, "--events", 5000, "--out", path)
    return path


@pytest.fixture(scope="module")
def actors_path(events_path):
    return events_path.with_name("events-actors.csv")


@pytest.fixture
def store_path(tmp_path):
    return tmp_path / "store.duckdb"


def list_imported_modules(*arguments):
    """Run the command `arguments`, and return the names of all modules that its process imported."""
    code = "import sys, remwatch.cli.commands; remwatch.cli.commands.main(standalone_mode=False); print(*sys.modules)"
    process = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, check=True)
    return set(process.stdout.splitlines().pop().split())


def test_help_imports_no_numerical_library():
    assert not list_imported_modules("watch", "--help") & {"numba", "numpy", "duckdb", "pyarrow"}


def test_commands_import_only_the_libraries_they_use(events_path, store_path):
    libraries = {"jinja2", "joblib", "kafka", "numba", "plotly", "rich"}
    assert list_imported_modules("fit", events_path) & libraries == {"numba"}
    assert not list_imported_modules("load", events_path, "--store", store_path) & libraries
    assert not list_imported_modules("sql", store_path, "FROM events LIMIT 1") & libraries


def test_sql_prints_times_that_python_cannot_represent(tmp_path, store_path):
    remwatch.load(write_events(tmp_path / "events.csv", [(1, "a", "b")]), store_path)
    query = """
        SELECT '2024-01-01 01:02:03.123456789'::TIMESTAMP_NS a, '12345-01-01'::DATE b, 'infinity'::TIMESTAMP c
        UNION ALL SELECT NULL, NULL, NULL ORDER BY a
    """
    assert parse_csv_rows(run_command("sql", store_path, query, "--format", "csv").stdout) == [
        {"a": "2024-01-01 01:02:03.123456789", "b": "12345-01-01", "c": "infinity"},
        {"a": "", "b": "", "c": ""},
    ]


def test_csv_and_json_keep_full_precision_and_notes_go_to_stderr(events_path, actors_path):
    expected = remwatch.fit(events_path, MODEL, actors=actors_path).table.to_pylist()
    command = ["fit", events_path, "--actors", actors_path, "--model", MODEL, "--format"]
    process = run_command(*command, "csv")
    assert [float(row["estimate"]) for row in parse_csv_rows(process.stdout)] == [row["estimate"] for row in expected]
    assert "Risk set (table)" in process.stderr
    assert json.loads(run_command(*command, "json").stdout) == expected


@pytest.mark.parametrize(
    ("arguments", "columns"),
    [
        (["test", "-k", "2..3"], "k,effect,log_bf"),
        (["windows", "--width", "5000", "--overlap", "1/2"], "begin,end,events,status,effect,estimate,se"),
        (["windows", "--min-width", "4000"], "begin,end,events,status,effect,estimate,se,centre,log_bf"),
        (["watch", "--width", "5000"], "begin,end,events,status,effect,estimate,se"),
        (["stats", "--end", "20", "--model", "inertia()"], "event,sender,receiver,inertia()"),
    ],
)
def test_csv_output_fills_documented_columns(events_path, arguments, columns):
    rows = parse_csv_rows(run_command(*arguments, events_path, "--format", "csv").stdout)
    assert all(rows[0][name] for name in columns.split(","))


def test_watch_prints_the_alerts_that_it_stores(events_path, actors_path, store_path):
    load_output = run_command("load", events_path, "--actors", actors_path, "--store", store_path).stdout
    assert "Added 5,000 events" in load_output

    process = run_command(
        "watch", store_path, "--store", store_path, "--model", MODEL, "--width", 2000, "--format", "json"
    )
    alerts = [json.loads(line) for line in process.stdout.splitlines()]
    expected = {"state": "firing", "effect": "baseline", "term": 0, "direction": "up"}
    assert {name: alerts[0][name] for name in expected} == expected

    stored_alerts = json.loads(run_command("sql", store_path, "FROM alerts ORDER BY time", "--format", "json").stdout)
    assert [row["message"] for row in stored_alerts] == [alert["message"] for alert in alerts]


def test_command_line_overrides_config_file(events_path, tmp_path):
    config_path = tmp_path / "settings.toml"
    config_path.write_text(
        'model = "inertia()"\nlikelihood = "ordinal"\nwidth = "1h"\nas-published = true\nformat = "csv"\n'
    )
    process = run_command("fit", events_path, "--config", config_path, "--model", "reciprocity()")
    assert [row["effect"] for row in parse_csv_rows(process.stdout)] == ["reciprocity()"]
    assert "as published" in process.stderr


def test_unknown_config_key_is_refused_with_suggestion(events_path, tmp_path):
    config_path = tmp_path / "settings.toml"
    config_path.write_text('widht = "1h"')
    process = run_command("fit", events_path, "--config", config_path, expected_status=2)
    assert "unknown setting 'widht'. Did you mean 'width'?" in process.stderr


def test_verbose_adds_debug_lines_with_time_and_logger_name(events_path, store_path):
    assert "DEBUG" not in run_command("load", events_path, "--store", store_path).stderr
    process = run_command("fit", store_path, "--verbose", "--format", "json")
    line_prefix = r"^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d{3} DEBUG "
    assert re.search(line_prefix + r"remwatch\.sql\.\w+: ", process.stderr, re.MULTILINE)
    assert re.search(line_prefix + r"remwatch\.engine\.[\w.]+: ", process.stderr, re.MULTILINE)
    assert json.loads(process.stdout)


def test_log_lines_name_options(events_path, store_path):
    process = run_command("load", events_path, "--store", store_path, "--accept-loss")
    assert "Not using --accept-loss: the source is not a Kafka topic." in process.stderr


@pytest.mark.parametrize("output_format", ["table", "csv", "json"])
def test_check_remarks_name_options_and_keep_actor_ids(tmp_path, output_format):
    actors = ["`time`", "b", "c"]
    events = [(index // 2, actors[index % 3], actors[(index + 1 + index // 7 % 2) % 3]) for index in range(200)]
    path = write_events(tmp_path / "events.csv", events)
    output = run_command("check", path, "--model", "inertia()", "--simulations", 2, "--format", output_format).stdout
    assert "see --ties" in output
    assert "`time`" in output
    assert "--time" not in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "--model", "send('z')"], "needs an actor table with attributes. Provide one with --actors."),
        (["fit", "--sender", "`end`"], "There is no column '`end`'"),
        (["fit", "--begin", "1e9"], "The period holds no events"),
        (["watch", "--model", ""], "--model is empty"),
        (["windows", "--width", "0"], "--width cannot be '0'"),
        (["windows", "--overlap", "1"], "--overlap cannot be '1'"),
        (["test", "-k", "1"], "2 to 200 segments"),
        (["analyze", "--out", "no/such/directory/report.html"], "Cannot write the report"),
        (["sql", "SELECT 1"], "is not a store"),
        (["serve"], "is not a store"),
        (["serve", "--port", "70000"], "--port cannot be '70000'"),
    ],
)
def test_invalid_input_exits_with_status_2_and_one_line(events_path, arguments, message):
    command_name, *options = arguments
    process = run_command(command_name, events_path, *options, expected_status=2)
    assert message in process.stderr
    assert process.stderr.count("\n") == 1
    assert process.stdout == ""


def test_output_escapes_formulas_and_control_characters(tmp_path, store_path):
    events = [(-1, "=SUM(A1)", "+4915"), (2, "\x1b[2Jb", "+4915")]
    remwatch.load(write_events(tmp_path / "events.csv", events), store_path)
    query = "SELECT time, sender, receiver FROM events ORDER BY time"
    assert run_command("sql", store_path, query, "--format", "csv").stdout.splitlines()[1] == "-1.0,'=SUM(A1),+4915"
    assert "\\x1b[2Jb" in run_command("sql", store_path, query).stdout
