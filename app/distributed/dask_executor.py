"""Execution of calls on the workers of a Dask cluster. The scheduler sees only bytes, so it needs no remwatch."""

import asyncio
import logging
import platform
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from pickle import PicklingError
from threading import Event
from typing import Any

from remwatch.engine.errors import LimitExceededError, ServiceUnavailableError, SettingsError
from remwatch.engine.runtime.jit import get_engine_digest
from remwatch.engine.runtime.thread_pool import run_single_threaded
from remwatch.version import __version__

try:
    import cloudpickle
    import dask.config
    from distributed import Client, KilledWorker, Security
    from distributed.comm import connect
    from distributed.utils import silence_logging_cmgr
except ImportError:
    raise SettingsError("`scheduler` needs Dask. Install it with: pip install 'remwatch[dask]'") from None

logger = logging.getLogger(__name__)

HANDSHAKE_TIMEOUT_SECONDS = 1  # in addition to the timeout for connecting

# The worker's build, and the pickled result, which is None if that build differs from the caller's
type TaskResponse = tuple[str, bytes | None]


@dataclass(frozen=True)
class DaskConfig:
    """The timeouts and limits of a connection to a Dask cluster.

    Attributes:
        connect_timeout_seconds: The time allowed for connecting to the scheduler.
        worker_timeout_seconds: The time allowed for a first worker to appear, or for the last one to be restarted.
        poll_interval_seconds: The time between two queries for the number of worker threads.
        max_running_calls_per_thread: The limit on unfinished calls, which bounds the scheduler's memory.
        max_queued_calls_per_thread: The limit on calls whose result is not yet yielded, which bounds local memory.
    """

    connect_timeout_seconds: float = 5
    worker_timeout_seconds: float = 10
    poll_interval_seconds: float = 0.5
    max_running_calls_per_thread: int = 2
    max_queued_calls_per_thread: int = 16


DEFAULT_DASK_CONFIG = DaskConfig()


class DaskExecutor:
    """Runs calls on the workers of the Dask `client`. The constructor waits for a worker.

    Attributes:
        thread_count: The number of worker threads at the last query.
    """

    def __init__(self, client: Any, config: DaskConfig = DEFAULT_DASK_CONFIG) -> None:
        self._client = client
        self._config = config
        self._address = client.scheduler.address
        self.thread_count = self._wait_for_threads()
        self._require_same_python()
        logger.debug("Connected to the Dask scheduler at %s, with %d threads.", self._address, self.thread_count)

    def map[Result](self, calls: Iterable[Callable[[], Result]], stop: Event | None = None) -> Iterator[Result]:
        """Run `calls` on the workers, and yield their results in order until `stop` is set.

        Each call is pickled before the next is requested. Dask reruns the calls of a lost worker.
        """
        executor = self._client.get_executor(pure=False)
        remaining_calls = iter(calls)
        queue: deque[Future[TaskResponse]] = deque()
        try:
            while not (stop and stop.is_set()):
                running = [future for future in queue if not future.done()]
                call = next(remaining_calls, None) if self._has_capacity(len(running), len(queue)) else None
                if call is not None:
                    queue.append(self._submit_call(executor, call))
                elif not queue:
                    return
                elif queue[0].done():
                    yield self._load_result(queue.popleft())
                elif not wait(running, self._config.poll_interval_seconds, FIRST_COMPLETED).done:
                    self.thread_count = self._wait_for_threads()
        finally:
            if self._client.status == "running":
                executor.shutdown(wait=False)  # This cancels the unfinished calls.

    def _has_capacity(self, running_count: int, queued_count: int) -> bool:
        return (
            running_count < self._config.max_running_calls_per_thread * self.thread_count
            and queued_count < self._config.max_queued_calls_per_thread * self.thread_count
        )

    def _submit_call(self, executor: Any, call: Callable[[], object]) -> Future[TaskResponse]:
        self._require_scheduler()
        # Scattered data would be lost with its worker, so the task contains the data, which Dask would warn of.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1PB"}):
            future: Future[TaskResponse] = executor.submit(
                _create_task_function(), describe_build(), _pickle_call(call)
            )
        return future

    def _load_result(self, future: Future[TaskResponse]) -> Any:
        try:
            worker_build, pickled_result = future.result()
        except KilledWorker:
            raise LimitExceededError(
                "Every worker that ran one of the tasks died. They may need more memory."
            ) from None
        except CancelledError, OSError:
            self._require_scheduler()
            raise ServiceUnavailableError(f"The Dask scheduler at {self._address} has cancelled a task.") from None
        if pickled_result is None:
            raise ServiceUnavailableError(
                f"A worker has {worker_build}, and this is {describe_build()}. Install the same on every worker."
            )
        return cloudpickle.loads(pickled_result)

    def _require_same_python(self) -> None:
        """Raise if a worker has another minor version of Python, as it could not even unpickle the task function."""
        local_version = _get_minor_version(platform.python_version())
        for address, versions in self._client.get_versions()["workers"].items():
            worker_version = _get_minor_version(versions["host"]["python"])
            if worker_version != local_version:
                raise ServiceUnavailableError(
                    f"The worker {address} runs Python {worker_version}, and not {local_version}."
                )

    def _wait_for_threads(self) -> int:
        """Return the number of worker threads as soon as it is positive."""
        deadline = time.monotonic() + self._config.worker_timeout_seconds
        while True:
            thread_count = self._count_threads()
            if thread_count:
                return thread_count
            if time.monotonic() > deadline:
                raise ServiceUnavailableError(
                    f"The Dask cluster has no workers. Start some with: dask worker {self._address}"
                )
            time.sleep(self._config.poll_interval_seconds)

    def _count_threads(self) -> int:
        self._require_scheduler()
        try:
            return int(sum(self._client.nthreads().values()))
        except OSError:
            raise self._create_disconnection_error() from None

    def _require_scheduler(self) -> None:
        if self._client.status != "running":
            raise self._create_disconnection_error()

    def _create_disconnection_error(self) -> ServiceUnavailableError:
        return ServiceUnavailableError(f"The connection to the Dask scheduler at {self._address} was lost.")


