"""Deletion of old rows, which bounds the memory of a monitor that has no store file."""

from remwatch.sql.database import Database

_RESULT_TABLES = ("stored_estimates", "stored_tests", "stored_rejected")


def delete_old_rows(database: Database, retained_event_count: int, retained_result_count: int) -> None:
    """Delete all but the latest `retained_event_count` events and `retained_result_count` rows per result table.

    No query may be running on `database`, because the checkpoint that frees the memory would fail.
    """
    max_row_id = database.fetch_value("SELECT max(rowid) FROM stored_events")
    database.execute("DELETE FROM stored_events WHERE rowid < ?", max_row_id - retained_event_count)
    for table in _RESULT_TABLES:
        statement = f"DELETE FROM {table} WHERE rowid <= (SELECT max(rowid) FROM {table}) - ?"
        database.execute(statement, retained_result_count)
    database.execute("CHECKPOINT")
