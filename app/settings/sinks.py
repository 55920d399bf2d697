"""The settings of alert sinks."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PlainValidator

from remwatch.settings.base import Settings, as_list, define_setting


def _parse_urls(value: object) -> tuple[str, ...]:
    """Return the distinct URLs in `value`. The sinks validate them, since a pydantic error would quote a secret."""
    return tuple(dict.fromkeys(map(str, as_list(value))))


Urls = Annotated[tuple[str, ...], PlainValidator(_parse_urls)]


def _define_sink_setting(description: str) -> Any:
    """Return the field of a repeatable URL setting. It is left out of `repr`, since a URL may contain a secret."""
    indirection = "Give env:NAME or file:PATH to read the URL from a variable or a file."
    return Field((), title="URL", description=f"{description} {indirection}", repr=False)


class SinkSettings(Settings):
    """Where alerts are sent. Each field of type `Urls` has an entry in `SINK_CLASSES`."""

    webhook: Urls = _define_sink_setting("Post alerts to this URL as signed webhooks.")
    alertmanager: Urls = _define_sink_setting("Send alerts to the Prometheus Alertmanager at this URL.")
    alert_topic: Urls = _define_sink_setting("Produce alerts to the Kafka topic kafka://HOST:PORT/TOPIC.")
    apprise: Urls = _define_sink_setting("Send alerts by chat, e-mail or pager to this Apprise URL (slack://...).")
    webhook_secret_file: Path | None = define_setting(
        None,
        "FILE",
        "A file that contains the secret for signing webhooks.",
        default_text="the environment variable REMWATCH_WEBHOOK_SECRET",
    )
    deliver_history: bool = define_setting(
        False, None, "Also deliver the alerts from a replayed file or store, and from a topic's existing messages."
    )
