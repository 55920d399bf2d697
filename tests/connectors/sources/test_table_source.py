"""Reading of event tables: layouts, values, receiver lists and limits."""

import gzip
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from remwatch import InputError
from remwatch.connectors.formats.duckdb_file import SqlFilter
from remwatch.connectors.parsing.column_mapping import ParseOptions
from remwatch.connectors.sources.covariate_tables import read_actors
from remwatch.connectors.sources.table_source import read_events
from remwatch.engine.data.actor_table import MAX_ACTORS
from remwatch.engine.data.population import Population
from remwatch.engine.errors import LimitExceededError
from remwatch.engine.model.formula import parse_formula
from remwatch.engine.model.specification import Model
from remwatch.engine.model.terms import FormulaContext
from remwatch.engine.state.actor_classes import require_attributes

from file_writers import to_triples

EVENTS = [(1.5, "007", "7"), (2.0, "NA", "07"), (10.25, "7", "007")]
REFERENCE_CSV = "time,sender,receiver\n1.5,007,7\n2,NA,07\n10.25,7,007\n"


@pytest.mark.parametrize(
    "text",
    [
        REFERENCE_CSV,
        REFERENCE_CSV.replace(",", "\t"),
        REFERENCE_CSV.replace(",", "|"),
        REFERENCE_CSV.replace(",", ";").replace(".", ","),
        REFERENCE_CSV.replace(",", "   "),
        REFERENCE_CSV.replace(",", " , "),
        REFERENCE_CSV.replace("\n", "\r\n"),
        REFERENCE_CSV.replace("\n", "\r"),
        REFERENCE_CSV.replace("\n", ",\n"),
        REFERENCE_CSV.replace("\n", "\n\n,,\n"),
        "\ufeff" + REFERENCE_CSV,
        "Contacts, week 1\n\n" + REFERENCE_CSV,
        "Contacts,,\n,,\n" + REFERENCE_CSV,
        "sep=;\n" + REFERENCE_CSV.replace(",", ";"),
        "# exported\n" + REFERENCE_CSV + "# end\n",
        "# " + REFERENCE_CSV,
        f"```csv\n{REFERENCE_CSV}```\n",
        REFERENCE_CSV.replace("NA", "NA\0"),
        REFERENCE_CSV.replace("007", '"007"').replace(",7", ', "7"'),
        "# " + REFERENCE_CSV.replace(",", " ") + "# the end\n",
        "Exported by,Ana\nRows,3\n\n" + REFERENCE_CSV,
        REFERENCE_CSV.replace("receiver", "receiver,weight").replace("NA", "\u200bNA"),
        REFERENCE_CSV.replace("receiver", "receiver,text").replace("NA,07", "NA,07," + "long " * 100_000),
        REFERENCE_CSV.replace("time,sender,receiver", "Time Stamp,FROM,To"),
        'note,receiver,sender,time\n"two\nlines, quoted",7,007,1.5\n,07,NA,2\nx,007,7,10.25',
    ],
    ids=lambda text: repr(text[:40]),
)
def test_layout_variant_yields_same_events(saved, text):
    assert to_triples(read_events(saved(text), ParseOptions())) == EVENTS


def test_gzip_and_parquet_yield_same_events(saved, tmp_path):
    assert (
        to_triples(read_events(saved(gzip.compress(REFERENCE_CSV.encode()), "events [1].csv.gz"), ParseOptions()))
        == EVENTS
    )
    parquet.write_table(pa.table(list(zip(*EVENTS, strict=True)), ["Time", "actor1", "actor2"]), tmp_path / "e.parquet")
    assert to_triples(read_events(tmp_path / "e.parquet", ParseOptions())) == EVENTS


@pytest.mark.parametrize("preamble", ["", "% a comment\n% 3 4 4\n", "who whom when\n", "V1 V2 V3\n", "Contacts\n\n"])
def test_column_positions_apply_with_or_without_header(saved, preamble):
    path = saved(preamble + "007 7 1.5\nNA 07  2\n7 007 10.25\n")
    assert to_triples(read_events(path, ParseOptions("3", "1", "2"))) == EVENTS


def test_ids_are_normalized_to_nfc(saved):
    events = read_events(saved("time,sender,receiver\n1,Zoe\u0308\xa0K,b\n2,Zo\xeb K,b\n"), ParseOptions())
    assert events.table["sender"].to_pylist() == ["Zo\xeb K"] * 2


