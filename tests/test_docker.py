"""The Docker files. No Docker engine is needed: Compose validates its file, and the services run as processes."""

import json
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

import remwatch

from broker import Broker, find_free_port
from monitor_process import wait_until
from support import REMWATCH_COMMAND, REPOSITORY_ROOT, skip_or_fail_test


@pytest.fixture(scope="module")
def services():
    """Return the services of the compose file, as Docker Compose resolves them."""
    for compose in (["docker-compose"], ["docker", "compose"]):
        if shutil.which(compose[0]) and not subprocess.run([*compose, "version"], capture_output=True).returncode:
            command = [*compose, "--file", REPOSITORY_ROOT / "docker" / "compose.yaml", "config", "--format", "json"]
            return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["services"]
    return skip_or_fail_test("This test requires Docker Compose 2 or later, but no Docker engine.")


def test_compose_publishes_ports_on_loopback(services):
    published_ports = [port for service in services.values() for port in service.get("ports", ())]
    assert [port["host_ip"] for port in published_ports] == ["127.0.0.1"] * 2


def test_image_user_is_not_root():
    dockerfile = (REPOSITORY_ROOT / "docker" / "Dockerfile").read_text()
    assert re.findall(r"^USER (.*)", dockerfile, re.MULTILINE) == ["10001"]


def test_compose_kafka_version_equals_test_broker_version():
    project = ElementTree.parse(REPOSITORY_ROOT / "tests" / "broker_jars" / "pom.xml")
    broker_version = project.findtext(".//{*}dependency[{*}artifactId='kafka_2.13']/{*}version")
    compose_text = (REPOSITORY_ROOT / "docker" / "compose.yaml").read_text()
    assert re.findall(r"image: apache/kafka:(\S+)", compose_text) == [broker_version]


@pytest.mark.usefixtures("require_broker_tools")
def test_compose_services_run_as_processes_raise_alert(services, tmp_path):
    ports = {port: find_free_port() for port in ("9092", "9093", "19092", "9464")}

    def localize_addresses(text):
        return re.sub(r"(?:[\w.]*):(\d{4,5})\b", lambda address: f"127.0.0.1:{ports[address[1]]}", text)

    def start_service(name):
        return subprocess.Popen([*REMWATCH_COMMAND, *map(localize_addresses, services[name]["command"])], cwd=tmp_path)

    environment = services["kafka"]["environment"]
    settings = {
        name.removeprefix("KAFKA_").lower().replace("_", "."): localize_addresses(value)
        for name, value in environment.items()
    }
    with Broker(tmp_path, ports["19092"], settings) as broker:
        assert start_service("simulator").wait(120) == 0
        with start_service("producer") as producer, broker.open_admin_client() as admin:
            admin.wait_for_topics(["events"], 60_000)
            with start_service("monitor") as monitor:
                try:
                    alerts = wait_until(lambda: remwatch.query(tmp_path / "live.duckdb", "FROM alerts").to_pylist())
                finally:
                    monitor.terminate()
                    producer.terminate()
    assert (monitor.returncode, producer.returncode) == (0, 0)
    assert (alerts[0]["effect"], alerts[0]["direction"]) == ("difference('z')", "down")
