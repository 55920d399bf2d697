"""The location, monitor settings and content digest of the store fixtures in tests/sql/stores."""

import hashlib
import json
from itertools import permutations
from pathlib import Path

FIXTURE_DIRECTORY = Path(__file__).parent / "sql" / "stores"
VIEWS = ("events", "actors", "runs", "estimates", "tests", "alerts", "stats", "deliveries", "rejected")
MONITOR_SETTINGS = {
    "stream": "messages",
    "model": "same('team') + inertia(scaling='log') + reciprocity(scaling='log', memory='decay:40m')",
    "likelihood": "choice",
}

# For format-1-files.duckdb.gz
INT96_FILE = FIXTURE_DIRECTORY / "int96.parquet"
INT96_SETTINGS = {"stream": "int96", "timezone": "Europe/Paris"}
ADDRESSES = [f"User{index}@Example.org" for index in range(12)]
_DYADS = [{"sender": sender, "receiver": receiver} for sender, receiver in permutations(ADDRESSES, 2)]
FILE_MONITOR_SETTINGS = {  # by stream
    "microseconds": {},
    "restricted": {
        "model": "tie('bond') + inertia(scaling='log') + reciprocity(scaling='log', memory='decay:40m')",
        "likelihood": "choice",
        "allowed": _DYADS,
        "dyads": [dyad | {"bond": index % 5} for index, dyad in enumerate(_DYADS)],
    },
}


def summarize_table(table):
    """Return the column names and row count of `table`, and a digest of its rows that ignores their order."""
    rows = sorted(json.dumps(row, default=str) for row in table.to_pylist())
    return {
        "columns": table.column_names,
        "rows": len(rows),
        "digest": hashlib.sha256("\n".join(rows).encode()).hexdigest(),
    }
