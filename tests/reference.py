"""The reference implementation, which computes every statistic from its definition for every dyad.

It is slow, and imports nothing from remwatch, so that it is an independent check of the engine.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import combinations, groupby, permutations, product
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import linprog, minimize
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

# Indices into a (sender, receiver) pair
SENDER = 0
RECEIVER = 1


class Event(NamedTuple):
    time: float
    sender: str
    receiver: str
    weight: float = 1.0
    type: str | None = None

    @property
    def dyad(self):
        return self.sender, self.receiver


class Term(NamedTuple):
    """An effect's name and arguments. If `interaction` is another term, this term is the product of the two."""

    name: str
    column: str | None = None
    scaling: str = "none"
    unique: bool = False
    memory: str | None = None
    type: str | None = None
    weighted: bool = True
    interaction: Term | None = None

    @property
    def formula(self):
        """The term in remwatch's formula syntax."""
        arguments = [repr(self.column)] if self.column else []
        for parameter in ("scaling", "unique", "memory", "type", "weighted"):
            value = getattr(self, parameter)
            if value != self._field_defaults[parameter]:
                arguments.append(f"{parameter}={value!r}")
        call = f"{self.name}({', '.join(arguments)})"
        return f"{call}:{self.interaction.formula}" if self.interaction else call


class Spell(NamedTuple):
    """A risk set with constant statistics. It has either a positive `exposure` or at least one event."""

    exposure: float
    statistics: np.ndarray  # shape (dyads, terms)
    observed: np.ndarray  # the statistics of the events' dyads; shape (events, terms)
    dyads: list
    events: list


