"""The actor index: it numbers the actors, finds the events outside the risk set, and builds the risk set's steps."""

import math
from bisect import bisect_left
from copy import copy, deepcopy
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from remwatch.engine.data.actor_table import (
    ROLES_BY_MODE,
    ActorInterval,
    ActorTable,
    build_actor_key,
    check_actor_limit,
)
from remwatch.engine.data.events import LACKS_ATTRIBUTE, OUTSIDE_RISK_SET, SELF_EVENT, TWO_MODE
from remwatch.engine.data.population import Population
from remwatch.engine.model.opcodes import NONE, RECEIVER, SENDER
from remwatch.engine.model.specification import Model
from remwatch.engine.runtime.arrays import Flags, Floats, Ints, Records
from remwatch.engine.state.actor_classes import ActorClasses, Profile, build_profiles
from remwatch.engine.state.dtypes import ALLOW_DYAD, PLACEHOLDER_RECEIVER, SET_ACTOR_CLASSES, STEP

EARLIEST_FINITE_TIME = math.nextafter(-math.inf, 0)

# Reasons to exclude an event, by ascending precedence
_REASONS = [None, LACKS_ATTRIBUTE, OUTSIDE_RISK_SET, SELF_EVENT]
_INCLUDED_CODE = _REASONS.index(None)
_LACKS_ATTRIBUTE_CODE = _REASONS.index(LACKS_ATTRIBUTE)
_OUTSIDE_CODE = _REASONS.index(OUTSIDE_RISK_SET)
_SELF_EVENT_CODE = _REASONS.index(SELF_EVENT)

_PLACEHOLDER_KEY = ""  # the key of the only receiver under the rate likelihood
_NO_CLASSES = NONE, NONE


class _ProfileChange(NamedTuple):
    time: float
    key: str
    profile: Profile | None  # None if the actor leaves the risk set