@contextmanager
def connect_to_scheduler(scheduler: Any, config: DaskConfig = DEFAULT_DASK_CONFIG) -> Iterator[DaskExecutor]:
    """Yield an executor for `scheduler`, which is an address or a Dask client. A client is left open."""
    if isinstance(scheduler, Client):
        if scheduler.asynchronous or scheduler.status != "running":
            raise SettingsError("`scheduler` needs a Dask client that is open, and not asynchronous.")
        yield DaskExecutor(scheduler, config)
        return
    if not isinstance(scheduler, str):
        raise SettingsError(
            f"`scheduler` cannot be {scheduler!r}: give an address such as tcp://HOST:8786, or a Client."
        )
    client = _create_client(scheduler, config.connect_timeout_seconds)
    try:
        yield DaskExecutor(client, config)
    finally:
        # Closing cancels an attempt to reconnect, which Dask would log with a traceback.
        with silence_logging_cmgr(logging.CRITICAL):
            client.close()


def describe_build() -> str:
    """Return the version and the engine digest of this installation, which a worker must share."""
    return f"remwatch {__version__} (engine {get_engine_digest()[:8]})"


def run_pickled(pickled_call: bytes) -> bytes:
    """Run `pickled_call` on a worker, and return its pickled result."""
    try:
        with run_single_threaded():  # Dask runs one task per thread.
            call = cloudpickle.loads(pickled_call)
            return bytes(cloudpickle.dumps(call()))
    except ImportError as error:
        raise ServiceUnavailableError(f"A worker lacks a module that this task needs: {error}.") from None


def _create_client(address: str, timeout_seconds: float) -> Any:
    try:
        with ThreadPoolExecutor(1) as pool:  # The calling thread may already run an event loop, as in a notebook.
            pool.submit(asyncio.run, _perform_handshake(address, timeout_seconds)).result()
        return Client(address, timeout=timeout_seconds, set_as_default=False)
    except Exception as error:  # The response of another program can cause any type of exception.
        reason = str(error.__cause__ or error) or "no response"
        raise ServiceUnavailableError(f"Cannot reach a Dask scheduler at {address}: {reason}") from None


async def _perform_handshake(address: str, timeout_seconds: float) -> None:
    """Open and close a connection to `address`. A client's timeout omits the handshake, so it could block for ever."""
    connecting = connect(address, timeout_seconds, **Security().get_connection_args("client"))
    connection = await asyncio.wait_for(connecting, timeout_seconds + HANDSHAKE_TIMEOUT_SECONDS)
    await connection.close()


def _get_minor_version(version: str) -> str:
    major, minor, *_ = version.split(".")
    return f"{major}.{minor}"


def _pickle_call(call: Callable[[], object]) -> bytes:
    try:
        return bytes(cloudpickle.dumps(call))
    except (TypeError, PicklingError) as error:
        raise SettingsError(f"`terms` holds a value that cannot be sent to a worker: {error}.") from None


def _create_task_function() -> Callable[[str, bytes], TaskResponse]:
    """Return the function that workers run. It is local and thus pickled by value, so it runs without remwatch."""

    def remwatch_task(caller_build: str, pickled_call: bytes) -> tuple[str, bytes | None]:
        try:
            from remwatch.distributed.dask_executor import describe_build, run_pickled
        except ImportError as error:
            return f"no usable remwatch ({error})", None
        worker_build = describe_build()
        if worker_build != caller_build:
            return worker_build, None
        return worker_build, run_pickled(pickled_call)

    return remwatch_task
