"""Mail addresses as ids, and lists of receivers, in tables and in messages."""

import json

import pyarrow as pa
import pytest

from remwatch.connectors.decoders.json_decoder import JsonMessageDecoder
from remwatch.connectors.parsing.actor_ids import normalize_id, normalize_id_column
from remwatch.connectors.parsing.column_mapping import ParseOptions
from remwatch.connectors.parsing.time_kind_vote import TimeKindVote
from remwatch.connectors.sources.table_source import read_events
from remwatch.engine.errors import InputError

ANN_SPELLINGS = [
    "ann@x.org",
    "ANN@x.org",
    "Ann <Ann@X.org>",
    "<Ann@x.org>",
    '"Doe, Ann" <ann@x.org>',
    "Doe, Ann <ann@x.org>",
    "Ann B. Doe (HR) <ann@x.org>",
    "Ann @ home [Sales] <ann@x.org>",
    "other@y.org <ann@x.org>",
    '"ben <ben@x.org>, via list" <ann@x.org>',
    "Ann@x.org (Doe, Ann)",
    "'Ann@x.org'",
    "mailto:Ann@x.org",
    "Ann@x.org <mailto:Ann@x.org>",
    "Ann [mailto:Ann@x.org]",
    "Ann <SMTP:Ann@x.org>",
    "Doe, Ann, Jr. <ann@x.org>",
    'Doe, Ann "Annie" <ann@x.org>',
    "doe, ann <ann@x.org>",
    "Ann | Acme <ann@x.org>",
    "=?utf-8?q?Doe=2C_Ann?= <Ann@x.org>",
]
OTHER_IDS = [
    "Ann",
    "@Ann",
    "sip:Ann@x.org",
    "Ann <sip:Ann@x.org>",
    "Package@1.2.0",
    "@Ann@Mastodon.social",
    "undisclosed-recipients:;",
    "[deleted]",
    "[2001:DB8::1]",
    "https://Ann@x.org/Inbox",
    "Re: write to <Ann@x.org> today",
    "Meet@5pm (Room B)",
    "{550E8400-E29B-41D4-A716-446655440000}",
]
RECEIVER_LISTS = {
    "Ben@x.org, CEM@x.org": ["ben@x.org", "cem@x.org"],
    "'Ben@x.org'; 'cem@x.org';": ["ben@x.org", "cem@x.org"],
    '"Roe, Ben" <Ben@x.org>, "Poe; Cem" <cem@x.org>': ["ben@x.org", "cem@x.org"],
    "Roe, Ben <ben@x.org>; Poe, Cem <cem@x.org>": ["ben@x.org", "cem@x.org"],
    "Ben <ben@x.org>,\r\n Cem <cem@x.org>": ["ben@x.org", "cem@x.org"],
    "Ben <ben@x.org>\nCem <cem@x.org>": ["ben@x.org", "cem@x.org"],
    "Team: ben@x.org, Cem <cem@x.org>;": ["ben@x.org", "cem@x.org"],
    "Ben <ben@x.org>, Cem Poe": ["ben@x.org", "Cem Poe"],
    "Ben <ben@x.org>, BEN@x.org": ["ben@x.org"],
    '["Ben <Ben@x.org>", "cem"]': ["ben@x.org", "cem"],
    "ben, Cem <cem@x.org>": ["ben", "cem@x.org"],
    "Ben; Cem <cem@x.org>": ["Ben", "cem@x.org"],
    'Ben, "Cem" <cem@x.org>': ["Ben", "cem@x.org"],
    "Ben, cem@x.org": ["Ben", "cem@x.org"],
    "ben@x.org\nCem <cem@x.org>": ["ben@x.org", "cem@x.org"],
    "Ben <ben@x.org> Cem <cem@x.org>": ["ben@x.org", "cem@x.org"],
    "Ben (HR <ben@x.org>, cem@x.org": ["ben@x.org", "cem@x.org"],
    "A: ben@x.org; B: Poe, Cem <cem@x.org>;": ["ben@x.org", "cem@x.org"],
    '["ben, Cem <cem@x.org>", "eva"]': ["ben", "cem@x.org", "eva"],
    "[ben]": ["ben"],
    "[Ben@x.org,cem@x.org]": ["ben@x.org", "cem@x.org"],
    "['Roe, Ben', cem]": ["Roe, Ben", "cem"],
    "{ben,cem}": ["ben", "cem"],
    "{ben}": ["ben"],
    r'{"Roe, Ben","\"Cem\" <Cem@x.org>","NULL"}': ["Roe, Ben", "cem@x.org", "NULL"],
    "{'ben', 'cem'}": ["ben", "cem"],
}


