"""Read access to a store, either directly or through the monitor that has locked it.

DuckDB lets no other process open a file that is open for writing. A monitor therefore serves queries over HTTP, and
publishes its address and token in the file `STORE.monitor`, which only its own user can read.
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse
from pathlib import Path
from typing import override

import duckdb
import pyarrow as pa

from remwatch.engine.errors import ServiceUnavailableError, StoreError
from remwatch.sql.database import (
    LOCK_RETRY_INTERVAL_SECONDS,
    LOCK_TIMEOUT_SECONDS,
    QueryRunner,
    StoreLockedError,
    open_for_reading,
)
from remwatch.sql.private_files import create_private_file

ARROW_MEDIA_TYPE = "application/vnd.apache.arrow.stream"
RESPONSE_TIMEOUT_SECONDS = 120
CONNECTION_ERRORS = (OSError, HTTPException)


@dataclass(frozen=True)
class MonitorAddress:
    """The endpoint and bearer token of a monitor's query server. The fields are the keys of `STORE.monitor`."""

    host: str
    port: int
    token: str

    def post(
        self, path: str, body: str | bytes, timeout_seconds: float = RESPONSE_TIMEOUT_SECONDS
    ) -> tuple[HTTPResponse, bytes]:
        """POST `body` to `path`, and return the response and its body. Raise one of `CONNECTION_ERRORS` on failure."""
        headers = {"Authorization": f"Bearer {self.token}", "Accept": ARROW_MEDIA_TYPE}
        with closing(HTTPConnection(self.host, self.port, timeout_seconds)) as connection:
            connection.request("POST", path, body, headers)
            response = connection.getresponse()
            return response, response.read()


class RemoteStore(QueryRunner):
    """The store at `path`, queried through the monitor that listens at `address`."""

    def __init__(self, path: Path, address: MonitorAddress) -> None:
        self.path = path
        self.address = address

    @override
    def execute(self, statement: str, *parameters: object) -> pa.Table:
        request_body = json.dumps({"query": statement, "parameters": parameters})
        try:
            response, response_body = self.address.post("/sql", request_body)
        except CONNECTION_ERRORS as error:
            raise ServiceUnavailableError(f"The monitor that holds {self.path} does not answer: {error}") from None
        if response.status != HTTPStatus.OK:
            raise StoreError(response_body.decode(errors="replace").strip())
        return pa.ipc.open_stream(response_body).read_all()


@contextmanager
def publish_address(store_path: Path, address: MonitorAddress) -> Iterator[None]:
    """Publish `address` beside `store_path` during the `with` block. The caller must hold the lock on the store."""
    address_path = _get_address_path(store_path)
    address_path.unlink(missing_ok=True)  # A killed monitor leaves its file behind.
    with create_private_file(address_path) as file:
        file.write(json.dumps(asdict(address)).encode())
    try:
        yield
    finally:
        address_path.unlink(missing_ok=True)


@contextmanager
def open_query_runner(
    path: str | os.PathLike[str], lock_timeout_seconds: float = LOCK_TIMEOUT_SECONDS
) -> Iterator[QueryRunner]:
    """Open the store at `path` read-only, or connect to the monitor that has locked it.

    Raise `StoreLockedError` if neither succeeds within `lock_timeout_seconds`.
    """
    deadline = time.monotonic() + lock_timeout_seconds
    with ExitStack() as stack:
        store: QueryRunner | None
        while True:
            try:
                store = stack.enter_context(open_for_reading(path))
                break
            except StoreLockedError:
                store = _connect_to_monitor(Path(path))
                if store is not None:
                    break
                if time.monotonic() > deadline:
                    raise
                time.sleep(LOCK_RETRY_INTERVAL_SECONDS)
        yield store


def run_query(store: QueryRunner, query: str) -> pa.Table:
    """Run the user-supplied `query` on `store`, and raise any SQL error as a `StoreError`."""
    try:
        return store.execute(query)
    except duckdb.Error as error:
        raise StoreError(str(error)) from None


def _connect_to_monitor(store_path: Path) -> RemoteStore | None:
    """Return None unless a monitor serves `store_path`. One that is starting or stopping may not respond."""
    try:
        address = MonitorAddress(**json.loads(_get_address_path(store_path).read_bytes()))
        store = RemoteStore(store_path, address)
        store.execute("SELECT 1")
    except OSError, ValueError:
        return None
    return store


def _get_address_path(store_path: Path) -> Path:
    return Path(f"{store_path.resolve()}.monitor")
