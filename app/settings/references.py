"""References to settings in errors, log lines and notes, such as `min_width` or `risk_set='all'`.

Python users read them as they are. The command line rewrites them as options, and HTML pages show them as code.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from remwatch.settings.analyses import AnalysisSettings, CheckSettings, StatsSettings, TestSettings, WindowSettings
from remwatch.settings.monitor import WatchSettings
from remwatch.settings.simulation import SimulationSettings, SimulationStudySettings
from remwatch.settings.sources import LoadSettings, ReplaySettings

_COMMAND_SETTINGS = (
    AnalysisSettings,
    CheckSettings,
    LoadSettings,
    ReplaySettings,
    SimulationSettings,
    SimulationStudySettings,
    StatsSettings,
    TestSettings,
    WatchSettings,
    WindowSettings,
)
SETTING_NAMES = frozenset(name for settings in _COMMAND_SETTINGS for name in settings.model_fields)

_STRING_LITERAL = r"""(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")"""
# Messages quote users' data with repr(). A quotation mark next to a word is an apostrophe.
_QUOTED_DATA = rf"(?<![\w`)]){_STRING_LITERAL}(?!\w)"
_REFERENCE = rf"`(?P<name>[a-z_]+)(?:=(?P<value>{_STRING_LITERAL}|[\w.+-]+))?`"
_QUOTED_DATA_OR_REFERENCE = re.compile(f"{_QUOTED_DATA}|{_REFERENCE}")


@dataclass(frozen=True)
class SettingReference:
    """A reference to a setting.

    Attributes:
        text: The reference as it is written, with its backticks.
        name: The setting's Python keyword.
        value: The Python literal after the equals sign, if there is one.
    """

    text: str
    name: str
    value: str | None


def split_at_references(message: str) -> Iterator[str | SettingReference]:
    """Yield the references in `message` and the text between them, in order. Quoted data is never a reference."""
    position = 0
    for match in _QUOTED_DATA_OR_REFERENCE.finditer(message):
        if match["name"] in SETTING_NAMES:
            yield message[position : match.start()]
            yield SettingReference(match[0], match["name"], match["value"])
            position = match.end()
    yield message[position:]
