"""Settings for reading events from files, stores and Kafka topics."""

from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, PlainValidator

from remwatch.settings.base import Duration, PositiveDuration, Settings, define_setting


def _parse_timezone(value: object) -> str:
    try:
        return ZoneInfo(str(value)).key
    except ValueError, KeyError, OSError:
        raise ValueError("expected a time zone name such as Europe/Paris") from None


def _convert_to_lower_case(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


_IGNORE_CASE = BeforeValidator(_convert_to_lower_case)


def _define_column_setting(role: str, example_names: str) -> Any:
    return define_setting(
        None,
        "COLUMN",
        f"The column or message field with each event's {role}. A column is a name, or a position from 1.",
        default_text=f"a common name such as {example_names}",
    )


class SourceSettings(Settings):
    """The columns and formats of the events, the filters on them, and the actor table."""

    time: str | None = _define_column_setting("time", "time or timestamp")
    sender: str | None = _define_column_setting("sender", "sender or from")
    receiver: str | None = _define_column_setting("receiver", "receiver or to")
    weight: str | None = define_setting(
        None,
        "COLUMN",
        "The column with each event's weight in the statistics, or 'none' to count every event once.",
        default_text="the column weight, if there is one",
    )
    type: str | None = define_setting(
        None,
        "COLUMN",
        "The column with each event's type, or 'none' to ignore types.",
        default_text="the column type, if there is one",
    )
    message_id: str | None = define_setting(
        None, "COLUMN", "The column with message ids, for deduplication: one event is kept per id and receiver."
    )
    timezone: Annotated[str, PlainValidator(_parse_timezone)] = define_setting(
        "UTC", "ZONE", "The time zone of timestamps without an offset, and of hours and weekdays."
    )
    time_format: str | None = define_setting(
        None,
        "FORMAT",
        "The format of the timestamps: a strptime pattern such as '%d/%m/%Y %H:%M', 'number' or 'spreadsheet'.",
        default_text="inferred",
    )
    clock_change: Annotated[Literal["earlier", "later"] | None, _IGNORE_CASE] = define_setting(
        None,
        None,
        "Whether a local time that a daylight saving change repeats or skips means the 'earlier' or the 'later' "
        "instant. Without it, such a time is an error.",
    )
    decimal_mark: Annotated[Literal["comma", "point"] | None, _IGNORE_CASE] = define_setting(
        None,
        None,
        "The decimal mark, 'comma' or 'point'. It resolves numbers such as 1,234, and allows thousands separators.",
        default_text="inferred",
    )
    receiver_separator: str | None = define_setting(
        None,
        "TEXT",
        "The separator between several receivers in one value, or 'none' to disable splitting.",
        default_text="inferred",
    )
    ids: Annotated[Literal["auto", "exact"] | None, _IGNORE_CASE] = define_setting(
        None,
        None,
        "How actor ids are normalized: 'auto' reduces a mail address to its lower-case address, and 'exact' keeps "
        "ids as written.",
        default_text="the stream's stored rule, or else auto",
    )
    where: str | None = define_setting(
        None, "SQL", "Read only the events that satisfy this SQL condition, such as \"type = 'call'\"."
    )
    query: str | None = define_setting(
        None, "SQL", "Read the events from this SELECT statement, in which an event file is the table events."
    )
    table: str | None = define_setting(
        None,
        "NAME",
        "The table of a DuckDB file, or the sheet of a workbook, that contains the events.",
        default_text="events, or the only one",
    )
    actors: Any = define_setting(
        None, "FILE", "The actor table, with an id and attributes for each actor. All its actors are at risk."
    )
    actor_id: str | None = define_setting(
        None,
        "COLUMN",
        "The id column of the actor table.",
        default_text="a common name such as actor or id, or else the first column",
    )
    undirected: bool = define_setting(False, None, "Treat the events as undirected.")
    two_mode: bool = define_setting(
        False, None, "Treat senders and receivers as two separate sets of nodes, such as users and topics."
    )
    stream: str | None = define_setting(None, "NAME", "The name of the stream to read from a store or write to it.")


class IngestionSettings(SourceSettings):
    """The settings of commands that can split their source into several streams."""

    key: str | None = define_setting(
        None, "FIELD", "Split the events into one stream for each value of this column or message field."
    )


class KafkaSettings(IngestionSettings):
    """The encryption and the authentication of Kafka connections."""

    tls: bool = define_setting(False, None, "Connect to Kafka over TLS. `tls_ca`, `tls_cert` and `tls_key` imply it.")
    tls_ca: Path | None = define_setting(
        None, "FILE", "A PEM file with the certificate authority that signed the Kafka brokers' certificates."
    )
    tls_cert: Path | None = define_setting(None, "FILE", "A PEM file with the client certificate for Kafka.")
    tls_key: Path | None = define_setting(
        None, "FILE", "The private key of `tls_cert`. Its password is read from REMWATCH_TLS_KEY_PASSWORD."
    )
    sasl: Annotated[Literal["plain", "scram-sha-256", "scram-sha-512"] | None, _IGNORE_CASE] = define_setting(
        None,
        None,
        "The SASL mechanism for authenticating to Kafka: 'plain', 'scram-sha-256' or 'scram-sha-512'. It requires "
        "`user` and a password.",
    )
    user: str | None = define_setting(None, "NAME", "The user name for SASL authentication to Kafka.")
    password_file: Path | None = define_setting(
        None,
        "FILE",
        "A file that contains the password for SASL authentication to Kafka.",
        default_text="the environment variable REMWATCH_KAFKA_PASSWORD",
    )


class TopicSettings(KafkaSettings):
    """The settings for consuming a Kafka topic."""

    lateness: Duration | None = define_setting(
        None,
        "DURATION",
        "How far out of time order a live event may arrive before it counts as late.",
        default_text="10s if times are dates, or else 0",
    )
    silence: PositiveDuration = define_setting(
        "60s", "DURATION", "Report a topic as silent after this long without an event."
    )
    group: str | None = define_setting(
        None,
        "NAME",
        "The Kafka consumer group to which offsets are committed, so that other tools can show the lag.",
        default_text="remwatch-STORE",
    )
    accept_loss: bool = define_setting(
        False, None, "Continue if Kafka has deleted unread messages or truncated a partition's log."
    )


class LoadSettings(TopicSettings):
    """The settings of `load`."""

    store: Path = define_setting(
        ..., "FILE", "The store (a .duckdb file) to add the events to. It is created if it does not exist."
    )


class ReplaySettings(KafkaSettings):
    """The settings of `replay`."""

    speed: Annotated[float, Field(gt=0)] | None = define_setting(
        None, "X", "Produce this many units of event time per second. For dates, 1 is real time."
    )
    rate: Annotated[float, Field(gt=0)] | None = define_setting(
        None, "N", "Produce this many events per second.", default_text="no limit"
    )
    create: Annotated[int, Field(ge=1)] | None = define_setting(
        None, "N", "Create the topic with this number of partitions, if it does not exist."
    )
