"""The timestamp columns that accompany a result's time columns when the stream's times are dates."""

import pyarrow as pa
import pyarrow.compute as pc

DATETIME_COLUMN_NAMES = {
    "begin": "begin_at",
    "end": "end_at",
    "centre": "centre_at",
    "time": "time_at",
    "onset_time": "onset_at",
}


def add_datetime_columns(table: pa.Table, has_datetimes: bool) -> pa.Table:
    """Append a UTC timestamp column for each time column of `table`, if the stream `has_datetimes`."""
    if not has_datetimes:
        return table
    for time_column, datetime_column in DATETIME_COLUMN_NAMES.items():
        if time_column in table.column_names:
            microseconds = pc.round(pc.multiply(table[time_column], 1e6)).cast(pa.int64(), safe=False)
            table = table.append_column(datetime_column, microseconds.cast(pa.timestamp("us")))
    return table
