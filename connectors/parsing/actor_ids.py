"""Normalization of actor ids, so that all spellings of one mail address are one actor."""

from functools import lru_cache
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from remwatch.connectors.parsing.address_lists import MalformedAddressListError, parse_address_list

# Under "auto", an id that is a mail address is its lower-case address. Under "exact", every id stays as written.
IdRule = Literal["auto", "exact"]

DEFAULT_ID_RULE: IdRule = "auto"
ID_CACHE_SIZE = 100_000


def normalize_id(actor_id: str, rule: IdRule) -> str:
    """Return the id that `actor_id` stands for under `rule`.

    >>> normalize_id("Ann <Ann@x.org>", "auto")
    'ann@x.org'
    """
    if rule == "exact" or "@" not in actor_id:
        return actor_id
    return _normalize_address(actor_id)


def normalize_id_column(actor_ids: pa.ChunkedArray, rule: IdRule) -> pa.ChunkedArray:
    """Apply `normalize_id` to the distinct values of `actor_ids`. Nulls stay null."""
    if rule == "exact":
        return actor_ids
    distinct_ids = pc.unique(actor_ids)
    candidates = distinct_ids.filter(pc.match_substring(distinct_ids, "@"))
    normalized = pa.array(map(_normalize_address, candidates.to_pylist()), pa.string())
    if normalized.equals(candidates):
        return actor_ids
    return pc.coalesce(pc.take(normalized, pc.index_in(actor_ids, candidates)), actor_ids)


@lru_cache(maxsize=ID_CACHE_SIZE)
def _normalize_address(actor_id: str) -> str:
    try:
        addresses = parse_address_list(actor_id, separator=";")  # in a single id, a comma belongs to the display name
    except MalformedAddressListError:
        return actor_id
    if addresses is None or len(set(addresses.actor_ids)) > 1:
        return actor_id
    return addresses.actor_ids[0]
