"""The function that lists the effects which a formula may use."""

from remwatch.batch.effect_catalog import search_effects
from remwatch.results import Result


def effects(about: str = "") -> Result:
    """List the effects that a formula may use, or only those that mention `about`.

    Args:
        about: Text to find in any column, in any case.

    Returns:
        One row per effect, with its definition, its meaning and its names in remstats, relevent and goldfish.

    Raises:
        SettingsError: If no effect mentions `about`.

    Example:
        >>> import remwatch
        >>> "reciprocity" in remwatch.effects("recipro").table["term"].to_pylist()
        True
    """
    return search_effects(about)
