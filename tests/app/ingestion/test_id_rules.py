"""A stream's id rule applies to its events and to every table that names its actors."""

import gzip

import pyarrow as pa
import pytest

import remwatch
from remwatch.engine.errors import SettingsError

from store_fixtures import FIXTURE_DIRECTORY
from support import build_table_from_events, watch_until_end

MODEL = "inertia() + reciprocity()"
MIXED_EVENTS = build_table_from_events([(1, "Ann <Ann@x.org>", "BEN@x.org"), (2, "ben@x.org", "ann@x.org")])
NORMALIZED_DYADS = [("ann@x.org", "ben@x.org"), ("ben@x.org", "ann@x.org")]
EXACT_DYADS = [("Ann <Ann@x.org>", "BEN@x.org"), ("ben@x.org", "ann@x.org")]


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store.duckdb"


def read_stored_dyads(store, stream="default"):
    events = remwatch.query(store, f"FROM events WHERE stream = '{stream}' ORDER BY time").to_pylist()
    return [(event["sender"], event["receiver"]) for event in events]


def read_statistic(source, model, **settings):
    rows = remwatch.stats(source, model, at=3, all_dyads=True, **settings).table.to_pylist()
    return {(row["sender"], row["receiver"]): row[model] for row in rows if row[model]}


@pytest.mark.parametrize("template", ["U{}@X.org", '"User, {0}" <u{0}@x.org>', "{{u{}@x.org}}"])
def test_fit_is_independent_of_receiver_spelling(template):
    simulated = remwatch.simulate(events=300, actors=6).events.to_pylist()

    def fit(receiver_template):
        events = [(e["time"], f"u{e['sender']}@x.org", receiver_template.format(e["receiver"])) for e in simulated]
        return remwatch.fit(build_table_from_events(events), MODEL).table

    assert fit(template).equals(fit("u{}@x.org"))


@pytest.mark.parametrize(("ids", "expected"), [(None, NORMALIZED_DYADS), ("exact", EXACT_DYADS)])
def test_stream_keeps_its_rule_for_files_and_fed_batches(store, ids, expected):
    remwatch.load(MIXED_EVENTS, store, ids=ids)
    assert remwatch.load(MIXED_EVENTS, store).added == 0
    with remwatch.Monitor(MODEL, store=store, width=10) as monitor:
        monitor.feed(build_table_from_events([(3, "Ann <Ann@x.org>", "BEN@x.org")]))
    assert read_stored_dyads(store) == [*expected, expected[0]]


def test_conflicting_rule_is_refused(store):
    remwatch.load(MIXED_EVENTS, store, ids="exact")
    message = "stored with `ids='exact'`, so it cannot be used with `ids='auto'`"
    with pytest.raises(SettingsError, match=message):
        remwatch.load(MIXED_EVENTS, store, ids="auto")
    with pytest.raises(SettingsError, match=message):
        remwatch.fit(store, MODEL, ids="auto")
    assert read_stored_dyads(store) == EXACT_DYADS


def test_copy_of_a_stream_keeps_its_rule(store, tmp_path):
    remwatch.load(MIXED_EVENTS, tmp_path / "original.duckdb", ids="exact")
    remwatch.load(tmp_path / "original.duckdb", store)
    assert remwatch.load(MIXED_EVENTS, store).added == 0


def test_format_1_stream_is_exact_and_new_stream_is_auto(store):
    store.write_bytes(gzip.decompress((FIXTURE_DIRECTORY / "format-1.duckdb.gz").read_bytes()))
    with pytest.raises(SettingsError, match="stored with `ids='exact'`"):
        remwatch.fit(store, MODEL, stream="messages", ids="auto")
    events = build_table_from_events([(1_900_000_000, "Ann <Ann@x.org>", "BEN@x.org")])
    remwatch.load(events, store, stream="messages")
    remwatch.load(events, store, stream="new")
    assert read_stored_dyads(store, "messages")[-1] == EXACT_DYADS[0]
    assert read_stored_dyads(store, "new") == NORMALIZED_DYADS[:1]


def test_side_tables_and_custom_terms_use_normalized_ids():
    @remwatch.term()
    def to_manager(event, memory):
        yield "ANN@x.org", "Ben <ben@x.org>", 7

    actors = pa.table({"actor": ["ANN@x.org", "Ben <ben@x.org>"], "age": [30, 0]})
    dyads = pa.table({"sender": ["Ann@x.org"], "receiver": ["<ben@x.org>"], "bond": [2]})
    allowed = pa.table({"sender": ["Ann@x.org", "BEN@x.org"], "receiver": ["Ben@x.org", "ANN@x.org"]})
    settings = {"actors": actors, "dyads": dyads, "allowed": allowed, "terms": to_manager}
    for model, value in {"send('age')": 30, "tie('bond')": 2, "to_manager()": 7}.items():
        assert read_statistic(MIXED_EVENTS, model, **settings) == {NORMALIZED_DYADS[0]: value}


def test_side_tables_follow_rule_of_exact_store(store):
    remwatch.load(MIXED_EVENTS, store, ids="exact")
    senders, receivers = zip(*EXACT_DYADS, strict=True)
    dyads = pa.table({"sender": senders, "receiver": receivers, "bond": [2, 3]})
    actors = pa.table({"actor": senders + receivers})
    expected = dict(zip(EXACT_DYADS, [2, 3], strict=True))
    assert read_statistic(store, "tie('bond')", dyads=dyads, actors=actors) == expected
    watch_until_end(store, model=MODEL, store=store, actors=actors, allowed=dyads.drop_columns("bond"))
    assert len(remwatch.query(store, "FROM events WHERE excluded IS NOT NULL")) == 0
