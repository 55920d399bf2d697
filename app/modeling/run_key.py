"""Serialization of the settings and tables that identify a stored run.

A monitor resumes the run with the same key, and derives its incident ids from that key. The texts and the key order in
this module are therefore part of the store format. They are independent of the names of classes and fields.
"""

import hashlib
import math
from collections.abc import Iterable

from remwatch.connectors.parsing.column_mapping import NO_COLUMN
from remwatch.engine.data.actor_table import ActorTable
from remwatch.engine.data.population import DyadTable, Population
from remwatch.modeling.model_inputs import ModelInputs, resolve_risk_set
from remwatch.settings.analyses import ModelSettings

DIGEST_LENGTH = 12

# The source settings in the key of a batch run, in key order. The stream and the model key determine the others.
_SOURCE_SETTINGS = (
    "time",
    "sender",
    "receiver",
    "weight",
    "type",
    "message_id",
    "timezone",
    "time_format",
    "clock_change",
    "decimal_mark",
    "receiver_separator",
    "where",
    "query",
    "table",
    "actor_id",
)


def build_run_key(
    inputs: ModelInputs, network: str, actors: ActorTable | None, population: Population
) -> dict[str, object]:
    """Return all that results depend on, apart from the events, the formula and the stream's table `actors`."""
    settings = inputs.settings
    key: dict[str, object] = {
        "network": network,
        "timezone": settings.timezone,
        "likelihood": settings.likelihood,
        "ties": settings.ties,
        "as_published": settings.as_published,
        "risk_set": resolve_risk_set(inputs, actors),
        "begin": inputs.begin,
        "end": inputs.end,
    }
    optional_settings = {
        "outcome": settings.outcome,
        "hours": settings.hours,
        "cluster": settings.cluster,
        "sums": settings.sums,
        "seed": settings.seed or None,
        "window": settings.memory.window if settings.memory.window < math.inf else None,
        "half_life": settings.memory.half_life if settings.memory.half_life < math.inf else None,
        "weight": NO_COLUMN if settings.weight == NO_COLUMN else None,
        "longest_gap": str(settings.longest_gap) if settings.longest_gap else None,
    }
    key |= {name: value for name, value in optional_settings.items() if value is not None}

    if population.allowed_dyads:
        key["allowed"] = _hash_text(_serialize_allowed_dyads(population))
    if population.dyads:
        key["dyads"] = _hash_text(_serialize_dyad_table(population.dyads))
    if inputs.periods:
        key["observed"] = _hash_text(f"Periods(own={inputs.periods.bounds!r})")
    if inputs.terms_fingerprint:
        key["terms"] = _hash_text(repr(inputs.terms_fingerprint))
    if population.actors and settings.risk_set == "all":
        key["actors"] = hash_actor_table(population.actors)
    return key


def build_source_key(settings: ModelSettings) -> dict[str, object]:
    """Return the non-default `settings` that select and parse the events of a batch run."""
    values = settings.model_dump(include=set(_SOURCE_SETTINGS), exclude_defaults=True)
    return {name: values[name] for name in _SOURCE_SETTINGS if name in values}


def hash_actor_table(actors: ActorTable | None) -> str:
    """Return the digest that represents `actors` in a run key."""
    if actors is None:
        return _hash_text("None")
    intervals = (
        f"Stay(actor={interval.actor!r}, since={interval.since!r}, until={interval.until!r}, "
        f"values={interval.values!r}, mode={interval.mode!r})"
        for interval in actors.intervals
    )
    return _hash_text(f"ActorTable(columns={actors.columns!r}, stays={_serialize_tuple(intervals)})")


def _serialize_allowed_dyads(population: Population) -> str:
    if population.allowed_since is None:
        return repr(population.allowed_dyads)
    return repr((population.allowed_dyads, population.allowed_since))


def _serialize_dyad_table(dyads: DyadTable) -> str:
    rows = (
        f"DyadRow(time={row.time!r}, sender={row.sender!r}, receiver={row.receiver!r}, values={row.values!r})"
        for row in dyads.rows
    )
    return f"DyadTable(columns={dyads.columns!r}, rows={_serialize_tuple(rows)})"


def _serialize_tuple(serialized_items: Iterable[str]) -> str:
    """Join `serialized_items` in Python's tuple syntax."""
    items = list(serialized_items)
    if len(items) == 1:
        return f"({items[0]},)"
    return f"({', '.join(items)})"


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:DIGEST_LENGTH]