@dataclass
class Case:
    """A test case: events, a model and its settings.

    In a two-mode network, senders have lowercase names and receivers have uppercase names. An event group is a list of
    events that are predicted from the same history, and `past_groups` is a list of those in time order.

    Attributes:
        events: Tuples of the fields of `Event`, in time order.
        terms: Tuples of the fields of `Term`.
        actors: Each actor's attributes, by name. If None, actors are at risk after their first event.
        changes: (time, actor, new attributes) in time order. The attributes are None if the actor leaves.
        covariates: (time, sender, receiver, value) in time order.
        allowed: The only dyads that can be at risk.
        periods: The observed (begin, end) intervals.
    """

    events: list
    terms: list
    network: str = "directed"
    actors: dict | None = None
    likelihood: str = "interval"
    as_published: bool = False
    ties: str = "together"
    changes: list = field(default_factory=list)
    covariates: list = field(default_factory=list)
    allowed: list | None = None
    joins_by_event: bool = False
    outcome: str | None = None
    periods: list | None = None
    longest_gap: float = math.inf

    @property
    def directed(self):
        return self.network != "undirected"

    @property
    def formula(self):
        return " + ".join(Term(*term).formula for term in self.terms)

    def normalize_dyad(self, sender, receiver):
        """Return the dyad as a pair, which is sorted if the network is undirected."""
        return (sender, receiver) if self.directed else tuple(sorted((sender, receiver)))

    def group_events(self):
        """Return the event groups, after applying the rule for ties."""
        events = [
            Event(time, *self.normalize_dyad(sender, receiver), *other_fields)
            for time, sender, receiver, *other_fields in self.events
        ]
        tied_groups = [list(group) for _, group in groupby(events, lambda event: event.time)]
        if self.ties == "together":
            return [sorted(group) for group in tied_groups]
        if self.ties == "order":
            return [[event] for event in events]

        groups = []
        next_times = [group[0].time for group in tied_groups[1:]] + [math.inf]
        for group, next_time in zip(tied_groups, next_times, strict=True):
            spacing = min(next_time - group[0].time, 1) / len(group)
            groups += [[event._replace(time=event.time + index * spacing)] for index, event in enumerate(group)]
        return groups

    def get_actors_at(self, time, just_before=False):
        """Return the attributes of the actors who are present at `time`, by name."""
        actors = dict(self.actors)
        for _, name, attributes in _select_until(self.changes, time, just_before):
            actors[name] = attributes
        return {name: attributes for name, attributes in actors.items() if attributes}

    def compute_statistics(self, past_groups, time, sender=None, just_before=False):
        """Return the dyads at risk for an event at `time`, and their statistics, of shape (dyads, terms).

        The choice likelihood conditions on `sender`. With `just_before`, changes at exactly `time` do not apply yet.
        """
        seen_actors = {name for group in past_groups for event in group for name in event.dyad}
        actors = self.get_actors_at(time, just_before) if self.actors else dict.fromkeys(seen_actors)
        names = sorted(seen_actors & actors.keys() if self.joins_by_event else actors)
        if self.network == "two-mode":
            senders = [name for name in names if name.islower()]
            receivers = [name for name in names if name.isupper()]
        else:
            senders = receivers = names
        covariates = {
            self.normalize_dyad(*dyad): value for _, *dyad, value in _select_until(self.covariates, time, just_before)
        }
        state = NetworkState(self, past_groups, time, actors, covariates, len(senders), len(receivers))
        dyads = self._list_dyads_at_risk(senders, receivers, sender)
        return dyads, np.array([state.compute_column(Term(*term), dyads) for term in self.terms]).T

    def compute_spells(self, begin=None, end=None):
        """Return the spells from `begin` to `end`, which default to the times of the first and last events."""
        groups = self.group_events()
        times = [group[0].time for group in groups]
        # Without `begin`, the waiting time of the first events is unknown, so the interval likelihood omits them.
        omitted_time = times[0] if begin is None and self.likelihood == "interval" else None
        begin = times[0] if begin is None else begin
        end = times[-1] if end is None else end
        includes_end = end == times[-1]
        event_times = {time for time in times if begin <= time < end or (includes_end and begin <= time == end)}
        event_times.discard(omitted_time)
        change_times = {time for time in self._list_change_times(times) if begin < time < end}

        spells = []
        previous_time = begin
        for time in sorted(event_times | change_times | {end}):
            past_groups = [group for group in groups if group[0].time < time]
            exposure = time - previous_time if self._is_observed((previous_time + time) / 2, past_groups) else 0
            # As published, events at `begin` have an exposure of 1, and the time after the last event has none.
            if self.as_published and time == begin:
                exposure = 1
            elif self.as_published and time > max(event_times, default=begin):
                exposure = 0
            if exposure and self.likelihood == "interval":
                dyads, statistics = self.compute_statistics(past_groups, time, just_before=True)
                spells.append(Spell(exposure, statistics, statistics[:0], dyads, []))

            for group in groups:
                if group[0].time == time and time in event_times:
                    if self._is_observed(time, past_groups):
                        spells += self._build_event_spells(past_groups, group)
                    past_groups = [*past_groups, group]
            previous_time = time
        return spells

    def _list_dyads_at_risk(self, senders, receivers, choosing_sender):
        allowed = {self.normalize_dyad(*dyad) for dyad in self.allowed or ()}
        if self.likelihood == "rate":
            allowed_senders = {sender for sender, _ in allowed}
            return [(sender, None) for sender in senders if not allowed or sender in allowed_senders]

        if self.network == "two-mode":
            dyads = product(senders, receivers)
        elif self.network == "directed":
            dyads = permutations(senders, 2)
        else:
            dyads = combinations(senders, 2)
        dyads = [dyad for dyad in dyads if not allowed or dyad in allowed]
        if self.likelihood == "choice":
            return [dyad for dyad in dyads if dyad[SENDER] == choosing_sender]
        return dyads

    def _list_change_times(self, event_times):
        """Return the times at which the risk set or the statistics may change without an event."""
        times = [time for time, *_ in self.changes + self.covariates]
        times += [time + self.longest_gap for time in event_times]
        times += [bound for period in self.periods or () for bound in period]
        return times

    def _is_observed(self, time, past_groups):
        if past_groups and time > past_groups[-1][0].time + self.longest_gap:
            return False
        return self.periods is None or any(begin <= time < end for begin, end in self.periods)

    def _build_event_spells(self, past_groups, group):
        """Yield the spell of the events in `group`, or one per sender under the choice likelihood."""
        for sender, events in groupby(group, lambda event: event.sender if self.likelihood == "choice" else None):
            dyads, statistics = self.compute_statistics(past_groups, group[0].time, sender)
            if self.likelihood == "rate":
                events = [event._replace(receiver=None) for event in events]
            events = [event for event in events if event.dyad in dyads and self.outcome in (None, event.type)]
            if events:
                rows = [dyads.index(event.dyad) for event in events]
                yield Spell(0, statistics, statistics[rows], dyads, events)


