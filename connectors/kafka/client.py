"""The connection to a Kafka topic: its address, the credentials, metadata requests and error translation."""

import logging
import os
import re
import ssl
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from kafka import KafkaAdminClient, TopicPartition
from kafka.errors import KafkaError, KafkaTimeoutError, UnknownTopicOrPartitionError, for_code
from kafka.protocol.consumer import OffsetSpec

from remwatch.connectors.credentials import read_secret
from remwatch.connectors.kafka.client_patches import ConnectionErrorRecorder
from remwatch.connectors.kafka.config import DEFAULT_KAFKA_CONFIG, KafkaConfig
from remwatch.engine.errors import ServiceUnavailableError, SettingsError

PASSWORD_VARIABLE = "REMWATCH_KAFKA_PASSWORD"
KEY_PASSWORD_VARIABLE = "REMWATCH_TLS_KEY_PASSWORD"

_BROKER_PATTERN = r"(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::\d{1,5})?"
_TOPIC_URL = re.compile(rf"kafka://(?P<brokers>{_BROKER_PATTERN}(?:,{_BROKER_PATTERN})*)/(?P<name>[A-Za-z0-9._-]+)/?")

_client_logger = logging.getLogger("kafka")


class KafkaConnectionError(ServiceUnavailableError):
    """A request to Kafka failed, and may succeed if it is retried."""


@dataclass(frozen=True)
class SecurityConfig:
    """The TLS and SASL settings of a connection."""

    tls: bool = False
    tls_ca: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    sasl: str | None = None
    user: str | None = None
    password_file: Path | None = None

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> SecurityConfig:
        """Return the TLS and SASL options among `settings`."""
        return cls(**{setting.name: settings[setting.name] for setting in fields(cls)})

    def build_client_config(self) -> dict[str, Any]:
        """Return the keyword arguments that apply these settings to a kafka-python client."""
        protocol = "PLAINTEXT"
        tls_context = None
        if self.tls or self.tls_ca or self.tls_cert or self.tls_key:
            protocol = "SSL"
            tls_context = self._create_tls_context()
        if self.sasl:
            protocol = f"SASL_{protocol}"
        return {"security_protocol": protocol, "ssl_context": tls_context} | self._build_sasl_config()

    def _create_tls_context(self) -> ssl.SSLContext:
        certificate_file = self.tls_cert or self.tls_key
        try:
            context = ssl.create_default_context(cafile=self.tls_ca)
            # Strict mode refuses a CA without the key usage extension, which is what `openssl req -new -x509` makes.
            # The certificate chain and the host name are still verified.
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
            if certificate_file:
                context.load_cert_chain(certificate_file, self.tls_key, os.environ.get(KEY_PASSWORD_VARIABLE, ""))
        except OSError as error:
            files = ", ".join(str(file) for file in (self.tls_ca, self.tls_cert, self.tls_key) if file)
            raise SettingsError(
                f"Cannot use the TLS files {files} (PEM; a key's password goes in {KEY_PASSWORD_VARIABLE}): {error}"
            ) from None
        return context

    def _build_sasl_config(self) -> dict[str, Any]:
        if not (self.sasl or self.user or self.password_file):
            return {}
        password = read_secret(PASSWORD_VARIABLE, self.password_file)
        if not (self.sasl and self.user and password):
            raise SettingsError(
                f"A login needs `sasl`, `user`, and a password in {PASSWORD_VARIABLE} or `password_file`."
            )
        # The client's debug lines contain the password.
        _client_logger.setLevel(max(_client_logger.getEffectiveLevel(), logging.INFO))
        return {"sasl_mechanism": self.sasl.upper(), "sasl_plain_username": self.user, "sasl_plain_password": password}


@dataclass(frozen=True)
class TopicMetadata:
    """The identity and the partitions of a topic."""

    topic_id: str | None  # None on brokers older than Kafka 2.8
    partition_ids: list[int]


