"""The exceptions that users see, and helpers for their messages.

A message names a setting in backticks, as Python spells it: `min_width`, `risk_set='all'` or `undirected=True`. The
command line prints those as options.
"""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """The base class of all errors that remwatch reports to its user. The message names the cause."""


class SettingsError(InputError):
    """A setting has an invalid value, or conflicts with another setting."""


class FormulaError(SettingsError):
    """A model formula cannot be parsed, or names a term that does not apply to the data."""


class DataError(InputError):
    """Events or a covariate table cannot be read, or are inconsistent."""


class EstimationError(InputError):
    """The model cannot be estimated from the events."""


class StoreError(InputError):
    """A store cannot be opened, queried or written."""


class LimitExceededError(InputError):
    """The input exceeds a documented limit, or the memory or disk space that is available."""


class ServiceUnavailableError(InputError):
    """A Kafka broker, a Dask scheduler, an alert sink or a running monitor cannot be reached."""


def format_names(names: Iterable[object], max_count: int = 8) -> str:
    """Quoted names, cut short where there are many."""
    quoted = [repr(name) for name in names]
    more = f" and {len(quoted) - max_count:,} more" if len(quoted) > max_count else ""
    return ", ".join(quoted[:max_count]) + more


def suggest_name(name: str, known_names: Iterable[str]) -> str:
    """A sentence that offers the closest known word, or else all of them."""
    words = list(known_names)
    close = get_close_matches(name, words, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Known: {format_names(words, max_count=30) or 'none'}."