def _select_until(rows, time, just_before):
    """Return the `rows` whose first field is before `time`, or equal to it unless `just_before`."""
    return [row for row in rows if row[0] < time or (row[0] == time and not just_before)]


@dataclass
class NetworkState:
    """Everything that is known about `case` at `time`."""

    case: Case
    past_groups: list
    time: float
    actors: dict
    covariates: dict
    sender_count: int
    receiver_count: int

    @property
    def last_event_time(self):
        return self.past_groups[-1][0].time if self.past_groups else self.time

    @property
    def recency_time(self):
        """The time at which recencies and memory windows are evaluated."""
        if self.case.as_published or self.case.likelihood != "interval":
            return self.time
        return self.last_event_time

    @property
    def decay_time(self):
        """The time at which exponential decay is evaluated."""
        if self.case.as_published or self.case.likelihood == "interval":
            return self.last_event_time
        return self.time

    def compute_column(self, term, dyads):
        """Return the scaled statistic of `term` for each of `dyads`."""
        compute_statistic = getattr(EffectDefinitions(self, term), term.name)
        values = np.array([compute_statistic(*dyad) for dyad in dyads], float)
        if term.scaling == "std":
            values = _standardize(values)
        elif term.scaling == "log":
            values = np.log1p(values)
        if term.interaction:
            values = values * self.compute_column(term.interaction, dyads)
        return values


def _standardize(values):
    """Return z-scores, or zeros if `values` are constant up to rounding."""
    if len(values) == 0 or np.ptp(values) <= 1e-14 * np.abs(values).max():
        return np.zeros_like(values)
    return (values - values.mean()) / values.std(ddof=1)


