import bz2
import gzip
import json
import subprocess
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet

import remwatch
from remwatch import InputError
from remwatch.connectors.formats.duckdb_file import SqlFilter
from remwatch.connectors.parsing.column_mapping import ParseOptions
from remwatch.connectors.sources.table_source import read_events

from file_writers import to_triples, write_workbook
from support import REMWATCH_COMMAND

NOON = datetime(2024, 3, 13, 12)
TIMES = [NOON, NOON + timedelta(seconds=61.5)]
EVENTS = [
    (TIMES[0].replace(tzinfo=UTC).timestamp(), "12", "007"),
    (TIMES[1].replace(tzinfo=UTC).timestamp(), "7", "NA"),
]
COLUMNS = {"time": TIMES, "sender": [12, 7], "receiver": ["007", "NA"]}
ROWS = [list(COLUMNS), *zip(*COLUMNS.values(), strict=True)]
CSV = "\n".join(",".join(map(str, row)) for row in ROWS).encode()
OBJECTS = [{"time": str(time), "sender": sender, "receiver": to} for time, sender, to in ROWS[1:]]
LINES = "\n".join(map(json.dumps, OBJECTS)).encode()


def read_triples(source, table=None, **options):
    return to_triples(read_events(source, ParseOptions(**options), SqlFilter(table)))


def write_database(path, **tables):
    with duckdb.connect(path) as connection:
        for name, columns in tables.items():
            connection.from_arrow(pa.table(columns)).create(name)
    return path


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(CSV, mtime=0),
        bz2.compress(CSV),
        pa.compress(CSV, "zstd", asbytes=True),
        LINES,
        gzip.compress(LINES, mtime=0),
        b"\xef\xbb\xbf\n" + LINES.replace(b"\n", b"\r\n\r\n").replace(b"12,", b"12.0,").replace(b"time", b"Time", 1),
        json.dumps(OBJECTS, indent=2).encode(),
    ],
    ids=range(7),
)
def test_format_detection_ignores_file_name(saved, content):
    assert read_triples(saved(content, "export.dat")) == EVENTS


@pytest.mark.parametrize("name", ["week [1]", "week*", "week?1"])
@pytest.mark.slow
def test_load_does_not_expand_glob_characters_in_path(saved, tmp_path, name):
    for stem, columns in (("week 1", COLUMNS | {"sender": [0, 0]}), (name, COLUMNS)):
        parquet.write_table(pa.table(columns), tmp_path / f"{stem}.parquet")
        write_database(tmp_path / f"{stem}.duckdb", mail=columns)
        saved(CSV if stem == name else b"time,sender,receiver\n1,a,b", f"{stem}.csv")
    for suffix in ("csv", "parquet", "duckdb"):
        store = tmp_path / f"{name.replace('?', '')} {suffix}.duckdb"
        remwatch.load(tmp_path / f"{name}.{suffix}", store)
        assert remwatch.query(store, "SELECT sender FROM events ORDER BY time")[0].to_pylist() == ["12", "7"]


def test_load_rejects_store_path_with_question_mark(tmp_path):
    with pytest.raises(InputError, match="question mark"):
        remwatch.load(COLUMNS, tmp_path / "why?.duckdb")


@pytest.mark.slow
def test_load_reads_standard_input(tmp_path):
    def run_load(content):
        command = [*REMWATCH_COMMAND, "load", "-", "--store", tmp_path / "s.duckdb"]
        return subprocess.run(command, input=content, capture_output=True)

    failed = run_load(CSV + b"\nsoon,a,b")
    assert (failed.returncode, list(tmp_path.iterdir())) == (2, [])
    assert b"Standard input, line 4: the time 'soon'" in failed.stderr
    assert run_load(gzip.compress(LINES)).returncode == 0
    assert remwatch.query(tmp_path / "s.duckdb", "SELECT receiver FROM events ORDER BY 1")[0].to_pylist() == [
        "007",
        "NA",
    ]


