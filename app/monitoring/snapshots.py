"""Snapshots of a monitor's estimators, which let a restart skip the replay of the event log.

A snapshot is the file `STORE.cache/run-N`: an HMAC-SHA256 tag followed by a pickle. The kernels index the unpickled
arrays without bounds checks, so the tag is verified before anything is unpickled. Snapshots are only a cache: if one is
missing or fails verification, the monitor replays the log.
"""

import hmac
import io
import logging
import pickle
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from remwatch.engine.model.specification import Model
from remwatch.engine.runtime.jit import get_engine_digest
from remwatch.monitoring.snapshot_key import load_snapshot_key
from remwatch.sql.database import Database
from remwatch.sql.private_files import DIRECTORY_MODE, create_private_file, restrict_to_owner

logger = logging.getLogger(__name__)

_TAG_SIZE_BYTES = 32
_ALLOWED_GLOBALS = {
    ("builtins", "dict"),
    ("builtins", "float"),
    ("builtins", "int"),
    ("builtins", "list"),
    ("builtins", "set"),
    ("collections", "Counter"),
    ("collections", "defaultdict"),
    ("collections", "deque"),
    ("fractions", "Fraction"),
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
    ("numpy._core.numeric", "_frombuffer"),
}


class SnapshotCache:
    """The snapshots of the runs in `database`. Without a usable key, none is saved or loaded."""

    def __init__(self, database: Database) -> None:
        self._directory = Path(f"{database.path.resolve()}.cache")
        self._store_id = database.fetch_value("SELECT store_id FROM remwatch_format")
        self._key: bytes | None = None
        try:
            self._key = load_snapshot_key()
        except OSError as error:
            logger.info(
                "Snapshots are off, so every start replays the log. They need a key in the home directory or in "
                "XDG_STATE_HOME: %s",
                error,
            )

    def save(self, run_id: int, model: Model, state: object) -> None:
        """Replace the snapshot of `run_id` with `state`, in which `model` is stored only as a reference.

        A failure is logged and not raised.
        """
        if self._key is None:
            return
        path = self._get_path(run_id)
        temporary_path = path.with_suffix(".new")
        buffer = io.BytesIO()
        try:
            _SnapshotPickler(buffer, model).dump(state)  # The state of a custom term may be unpicklable.
            payload = buffer.getbuffer()
            self._directory.mkdir(DIRECTORY_MODE, exist_ok=True)
            restrict_to_owner(self._directory)
            temporary_path.unlink(missing_ok=True)
            with create_private_file(temporary_path) as file:
                file.write(self._compute_tag(self._key, run_id, payload))
                file.write(payload)
            temporary_path.replace(path)
        except (OSError, pickle.PicklingError, AttributeError, TypeError) as error:
            with suppress(OSError):
                temporary_path.unlink()
            logger.warning("Cannot write a snapshot, so the next start will be slower: %s", error)
        else:
            logger.debug("Saved the snapshot of run %d to %s (%d bytes).", run_id, path, len(payload))

    def load(self, run_id: int, model: Model) -> Any:
        """Return the state saved for `run_id`, attached to `model`, or None if there is no authentic snapshot."""
        path = self._get_path(run_id)
        if self._key is None or not path.is_file():
            logger.debug("Run %d has no snapshot.", run_id)
            return None
        try:
            payload = self._read_verified_payload(self._key, run_id)
            state = _SnapshotUnpickler(io.BytesIO(payload), model).load()
        except Exception as error:  # Unpickling can raise any exception, and the log can always be replayed instead.
            logger.debug("Ignoring the snapshot %s: %r", path, error)
            return None
        logger.debug("Loaded the snapshot of run %d from %s (%d bytes).", run_id, path, len(payload))
        return state

    def _get_path(self, run_id: int) -> Path:
        return self._directory / f"run-{run_id}"

    def _read_verified_payload(self, key: bytes, run_id: int) -> bytes:
        with self._get_path(run_id).open("rb") as file:
            tag = file.read(_TAG_SIZE_BYTES)
            payload = file.read()
        if not hmac.compare_digest(tag, self._compute_tag(key, run_id, payload)):
            raise pickle.UnpicklingError("It was altered, or is from another key, store, run or engine version.")
        return payload

    def _compute_tag(self, key: bytes, run_id: int, payload: bytes | memoryview) -> bytes:
        """Return the HMAC under `key` that binds `payload` to this store, this engine source and `run_id`."""
        context = f"{self._store_id} {get_engine_digest()} {run_id}\n"
        authenticator = hmac.new(key, context.encode(), "sha256")
        authenticator.update(payload)
        return authenticator.digest()


class _SnapshotPickler(pickle.Pickler):
    """A pickler that writes a reference in place of `model`, which may contain user functions."""

    def __init__(self, file: io.BytesIO, model: Model) -> None:
        super().__init__(file, protocol=5)
        self._model = model

    def persistent_id(self, value: object) -> str | None:
        return "model" if value is self._model else None


class _SnapshotUnpickler(pickle.Unpickler):
    """An unpickler that builds only containers, numbers, arrays and engine objects.

    The tag covers the engine's source only, so an instance of any other class might not match its current code.
    """

    def __init__(self, file: io.BytesIO, model: Model) -> None:
        super().__init__(file)
        self._model = model

    def persistent_load(self, _: object) -> Model:
        return self._model

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in _ALLOWED_GLOBALS:
            return super().find_class(module, name)
        candidate = getattr(sys.modules.get(module), name, None)
        if isinstance(candidate, type) and candidate.__module__.startswith("remwatch.engine."):
            return candidate
        raise pickle.UnpicklingError(f"{module}.{name} is not allowed in a snapshot.")