class EffectDefinitions:
    """One method per effect of the catalog, with the effect's name.

    Each returns the statistic of the dyad from sender `i` to receiver `j`, for the arguments of `term` in `state`.
    """

    def __init__(self, state, term):
        self._state = state
        self._term = term
        groups = [[event for event in group if term.type in (None, event.type)] for group in state.past_groups]
        self._events = [event for group in groups for event in group]
        self._previous_dyads = [event.dyad for event in groups[-1]] if groups else []
        self._last_group_index = {event.dyad: index for index, group in enumerate(groups) for event in group}
        self._active_actors = sorted({name for event in self._events for name in event.dyad})
        self._dyad_counts = self._count_events()
        self._total_count = self._dyad_counts.total()
        # The number of receivers that one sender can choose
        self._partner_count = state.receiver_count if state.case.network == "two-mode" else state.receiver_count - 1

    def _count_events(self):
        counts = Counter()
        for event in self._events:
            weight = self._compute_weight(event)
            if self._term.unique:
                counts[event.dyad] = max(counts[event.dyad], weight)
            else:
                counts[event.dyad] += weight
        return counts

    def _compute_weight(self, event):
        weight = event.weight if self._term.weighted and not self._term.unique else 1
        match (self._term.memory or "full").split(":"):
            case ["window", length]:
                return weight if event.time >= self._state.recency_time - float(length) else 0
            case ["decay", half_life]:
                return weight * 2 ** ((event.time - self._state.decay_time) / float(half_life))
        return weight

    def _get_attribute(self, actor):
        return self._state.actors[actor][self._term.column]

    def _get_count(self, sender, receiver):
        return self._dyad_counts[self._state.case.normalize_dyad(sender, receiver)]

    def _get_degree(self, actor, roles=(SENDER, RECEIVER)):
        return sum(count for dyad, count in self._dyad_counts.items() for role in roles if dyad[role] == actor)

    def _scale_proportion(self, count, total, option_count):
        """Under scaling='prop', return `count / total`, or the uniform `1 / option_count` if `total` is 0."""
        if self._term.scaling != "prop":
            return count
        return count / total if total else 1 / max(option_count, 1)

    def _get_reciprocal_rank(self, dyad, role):
        """Return 1 / the recency rank of `dyad` among the dyads with the same actor in `role`."""
        if dyad not in self._last_group_index:
            return 0
        more_recent_count = sum(
            other[role] == dyad[role] and group_index > self._last_group_index[dyad]
            for other, group_index in self._last_group_index.items()
        )
        return 1 / (1 + more_recent_count)

    def _get_recency(self, matches):
        ages = [self._state.recency_time - event.time for event in self._events if matches(event)]
        return 1 / (min(ages) + 1) if ages else 0

    # Attributes and covariates

    def send(self, i, j):
        return self._get_attribute(i)

    def receive(self, i, j):
        return self._get_attribute(j)

    def same(self, i, j):
        return self._get_attribute(i) == self._get_attribute(j)

    def difference(self, i, j):
        return abs(self._get_attribute(i) - self._get_attribute(j))

    def average(self, i, j):
        return (self._get_attribute(i) + self._get_attribute(j)) / 2

    def minimum(self, i, j):
        return min(self._get_attribute(i), self._get_attribute(j))

    def maximum(self, i, j):
        return max(self._get_attribute(i), self._get_attribute(j))

    def tie(self, i, j):
        return self._state.covariates.get((i, j), 0)

    # Counts

    def inertia(self, i, j):
        return self._scale_proportion(self._get_count(i, j), self._get_degree(i, [SENDER]), self._partner_count)

    def reciprocity(self, i, j):
        return self._scale_proportion(self._get_count(j, i), self._get_degree(i, [RECEIVER]), self._partner_count)

    def outdegree_sender(self, i, j):
        return self._scale_proportion(self._get_degree(i, [SENDER]), self._total_count, self._state.sender_count)

    def indegree_sender(self, i, j):
        return self._scale_proportion(self._get_degree(i, [RECEIVER]), self._total_count, self._state.sender_count)

    def degree_sender(self, i, j):
        return self._scale_proportion(self._get_degree(i), 2 * self._total_count, self._state.sender_count)

    def outdegree_receiver(self, i, j):
        return self._scale_proportion(self._get_degree(j, [SENDER]), self._total_count, self._state.receiver_count)

    def indegree_receiver(self, i, j):
        return self._scale_proportion(self._get_degree(j, [RECEIVER]), self._total_count, self._state.receiver_count)

    def degree_receiver(self, i, j):
        return self._scale_proportion(self._get_degree(j), 2 * self._total_count, self._state.receiver_count)

    def degree_dyad(self, i, j):
        degree_sum = self._get_degree(i) + self._get_degree(j)
        return self._scale_proportion(degree_sum, 2 * self._total_count, self._state.sender_count)

    def degree_min(self, i, j):
        min_degree = min(self._get_degree(i), self._get_degree(j))
        return self._scale_proportion(min_degree, self._total_count, self._state.sender_count)

    def degree_max(self, i, j):
        max_degree = max(self._get_degree(i), self._get_degree(j))
        return self._scale_proportion(max_degree, self._total_count, self._state.sender_count)

    def degree_difference(self, i, j):
        return abs(self._get_degree(i) - self._get_degree(j))

    def transitivity(self, i, j):
        return sum(min(self._get_count(i, h), self._get_count(h, j)) for h in self._active_actors)

    def shared_partners(self, i, j):
        return self.transitivity(i, j)

    def cycle(self, i, j):
        return sum(min(self._get_count(j, h), self._get_count(h, i)) for h in self._active_actors)

    def shared_receivers(self, i, j):
        return sum(min(self._get_count(i, h), self._get_count(j, h)) for h in self._active_actors)

    def shared_senders(self, i, j):
        return sum(min(self._get_count(h, i), self._get_count(h, j)) for h in self._active_actors)

    def four_cycle(self, i, j):
        others = [actor for actor in self._active_actors if actor not in (i, j)]
        return sum(
            min(self._get_count(i, k), self._get_count(h, k), self._get_count(h, j)) for h, k in permutations(others, 2)
        )

    # Participation shifts, after an event from `a` to `b`

    def immediate_return(self, i, j):
        return (j, i) in self._previous_dyads

    def immediate_repeat(self, i, j):
        return (i, j) in self._previous_dyads

    def receiver_moves_on(self, i, j):
        return any(i == b and j != a for a, b in self._previous_dyads)

    def sender_moves_on(self, i, j):
        if self._state.case.directed:
            return any(i == a and j != b for a, b in self._previous_dyads)
        return any(len({a, b, i, j}) == 3 for a, b in self._previous_dyads)

    def outsider_to_sender(self, i, j):
        return any(j == a and i != b for a, b in self._previous_dyads)

    def outsider_to_receiver(self, i, j):
        return any(j == b and i != a for a, b in self._previous_dyads)

    def outsiders(self, i, j):
        return any(len({a, b, i, j}) == 4 for a, b in self._previous_dyads)

    def sender_next(self, i, j):
        return any(i == a for a, _ in self._previous_dyads)

    def receiver_next(self, i, j):
        return any(i == b for _, b in self._previous_dyads)

    def outsider_next(self, i, j):
        return any(i not in dyad for dyad in self._previous_dyads)

    # Recency ranks and recencies

    def rank_sent(self, i, j):
        return self._get_reciprocal_rank((i, j), SENDER)

    def rank_received(self, i, j):
        return self._get_reciprocal_rank((j, i), RECEIVER)

    def recency(self, i, j):
        return self._get_recency(lambda event: event.dyad == (i, j))

    def sender_just_sent(self, i, j):
        return self._get_recency(lambda event: event.sender == i)

    def sender_just_received(self, i, j):
        return self._get_recency(lambda event: event.receiver == i)

    def receiver_just_sent(self, i, j):
        return self._get_recency(lambda event: event.sender == j)

    def receiver_just_received(self, i, j):
        return self._get_recency(lambda event: event.receiver == j)


