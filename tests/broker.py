"""A real Apache Kafka broker on loopback, run from its Maven artifacts."""

import json
import re
import shutil
import socket
import struct
import subprocess
import time
import uuid
from contextlib import closing
from pathlib import Path

import trustme
from cryptography.hazmat.primitives import serialization
from filelock import FileLock
from kafka import KafkaAdminClient, KafkaProducer

POM_PATH = Path(__file__).with_name("broker_jars") / "pom.xml"
CLASSPATH_FILE = Path(__file__).parents[1] / "build" / "broker-classpath.txt"
USER = "watcher"
PASSWORD = "correct-horse-battery"
CLUSTER_ID = "remwatchTestCluster00A"
MIN_JAVA_VERSION = 17
START_TIMEOUT_SECONDS = 300
STOP_TIMEOUT_SECONDS = 30
JAVA_COMMAND = [
    "java",
    "-Xmx768m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
]


def check_broker_tools():
    """Return advice on what to install before a broker can run, or None if nothing is missing."""
    if not shutil.which("openssl"):
        return "The Kafka tests need the openssl command (apt install openssl; brew install openssl)."
    if shutil.which("java") and shutil.which("mvn"):
        output = subprocess.run(["java", "-version"], capture_output=True, text=True).stderr
        version = re.search(r'version "(\d+)', output)
        if version and int(version[1]) >= MIN_JAVA_VERSION:
            return None
    install_commands = "apt install default-jdk-headless maven; brew install maven"
    return f"The Kafka tests need Java {MIN_JAVA_VERSION} or later and Maven ({install_commands})."


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def _resolve_classpath():
    """Return the broker's classpath. Maven downloads the artifacts if the POM is newer than the cached classpath."""
    with FileLock(CLASSPATH_FILE.with_suffix(".lock")):  # tests run in several processes
        if not CLASSPATH_FILE.exists() or CLASSPATH_FILE.stat().st_mtime < POM_PATH.stat().st_mtime:
            goal = ["dependency:build-classpath", "-Dmdep.includeScope=runtime", f"-Dmdep.outputFile={CLASSPATH_FILE}"]
            subprocess.run(["mvn", "--quiet", "--batch-mode", "--file", POM_PATH, *goal], check=True)
    return CLASSPATH_FILE.read_text().strip()


def _write_keystore(authority, path):
    """Write a PKCS #8 key and a certificate for 127.0.0.1, signed by `authority`, to `path`, and return `path`."""
    certificate = authority.issue_cert("127.0.0.1")
    key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), password=None)
    key_pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.write_bytes(key_pem + certificate.cert_chain_pems[0].bytes())
    return path


def _create_openssl_certificates(directory):
    """Return a CA certificate made by plain `openssl req -new -x509`, and a keystore for 127.0.0.1 signed by it."""
    (directory / "openssl.ext").write_text("subjectAltName=IP:127.0.0.1\n")
    for arguments in (
        "req -new -x509 -nodes -subj /CN=test-ca -keyout ca.key -out ca.crt",
        "req -new -nodes -subj /CN=broker -keyout leaf.key -out leaf.csr",
        "x509 -req -in leaf.csr -CA ca.crt -CAkey ca.key -set_serial 1 -extfile openssl.ext -out leaf.crt",
    ):
        subprocess.run(["openssl", *arguments.split()], cwd=directory, check=True, capture_output=True)
    keystore = directory / "leaf.pem"
    keystore.write_text((directory / "leaf.key").read_text() + (directory / "leaf.crt").read_text())
    return directory / "ca.crt", keystore


