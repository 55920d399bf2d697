"""Reading of actor tables, dyad tables and observed periods."""

import json

import duckdb
import pandas as pd
import polars as pl
import pytest

import remwatch
from remwatch import InputError
from remwatch.connectors.parsing.column_mapping import ParseOptions
from remwatch.connectors.sources.covariate_tables import read_actors, read_dyads, read_periods

from file_writers import write_workbook

ROWS = [("007", "red", 41.5), ("12", "blue", 30.0)]
FRAME = pd.DataFrame(ROWS, columns=["id", "team", "age"])
EXPECTED = {"007": ("red", "41.5"), "12": ("blue", "30")}


def read_attributes(source, **options):
    actors = read_actors(source, ParseOptions(**options))
    pairs = zip(actors.get_column("team"), actors.get_column("age"), strict=True)
    return dict(zip(actors.keys, pairs, strict=True))


@pytest.mark.parametrize(
    "text",
    [
        "who,team,age\n007,red,41.5\n12,blue,30\n",
        "age,team,Actor ID\n41.5,red,007\n30,blue,12\n",
        "name,id,team,age\nAna,007,red,41.5\nBen,12,blue,30\n",
        '"","name","team","age"\n"1","007","red",41.5\n"2","12","blue",30\n',
        ",team,age\n007,red,41.5\n12,blue,30\n",
        "Made;by;Ana\n\nid;team;age\n007;red;41,5\n12;blue;30,0\n",
        "# id team age\n007 red 41.5\n12 blue 30\n",
        "\n".join(json.dumps(row) for row in FRAME.to_dict("records")),
    ],
)
def test_id_column_is_found_by_name_or_is_first(saved, text):
    assert read_attributes(saved(text)) == EXPECTED


def test_actor_id_selects_id_column(saved):
    assert read_attributes(saved("id,team,age,badge\n1,red,41.5,007\n2,blue,30,12\n"), actor_id="badge") == EXPECTED


def test_frames_workbooks_and_duckdb_files_yield_same_table(tmp_path):
    workbook = write_workbook(tmp_path / "b.xlsx", Mail=[["time", "from", "to"], [1, 2, 3]], Staff=[list(FRAME), *ROWS])
    database_path = tmp_path / "user.duckdb"
    with duckdb.connect(database_path) as connection:
        connection.from_df(FRAME).create("actors")
        connection.sql("CREATE VIEW pairs AS SELECT '007' AS sender, 12 AS receiver, 1.5 AS km")
    unnamed = FRAME.set_index("id").rename_axis(None)
    for source in (
        FRAME,
        FRAME.set_index("id"),
        unnamed,
        pl.from_pandas(FRAME).lazy(),
        workbook,
        f"{workbook}#staff",
        database_path,
    ):
        assert read_attributes(source) == EXPECTED
    assert [row[1:] for row in read_dyads(f"{database_path}#pairs", ParseOptions()).rows] == [("007", "12", ("1.5",))]
    with pytest.raises(InputError, match=r"Write .*user.duckdb#NAME for the dyad table"):
        read_dyads(database_path, ParseOptions())


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,Sales,1\nb,sales,2", "'team' is both 'Sales' and 'sales'"),
        ("a,R & D,1\nb,R&D,2", "'team' is both 'R & D' and 'R&D'"),
        ('a,red,"1,200"\nb,red,900', "'age' is '1,200'.*decimal.mark"),
        ("a,red,1\n\n,blue,2", "line 4: a row of the actor table has no id"),
        ("a,red,1\nTotal,,1", "line 3: .* looks like a row of totals"),
    ],
)
def test_ambiguous_actor_table_raises_with_cause(saved, rows, message):
    with pytest.raises(InputError, match=message):
        read_attributes(saved(f"id,team,age\n{rows}\n"))


def test_inconsistent_case_in_unused_column_is_accepted(saved):
    path = saved('id,team,age,note\na,TRUE,"1,200",Fine\nb,true,900,fine\n')
    assert read_attributes(path, decimal_mark="point") == {"a": ("TRUE", "1200"), "b": ("true", "900")}


def test_update_that_changes_only_case_retains_category(saved):
    old_actors = read_actors(saved("id,team\na,sales\n"))
    new_actors = read_actors(saved("id,team\na,Sales\n"))
    assert old_actors.merge_update(new_actors, 5).get_column("team") == ["sales"]


def test_actor_table_without_header_raises(saved):
    with pytest.raises(InputError, match="line 1: the actor table needs a header"):
        read_actors(saved("ana,red\nben,blue\ncem,red\n"))


@pytest.mark.parametrize("time_format", [None, "%Y-%m-%d %H:%M"])
def test_repeated_local_time_requires_clock_change(saved, time_format):
    path = saved("Open\n\nbegin,end\n2024-10-27 02:30,2024-10-27 05:00\n")
    with pytest.raises(InputError, match=r"line 4: .*'2024-10-27 02:30' comes twice"):
        read_periods(path, ParseOptions(timezone="Europe/Paris", time_format=time_format))


def test_na_in_dyad_table_is_not_read_as_zero():
    events = {"time": [1, 2, 3], "sender": ["a", "b", "a"], "receiver": ["b", "a", "b"]}
    dyads = {"sender": ["a", "b", "a"], "receiver": ["b", "a", "a"], "bond": ["NA", "1,5", "NA"]}
    assert [row.values for row in read_dyads(dyads, ParseOptions()).rows] == [("NA",), ("1.5",), (None,)]
    assert read_dyads(dyads | {"time": [1, 1, 1]}, ParseOptions()).rows[0].values == (None,)
    with pytest.raises(InputError, match="cannot use 'NA' for 'a' and 'b'"):
        remwatch.fit(events, "tie('bond')", dyads=dyads)
