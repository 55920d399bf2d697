"""A real Dask scheduler and its workers, each in its own process on loopback."""

import os
import subprocess
import sys

from broker import find_free_port

_LOOPBACK_OPTIONS = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--host", "127.0.0.1"]


class DaskCluster:
    """A cluster whose processes run in `directory`, so that they cannot open a test's files by a relative path."""

    def __init__(self, directory, workers=2):
        self._directory = directory
        self._processes = []
        port = find_free_port()
        self.address = f"tcp://127.0.0.1:{port}"
        self.scheduler = self._start_process("distributed.cli.dask_scheduler", "--port", str(port))
        self.workers = [self.add_worker() for _ in range(workers)]

    def add_worker(self, **environment):
        """Start a worker with the extra variables `environment`, and return its process.

        It has no nanny, so nothing restarts it when it is killed.
        """
        options = ["--no-nanny", "--nthreads", "1", "--memory-limit", "0", "--local-directory", str(self._directory)]
        return self._start_process("distributed.cli.dask_worker", self.address, *options, **environment)

    def _start_process(self, module, *arguments, **environment):
        command = [sys.executable, "-m", module, *arguments, *_LOOPBACK_OPTIONS]
        with (self._directory / "cluster.log").open("a") as log:
            process = subprocess.Popen(command, cwd=self._directory, stderr=log, env=os.environ | environment)
        self._processes.append(process)
        return process

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.wait()
