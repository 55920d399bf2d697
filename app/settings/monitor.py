"""Settings of the monitor."""

from pathlib import Path
from typing import Literal

from remwatch.settings.alerts import AlertSettings
from remwatch.settings.analyses import MovingSettings
from remwatch.settings.base import define_setting
from remwatch.settings.server import ServingSettings
from remwatch.settings.sinks import SinkSettings
from remwatch.settings.sources import TopicSettings


class WatchSettings(ServingSettings, SinkSettings, AlertSettings, TopicSettings, MovingSettings):
    """The settings of `watch` and `Monitor`."""

    rule: Literal["scan", "plain"] = define_setting(
        "scan",
        None,
        "The rule that raises alerts: 'scan' is the change detector with a false-alarm budget, and 'plain' fires when "
        "the windows' joint Bayes factor falls below 1/10.",
    )
    store: Path | None = define_setting(
        None, "FILE", "The store (a .duckdb file) for the events and the results. Without it, nothing is saved."
    )
    stop_at_end: bool = define_setting(
        False, None, "Exit after the last message that the topic held at the start, or at the end of a served file."
    )
