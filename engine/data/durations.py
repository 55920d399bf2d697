"""Parsing of durations ("6h") and of memory specifications ("decay:6h")."""

import math
import re
from datetime import timedelta
from fractions import Fraction
from typing import Any, NamedTuple, Self

SECONDS_PER_UNIT = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
# The smallest false-alarm budget that is accepted as a number of events
MIN_EVENTS_PER_ALARM = 1000

_DURATION_PATTERN = re.compile(
    r"""
    (?P<number>
        \d+/[1-9]\d*                            # a fraction
        | (?:\d+\.?\d*|\.\d+)(?:e[-+]?\d\d?)?   # a decimal number
    )
    [ ]*(?P<unit>[a-z]*)
    """,
    re.VERBOSE,
)


class DurationWithUnit(Fraction):
    """A number of seconds that also keeps its original text, such as "6 h", in `spelling`.

    `Fraction` pickles and copies only a numerator and a denominator, so those methods are overridden.
    """

    text: str

    def __new__(cls, number: str, unit: str) -> Self:
        """Create the duration of `number` times `unit`, in seconds."""
        duration = super().__new__(cls, Fraction(number) * SECONDS_PER_UNIT[unit])
        duration.text = f"{number} {unit}"
        return duration

    def __reduce__(self) -> tuple[type[Self], tuple[str, str]]:
        number, unit = self.text.split()
        return type(self), (number, unit)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: Any) -> Self:
        return self


class Memory(NamedTuple):
    """How long past events count: within a sliding `window`, or with exponential decay. Both are in time units."""

    window: float = math.inf
    half_life: float = math.inf

    @property
    def is_finite(self) -> bool:
        """Whether past events expire or decay."""
        return self.window < math.inf or self.half_life < math.inf


FULL_MEMORY = Memory()


def parse_duration(value: object) -> Fraction:
    """Parse `value` as a non-negative duration, or raise `ValueError`.

    A number with a unit gives a `SpelledDuration` in seconds. A bare number stays in the time unit of the data.
    """
    if isinstance(value, Fraction) and value >= 0:
        return value
    if isinstance(value, timedelta):
        value = value.total_seconds()
    match = _DURATION_PATTERN.fullmatch(str(value).strip().lower())
    if not match or match["unit"] not in ("", *SECONDS_PER_UNIT):
        raise ValueError("write a number in the data's time unit, or one with a unit such as 90s, 30m, 6h or 7d")
    if match["unit"]:
        return DurationWithUnit(match["number"], match["unit"])
    return Fraction(match["number"])


def parse_positive_duration(value: object) -> Fraction:
    """Parse `value` as a positive duration, or raise `ValueError`."""
    duration = parse_duration(value)
    if duration == 0:
        raise ValueError("it must be more than 0")
    return duration


def parse_memory(value: object) -> Memory:
    """Parse `value` as "full", "window:DURATION" or "decay:HALF_LIFE", or raise `ValueError`."""
    match [part.strip() for part in str(value).lower().split(":")]:
        case ["full"]:
            return FULL_MEMORY
        case ["window", length]:
            return Memory(window=float(parse_positive_duration(length)))
        case ["decay", half_life]:
            return Memory(half_life=float(parse_positive_duration(half_life)))
    raise ValueError("write full, a window such as window:7d, or a half-life such as decay:6h")
