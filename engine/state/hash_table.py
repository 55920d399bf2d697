"""An open-addressing hash table of dyads, for use in kernels.

A table is an array of records with an int64 field `key`. Its length is a power of two, and it is at most half full.
"""

import numpy as np

from remwatch.engine.runtime.arrays import Records
from remwatch.engine.runtime.jit import inlined, kernel, subroutine, to_int64

EMPTY_KEY = 0  # the key of the self-loop of actor 0, which is never stored
GOLDEN_RATIO_BITS = 0x9E3779B97F4A7C15  # 2^64 divided by the golden ratio
_ACTOR_BITS = 32


def compute_capacity(entry_count: int) -> int:
    """Return the smallest table length that `entry_count` entries fill to less than half."""
    return 1 << int(2 * entry_count).bit_length()


@subroutine
def mix_hash(bits: np.uint64) -> np.uint64:
    """Return a 64-bit hash of `bits`."""
    bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(GOLDEN_RATIO_BITS)
    return bits ^ (bits >> np.uint64(29))


@subroutine
def encode_dyad(sender: int, receiver: int) -> int:
    """Return the key of the dyad with the actor indices `sender` and `receiver`."""
    return (sender << _ACTOR_BITS) | receiver


@inlined
def decode_dyad(key: int) -> tuple[int, int]:
    """Return the sender and the receiver of `key`."""
    return key >> _ACTOR_BITS, key & ((1 << _ACTOR_BITS) - 1)


@inlined
def get_home_slot(table: Records, key: int) -> int:
    """Return the slot of `table` at which the search for `key` starts."""
    return to_int64(mix_hash(np.uint64(key))) & (len(table) - 1)


@subroutine
def find_slot(table: Records, key: int) -> int:
    """Return the slot of `table` that holds `key`, or else the empty slot where it belongs."""
    slot = get_home_slot(table, key)
    mask = len(table) - 1
    while table[slot].key != key and table[slot].key != EMPTY_KEY:
        slot = (slot + 1) & mask
    return slot


@kernel
def rehash_dyads(source: Records, target: Records) -> None:
    """Insert all entries of the table `source` into the empty table `target`."""
    for entry in source:
        if entry.key != EMPTY_KEY:
            target[find_slot(target, entry.key)] = entry
