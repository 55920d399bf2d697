"""A monitor that runs in a subprocess, and a helper that polls for a condition."""

import json
import signal
import subprocess
import time
from contextlib import closing
from http.client import HTTPConnection

import remwatch

from broker import find_free_port
from support import REMWATCH_COMMAND

POLL_INTERVAL_SECONDS = 0.05
REQUEST_TIMEOUT_SECONDS = 10
EXIT_TIMEOUT_SECONDS = 60


def wait_until(condition, timeout_seconds=60):
    """Poll `condition` and return its first true result. Ignore the errors of a server that is still starting."""
    deadline = time.monotonic() + timeout_seconds
    last_error = None
    while time.monotonic() < deadline:
        try:
            result = condition()
        except (OSError, remwatch.InputError) as error:
            last_error = error
        else:
            if result:
                return result
        time.sleep(POLL_INTERVAL_SECONDS)
    raise AssertionError(f"The condition is still false after {timeout_seconds} s. Last error: {last_error}")


class MonitorProcess:
    """A `remwatch watch` process, which is killed at the end of its `with` block if it is still running.

    All processes on the same `store` append their output to the same files.
    """

    def __init__(self, source, store, *options):
        self.store = store
        self.port = find_free_port()
        self._stdout_path = store.with_suffix(".out")
        self._stderr_path = store.with_suffix(".err")
        arguments = map(str, ["watch", source, "--store", store, "--listen", self.port, *options])
        with self._stdout_path.open("a") as stdout, self._stderr_path.open("a") as stderr:
            self.process = subprocess.Popen([*REMWATCH_COMMAND, *arguments], stdout=stdout, stderr=stderr)

    def __enter__(self):
        return self

    def __exit__(self, exception_type, *_):
        self.process.kill()
        self.process.wait()
        if exception_type:
            print(self.stderr)

    @property
    def stdout(self):
        return self._stdout_path.read_text()

    @property
    def stderr(self):
        return self._stderr_path.read_text()

    def get(self, path):
        """Send a GET request for `path`, and return the response's status and text."""
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=REQUEST_TIMEOUT_SECONDS)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def get_health(self):
        _, body = self.get("/health")
        return json.loads(body)

    def wait_for_status(self, status):
        wait_until(lambda: self.get_health()["status"] == status)

    def wait_for_events(self, event_count):
        wait_until(lambda: self.query_value("SELECT count(*) FROM events") == event_count)

    def query_value(self, query):
        """Run `query` through the monitor, and return the first value of its result."""
        assert self.process.poll() is None, self.stderr
        wait_until(self.get_health)  # once the server responds, the monitor has locked the store
        return remwatch.query(self.store, query)[0][0].as_py()

    def wait_for_exit(self):
        """Wait until the process ends, and return its exit status."""
        return self.process.wait(EXIT_TIMEOUT_SECONDS)

    def stop(self, signal_number=signal.SIGTERM):
        """Send `signal_number`, and assert that the monitor exits cleanly."""
        self.process.send_signal(signal_number)
        assert self.wait_for_exit() == 0, self.stderr
        assert "Traceback" not in self.stderr