def read_receivers(values, sender="dan", **options):
    table = pa.table({"time": range(len(values)), "sender": [sender] * len(values), "receiver": values})
    return read_events(table, ParseOptions(**options)).table["receiver"].to_pylist()


def decode_receivers(values, **options):
    payloads = [json.dumps({"time": 1, "sender": "dan", "receiver": value}).encode() for value in values]
    decoder = JsonMessageDecoder(ParseOptions(**options), TimeKindVote(has_datetimes=False))
    return decoder.decode_records([(offset, 0, None, payload) for offset, payload in enumerate(payloads)])


def parse_message_receivers(value, **options):
    return decode_receivers([value], **options).events["receiver"].to_pylist()


@pytest.mark.parametrize("spelling", ANN_SPELLINGS)
def test_address_spelling_becomes_lower_case_address(spelling):
    assert normalize_id(spelling, "auto") == "ann@x.org"
    assert normalize_id(spelling, "exact") == spelling
    assert read_receivers([spelling]) == parse_message_receivers(spelling) == ["ann@x.org"]


@pytest.mark.parametrize("actor_id", OTHER_IDS)
def test_id_that_is_no_address_is_unchanged(actor_id):
    assert normalize_id(actor_id, "auto") == actor_id
    assert read_receivers([actor_id]) == parse_message_receivers(actor_id) == [actor_id]


def test_column_normalization_keeps_nulls_and_row_order():
    column = pa.chunked_array([["Ben", None], ["ANN@x.org", "Ben", "ann@x.org"]])
    assert normalize_id_column(column, "auto").to_pylist() == ["Ben", None, "ann@x.org", "Ben", "ann@x.org"]


@pytest.mark.parametrize(("text", "expected"), RECEIVER_LISTS.items())
def test_receiver_list_splits_alike_in_files_and_messages(text, expected):
    assert read_receivers([text]) == expected
    assert parse_message_receivers(text) == expected


def test_explicit_separator_spares_quoted_display_names():
    text = '"Roe, Ben" <Ben@x.org>, cem@x.org'
    assert read_receivers([text], receiver_separator=",") == ["ben@x.org", "cem@x.org"]
    assert read_receivers([text], receiver_separator="none") == [text]
    assert read_receivers(["B <Ben@x.org>/cem@x.org"], receiver_separator="/") == ["ben@x.org", "cem@x.org"]


def test_header_in_json_array_is_split():
    assert parse_message_receivers(["Ben <ben@x.org>, cem@x.org", 7]) == ["ben@x.org", "cem@x.org", "7"]


@pytest.mark.parametrize("parse_values", [read_receivers, decode_receivers])
def test_ambiguous_display_names_are_reported_once(parse_values, caplog):
    parse_values(["Roe, Ben <ben@x.org>", "Poe, Cem <cem@x.org>"])
    [message] = caplog.messages
    assert "'Roe' is read as the start of a display name" in message


def test_ambiguous_display_name_that_is_a_sender_raises():
    with pytest.raises(
        InputError, match=r"Row 2: .* has 'Dan', which could be an actor or the start of a display name"
    ):
        read_receivers(["cem@x.org", "Dan, Cem <cem@x.org>"], sender="Dan")


@pytest.mark.parametrize(("separator", "expected"), [(",", ["Dan", "cem@x.org"]), (";", ["cem@x.org"])])
def test_separator_resolves_ambiguous_display_name(separator, expected, caplog):
    text = "Dan, Cem <cem@x.org>"
    assert read_receivers([text], sender="Dan", receiver_separator=separator) == expected
    assert parse_message_receivers(text, receiver_separator=separator) == expected
    assert caplog.messages == []


@pytest.mark.parametrize("text", ['"Ben <ben@x.org>, cem@x.org', "ben@x.org cem@x.org, Eva <eva@x.org>"])
def test_malformed_header_that_would_lose_an_address_is_rejected(text):
    with pytest.raises(InputError, match=r"Row 1: .* malformed list of mail addresses"):
        read_receivers([text])
    [rejected] = decode_receivers([text, "ben"]).rejected
    assert "malformed list of mail addresses" in rejected.reason


def test_exact_rule_keeps_case_display_names_and_braces():
    values = ["ANN@x.org", "Ann <ann@x.org>", "{ben}", "[ben]"]
    assert read_receivers(values, ids="exact") == values


@pytest.mark.parametrize("text", ["{}", "{ben,NULL}"])
def test_sql_array_with_a_missing_receiver_is_refused(text):
    with pytest.raises(InputError, match="Row 1 has no receiver"):
        read_receivers([text])