def test_typed_columns_yield_text_ids_and_datetimes():
    noon = datetime(2024, 3, 13, 12, tzinfo=UTC)
    events = read_events(pa.table({"time": [noon], "sender": [12.0], "receiver": [7]}), ParseOptions())
    assert (to_triples(events), events.has_datetimes) == ([(noon.timestamp(), "12", "7")], True)


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-13 14:05:00",
        "2024-03-13T14:05:00Z",
        "2024-03-13T15:05:00+01:00",
        "2024/03/13 14:05",
        "20240313T140500Z",
        "2024-03-13 14:05:00,000",
        "Wed Mar 13 14:05:00 2024",
        "13/03/2024 14:05",
        "3/13/2024 2:05 PM",
        "3/13/24 14:05",
        "13.03.2024 14:05:00",
        "13 Mar 2024 14:05",
        "1710338700",
        "1710338700000",
        "March 13, 2024 2:05:00 PM",
    ],
)
def test_date_formats_yield_same_time(saved, text):
    events = read_events(saved(f"time;sender;receiver\n{text};a;b\n"), ParseOptions())
    assert (events.table["time"][0].as_py(), events.has_datetimes) == (
        datetime(2024, 3, 13, 14, 5, tzinfo=UTC).timestamp(),
        True,
    )


