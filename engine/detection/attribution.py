"""Attributes a change to the actors and dyads whose messages contribute most to it."""

from collections import defaultdict
from collections.abc import Sequence
from heapq import nlargest
from operator import itemgetter

from remwatch.engine.detection.base import ActorContribution, DyadContribution
from remwatch.engine.detection.score_residuals import MessageBatch
from remwatch.engine.history.event_history import EventHistory
from remwatch.engine.runtime.arrays import Floats

MAX_CONTRIBUTORS = 5


def rank_contributors(
    history: EventHistory, contributions: Sequence[tuple[MessageBatch, Floats]]
) -> tuple[list[ActorContribution], list[DyadContribution]]:
    """Return the actors and the dyads with the largest positive contributions, in descending order.

    `contributions` pairs batches with the contribution of each message, which is divided equally among its events.
    """
    names = history.actor_index.get_names()
    sender_role, receiver_role = ("sender", "receiver") if history.model.directed else ("actor", "actor")
    by_actor = defaultdict[tuple[str, str], float](float)
    by_dyad = defaultdict[tuple[str, str], float](float)
    for messages, per_message in contributions:
        dyads = history.timeline.events.take(messages.event_indices)["actors"].tolist()
        per_event = (per_message / messages.event_counts).repeat(messages.event_counts).tolist()
        for (sender, receiver), contribution in zip(dyads, per_event, strict=True):
            by_dyad[names[sender], names[receiver]] += contribution
            by_actor[names[sender], sender_role] += contribution
            by_actor[names[receiver], receiver_role] += contribution

    total = sum(by_dyad.values())
    return (
        [ActorContribution(actor, role, share) for (actor, role), share in _compute_top_shares(by_actor, total)],
        [
            DyadContribution(sender, receiver, share)
            for (sender, receiver), share in _compute_top_shares(by_dyad, total)
        ],
    )


def _compute_top_shares[Key](contributions: dict[Key, float], total: float) -> list[tuple[Key, float]]:
    """Return the keys of the largest positive `contributions`, each with its proportion of `total`, at most 1."""
    largest = nlargest(MAX_CONTRIBUTORS, contributions.items(), key=itemgetter(1))
    return [(key, contribution / max(total, contribution)) for key, contribution in largest if contribution > 0]