@dataclass(frozen=True)
class Topic:
    """A topic, and how to connect to its brokers."""

    brokers: str
    name: str
    security_config: dict[str, Any] = field(repr=False)
    config: KafkaConfig = DEFAULT_KAFKA_CONFIG

    @classmethod
    def from_url(cls, url: str, settings: Mapping[str, Any], config: KafkaConfig = DEFAULT_KAFKA_CONFIG) -> Topic:
        """Return the topic at `url`, with the TLS and SASL options in `settings`."""
        match = _TOPIC_URL.fullmatch(url)
        if not match:
            raise SettingsError("A topic is written kafka://HOST:PORT/TOPIC, with no user or password in it.")
        security_config = SecurityConfig.from_settings(settings).build_client_config()
        return cls(match["brokers"], match["name"], security_config, config)

    def build_client_config(self) -> dict[str, Any]:
        """Return the keyword arguments that all kafka-python clients of this topic share."""
        timeout_ms = round(1000 * self.config.connect_timeout_seconds)
        return {
            "bootstrap_servers": self.brokers,
            "client_id": "remwatch",
            "bootstrap_timeout_ms": timeout_ms,
            "request_timeout_ms": timeout_ms,
            **self.security_config,
        }

    def require_existence(self) -> None:
        """Raise `KafkaConnectionError` unless a broker answers and has this topic."""
        with self.translate_errors(), self.open_admin_client() as admin:
            self.fetch_metadata(admin)

    def open_admin_client(self) -> closing[KafkaAdminClient]:
        """Return a context manager for a new admin client of the topic's brokers."""
        return closing(KafkaAdminClient(**self.build_client_config()))

    def get_partition(self, partition_id: int) -> TopicPartition:
        """Return the key by which kafka-python identifies the partition `partition_id`."""
        return TopicPartition(self.name, partition_id)

    def fetch_metadata(self, admin: KafkaAdminClient) -> TopicMetadata:
        """Return the topic's id and partitions through `admin`. Raise `KafkaConnectionError` if it does not exist."""
        [description] = admin.describe_topics([self.name])
        if description["error_code"] == UnknownTopicOrPartitionError.errno:
            raise KafkaConnectionError(f"The broker at {self.brokers} has no topic {self.name!r}.")
        if description["error_code"]:
            raise for_code(description["error_code"])(self.name)
        topic_id = description.get("topic_id")
        partition_ids = sorted(partition["partition_index"] for partition in description["partitions"])
        return TopicMetadata(str(topic_id) if topic_id else None, partition_ids)

    def fetch_start_offsets(self, admin: KafkaAdminClient, partition_ids: Iterable[int]) -> dict[int, int]:
        """Return the earliest retained offset of each of `partition_ids`."""
        return self._list_offsets(admin, partition_ids, OffsetSpec.EARLIEST, "read_uncommitted")

    def fetch_end_offsets(self, admin: KafkaAdminClient, partition_ids: Iterable[int]) -> dict[int, int]:
        """Return the offset after the last message of each of `partition_ids`."""
        return self._list_offsets(admin, partition_ids, OffsetSpec.LATEST, "read_uncommitted")

    def fetch_stable_offsets(self, admin: KafkaAdminClient, partition_ids: Iterable[int]) -> dict[int, int]:
        """Return the end offset of each of `partition_ids`, or the start of its first open transaction."""
        return self._list_offsets(admin, partition_ids, OffsetSpec.LATEST, "read_committed")

    def _list_offsets(
        self, admin: KafkaAdminClient, partition_ids: Iterable[int], offset_spec: OffsetSpec, isolation_level: str
    ) -> dict[int, int]:
        request = {self.get_partition(partition_id): offset_spec for partition_id in partition_ids}
        response = admin.list_partition_offsets(request, isolation_level)
        return {key.partition: result.offset for key, result in response.items()}

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Turn the client's exceptions into a `KafkaConnectionError` that names the cause."""
        recorder = ConnectionErrorRecorder()
        _client_logger.addHandler(recorder)
        try:
            yield
        except (KafkaError, OSError) as error:
            raise KafkaConnectionError(self._describe_error(error, recorder)) from None
        finally:
            _client_logger.removeHandler(recorder)

    def _describe_error(self, error: Exception, recorder: ConnectionErrorRecorder) -> str:
        if "sasl_mechanism" in self.security_config and recorder.is_login_failure:
            advice = "Check the user, the password and the mechanism, and whether it needs `tls`."
            return f"Kafka at {self.brokers} refused the login. {advice} {recorder.cause}"
        if isinstance(error, KafkaTimeoutError):
            advice = "Check the address, and whether it needs `tls` or `sasl`."
            return f"No Kafka broker answers at {self.brokers}. {advice} {recorder.cause}".strip()
        return f"Kafka at {self.brokers}: {error}"
