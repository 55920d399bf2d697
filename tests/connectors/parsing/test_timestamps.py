"""The timestamp parser, through its entry points for columns, messages, covariate tables and settings."""

from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pyarrow as pa
import pytest

from remwatch.connectors.parsing.column_mapping import ParseOptions
from remwatch.connectors.parsing.message_times import parse_time_values
from remwatch.connectors.parsing.time_zones import ClockChangeError
from remwatch.connectors.parsing.timestamps import (
    parse_reference_times,
    parse_setting_time,
    parse_time_column,
)
from remwatch.connectors.parsing.values import InvalidValueError
from remwatch.engine.errors import SettingsError

REPEATED_TIME = "2024-10-27 02:30:00"
SKIPPED_TIME = "2024-03-31 02:30:00"
PARIS = ParseOptions(timezone="Europe/Paris")


def parse_iso(text):
    return datetime.fromisoformat(text).timestamp()


def parse_column(*values, **options):
    return parse_time_column(
        pa.chunked_array([values]), ParseOptions(timezone="Europe/Paris", **options)
    ).values.tolist()


def assert_all_entry_points_return(value, expected, **options):
    parse_options = ParseOptions(timezone="Europe/Paris", **options)
    times = parse_time_column(pa.chunked_array([[value]]), parse_options)
    assert (times.values.tolist(), times.has_datetimes) == ([expected], True)
    for values in ([value], [value, None]):  # the second list is not of one type, and takes the general path
        parsed = parse_time_values(values, parse_options)
        assert (parsed.times[0], parsed.is_datetime[0]) == (expected, True)
        assert 0 not in parsed.errors
    assert parse_reference_times(pa.chunked_array([[str(value)]]), parse_options) == [expected]
    assert parse_setting_time(str(value), parse_options, "`begin`") == expected


@pytest.mark.parametrize(
    "value",
    [
        1710318600,
        1710318600_000,
        1710318600_000_000,
        1710318600_000_000_000,
        "1710318600000000000",
        "2024-03-13T09:30",
        "2024-W11-3T09:30",
        "2024/03/13 09:30",
        "2024-03-13 9:30 AM",
        "2024-03-13T08:30:00Z",
        "2024-03-13T08:30:00Z[UTC]",
        "2024-03-13 08:30:00 UTC",
        "2024-03-13 08:30:00 GMT",
        "2024-03-13 17:30:00 Asia/Tokyo",
        "2024-03-13 10:30 +02:00",
        "2024-03-13T09:30:00+01:00[Europe/Paris]",
        "2024-03-13T17:30+09:00[Asia/Tokyo][u-ca=japanese]",
        "2024-03-13 10:30:00 +0200 EET",
        "20240313T083000Z",
        "20240313T103000+0200",
        "Wed, 13 Mar 2024 08:30:00 GMT",
        "Wed, 13 Mar 2024 01:30:00 -0700",
        "Wed, 13 Mar 2024 01:30:00 -0700 (PDT)",
        "Wed, 13 Mar 2024 08:30:00 +0000 (GMT+00:00)",
        "Wed, 13 Mar 2024 01:30:00 PDT",
        "13 Mar 2024 03:30 EST",
        "Wednesday, 13 March 2024 09:30",
        "2024-03-13t08:30:00z",
        "13 Mar 24 08:30 UT",
        "Wed Mar 13 2024 10:30:00 GMT+0200 (Eastern European Standard Time)",
        "Wed Mar 13 10:30:00 2024 +0200",
        "March 13, 2024 9:30:00 AM",
        "13/03/2024 09:30",
        "03/13/24 10:30:00+02:00",
        "13.03.2024 09:30",
    ],
)
def test_entry_points_accept_same_formats(value):
    assert_all_entry_points_return(value, parse_iso("2024-03-13T08:30Z"))


@pytest.mark.parametrize(
    "value",
    [
        1710318600.123,
        1710318600_123,
        1710318600_123_000,
        1710318600_123_000_000,
        "2024-03-13 09:30:00.123 +0100",
        "2024-03-13 09:30:00,123 +0100",
        "2024-03-13T08:30:00.123000999Z",
        "13/03/2024 09:30:00.123 +0100",
        "13 Mar 2024 09:30:00.123",
    ],
)
def test_entry_points_keep_fractional_seconds(value):
    assert_all_entry_points_return(value, parse_iso("2024-03-13T08:30:00.123Z"))


