"""Importance sampling of dyads for each spell, which favours dyads with high rates.

Uniform draws would almost all be dyads without history. Half of the draws are therefore pairs that have had an event,
and the others are two actors that are not such a pair. Both come from a past event. That is either a uniform one, which
favours active actors, or one at a log-uniform lag that must be their latest, which favours recent activity. An actor
can also be drawn uniformly. If dyads can have a history without an event, some draws are left to the state store, which
lists those dyads. A rejected draw counts as a draw. Random numbers depend on the spell's index, not on the batches.
"""

import math
from typing import NamedTuple

import numpy as np

from remwatch.engine.model.opcodes import RECEIVER, SENDER
from remwatch.engine.runtime.arrays import Floats, Ints, Records, ensure_capacity
from remwatch.engine.runtime.jit import kernel, subroutine, to_int64
from remwatch.engine.state.dtypes import EVENT, PROBE, SET_ACTOR_CLASSES
from remwatch.engine.state.hash_table import (
    EMPTY_KEY,
    GOLDEN_RATIO_BITS,
    compute_capacity,
    encode_dyad,
    find_slot,
    mix_hash,
    rehash_dyads,
)

MAX_LAG_EVENTS = 1 << 24  # Older events are not drawn.
# A spell of mean length gets DRAW_BUDGET / (its index + 1) draws, within the `DrawLimits`.
DRAW_BUDGET = 2_000_000
MAX_RELATIVE_SPELL_LENGTH = 20_000  # the cap on spell length / mean spell length when scaling the draw count
RECENT_EVENT_PROBABILITY = 0.3  # that a draw from the events uses a log-uniform lag
UNIFORM_ACTOR_PROBABILITY = 0.3

# The events of an unordered pair or of an actor. `last_event` counts from 1, and only pairs have a `key`.
_ACTIVITY = np.dtype([("key", "i8"), ("last_event", "i8"), ("event_count", "i8")])
_COUNTERS = np.dtype([("event_count", "i8"), ("actor_count", "i8"), ("pair_count", "i8"), ("seed", "i8")])

# Values in place of the lag that a draw's last event must have
_ANY_LAG = 0
_REJECTED = -1


class DrawLimits(NamedTuple):
    """The limits on the number of draws per spell."""

    min_draws: int  # for a spell of mean length
    max_draws: int
    open_spell_relative_length: float  # the assumed ratio of the open spell's length to the mean length