class ActorIndex:
    """Map actors to consecutive indices in order of first appearance, and track which of them are at risk.

    An actor's key is its name. In a two-mode network, `build_actor_key` prefixes the second mode with a space.
    """

    def __init__(self, model: Model, population: Population) -> None:
        self.actor_classes = ActorClasses(model)
        self.index_by_key: dict[str, int] = {}
        self.initial_classes: list[tuple[int, int]] = []  # by actor index; NONE where steps set the classes
        self._model = model
        self._mode_by_role = (1, 2) if model.network == TWO_MODE else (0, 0)
        self._joins_by_event = population.joins_by_event
        self._allowed_dyads: _AllowedDyads | None = None
        if population.allowed_dyads is not None:
            start_times = population.allowed_since or [-math.inf] * len(population.allowed_dyads)
            receiver_mode = self._mode_by_role[RECEIVER]
            pairs = [
                (sender, build_actor_key(receiver, receiver_mode)) for sender, receiver in population.allowed_dyads
            ]
            self._allowed_dyads = _AllowedDyads(dict(zip(pairs, start_times, strict=True)))
        self._pending_allow_steps = np.zeros(0, STEP)  # of the dyads with a start time, in time order
        self._applied_until = -math.inf  # the steps of earlier profile changes have been returned
        self.set_actor_table(population.actors)

    def __deepcopy__(self, memo: dict[int, object]) -> ActorIndex:
        """Copy only the mutable members. Those built from tables are replaced as a whole, and are slow to copy."""
        duplicate = copy(self)
        duplicate.actor_classes = deepcopy(self.actor_classes, memo)
        duplicate.index_by_key = self.index_by_key.copy()
        duplicate.initial_classes = self.initial_classes.copy()
        return duplicate

    def set_actor_table(self, actors: ActorTable | None) -> None:
        """Replace the actor table by `actors`, which must agree with the old one about the time that has passed."""
        intervals = list(actors.intervals) if actors else []
        profiles = build_profiles(self._model, actors) if actors else []
        self._listed_roles = actors.roles if actors else set()
        self._listed_keys = list(dict.fromkeys(interval.key for interval in intervals))
        self._profile_changes = _find_profile_changes(intervals, profiles)

        # These arrays start with a sentinel interval, which belongs to no actor and precedes all others.
        listed_indices = {key: index for index, key in enumerate(self._listed_keys)}
        start_times = np.array([-math.inf, *(interval.since for interval in intervals)])
        self._distinct_start_times = np.unique(start_times)
        self._interval_actors = np.array([NONE, *(listed_indices[interval.key] for interval in intervals)])
        self._interval_sort_keys = self._compute_sort_keys(self._interval_actors, start_times)
        self._interval_end_times = np.array([-math.inf, *(interval.until for interval in intervals)])
        codes = (_LACKS_ATTRIBUTE_CODE if profile is None else _INCLUDED_CODE for profile in profiles)
        self._interval_reason_codes = np.array([_INCLUDED_CODE, *codes])

    def find_exclusion_reasons(self, events: pa.Table) -> pa.Array:
        """Return the reason why fits must exclude each of `events`, or null for an event that is included."""
        keys_by_role = self._get_key_columns(events)
        senders, receivers = keys_by_role
        times = events["time"].to_numpy()
        codes = np.where(pc.equal(senders, receivers).to_numpy(), _SELF_EVENT_CODE, _INCLUDED_CODE)
        for role in self._listed_roles:
            actors = _find_indices(keys_by_role[role], self._listed_keys)
            intervals = self._interval_sort_keys.searchsorted(self._compute_sort_keys(actors, times), "right") - 1
            is_at_risk = (self._interval_actors[intervals] == actors) & (times < self._interval_end_times[intervals])
            codes = np.maximum(codes, np.where(is_at_risk, self._interval_reason_codes[intervals], _OUTSIDE_CODE))
        if self._allowed_dyads:
            is_allowed = self._allowed_dyads.are_allowed(senders, receivers, times)
            if not self._model.directed:
                is_allowed |= self._allowed_dyads.are_allowed(receivers, senders, times)
            codes = np.maximum(codes, np.where(is_allowed, _INCLUDED_CODE, _OUTSIDE_CODE))
        return pa.array(_REASONS).take(codes)

    def build_initial_steps(self) -> Records:
        """Return the steps that set up the risk set before all events. Call it once, before any actor is registered."""
        steps = []
        if self._model.likelihood == "rate":
            placeholder = self._register_key(_PLACEHOLDER_KEY)
            classes = self.actor_classes.classify_profile(None, [RECEIVER])
            steps.append(_build_class_steps([-math.inf], [placeholder], [classes], joins_by_event=False))
        steps.append(self.pop_steps_before(EARLIEST_FINITE_TIME))
        if self._allowed_dyads:
            allow_steps = self._build_allow_steps(self._allowed_dyads)
            has_start_time = allow_steps["time"] > -math.inf
            self._pending_allow_steps = allow_steps[has_start_time]
            allow_steps["time"] = 0.0
            allow_steps["value"] = has_start_time
            steps.append(allow_steps)
        return np.concatenate(steps, dtype=STEP)

    @property
    def next_change_time(self) -> float:
        """The time of the first pending change of an actor or an allowed dyad, or infinity."""
        index = self._count_changes_before(self._applied_until)
        times = [change.time for change in self._profile_changes[index : index + 1]]
        times += self._pending_allow_steps["time"][:1].tolist()
        return min(times, default=math.inf)

    def pop_steps_before(self, until: float) -> Records:
        """Return the pending steps before `until`: those of the actor table, and then those of the allowed dyads."""
        first_change = self._count_changes_before(self._applied_until)
        changes = self._profile_changes[first_change : self._count_changes_before(until)]
        self._applied_until = max(self._applied_until, until)
        times = [change.time for change in changes]
        classes = [_NO_CLASSES if profile is None else self._classify(key, profile) for _, key, profile in changes]
        actors = [self._register_key(change.key) for change in changes]
        actor_steps = _build_class_steps(times, actors, classes, self._joins_by_event)

        due_count = bisect_left(self._pending_allow_steps["time"], until)
        allow_steps = self._pending_allow_steps[:due_count]
        self._pending_allow_steps = self._pending_allow_steps[due_count:]
        return np.concatenate([actor_steps, allow_steps], dtype=STEP)

    def register_actor(self, name: str, role: int) -> int:
        """Return the index of the actor `name` in `role`, assigning the next index if the actor is new."""
        return self._register_key(build_actor_key(name, self._mode_by_role[role]))

    def get_names(self) -> list[str]:
        """Return the actors' names, by actor index."""
        return [key.lstrip() for key in self.index_by_key]

    def encode_actors(self, events: pa.Table) -> tuple[Ints, Ints]:
        """Return the indices of the senders and of the receivers of `events`, registering new actors in event order."""
        senders, receivers = self._get_key_columns(events)
        keys = pa.chunked_array(senders.chunks + receivers.chunks, pa.string()).combine_chunks()
        interleaved_order = np.arange(2 * len(events)).reshape(2, -1).T.ravel()
        encoded = keys.take(interleaved_order).dictionary_encode()
        distinct_indices = np.array([self._register_key(key) for key in encoded.dictionary.to_pylist()], np.int64)
        indices = distinct_indices[encoded.indices.to_numpy()]
        return indices[SENDER::2], indices[RECEIVER::2]

    def _build_allow_steps(self, allowed_dyads: _AllowedDyads) -> Records:
        """Return an ALLOW_DYAD step at the start time of each of `allowed_dyads`, in time order."""
        steps = np.zeros(len(allowed_dyads.pairs), STEP)
        steps["action"] = ALLOW_DYAD
        steps["time"] = allowed_dyads.start_times
        steps["sender"] = [self._register_key(sender) for sender, _ in allowed_dyads.pairs]
        if self._model.likelihood == "rate":
            steps["receiver"] = PLACEHOLDER_RECEIVER
        else:
            steps["receiver"] = [self._register_key(receiver) for _, receiver in allowed_dyads.pairs]
        steps = steps[steps["sender"] != steps["receiver"]]
        sorted_steps: Records = steps[steps["time"].argsort(kind="stable")]
        return sorted_steps

    def _register_key(self, key: str) -> int:
        if key not in self.index_by_key:
            check_actor_limit(len(self.index_by_key) + 1)
            self.index_by_key[key] = len(self.index_by_key)
            has_class_steps = key == _PLACEHOLDER_KEY or self._get_roles(key)[0] in self._listed_roles
            self.initial_classes.append(_NO_CLASSES if has_class_steps else self._classify(key, None))
        return self.index_by_key[key]

    def _get_roles(self, key: str) -> tuple[int, ...]:
        """Return the roles that the actor `key` can have."""
        role = RECEIVER if key.startswith(" ") else SENDER
        return tuple(ROLES_BY_MODE[self._mode_by_role[role]])

    def _classify(self, key: str, profile: Profile | None) -> tuple[int, int]:
        roles = self._get_roles(key)
        if self._model.likelihood == "rate":  # Only the placeholder receives.
            roles = tuple(role for role in roles if role == SENDER)
        return self.actor_classes.classify_profile(profile, roles)

    def _get_key_columns(self, events: pa.Table) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
        """Return the keys of the senders and of the receivers of `events`."""
        receivers = events["receiver"]
        prefix = build_actor_key("", self._mode_by_role[RECEIVER])
        if prefix:
            receivers = pc.binary_join_element_wise(prefix, receivers, "")
        return events["sender"], receivers

    def _count_changes_before(self, time: float) -> int:
        return bisect_left(self._profile_changes, time, key=attrgetter("time"))

    def _compute_sort_keys(self, actors: Ints, times: Floats) -> Ints:
        """Return integers that sort by `actors`, and then by the last interval start at or before `times`."""
        time_ranks = self._distinct_start_times.searchsorted(times, "right") - 1
        return actors * len(self._distinct_start_times) + time_ranks