def _add_intercept(statistics):
    return np.column_stack([np.ones(len(statistics)), statistics])


def evaluate_likelihood(likelihood, spells, parameters):
    """Return the log-likelihood, its gradient and the information matrix (the negative Hessian).

    Under the interval likelihood, `parameters[0]` is the baseline.
    """
    log_likelihood = 0.0
    gradient = np.zeros(len(parameters))
    information = np.zeros((len(parameters), len(parameters)))
    for exposure, statistics, observed, *_ in spells:
        if likelihood == "interval":
            statistics = _add_intercept(statistics)
            observed = _add_intercept(observed)
            expected_counts = exposure * np.exp(statistics @ parameters)
            log_likelihood -= expected_counts.sum()
            information += statistics.T @ (expected_counts[:, None] * statistics)
        elif len(observed) > 0:
            log_total_rate = logsumexp(statistics @ parameters)
            probabilities = np.exp(statistics @ parameters - log_total_rate)
            expected_counts = len(observed) * probabilities
            log_likelihood -= len(observed) * log_total_rate
            centered = statistics - probabilities @ statistics
            information += centered.T @ (expected_counts[:, None] * centered)
        else:
            continue
        log_likelihood += (observed @ parameters).sum()
        gradient += observed.sum(axis=0) - expected_counts @ statistics
    return log_likelihood, gradient, information


