"""A fast generator of large synthetic streams. Actors mostly write to a few partners in their own group."""

import numpy as np
import pyarrow as pa

PARTNER_COUNT = 12
GROUP_SIZE = 50
HUB_COUNT = 5
RANDOM_RECEIVER_PROBABILITY = 0.02
HUB_PROBABILITY = 0.2
REPLY_PROBABILITY = 0.2


def generate_stream(
    event_count: int, actor_count: int, has_hubs: bool = False, events_per_timestamp: int = 1, seed: int = 0
) -> pa.Table:
    """Generate events that follow no relational event model. With `has_hubs`, five actors receive a fifth of them."""
    random = np.random.default_rng(seed)
    activity = random.lognormal(0, 1, actor_count)
    senders = random.choice(actor_count, event_count, p=activity / activity.sum())

    partner_offsets = random.integers(1, min(GROUP_SIZE, actor_count), (actor_count, PARTNER_COUNT))
    partner_ranks = np.minimum(random.geometric(0.25, event_count), PARTNER_COUNT) - 1
    group_starts = senders // GROUP_SIZE * GROUP_SIZE
    receivers = (group_starts + (senders + partner_offsets[senders, partner_ranks]) % GROUP_SIZE) % actor_count
    has_random_receiver = random.random(event_count) < RANDOM_RECEIVER_PROBABILITY
    receivers = np.where(has_random_receiver, random.integers(actor_count, size=event_count), receivers)
    if has_hubs:
        is_sent_to_hub = random.random(event_count) < HUB_PROBABILITY
        receivers = np.where(is_sent_to_hub, random.integers(HUB_COUNT, size=event_count), receivers)
    receivers = np.where(receivers == senders, (senders + 1) % actor_count, receivers)

    reply_indices = np.flatnonzero(random.random(event_count) < REPLY_PROBABILITY)
    original_indices = np.maximum(reply_indices - random.geometric(0.01, len(reply_indices)), 0)
    senders[reply_indices], receivers[reply_indices] = receivers[original_indices], senders[original_indices]

    times = random.exponential(size=event_count).cumsum()
    first_tied_indices = np.arange(event_count) // events_per_timestamp * events_per_timestamp
    return pa.table({"time": times[first_tied_indices], "sender": senders, "receiver": receivers})