class _AllowedDyads:
    """A set of pairs of actor keys, each with the time from which it is at risk."""

    def __init__(self, start_times: dict[tuple[str, str], float]) -> None:
        self.pairs = sorted(start_times)
        self.start_times = np.array([start_times[pair] for pair in self.pairs])
        self._keys = list(dict.fromkeys(key for pair in self.pairs for key in pair))
        senders = pa.array([sender for sender, _ in self.pairs], pa.string())
        receivers = pa.array([receiver for _, receiver in self.pairs], pa.string())
        codes = self._encode_pairs(senders, receivers)
        self._code_order = codes.argsort()
        self._sorted_codes = codes[self._code_order]

    def are_allowed(self, senders: pa.ChunkedArray, receivers: pa.ChunkedArray, times: Floats) -> Flags:
        """Return whether each dyad of `senders` and `receivers` is allowed at its entry of `times`."""
        codes = self._encode_pairs(senders, receivers)
        indices = self._sorted_codes.searchsorted(codes).clip(max=len(self._sorted_codes) - 1)
        has_started = self.start_times[self._code_order[indices]] <= times
        return np.asarray((self._sorted_codes[indices] == codes) & has_started)

    def _encode_pairs(self, senders: pa.ChunkedArray, receivers: pa.ChunkedArray) -> Ints:
        return (_find_indices(senders, self._keys) << 32) + _find_indices(receivers, self._keys)


def _find_indices(keys: pa.ChunkedArray, known_keys: list[str]) -> Ints:
    """Return the index in `known_keys` of each of `keys`, or NONE."""
    return np.array(pc.index_in(keys, pa.array(known_keys, pa.string())).fill_null(NONE), np.int64)


def _build_class_steps(
    times: list[float], actors: list[int], classes: list[tuple[int, int]], joins_by_event: bool
) -> Records:
    steps = np.zeros(len(times), STEP)
    steps["action"] = SET_ACTOR_CLASSES
    steps["time"] = times
    steps["sender"] = actors
    steps["value"] = joins_by_event
    steps["actor_classes"] = np.reshape(classes, (-1, 2))
    return steps


def _find_profile_changes(intervals: list[ActorInterval], profiles: list[Profile | None]) -> list[_ProfileChange]:
    """Return the bounds of `intervals` at which an actor's profile changes, sorted by time and key."""
    profile_from: dict[tuple[str, float], Profile | None] = {}
    for interval, profile in zip(intervals, profiles, strict=True):
        profile_from[interval.key, interval.since] = profile
        profile_from[interval.key, interval.until] = None
    changes = []
    current_profiles: dict[str, Profile | None] = {}
    for (key, time), profile in profile_from.items():
        if time < math.inf and profile != current_profiles.get(key):
            changes.append(_ProfileChange(time, key, profile))
        current_profiles[key] = profile
    return sorted(changes, key=attrgetter("time", "key"))