def fit_spells(likelihood, spells):
    """Return the maximum likelihood estimates, their covariance matrix and the log-likelihood."""

    def compute_objective(parameters):
        log_likelihood, gradient, _ = evaluate_likelihood(likelihood, spells, parameters)
        return -log_likelihood, -gradient

    def compute_finite_hessian(parameters):
        _, _, information = evaluate_likelihood(likelihood, spells, parameters)
        return np.nan_to_num(information).clip(-1e100, 1e100)

    parameter_count = spells[0].statistics.shape[1]
    if likelihood == "interval":
        parameter_count += 1
    with np.errstate(all="ignore"):
        initial = np.zeros(parameter_count)
        estimates = minimize(compute_objective, initial, jac=True, hess=compute_finite_hessian, method="trust-exact").x
    for _ in range(3):  # Newton steps refine the result beyond SciPy's tolerance
        log_likelihood, gradient, information = evaluate_likelihood(likelihood, spells, estimates)
        estimates = estimates + np.linalg.solve(information, gradient)
    return estimates, np.linalg.inv(information), log_likelihood


def compute_clustered_covariance(likelihood, spells, parameters, cluster_by):
    """Return the sandwich covariance matrix, with scores summed by "sender" or by "message" (a sender and a time)."""
    scores = defaultdict(float)
    clusters_with_events = set()
    expected_since_event = 0.0
    for exposure, statistics, observed, dyads, events in spells:
        if likelihood == "interval":
            statistics = _add_intercept(statistics)
            observed = _add_intercept(observed)
            expected_counts = exposure * np.exp(statistics @ parameters)
        else:
            probabilities = np.exp(statistics @ parameters - logsumexp(statistics @ parameters))
            expected_counts = len(events) * probabilities
            mean = probabilities @ statistics
            statistics = statistics - mean
            observed = observed - mean

        if cluster_by == "sender":
            for (sender, _), expected_count, row in zip(dyads, expected_counts, statistics, strict=True):
                scores[sender] -= expected_count * row
            for event, row in zip(events, observed, strict=True):
                scores[event.sender] += row
                clusters_with_events.add(event.sender)
        else:
            expected_since_event += expected_counts @ statistics
            for event, row in zip(events, observed, strict=True):
                scores[event.time, event.sender] += row - expected_since_event / len(events)
                clusters_with_events.add((event.time, event.sender))
            if events:
                expected_since_event = 0.0

    _, _, information = evaluate_likelihood(likelihood, spells, parameters)
    influence = np.array(list(scores.values())) @ np.linalg.inv(information)
    cluster_count = len(clusters_with_events)
    return influence.T @ influence * cluster_count / (cluster_count - 1)


def has_maximum(likelihood, spells):
    """Return whether the likelihood has a unique finite maximum.

    It has none if, in some direction, no dyad at risk has a higher statistic than the observed events' mean. A linear
    program searches for such a direction.
    """
    if likelihood == "interval":
        observed_mean = np.vstack([spell.observed for spell in spells]).mean(axis=0)
        blocks = [spell.statistics - observed_mean for spell in spells if spell.exposure]
    else:
        blocks = [spell.statistics - spell.observed.mean(axis=0) for spell in spells if len(spell.observed) > 0]
    differences = np.vstack(blocks)
    if np.linalg.matrix_rank(differences, tol=1e-9) < differences.shape[1]:
        return False
    solution = linprog(differences.sum(axis=0), differences, np.zeros(len(differences)), bounds=(-1, 1))
    return solution.fun > -1e-7


def compute_log_bayes_factor(estimates, covariances, event_counts):
    """Return the paper's Equation 12 with an explicit contrast matrix. Each argument has one entry per segment."""
    segment_count, effect_count = np.shape(estimates)
    contrasts = np.kron(np.diff(np.eye(segment_count), axis=0), np.eye(effect_count))
    fractions = [len(contrasts) / (segment_count * event_count) for event_count in event_counts]
    prior_blocks = [covariance / fraction for covariance, fraction in zip(covariances, fractions, strict=True)]
    posterior_covariance = contrasts @ block_diag(*covariances) @ contrasts.T
    prior_covariance = contrasts @ block_diag(*prior_blocks) @ contrasts.T
    origin = np.zeros(len(contrasts))
    log_posterior_density = multivariate_normal.logpdf(origin, contrasts @ np.ravel(estimates), posterior_covariance)
    log_prior_density = multivariate_normal.logpdf(origin, origin, prior_covariance)
    return log_posterior_density - log_prior_density