class ImportanceSampler:
    """Draw dyads for consecutive spells, from the events before each spell.

    Args:
        seed: The seed of the random numbers.
        limits: The limits on the number of draws.
        actor_count: The number of actors before the first step.
        scales_with_spell_length: Whether a long spell gets more draws, because it has more weight.
        history_draw_probability: The probability that a draw is left to the state store.
    """

    def __init__(
        self,
        seed: int,
        limits: DrawLimits,
        actor_count: int,
        scales_with_spell_length: bool,
        history_draw_probability: float,
    ) -> None:
        self.history_draw_probability = history_draw_probability
        self._scales_with_spell_length = scales_with_spell_length
        self._limits = limits
        self._first_time = math.nan
        self._last_time = math.nan
        self._counters = np.zeros(1, _COUNTERS)
        self._counters["actor_count"] = actor_count
        self._counters["seed"] = seed
        self._pair_activity = np.zeros(2, _ACTIVITY)  # a hash table
        self._actor_activity = np.zeros(0, _ACTIVITY)
        self._event_actors = np.zeros((2, 0), np.int32)  # (role, event): a ring buffer of the last events

    def draw_probes(self, steps: Records, first_spell: int, actor_count: int) -> tuple[Records, Ints]:
        """Draw dyads for the spells that `steps` end, from the index `first_spell` on, and for the open spell.

        Return the PROBE records, with each spell's events before its draws, and each spell's number of draws. A weight
        is 1 / the probability of the dyad, given that the draw is not a history draw.
        """
        counters = self._counters[0]
        draw_counts = self._compute_draw_counts(steps["time"][steps["ends_spell"]], first_spell)
        max_pair_count = counters["pair_count"] + len(steps)
        if len(self._pair_activity) < 2 * max_pair_count:
            pair_activity = np.zeros(compute_capacity(max_pair_count), _ACTIVITY)
            rehash_dyads(self._pair_activity, pair_activity)
            self._pair_activity = pair_activity
        self._actor_activity = ensure_capacity(self._actor_activity, actor_count)
        max_event_count = min(counters["event_count"] + len(steps), MAX_LAG_EVENTS)
        self._event_actors = ensure_capacity(self._event_actors, max_event_count)
        probes = np.zeros(draw_counts.sum() + len(steps), PROBE)
        probe_count = _draw_probes(
            self._counters,
            self._pair_activity,
            self._actor_activity,
            self._event_actors,
            steps,
            first_spell,
            draw_counts,
            self.history_draw_probability,
            probes,
        )
        return probes[:probe_count], draw_counts

    @np.errstate(all="ignore")
    def _compute_draw_counts(self, end_times: Floats, first_spell: int) -> Ints:
        """Return the number of draws for each spell that ends at `end_times`, and for the open spell."""
        spells = first_spell + np.arange(len(end_times) + 1)
        draw_counts = np.clip(DRAW_BUDGET // (spells + 1), self._limits.min_draws, self._limits.max_draws)
        if not self._scales_with_spell_length or len(end_times) == 0:
            return draw_counts
        if first_spell == 0:
            self._first_time = end_times[0]
        lengths = np.diff(end_times, prepend=self._last_time)
        self._last_time = end_times[-1]
        relative_lengths = lengths / (end_times - self._first_time) * spells[:-1]
        relative_lengths = np.nan_to_num(relative_lengths, nan=self._limits.open_spell_relative_length)
        relative_lengths = np.append(relative_lengths, self._limits.open_spell_relative_length)
        return np.asarray(draw_counts * np.clip(relative_lengths, 1, MAX_RELATIVE_SPELL_LENGTH), np.int64)


@kernel
def _draw_probes(
    counter_array: Records,
    pairs: Records,
    actors: Records,
    event_actors: Records,
    steps: Records,
    first_spell: int,
    draw_counts: Ints,
    history_draw_probability: float,
    probes: Records,
) -> int:
    """Write the probes of each spell to `probes`, record the `steps`, and return the number of probes.

    Args:
        counter_array: (1,) _COUNTERS.
        pairs: The _ACTIVITY hash table of unordered pairs.
        actors: (actor,) _ACTIVITY.
        event_actors: (role, event) ring buffer.
        steps: (step,) STEP. The first one ends a spell.
        first_spell: The index of that spell.
        draw_counts: (spell,) including the open spell.
        history_draw_probability: The probability that a draw is left to the state store.
        probes: Zeroed PROBE records, with capacity for all draws and events.
    """
    counters = counter_array[0]
    probe_count = 0
    first_step = 0
    spell = 0
    while True:
        log_max_lag = math.log(min(counters.event_count, MAX_LAG_EVENTS) + 1.0)
        random_state = mix_hash(mix_hash(np.uint64(first_spell + spell + 1)) + np.uint64(counters.seed))
        stop_step = min(first_step + 1, len(steps))
        while stop_step < len(steps) and not steps[stop_step].ends_spell:
            stop_step += 1

        for step in steps[first_step:stop_step]:
            if step.action == EVENT:
                sender = to_int64(step.sender)
                receiver = to_int64(step.receiver)
                pair = _find_pair(pairs, sender, receiver)
                probe = probes[probe_count]
                probe.step = first_step
                probe.sender = sender
                probe.receiver = receiver
                probe.is_event = True
                probe.weight = 1 / _get_dyad_probability(counters, log_max_lag, pair, actors[sender], actors[receiver])
                probe_count += 1

        draw_count = draw_counts[spell] if counters.actor_count > 0 else 0
        for _ in range(draw_count):
            random_state, variate = _draw_uniform(random_state)
            probe = probes[probe_count]
            if variate < history_draw_probability:
                probe.step = first_step
                probe.weight = variate / history_draw_probability
                probe.is_history_draw = True
                probe_count += 1
                continue
            is_pair_draw = variate < (1 + history_draw_probability) / 2
            uniform_probability = 0.0 if is_pair_draw else UNIFORM_ACTOR_PROBABILITY
            random_state, sender, receiver, lag = _draw_actor(
                random_state, counters, event_actors, log_max_lag, uniform_probability
            )
            if not is_pair_draw:
                if not _has_required_lag(counters, actors[sender], lag):
                    continue
                random_state, receiver, _, receiver_lag = _draw_actor(
                    random_state, counters, event_actors, log_max_lag, uniform_probability
                )
                if not _has_required_lag(counters, actors[receiver], receiver_lag):
                    continue
            if sender == receiver:
                continue
            pair = _find_pair(pairs, sender, receiver)
            is_accepted = _has_required_lag(counters, pair, lag) if is_pair_draw else pair["event_count"] == 0
            if is_accepted:
                probe.step = first_step
                probe.sender = sender
                probe.receiver = receiver
                probe.weight = 1 / _get_dyad_probability(counters, log_max_lag, pair, actors[sender], actors[receiver])
                probe_count += 1

        if first_step == len(steps):
            return probe_count
        for step in steps[first_step:stop_step]:
            _record_step(counters, pairs, actors, event_actors, step)
        first_step = stop_step
        spell += 1


@subroutine
def _draw_uniform(random_state: np.uint64) -> tuple[np.uint64, float]:
    """Return the next random state, and a uniform variate in [0, 1)."""
    random_state = random_state + np.uint64(GOLDEN_RATIO_BITS)
    return random_state, float(mix_hash(mix_hash(random_state)) >> np.uint64(11)) * 2.0**-53


@subroutine
def _draw_actor(
    random_state: np.uint64, counters: np.void, event_actors: Records, log_max_lag: float, uniform_probability: float
) -> tuple[np.uint64, int, int, int]:
    """Draw an actor: uniformly with `uniform_probability`, and otherwise from a past event.

    Return the next random state, the actor, the other actor of that event, and the lag in events that the last event
    must have for the draw to be accepted, which can also be _ANY_LAG or _REJECTED.
    """
    random_state, method_variate = _draw_uniform(random_state)
    random_state, index_variate = _draw_uniform(random_state)
    random_state, role_variate = _draw_uniform(random_state)
    if method_variate < uniform_probability:
        return random_state, to_int64(index_variate * counters["actor_count"]), 0, _ANY_LAG
    max_lag = min(to_int64(counters["event_count"]), MAX_LAG_EVENTS)
    if max_lag == 0:
        return random_state, 0, 0, _REJECTED
    if method_variate < uniform_probability + (1 - uniform_probability) * RECENT_EVENT_PROBABILITY:
        lag = min(to_int64(math.exp(index_variate * log_max_lag)), max_lag)
        required_lag = lag
    else:
        lag = 1 + to_int64(index_variate * max_lag)
        required_lag = _ANY_LAG
    event = (counters["event_count"] - lag) % MAX_LAG_EVENTS
    role = RECEIVER if role_variate < 0.5 else SENDER
    return random_state, to_int64(event_actors[role, event]), to_int64(event_actors[1 - role, event]), required_lag


@subroutine
def _find_pair(pairs: Records, first_actor: int, second_actor: int) -> np.void:
    """Return the entry of the unordered pair in the hash table `pairs`, which is empty if it has had no event."""
    key = encode_dyad(min(first_actor, second_actor), max(first_actor, second_actor))
    pair: np.void = pairs[find_slot(pairs, key)]
    return pair


@subroutine
def _has_required_lag(counters: np.void, activity: np.void, required_lag: int) -> bool:
    last_event_lag = counters["event_count"] + 1 - activity["last_event"]
    return required_lag in (_ANY_LAG, last_event_lag)


@subroutine
def _get_event_draw_probability(counters: np.void, log_max_lag: float, activity: np.void) -> float:
    """Return the probability that a draw from the events gives the actor, or one direction of the pair, `activity`."""
    if activity["event_count"] == 0:
        return 0.0
    max_lag = min(counters["event_count"], MAX_LAG_EVENTS)
    lag_probability = math.log1p(1 / (counters["event_count"] + 1 - activity["last_event"])) / log_max_lag
    by_recency = RECENT_EVENT_PROBABILITY * lag_probability
    by_frequency = (1 - RECENT_EVENT_PROBABILITY) * activity["event_count"] / max_lag
    return float(by_recency + by_frequency) / 2


@subroutine
def _get_dyad_probability(
    counters: np.void, log_max_lag: float, pair: np.void, sender: np.void, receiver: np.void
) -> float:
    """Return the probability that a draw gives the dyad with the activities `pair`, `sender` and `receiver`."""
    if pair["event_count"] > 0:
        return _get_event_draw_probability(counters, log_max_lag, pair) / 2
    uniform_part = UNIFORM_ACTOR_PROBABILITY / counters["actor_count"]
    event_weight = 1 - UNIFORM_ACTOR_PROBABILITY
    sender_probability = uniform_part + event_weight * _get_event_draw_probability(counters, log_max_lag, sender)
    receiver_probability = uniform_part + event_weight * _get_event_draw_probability(counters, log_max_lag, receiver)
    return float(sender_probability * receiver_probability / 2)


@subroutine
def _record_step(counters: np.void, pairs: Records, actors: Records, event_actors: Records, step: np.void) -> None:
    """Update the number of actors for `step` and, if it is an event, the activities and the ring buffer."""
    sender = to_int64(step["sender"])
    receiver = to_int64(step["receiver"])
    if step["action"] == SET_ACTOR_CLASSES or step["action"] == EVENT:
        counters["actor_count"] = max(counters["actor_count"], sender + 1, receiver + 1)
    if step["action"] != EVENT:
        return

    event = counters["event_count"] % MAX_LAG_EVENTS
    if counters["event_count"] >= MAX_LAG_EVENTS:
        old_sender = to_int64(event_actors[SENDER, event])
        old_receiver = to_int64(event_actors[RECEIVER, event])
        for activity in (_find_pair(pairs, old_sender, old_receiver), actors[old_sender], actors[old_receiver]):
            activity["event_count"] -= 1
    event_actors[SENDER, event] = sender
    event_actors[RECEIVER, event] = receiver
    counters["event_count"] += 1

    pair = _find_pair(pairs, sender, receiver)
    if pair["key"] == EMPTY_KEY:
        pair["key"] = encode_dyad(min(sender, receiver), max(sender, receiver))
        counters["pair_count"] += 1
    for activity in (pair, actors[sender], actors[receiver]):
        activity["event_count"] += 1
        activity["last_event"] = counters["event_count"]