def test_json_reader_finds_nested_fields_and_fields_absent_from_first_rows(saved):
    mail = {"t": 1, "head": {"from": 2**60, "to": [{"id": "b"}, {"id": "Doe, J"}]}}
    lines = [mail] * 300 + [mail | {"type": "call"}]
    events = read_events(
        saved("\n".join(map(json.dumps, lines))), ParseOptions(sender="head.from", receiver="head.to.id")
    )
    assert to_triples(events)[:2] == [(1, str(2**60), "b"), (1, str(2**60), "Doe, J")]
    assert events.table["type"].to_pylist() == [None] * 600 + ["call"] * 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"time": 1, "sender"', "line 4 is not a complete JSON object"),
        ("[1, 2]", r"line 4 is not a JSON object: \[1, 2\]"),
        ('{"time": "2024-01-01", "sender": "a"}', "line 4 has no receiver"),
        ('{"time": "2024-01-01", "sender": "a", "receiver": []}', "line 4 has no receiver"),
        ('{"time": "2024-01-01", "sender": {"id": 1}, "receiver": "b"}', "line 4: the sender .* not a single name"),
        ('{"time": "2024-01-01", "sender": "a", "receiver": [{"id": 1}]}', "line 4: the receiver .* not a single"),
    ],
)
def test_json_reader_reports_line_of_invalid_object(saved, line, message):
    with pytest.raises(InputError, match=message):
        read_triples(saved(LINES + b"\n\n" + line.encode()))


def test_workbook_reader_skips_notes_titles_and_empty_rows(tmp_path):
    rows = [[], [None, "Mail"], [], *([None, *row] for row in [*ROWS[:2], [], ROWS[2]])]
    assert read_triples(write_workbook(tmp_path / "m.xlsx", Notes=[["Read me"]], Mail=rows, Empty=[])) == EVENTS
    invalid_workbook = write_workbook(tmp_path / "f.xlsx", Mail=[*rows, [None, NOON, "#N/A", "b"]])
    with pytest.raises(InputError, match=r"f.xlsx, sheet 'Mail', row 8: the sender '#N/A' is a spreadsheet's error"):
        read_triples(invalid_workbook)


def test_workbook_with_several_event_sheets_requires_table_name(tmp_path):
    workbook = write_workbook(tmp_path / "m.xlsx", March=ROWS, April=ROWS[:2])
    with pytest.raises(InputError, match=r"sheets 'March', 'April'\. .*table"):
        read_triples(workbook)
    assert read_triples(workbook, "april") == EVENTS[:1]
    with pytest.raises(InputError, match="Did you mean 'March'"):
        read_triples(workbook, "Marsh")


def test_workbook_with_distant_cell_exceeds_cell_limit(tmp_path):
    with pytest.raises(InputError, match="column XFD and row 1,048,576, which exceeds the limit"):
        read_triples(write_workbook(tmp_path / "m.xlsx", Mail={"A1": "time", "XFD1048576": 1}))


def test_duckdb_reader_selects_table_or_query_without_modifying_file(tmp_path):
    path = write_database(tmp_path / "own.duckdb", mail=COLUMNS, staff={"id": [7]})
    before = path.read_bytes()
    with pytest.raises(InputError, match=r"has the tables 'mail', 'staff'\. .*table"):
        read_triples(path)
    assert read_triples(path, "Mail") == EVENTS
    for sql_filter in (
        SqlFilter("mail", where="sender IN (FROM staff) -- ours"),
        SqlFilter(query="SELECT time, id AS sender, receiver FROM mail JOIN staff ON sender = id; -- é"),
    ):
        assert to_triples(read_events(path, ParseOptions(), sql_filter)) == EVENTS[1:]
    assert path.read_bytes() == before


