"""The registry of alert sinks, and their construction from the settings."""

from pathlib import Path
from pkgutil import resolve_name

from remwatch.connectors.credentials import read_secret
from remwatch.connectors.sinks.base import AlertSink
from remwatch.engine.errors import InputError, SettingsError
from remwatch.settings.sinks import SinkSettings

# Maps a setting to the class of its sinks. A class is given by its import path, so that it is imported only if used.
SINK_CLASSES = {
    "webhook": "remwatch.connectors.sinks.webhook:WebhookSink",
    "alertmanager": "remwatch.connectors.sinks.alertmanager:AlertmanagerSink",
    "alert_topic": "remwatch.connectors.kafka.sink:KafkaSink",
    "apprise": "remwatch.connectors.sinks.apprise_sink:AppriseSink",
}


def create_sinks(settings: SinkSettings, setting_name: str) -> dict[str, AlertSink]:
    """Return a sink for each URL in the field `setting_name` of `settings`, keyed by the URL."""
    sinks: dict[str, AlertSink] = {}
    try:
        for value in getattr(settings, setting_name):
            url = _resolve_url(value)
            sink_class: type[AlertSink] = resolve_name(SINK_CLASSES[setting_name])
            sinks[url] = sink_class(url, dict(settings))
    except InputError as error:
        raise SettingsError(f"`{setting_name}`: {error}") from None
    return sinks


def _resolve_url(value: str) -> str:
    """Return the URL that `value` refers to as env:NAME or file:PATH, or else `value` itself."""
    scheme, _, name = value.partition(":")
    if scheme not in ("env", "file"):
        return value
    path = Path(name) if scheme == "file" else None
    url = read_secret(name, path).strip()
    if not url:
        raise SettingsError(f"{value} is empty or not set.")
    return url
