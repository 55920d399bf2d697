"""Fixtures that all tests share, and the markers that follow from a test's fixtures."""

import shutil
import socket

import pytest

import remwatch

from broker import Broker, check_broker_tools
from browser import launch_chromium
from dask_processes import DaskCluster
from fake_sinks import RecordingHttpServer
from support import REPOSITORY_ROOT, WORKPLACE_MODEL, skip_or_fail_test

MARKER_BY_FIXTURE = {"require_broker_tools": "kafka", "chromium": "browser", "dask_cluster": "dask"}
CHROMIUM_COMMANDS = ("chromium", "chromium-browser", "google-chrome")


@pytest.hookimpl(tryfirst=True)  # before `-m` selects by marker
def pytest_collection_modifyitems(items):
    """Mark each test that depends, directly or through another fixture, on a fixture in `MARKER_BY_FIXTURE`."""
    for item in items:
        for fixture_name, marker_name in MARKER_BY_FIXTURE.items():
            if fixture_name in item.fixturenames:
                item.add_marker(marker_name)


@pytest.fixture(scope="session", autouse=True)
def isolate_state_directory(tmp_path_factory):
    """Keep the snapshot key of the tests out of the user's home directory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def shared():
    """Return the directory of public data and other programs' results, which is outside the repository."""
    directory = REPOSITORY_ROOT.parent / "shared"
    if not directory.is_dir():
        skip_or_fail_test("This test requires the reference data in a directory 'shared' beside the repository.")
    return directory


@pytest.fixture(scope="session")
def workplace(shared):
    """Return the path of the events of the paper's application, and the settings of its model."""
    directory = shared / "data" / "workplace"
    settings = {"model": WORKPLACE_MODEL, "actors": directory / "actors.csv", "undirected": True, "begin": 0}
    return directory / "events.csv", settings


@pytest.fixture(scope="session")
def stepped():
    """Return 9,000 simulated events in which term 2 steps down at event 6,001, and settings to monitor them."""
    simulation = remwatch.simulate("step", events=9000, step_at=6001, step_term=2, step_size=-0.6, seed=2)
    return simulation.events, {"model": simulation.model, "actors": simulation.actors, "width": 3000}


@pytest.fixture
def inbox():
    """Run an HTTP server that records its requests."""
    with RecordingHttpServer() as server:
        yield server


@pytest.fixture
def refusing_address():
    """Return a loopback HOST:PORT that refuses connections. The port is bound, so that no other process takes it."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        host, port = bound_socket.getsockname()
        yield f"{host}:{port}"


@pytest.fixture(scope="session")
def require_broker_tools():
    """Skip the test if a broker cannot run. Tests that start their own `Broker` request this fixture."""
    advice = check_broker_tools()
    if advice:
        skip_or_fail_test(advice)


@pytest.fixture(scope="session")
def broker(require_broker_tools, tmp_path_factory):
    """Run a Kafka broker that all tests of this process share."""
    with Broker(tmp_path_factory.mktemp("kafka")) as running_broker:
        yield running_broker


@pytest.fixture(scope="module")
def chromium():
    """Run a headless Chromium."""
    paths = [path for path in map(shutil.which, CHROMIUM_COMMANDS) if path]
    if not paths:
        skip_or_fail_test("This test requires Chromium on the PATH (apt install chromium).")
    with launch_chromium(paths[0]) as browser:
        yield browser


@pytest.fixture(scope="module")
def dask_cluster(tmp_path_factory):
    """Run a Dask scheduler with two workers."""
    with DaskCluster(tmp_path_factory.mktemp("dask")) as cluster:
        yield cluster
