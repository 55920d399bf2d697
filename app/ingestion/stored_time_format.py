"""The default `time_format` of a stream that holds Unix microseconds or nanoseconds as bare numbers."""

from contextlib import suppress
from pathlib import Path

from remwatch.connectors.parsing.numeric_times import BARE_LARGE_NUMBERS, MIN_UNIX_MICROSECONDS
from remwatch.engine.errors import InputError
from remwatch.settings.sources import SourceSettings
from remwatch.sql.database import is_store
from remwatch.sql.remote_store import open_query_runner
from remwatch.sql.time_kinds import has_bare_numbers_from


def with_stored_time_format[Settings: SourceSettings](settings: Settings, *candidates: object) -> Settings:
    """Return `settings`, adjusted so that all times are parsed like those in the stores among `candidates`.

    Stores of format 1 hold Unix microseconds and nanoseconds unscaled. New events, covariate tables and time-valued
    settings for such a stream must stay in the same unit.
    """
    if settings.time_format:
        return settings
    for path in dict.fromkeys(Path(str(candidate)) for candidate in candidates if is_store(candidate)):
        # The command reports a missing or invalid store when it opens the store itself.
        with suppress(InputError), open_query_runner(path) as store:
            if has_bare_numbers_from(store, settings.stream, MIN_UNIX_MICROSECONDS):
                return settings.model_copy(update={"time_format": BARE_LARGE_NUMBERS})
    return settings
