"""Counts of motifs in an event sequence, for comparing observed sequences with simulated ones."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from copy import copy
from itertools import groupby
from operator import itemgetter

from remwatch.engine.data.events import DIRECTED, TWO_MODE, UNDIRECTED

# (time, sender, receiver) in time order
type EventSequence = Iterable[tuple[float, Hashable, Hashable]]
type _Dyad = tuple[Hashable, Hashable]
type _Adjacency = defaultdict[Hashable, set[Hashable]]


def compute_return_gaps(events: EventSequence) -> list[float]:
    """Return the time since the previous timestamp for each event that reverses an event of that timestamp."""
    gaps = []
    previous_dyads: set[_Dyad] = set()
    previous_time = 0.0
    for time, dyads in _group_by_time(events):
        gaps += [time - previous_time for sender, receiver in dyads if (receiver, sender) in previous_dyads]
        previous_dyads = set(dyads)
        previous_time = time
    return gaps


class MotifCounter:
    """Counts motifs in sequences that continue `earlier_events`, in a network of the type `network`."""

    def __init__(self, network: str, earlier_events: EventSequence) -> None:
        self._network = network
        self._out_neighbors: _Adjacency = defaultdict(set)
        self._in_neighbors: _Adjacency = defaultdict(set)
        self._previous_dyads: set[_Dyad] = set()
        for _, dyads in _group_by_time(earlier_events):
            self._add_dyads(dyads)

    def count_motifs(self, events: EventSequence) -> dict[str, int]:
        """Return the counts in `events`, by the name that reports show. The counter itself is not modified."""
        counter = self._copy()
        counts: Counter[str] = Counter()
        all_dyads: list[_Dyad] = []
        for _, dyads in _group_by_time(events):
            for sender, receiver in dyads:
                for motif, is_match in counter._match_motifs(sender, receiver).items():
                    counts[motif] += is_match
            counter._add_dyads(dyads)
            all_dyads += dyads
        return dict(counts) | self._summarize_activity(all_dyads)

    def _match_motifs(self, sender: Hashable, receiver: Hashable) -> dict[str, bool]:
        """Return, for each motif of the network type, whether an event from `sender` to `receiver` completes it."""
        out_neighbors = self._out_neighbors[sender]
        matches = {
            "events in a new dyad": receiver not in out_neighbors,
            "immediate repeats": (sender, receiver) in self._previous_dyads,
        }
        if self._network == DIRECTED:
            matches["immediate returns"] = (receiver, sender) in self._previous_dyads
            matches["events that answer an earlier one"] = receiver in self._in_neighbors[sender]
        if self._network != TWO_MODE:
            matches["events that close a triad"] = not out_neighbors.isdisjoint(self._in_neighbors[receiver])
        return matches

    def _summarize_activity(self, dyads: Sequence[_Dyad]) -> dict[str, int]:
        """Return the number of distinct actors and dyads in `dyads`, and the event count of the most active ones."""
        senders = [sender for sender, _ in dyads]
        receivers = [receiver for _, receiver in dyads]
        units: dict[str, Sequence[Hashable]]
        if self._network == UNDIRECTED:
            units = {"actor": senders + receivers, "dyad": [frozenset(dyad) for dyad in dyads]}
        else:
            units = {"sender": senders, "receiver": receivers, "dyad": dyads}
        summary = {}
        for unit, occurrences in units.items():
            event_counts = Counter(occurrences)
            summary[f"distinct {unit}s"] = len(event_counts)
            summary[f"events of the busiest {unit}"] = max(event_counts.values())
        return summary

    def _add_dyads(self, dyads: Sequence[_Dyad]) -> None:
        """Record the `dyads` of one timestamp."""
        self._previous_dyads = set(dyads)
        if self._network == UNDIRECTED:
            self._previous_dyads.update((receiver, sender) for sender, receiver in dyads)
        for sender, receiver in self._previous_dyads:
            self._out_neighbors[sender].add(receiver)
            self._in_neighbors[receiver].add(sender)

    def _copy(self) -> MotifCounter:
        counter = copy(self)
        counter._out_neighbors = _copy_adjacency(self._out_neighbors)
        counter._in_neighbors = _copy_adjacency(self._in_neighbors)
        return counter


def _copy_adjacency(adjacency: _Adjacency) -> _Adjacency:
    return defaultdict(set, {actor: neighbors.copy() for actor, neighbors in adjacency.items()})


def _group_by_time(events: EventSequence) -> Iterator[tuple[float, list[_Dyad]]]:
    for time, tied_events in groupby(events, itemgetter(0)):
        yield time, [(sender, receiver) for _, sender, receiver in tied_events]