class Broker:
    """A single-node cluster with its files in `directory`, which runs for the duration of a `with` block.

    Without `settings`, it has a plaintext listener at `port` and one more for each combination of TLS and SASL.
    """

    def __init__(self, directory, port=None, settings=None):
        self.port = port or find_free_port()
        self.address = f"127.0.0.1:{self.port}"
        self._data_directory = directory / "data"
        self._properties_path = directory / "server.properties"
        self._log_path = directory / "broker.log"
        self._java_command = [*JAVA_COMMAND, "-cp", _resolve_classpath()]
        settings = (settings or self._build_default_settings(directory)) | {"log.dirs": self._data_directory}
        self._properties_path.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        self._format_storage()

    def _format_storage(self):
        arguments = ["kafka.tools.StorageTool", "format", "-t", CLUSTER_ID, "-c", self._properties_path]
        arguments += ["--add-scram", f"SCRAM-SHA-512=[name={USER},password={PASSWORD}]"]
        result = subprocess.run([*self._java_command, *arguments], capture_output=True, text=True)
        if result.returncode:
            raise RuntimeError(f"Cannot format the broker's storage:\n{result.stdout}{result.stderr}")

    def _build_default_settings(self, directory):
        self.address_by_listener = {
            name: f"127.0.0.1:{find_free_port()}" for name in ("SASL_PLAINTEXT", "SASL_SSL", "SSL", "OPENSSL")
        }
        self.openssl_ca_file, openssl_keystore = _create_openssl_certificates(directory)
        authority = trustme.CA()
        self.ca_file = directory / "authority.pem"
        authority.cert_pem.write_to_path(self.ca_file)
        self.client_certificate = _write_keystore(authority, directory / "client.pem")
        broker_keystore = _write_keystore(authority, directory / "broker.pem")
        listeners = {
            "PLAINTEXT": self.address,
            **self.address_by_listener,
            "CONTROLLER": f"127.0.0.1:{find_free_port()}",
        }
        protocol_by_listener = {"CONTROLLER": "PLAINTEXT", "OPENSSL": "SSL"}
        protocols = (f"{name}:{protocol_by_listener.get(name, name)}" for name in listeners)
        login_modules = {
            "plain": f'plain.PlainLoginModule required user_{USER}="{PASSWORD}"',
            "scram-sha-512": "scram.ScramLoginModule required",
        }
        return {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{listeners['CONTROLLER']}",
            "controller.listener.names": "CONTROLLER",
            "listeners": ",".join(f"{name}://{address}" for name, address in listeners.items()),
            "listener.security.protocol.map": ",".join(protocols),
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
            **{
                f"listener.name.{listener}.{mechanism}.sasl.jaas.config": f"org.apache.kafka.common.security.{module};"
                for listener in ("sasl_plaintext", "sasl_ssl")
                for mechanism, module in login_modules.items()
            },
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": broker_keystore,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.ca_file,
            "ssl.client.auth": "required",  # on the SSL listener only
            "listener.name.openssl.ssl.keystore.location": openssl_keystore,
            "listener.name.openssl.ssl.client.auth": "none",
            "initial.broker.registration.timeout.ms": 1000 * START_TIMEOUT_SECONDS,
            "log.cleaner.backoff.ms": 200,
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
        }

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        command = [*self._java_command, "kafka.Kafka", self._properties_path]
        with self._log_path.open("a") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log)
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.1)
        self.stop()
        raise RuntimeError(f"The broker did not start:\n{self._log_path.read_text()}")

    def stop(self):
        self._process.terminate()
        try:
            self._process.wait(STOP_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def truncate_log(self, topic, end_offset):
        """Drop the messages from `end_offset` on in partition 0 of `topic`, as if a lagging replica became leader.

        The broker must be stopped, and a batch must start at `end_offset`.
        """
        directory = self._data_directory / f"{topic.name}-0"
        [segment] = directory.glob("*.log")
        content = segment.read_bytes()
        header = struct.Struct(">qi")  # a batch's base offset, and its length after this header
        byte_count = 0
        while True:
            base_offset, batch_length = header.unpack_from(content, byte_count)
            if base_offset == end_offset:
                break
            byte_count += header.size + batch_length
        segment.write_bytes(content[:byte_count])
        for pattern in ("*index", "*.snapshot"):  # the broker rebuilds them
            for file in directory.glob(pattern):
                file.unlink()

    def open_admin_client(self):
        return closing(KafkaAdminClient(bootstrap_servers=self.address))

    def create_topic(self, partitions=1, name=None, **settings):
        name = name or f"events-{uuid.uuid4().hex[:8]}"
        with self.open_admin_client() as admin:
            admin.create_topics({name: {"num_partitions": partitions, "replication_factor": 1, **settings}})
            admin.wait_for_topics([name])
        return Topic(self, name, partitions)


class Topic:
    """A topic on `broker`, with `partitions` partitions."""

    def __init__(self, broker, name, partitions):
        self.broker = broker
        self.name = name
        self.partitions = partitions
        self.url = f"kafka://{broker.address}/{name}"

    def open_producer(self, **config):
        config = {"linger_ms": 20, "batch_size": 1 << 14} | config
        return closing(KafkaProducer(bootstrap_servers=self.broker.address, **config))

    def send(self, messages, partition=None, **config):
        """Send `messages` to `partition`, or round-robin to all partitions, with the producer options `config`."""
        with self.open_producer(**config) as producer:
            for index, message in enumerate(messages):
                target_partition = index % self.partitions if partition is None else partition
                producer.send(self.name, encode_payload(message), key=b"key", partition=target_partition)
            producer.flush()


def encode_payload(message):
    """Encode a (time, sender, receiver) tuple or a dict as JSON. Return bytes or None unchanged."""
    if isinstance(message, tuple):
        message = dict(zip(("time", "sender", "receiver"), message, strict=True))
    return json.dumps(message).encode() if isinstance(message, dict) else message