def test_ambiguous_day_order_requires_time_format(saved):
    path = saved("time,sender,receiver\n01/02/2024,a,b\n")
    with pytest.raises(
        InputError,
        match=r"line 2: the time '01/02/2024' could have the day or the month first.*'%d/%m/%Y'` or .*'%m/%d/%Y'",
    ):
        read_events(path, ParseOptions())
    assert (
        to_triples(read_events(path, ParseOptions(time_format="%m/%d/%Y")))[0][0]
        == datetime(2024, 1, 2, tzinfo=UTC).timestamp()
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("time,sender,receiver\n", "no events"),
        ("when,who,whom\n1,a,b\n", "which column is the time among 'when', 'who', 'whom'.*`time`"),
        ("1,2,3\n4,5,6\n", "position from 1"),
        (REFERENCE_CSV + "\nsoon,a,b\n", "line 6: the time 'soon'"),
        (REFERENCE_CSV + "inf,a,b\n", "line 5: the time 'inf'"),
        (REFERENCE_CSV + "11,,b\n", "line 5 has no sender"),
        (REFERENCE_CSV + "11,a\n", "line 5 has no receiver"),
        (REFERENCE_CSV + "11,Doe, J,b\n", "line 5 has 4 fields"),
        (REFERENCE_CSV + '11,a,"b\n12,c,d\n', "quote"),
        ('time,sender,receiver\n"1,200",a,b\n900,a,b\n', "decimal comma or a thousands separator"),
        ("time,sender,receiver\n20240131,a,b\n20240201,a,b\n", "could be a date or a number"),
        ("time,sender,receiver,Time\n1,a,b,2\n", "Several columns"),
        ("time;sender;receiver\n900;a;b\n1.200,5;a;b\n", "line 3: the time '1.200,5' has thousands separators"),
        ("time,sender,receiver\n1710338700,a,b\n1710338700000,a,b\n", "line 2.*Unix seconds.*milliseconds"),
        (REFERENCE_CSV.encode("utf-16"), "not UTF-8"),
        ("1 2 1082040961\n3 4 1082155839\n", "line 1 is not a header.*`sender=1` `receiver=2` `time=3`"),
        ("t,from,to\n1,7,8.0\n2,8,7.0\n", "line 2: the receiver '8.0' has '.0'"),
        ("2024-03-01,ana,ben\n", "`sender=2` `receiver=3` `time=1`"),
        ("sender,receiver,time\n#general,b\n", "line 2 has no time"),
        (REFERENCE_CSV + '11,a,"b\n12,c,d\n13,c,d\n', "line 5: .*quote"),
        (
            REFERENCE_CSV + "11,1.23457E+17,b\n",
            "line 5: the sender '1.23457E.17' is a long number that has lost digits",
        ),
        (REFERENCE_CSV + "11,a," + "b" * 1001, "line 5: the receiver 'bbb.*limit of 1,000 characters"),
        (gzip.compress(REFERENCE_CSV.encode() * 100, mtime=0)[:-20], "events.csv: .*runcated"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_invalid_file_raises_with_cause(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_events(saved(text), ParseOptions())


@pytest.mark.parametrize("name", ["missing.csv", "missing.parquet", "."])
def test_missing_file_or_directory_raises_with_path(tmp_path, name):
    with pytest.raises(InputError, match=str(tmp_path)):
        read_events(tmp_path / name, ParseOptions())


def test_actor_table_skips_title_and_retains_missing_values(saved):
    actors = read_actors(saved("Staff;;\n\nID;Team;Age\n007;red;41,5\n;;\nNA;NA;\n"))
    assert actors.columns == ("Team", "Age")
    assert [(interval.actor, interval.values) for interval in actors.intervals] == [
        ("007", ("red", "41.5")),
        ("NA", (None, None)),
    ]
    with pytest.raises(InputError, match="no 'team' for 'NA'"):
        require_attributes(Model(parse_formula("same('team')", FormulaContext(Population(actors)))), actors)


@pytest.mark.parametrize(
    ("text", "message"), [("1,red\n2,blue\n", "needs a header"), ("id,team\na,red\na,blue\n", "'a' more than once")]
)
def test_invalid_actor_table_raises_with_cause(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_actors(saved(text))


@pytest.mark.parametrize(
    ("first_row", "message"),
    [("007 7 soon", "line 1: the time 'soon'"), ("007 7", "line 1 has no time"), ("8 9 ?", "line 1: the time")],
)
def test_invalid_first_row_is_not_read_as_header(saved, first_row, message):
    with pytest.raises(InputError, match=message):
        read_events(saved(f"{first_row}\nNA 07 2\n7 007 10.25\n"), ParseOptions("3", "1", "2"))


def test_id_after_many_numeric_rows_stays_text(saved):
    path = saved("time,sender,receiver\n" + "1,7,8\n" * 120_000 + "2,007,NA\n3,07,7\n")
    assert to_triples(read_events(path, ParseOptions()))[-3:] == [(1, "7", "8"), (2, "007", "NA"), (3, "07", "7")]


@pytest.mark.parametrize(
    ("network_code", "network"), [("asym", "directed"), ("sym", "undirected"), ("bip", "two-mode")]
)
def test_konect_header_sets_columns_and_network(saved, network_code, network):
    events = read_events(
        saved(f"% {network_code} positive\n% 2 3 3\n1 2 1\t50\n1 3  4\t60\n", "out.mail"), ParseOptions()
    )
    assert (to_triples(events), events.network) == ([(50, "1", "2"), (60, "1", "3")], network)
    assert events.table["weight"].to_pylist() == [1, 4]


def test_date_and_time_of_day_columns_are_combined(saved):
    events = read_events(saved("Date,Time,From,To\n13/03/2024,14:05,a,b\n"), ParseOptions())
    assert to_triples(events) == [(datetime(2024, 3, 13, 14, 5, tzinfo=UTC).timestamp(), "a", "b")]


@pytest.mark.parametrize(("decimal_mark", "times"), [("comma", [1.25, 900]), ("point", [1250, 900])])
def test_decimal_mark_resolves_ambiguous_comma(saved, decimal_mark, times):
    path = saved("time;sender;receiver\n1,250;a;b\n900;a;b\n")
    assert read_events(path, ParseOptions(decimal_mark=decimal_mark)).table["time"].to_pylist() == times


def test_decimal_comma_does_not_affect_typed_numbers(saved):
    path = saved('{"t": 1.125, "from": "a", "to": "b"}\n{"t": "2,125", "from": "a", "to": "b"}')
    assert read_events(path, ParseOptions(decimal_mark="comma")).table["time"].to_pylist() == [1.125, 2.125]


@pytest.mark.parametrize("decimals", [4, 5, 8, 10, 15])
def test_spreadsheet_days_are_detected_at_any_precision(decimals):
    days = (45_364 + np.arange(1, 10**8, 99_991) / 86_400_000).round(decimals)
    with pytest.raises(InputError, match="`time_format='spreadsheet'`"):
        read_events({"time": days, "sender": ["a"] * len(days), "receiver": ["b"] * len(days)}, ParseOptions())


@pytest.mark.parametrize(
    "times",
    [np.random.default_rng(1).uniform(40_000, 41_000, 5).tolist(), [40_000 + n / 3 for n in (0, 1, 2, 60, 120)]],
)
def test_measured_or_jittered_times_are_not_detected_as_spreadsheet_days(times):
    events = read_events({"time": times, "sender": ["a"] * 5, "receiver": ["b"] * 5}, ParseOptions())
    assert (events.table["time"].to_pylist(), events.has_datetimes) == (times, False)


def test_query_result_uses_formats_inferred_from_source():
    source = {"time": [1, 45_364.5868, 60_000], "sender": ["a"] * 3, "receiver": ["b"] * 3}
    events = read_events(source, ParseOptions(), SqlFilter(query="FROM events WHERE time BETWEEN 2 AND 50000"))
    assert (events.table["time"].to_pylist(), events.has_datetimes) == ([45_364.5868], False)


def test_spreadsheet_days_require_time_format(saved):
    path = saved("time,sender,receiver\n45364.5868055556,a,b\n")
    with pytest.raises(InputError, match="`time_format='spreadsheet'` or `time_format='number'`"):
        read_events(path, ParseOptions())
    events = read_events(path, ParseOptions(time_format="spreadsheet"))
    assert (to_triples(events)[0][0], events.has_datetimes) == (
        datetime(2024, 3, 13, 14, 5, tzinfo=UTC).timestamp(),
        True,
    )


def parse_receivers(value, senders=("a", "b"), **options):
    table = {"time": [1, 2], "sender": list(senders), "receiver": [value, "z"]}
    return read_events(table, ParseOptions(**options)).table["receiver"].to_pylist()[:-1]


@pytest.mark.parametrize(
    "value", ["b;c", "b; c;", "b,c", "b, c, b", "b|c", "b\nc", "['b', 'c']", '["b","c"]', "[b, c]", "b; c, b"]
)
def test_receiver_list_yields_one_event_per_receiver(value):
    assert parse_receivers(value) == ["b", "c"]


def test_id_with_comma_or_space_is_not_split():
    doe = "Doe, J"
    roe = "Roe, K"
    assert parse_receivers(roe, (doe, "b")) == [roe]
    assert parse_receivers(f"{roe}; {doe}", (doe, "b")) == [roe, doe]
    assert parse_receivers("b,c", (doe, "b")) == ["b", "c"]
    assert parse_receivers("a c") == ["a c"]
    assert parse_receivers("b z") == ["b", "z"]
    assert parse_receivers("b z", two_mode=True) == ["b z"]
    with pytest.raises(InputError, match="one name or several"):
        parse_receivers(f"{doe}, {roe}", (doe, "b"))


@pytest.mark.parametrize("character", ",;")
def test_ambiguous_receiver_requires_separator(character):
    value = f"Acme{character} Inc"
    with pytest.raises(
        InputError, match=f"Row 1: the receiver '{value}' could be .* `receiver_separator='{character}'` or"
    ):
        parse_receivers(value)
    assert parse_receivers(value, receiver_separator=character) == ["Acme", "Inc"]
    assert parse_receivers(value, receiver_separator="none") == [value]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "positions", "event_count"),
    [
        ("calls/events.csv", (), 439),
        ("workplace/events.csv", (), 33_751),
        ("manufacturing/out.radoslaw_email_email", (), 82_927),
        ("collegemsg/CollegeMsg.txt", ("3", "1", "2"), 59_835),
        ("eu_email/email-Eu-core-temporal-Dept1.txt", ("3", "1", "2"), 61_046),
        ("eu_email/email-Eu-core-temporal.txt.gz", ("3", "1", "2"), 332_334),
        ("forum/fb-forum.edges", ("3", "1", "2"), 33_720),
    ],
)
def test_public_files_load_unedited(shared, file, positions, event_count):
    assert len(read_events(shared / "data" / file, ParseOptions(*positions)).table) == event_count


@pytest.mark.parametrize("receivers", [["b", "c", "d"], ["b", '["c", "d"]']], ids=["rows", "receiver lists"])
def test_events_over_limit_raise(receivers):
    table = {"time": range(len(receivers)), "sender": ["a"] * len(receivers), "receiver": receivers}
    assert len(read_events(table, ParseOptions(), max_events=3).table) == 3
    with pytest.raises(LimitExceededError, match="more than 2 rows, which is the limit"):
        read_events(table, ParseOptions(), max_events=2)


@pytest.mark.slow
def test_actors_over_limit_raise():
    senders = np.arange(MAX_ACTORS // 2 + 1)
    table = pa.table({"time": senders, "sender": senders, "receiver": senders + len(senders)})
    with pytest.raises(LimitExceededError, match=f"There are {2 * len(senders):,} actors, and the limit is"):
        read_events(table, ParseOptions())


def test_line_over_length_limit_raises(saved):
    with pytest.raises(InputError, match="line 5 is longer than the limit of 10,000,000 bytes"):
        read_events(saved(gzip.compress(REFERENCE_CSV.encode() + b"x" * 11_000_000, 1)), ParseOptions())