@pytest.mark.parametrize(
    ("value", "time_format"),
    [
        ("02/03/2024 09:30", "%d/%m/%Y %H:%M"),
        (202403020930, "%Y%m%d%H%M"),
        ("2024.03.02 08:30Z", "%Y.%m.%d %H:%M%z"),
        (45353.3958333333, "spreadsheet"),
    ],
)
def test_entry_points_apply_time_format(value, time_format):
    assert_all_entry_points_return(value, parse_iso("2024-03-02T08:30Z"), time_format=time_format)


@pytest.mark.parametrize("seed", range(3))
def test_random_instants_are_equal_in_all_units_and_formats(seed):
    random = np.random.default_rng(seed)
    microseconds = random.integers(10**15, 2 * 10**15, 200).tolist()
    zone = timezone(timedelta(minutes=15 * int(random.integers(-48, 48))))
    instants = [(datetime.fromtimestamp(0, UTC) + timedelta(microseconds=n)).astimezone(zone) for n in microseconds]
    expected = [instant.timestamp() for instant in instants]
    for values in (
        microseconds,
        [1000 * count for count in microseconds],
        [instant.isoformat() for instant in instants],
        [f"{instant:%a, %d %b %Y %H:%M:%S.%f %z} (local)" for instant in instants],
    ):
        assert parse_column(*values) == expected
        assert parse_time_values(values, PARIS).times.tolist() == expected


@pytest.mark.parametrize(
    ("local_time", "clock_change", "utc_time"),
    [
        ("2024-07-01 02:30:00.25", None, "2024-07-01 00:30:00.25Z"),
        ("2024-10-27 01:59:59", None, "2024-10-26 23:59:59Z"),
        ("2024-10-27 03:00:00", None, "2024-10-27 02:00:00Z"),
        ("2024-10-27 02:30:00+02:00", None, "2024-10-27 00:30:00Z"),
        (REPEATED_TIME, "earlier", "2024-10-27 00:30:00Z"),
        (REPEATED_TIME, "later", "2024-10-27 01:30:00Z"),
        (SKIPPED_TIME, "earlier", "2024-03-31 00:30:00Z"),
        (SKIPPED_TIME, "later", "2024-03-31 01:30:00Z"),
    ],
)
def test_entry_points_agree_on_local_times(local_time, clock_change, utc_time):
    for value in (local_time, datetime.fromisoformat(local_time)):
        assert_all_entry_points_return(value, parse_iso(utc_time), clock_change=clock_change)


@pytest.mark.parametrize(("local_time", "cause"), [(REPEATED_TIME, "comes twice"), (SKIPPED_TIME, "does not exist")])
def test_local_time_at_clock_change_requires_setting(local_time, cause):
    message = f"{cause} in Europe/Paris.*clock_change='earlier'.*clock_change='later'"
    value = datetime.fromisoformat(local_time)
    for values in (
        ["2024-10-27T02:30:00Z", local_time],
        [datetime(2024, 1, 1), value],
        ["13.1.24", f"{value:%d.%m.%y %H:%M}"],
    ):
        with pytest.raises(ClockChangeError, match=message) as raised:
            parse_column(*values)
        assert raised.value.row == 1
        errors = parse_time_values(values, PARIS).errors
        assert {index: type(error) for index, error in errors.items()} == {1: ClockChangeError}