def build_dataframes():
    frame = pd.DataFrame(COLUMNS)
    return {
        "pandas": frame.assign(other=[object(), 1j]),
        "categories": frame.astype("category"),
        "nullable": frame.astype({"sender": "Int64", "receiver": "string"}),
        "floats": frame.astype({"sender": float}),
        "mixed": frame.assign(sender=[12.0, "7"]),
        "zoned": frame.assign(time=frame.time.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
        "some zoned": frame.assign(time=[datetime.fromisoformat("2024-03-13T21:00+09:00"), TIMES[1]]),
        "index": frame.set_index("time"),
        "unnamed index": frame.set_index("time").rename_axis(None),
        "index and column": frame.set_index("time", drop=False),
        "empty row": frame.reindex([0, 5, 1]),
        "lists": frame.assign(receiver=[["007"], ["NA"]]),
        "polars": pl.DataFrame(COLUMNS),
        "lazy": pl.LazyFrame(COLUMNS).cast({"receiver": pl.Categorical, "sender": pl.Float32}),
        "enum": pl.DataFrame(COLUMNS).cast({"receiver": pl.Enum(["NA", "007"])}),
        "polars lists": pl.DataFrame(COLUMNS | {"receiver": [["007"], ["NA"]]}),
        "polars by Arrow": pa.table(pl.DataFrame(COLUMNS).cast({"receiver": pl.Categorical})),
        "decimals": pa.table(COLUMNS | {"sender": [Decimal("12.00"), Decimal("7.00")]}),
        "stream": pa.table(COLUMNS).to_reader(1),
        "relation": duckdb.connect().from_arrow(pa.table(COLUMNS)),
        "dict": COLUMNS,
        "dicts": OBJECTS,
    }


@pytest.mark.parametrize("frame_type", list(build_dataframes()))
def test_dataframe_yields_same_events_as_file(frame_type):
    assert read_triples(build_dataframes()[frame_type]) == EVENTS


def test_duration_column_is_read_as_seconds():
    assert read_triples(pd.DataFrame(COLUMNS).assign(time=pd.to_timedelta(["1s", "20min"])))[1][0] == 1200


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sender": pd.array([1, None], "Int64")}, "Row 2 has no sender"),
        ({"sender": ["a", pd.NA]}, "Row 2 has no sender"),
        ({"time": [NOON, pd.NaT]}, "Row 2 has no time"),
        ({"sender": [1.0, 1.2345678901234567e18]}, "Row 2: the sender .* has lost digits"),
    ],
)
def test_dataframe_error_reports_row_number(change, message):
    with pytest.raises(InputError, match=message):
        read_triples(pd.DataFrame(COLUMNS | change))


def test_unsupported_or_failing_source_raises_input_error():
    with pytest.raises(InputError, match="Cannot read a set"):
        read_triples({1, 2})
    with pytest.raises(InputError, match="no such mail"):
        read_triples(duckdb.connect().sql("SELECT 1 AS t, 2 AS sender, error('no such mail')::TEXT AS receiver"))


@pytest.mark.parametrize("timezone", ["UTC", "America/New_York"])
def test_parquet_int96_times_are_utc_in_any_timezone(tmp_path, timezone):
    path = tmp_path / "spark.parquet"
    parquet.write_table(pa.table(COLUMNS), path, use_deprecated_int96_timestamps=True, store_schema=False)
    assert read_triples(path, timezone=timezone) == EVENTS


def test_parquet_int96_time_after_2262_does_not_overflow(tmp_path):
    path = tmp_path / "spark.parquet"
    times = [NOON, datetime(9999, 12, 31)]
    parquet.write_table(pa.table(COLUMNS | {"time": times}), path, use_deprecated_int96_timestamps=True)
    with pytest.raises(InputError, match=r"row 2: the time '9999-12-31.* outside the range of valid dates"):
        read_triples(path)


def test_parquet_naive_int64_times_are_local(tmp_path):
    parquet.write_table(pa.table(COLUMNS), tmp_path / "naive.parquet")
    first_time, _, _ = read_triples(tmp_path / "naive.parquet", timezone="Europe/Paris")[0]
    assert first_time == NOON.replace(hour=11, tzinfo=UTC).timestamp()


def test_json_reader_treats_null_optional_fields_as_missing(saved):
    optional_fields = [{"weight": 2, "type": "call", "id": "m1"}, {"weight": None, "type": None, "id": None}, {}]
    lines = [json.dumps({"time": 1, "from": "a", "to": "b"} | fields) for fields in optional_fields]
    events = read_events(saved("\n".join(lines)), ParseOptions(message_id="id")).table
    assert events.select(["weight", "type", "message_id"]).to_pydict() == {
        "weight": [2, None, None],
        "type": ["call", None, None],
        "message_id": ["m1", None, None],
    }


def test_duckdb_reader_spills_to_private_directory(tmp_path):
    path = write_database(tmp_path / "own.duckdb", mail=COLUMNS)
    query = "SELECT 1 AS time, current_setting('temp_directory') AS sender, 'b' AS receiver"
    [(_, spill_directory, _)] = to_triples(read_events(path, ParseOptions(), SqlFilter(query=query)))
    assert Path(spill_directory).parent.stat().st_mode & 0o077 == 0
