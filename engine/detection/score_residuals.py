"""Score residuals per message, which are the input of the scan detector.

A message is one sender's events at one timestamp, and counts once however many receivers it has. Its score residual
is its mean statistics minus their expectation given that an event occurs at that time (Cox 1975). Conditioning on the
time leaves the baseline free, so seasonality and gaps do not affect the residuals.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from remwatch.engine.history.timeline import Timeline
from remwatch.engine.inference.likelihood import OrdinalLikelihood, build_spell_weights
from remwatch.engine.inference.penalties import refit_with_ridge
from remwatch.engine.model.opcodes import NONE, SENDER
from remwatch.engine.runtime.arrays import Floats, Ints

# Under the choice likelihood, a message has weight 1 / (1 + n) if its sender sent n of this many preceding messages.
BURST_WINDOW_MESSAGES = 50
NO_RECENT_SENDERS = np.full(BURST_WINDOW_MESSAGES, NONE)


class MessageScores(NamedTuple):
    """The model's predictions and residuals for each message."""

    residuals: Floats  # (messages, terms)
    covariances: Floats  # (messages, terms, terms): of the statistics under the model
    expected_statistics: Floats  # (messages, terms)
    log_total_rates: Floats  # (messages,): of the whole risk set, without the baseline


@dataclass(frozen=True)
class MessageBatch:
    """Consecutive events of a timeline, grouped into messages.

    Attributes:
        event_indices: Shape (events,). The timeline indices of the events.
        starts: Shape (messages,). The position of each message's first event in `event_indices`.
        spell_indices: Shape (messages,).
        senders: Shape (messages,).
        observed: Shape (messages, statistics). The mean statistics of each message's events.
        weights: Shape (messages,). Below 1 for messages in a sender's burst.
    """

    timeline: Timeline
    event_indices: Ints
    starts: Ints
    spell_indices: Ints
    senders: Ints
    observed: Floats
    weights: Floats

    @classmethod
    def from_events(
        cls, timeline: Timeline, event_indices: Ints, recent_senders: Ints = NO_RECENT_SENDERS
    ) -> MessageBatch:
        """Group `event_indices`. `recent_senders` are those of the preceding `BURST_WINDOW_MESSAGES` messages."""
        event_spells = timeline.find_event_spells(event_indices)
        event_senders = timeline.events.take(event_indices)["actors"][:, SENDER]
        starts_spell = np.diff(event_spells, prepend=NONE) != 0
        changes_sender = np.diff(event_senders, prepend=NONE) != 0
        starts = np.flatnonzero(starts_spell | changes_sender)
        event_counts = np.diff(starts, append=len(event_indices))
        observed = np.add.reduceat(timeline.observed.take(event_indices), starts) / event_counts[:, None]
        senders = event_senders[starts].astype(np.int64)

        # The other likelihoods predict the sender, so for them a burst is signal.
        weights = np.ones(len(starts))
        if timeline.model.likelihood == "choice":
            preceding_senders = sliding_window_view(np.append(recent_senders, senders[:-1]), BURST_WINDOW_MESSAGES)
            weights = 1 / (1 + (preceding_senders == senders[:, None]).sum(axis=1))
        return cls(timeline, event_indices, starts, event_spells[starts], senders, observed, weights)

    @property
    def message_count(self) -> int:
        """The number of messages in the batch."""
        return len(self.starts)

    @property
    def event_counts(self) -> Ints:
        """The number of events in each message."""
        return np.diff(self.starts, append=len(self.event_indices))

    @np.errstate(all="ignore")
    def compute_scores(self, coefficients: Floats) -> MessageScores:
        """Score each message at `coefficients`. If its rates overflow, its residuals and covariances are 0."""
        likelihood = self._likelihood
        term_count = len(coefficients)
        strata = likelihood.spells.searchsorted(self.spell_indices)
        moments = likelihood.compute_moments(coefficients)[strata]
        term_centers, offset_centers = np.split(likelihood.centering_offsets[strata], [term_count], axis=1)
        centered_rates = moments[:, 0, 0] / likelihood.spell_weights["weight"][strata]
        log_rates = np.log(centered_rates) + (term_centers * coefficients).sum(axis=1) + offset_centers.sum(axis=1)

        normalized = moments / moments[:, :1, :1]
        is_finite = np.isfinite(normalized).all(axis=(1, 2))
        normalized[~is_finite] = 0.0
        means = normalized[:, 0, 1:]
        residuals = (self.observed[:, :term_count] - term_centers - means) * is_finite[:, None]
        covariances = normalized[:, 1:, 1:] - means[:, :, None] * means[:, None]
        return MessageScores(residuals, covariances, term_centers + means, log_rates)

    def refit_coefficients(self, start: Floats, free_indices: Ints) -> Floats:
        """Return `start` with the coefficients at `free_indices` refitted to these messages, with a weak ridge."""
        likelihood = self._likelihood.subsample_spells() or self._likelihood
        return refit_with_ridge(likelihood, start, free_indices, self.message_count)

    @cached_property
    def _likelihood(self) -> OrdinalLikelihood:
        spell_indices, first_messages = np.unique(self.spell_indices, return_index=True)
        strata = np.arange(len(spell_indices))
        weights = np.add.reduceat(self.weights, first_messages)
        means = np.add.reduceat(self.observed * self.weights[:, None], first_messages) / weights[:, None]
        spell_weights = build_spell_weights(strata, weights)
        return OrdinalLikelihood(
            self.timeline, self.event_indices, spell_indices, spell_weights, means, run_starts=strata
        )