@pytest.mark.parametrize(
    ("valid", "invalid", "time_format"),
    [
        ("2024-02-29", "2024-02-30", None),
        ("2024-04-30 10:00+02", "2024-04-31 10:00+02", None),
        ("2024-04-30 10:00:00.1 +0200", "2024-04-31 10:00:00.1 +0200", None),
        ("28/02/2023 10:00 PM", "29/02/2023 10:00 PM", None),
        ("30 Apr 2024 10:00:00 +0200 (CEST)", "31 Apr 2024 10:00:00 +0200 (CEST)", None),
        ("30.04.2024 10h +02:00", "31.04.2024 10h +02:00", "%d.%m.%Y %Hh %z"),
        ("2024-04-30 10:00 Asia/Tokyo", "2024-04-31 10:00 Asia/Tokyo", "%Y-%m-%d %H:%M %Z"),
        ("2024-04-30T10:00Z", "2024-04-30T10:00[Asia/Tokyo]", None),
        ("2024-04-30T10:00Z", "2024-04-30 10:00 BST", None),
        ("30 Apr 2024 10:00 EDT", "31 Apr 2024 10:00 EDT", None),
        ("Apr 30 2024", "Apr 30 24", None),
    ],
)
def test_invalid_text_is_reported_for_its_own_row(valid, invalid, time_format):
    with pytest.raises(InvalidValueError) as raised:
        parse_column(valid, invalid, time_format=time_format)
    assert raised.value.row == 1
    assert list(parse_time_values([valid, invalid, valid], ParseOptions(time_format=time_format)).errors) == [1]


def test_zone_abbreviation_requires_time_format():
    with pytest.raises(InvalidValueError, match="abbreviates its zone"):
        parse_column("2024-07-01 10:00 BST")
    assert parse_column("2024-07-01 10:00 CEST", time_format="%Y-%m-%d %H:%M CEST") == [parse_iso("2024-07-01 08:00Z")]


def test_day_order_is_shared_by_rows_of_a_column_but_not_by_messages():
    values = ["13/02/2024 01:00", "01/02/2024 01:00", "02/02/2024 01:00"]
    assert parse_column(*values) == [parse_iso(f"2024-02-{day}T00:00Z") for day in ("13", "01", "02")]
    errors = parse_time_values(values, PARIS).errors
    assert list(errors) == [1]
    assert "`time_format='%d/%m/%Y %H:%M'` or `time_format='%m/%d/%Y %H:%M'`" in str(errors[1])
    with pytest.raises(SettingsError, match="In `begin`, the time '01/02/2024' could have the day or the month first"):
        parse_setting_time("01/02/2024", PARIS, "`begin`")


@pytest.mark.parametrize(("factor", "unit"), [(10**3, "milliseconds"), (10**6, "microseconds"), (10**9, "nanoseconds")])
def test_column_with_mixed_unix_units_is_rejected(factor, unit):
    with pytest.raises(
        InvalidValueError, match=f"looks like Unix seconds, while other times look like {unit}"
    ) as raised:
        parse_column(1710318600 * factor, 1710318601)
    assert raised.value.row == 1


def test_compact_date_with_milliseconds_is_not_read_as_unix_microseconds():
    with pytest.raises(InvalidValueError, match="could be a date or a number; add `time_format='%Y%m%d%H%M%S%g'`"):
        parse_column(20240313093000120)


def test_compact_date_requires_time_format_in_messages_and_settings():
    assert list(parse_time_values([1710318600, 202403130930], PARIS).errors) == [1]
    with pytest.raises(SettingsError, match="could be a date or a number; add `time_format='%Y%m%d'`"):
        parse_setting_time("20240313", PARIS, "`begin`")
    assert parse_setting_time("20240313", ParseOptions(time_format="number"), "`begin`") == 20240313


def test_reference_times_scale_each_number_separately():
    texts = pa.chunked_array([["0", "1710318600", "1710318600000000"]])
    assert parse_reference_times(texts, PARIS) == [0, 1710318600, 1710318600]


def test_reference_times_fall_back_to_builtin_formats_only_from_first_row():
    options = ParseOptions(timezone="Europe/Paris", time_format="%Y-%d-%m %H:%M")
    assert parse_reference_times(pa.chunked_array([["2024-03-13T08:30Z"]]), options) == [1710318600]
    with pytest.raises(InvalidValueError, match="does not match `time_format"):
        parse_reference_times(pa.chunked_array([["2024-13-03 09:30", "2024-03-13T08:30Z"]]), options)
    with pytest.raises(ClockChangeError):
        parse_reference_times(pa.chunked_array([["2024-27-10 02:30"]]), options)


def test_setting_prefers_iso_8601_to_time_format():
    options = ParseOptions(time_format="%Y-%d-%m")
    assert parse_setting_time("2024-03-01", options, "`begin`") == parse_iso("2024-03-01T00:00Z")
