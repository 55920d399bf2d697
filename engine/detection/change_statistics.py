"""Test statistics for a change: a score test, adjusted for the stream's overdispersion."""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import numpy as np

from remwatch.engine.detection.base import BASELINE_POSITION
from remwatch.engine.detection.block_statistics import ScoreTest
from remwatch.engine.detection.overdispersion import OverdispersionEstimator
from remwatch.engine.inference.bayes_factor import compute_log_bayes_factors
from remwatch.engine.inference.penalties import build_ridge
from remwatch.engine.runtime.arrays import Flags, Floats

# The threshold is raised by up to MAX_AMBIGUITY_MARGIN until the best effect leads the second by UNAMBIGUOUS_LEAD.
# Both are in units of chi-squared.
MAX_AMBIGUITY_MARGIN = 20.0
UNAMBIGUOUS_LEAD = 8.0


class Alternative(Enum):
    """The alternative hypothesis of a test."""

    JOINT = auto()  # any of the terms changed
    SINGLE = auto()  # one term changed
    RATE = auto()  # one effect changed, which may be the baseline


@dataclass(frozen=True)
class ChangeStatistics:
    """The statistics of `score_test`, given the overdispersion of the terms' scores and of the rate of messages.

    Results have the leading shape of `score_test`. An axis of `effects` is indexed by position in the formula: the
    baseline, and then the terms.
    """

    score_test: ScoreTest
    score_overdispersion: OverdispersionEstimator
    rate_overdispersion: OverdispersionEstimator

    @cached_property
    def score_covariance(self) -> Floats:
        """Shape (..., terms, terms). The covariance of the score, including overdispersion."""
        factor = self.score_test.cholesky_factor
        return factor @ self._whitened_covariance @ factor.mT

    @cached_property
    def z_scores(self) -> Floats:
        """Shape (..., effects). The z statistic of a change in each effect alone."""
        rate_z = self.score_test.log_rate_ratio / self._rate_standard_error
        term_z = self.score_test.score / np.sqrt(self.score_covariance.diagonal(axis1=-2, axis2=-1))
        return np.concatenate([rate_z[..., None], term_z], axis=-1)

    @cached_property
    def coefficient_changes(self) -> Floats:
        """Shape (..., effects). The first-order estimate of a change in each effect alone."""
        nonzero_information = build_ridge(self.score_test.sum_after("information"), 1.0)
        term_changes = self.score_test.score / nonzero_information.diagonal(axis1=-2, axis2=-1)
        return np.concatenate([self.score_test.log_rate_ratio[..., None], term_changes], axis=-1)

    def compute_chi_squared_per_effect(self, include_baseline: bool) -> Floats:
        """Return how well a change in each effect alone explains both the scores and the rate, shape (..., effects).

        A term's coefficient also moves the rate, in proportion to the term's mean statistic. Without
        `include_baseline`, the baseline's value is minus infinity.
        """
        test = self.score_test
        rate_z = self.z_scores[..., [BASELINE_POSITION]]
        rate_scale = test.sum_after("message_count") * self._rate_standard_error
        rate_sensitivities = test.sum_after("statistic_sums") / rate_scale[..., None]
        variances = self.score_covariance.diagonal(axis1=-2, axis2=-1) + rate_sensitivities**2
        term_chi_squared = (test.score + rate_sensitivities * rate_z) ** 2 / variances
        baseline_chi_squared = rate_z**2 if include_baseline else np.full_like(rate_z, -np.inf)
        return np.concatenate([baseline_chi_squared, term_chi_squared], axis=-1)

    def compute_chi_squared(self, alternative: Alternative) -> Floats:
        """Return the test statistic for `alternative`, shape (...)."""
        if alternative is Alternative.RATE:
            return np.asarray(self.compute_chi_squared_per_effect(include_baseline=True).max(axis=-1, initial=0.0))
        if alternative is Alternative.SINGLE:
            return np.asarray((self.z_scores[..., 1:] ** 2).max(axis=-1, initial=0.0))
        whitened = self.score_test.whitened_score
        if self.score_overdispersion.fits_model:
            return np.asarray((whitened * whitened).sum(axis=-1))
        precision_weighted = np.linalg.solve(self._whitened_covariance, whitened[..., None])[..., 0]
        return np.asarray((whitened * precision_weighted).sum(axis=-1))

    def compute_log_bf(self, position: int) -> float:
        """Return the log Bayes factor of the change test on the two ranges of a single score test.

        For the baseline, it tests the rate. For a term, it is the lowest of three tests: the term at `position` alone,
        any one term with the others free, and all terms jointly.
        """
        if position == BASELINE_POSITION:
            return self._convert_to_log_bf(self.z_scores[position] ** 2, effect_count=1)
        precision = np.linalg.inv(self.score_covariance)
        with_others_free = (precision @ self.score_test.score) ** 2 / precision.diagonal()
        with_rate = self.compute_chi_squared_per_effect(include_baseline=False)[position]
        single = np.max([self.z_scores[position] ** 2, with_rate, *with_others_free])
        joint = self.compute_chi_squared(Alternative.JOINT)
        return min(self._convert_to_log_bf(single, effect_count=1), self._convert_to_log_bf(joint, len(precision)))

    def compute_ambiguity_margin(self, is_testable: Flags) -> Floats:
        """Return how much to raise each scan's thresholds because two effects explain the change about equally well.

        The tests and `is_testable` have shape (scans, spans), and the result has shape (scans, 1).
        """
        chi_squared = np.where(is_testable[..., None], self.compute_chi_squared_per_effect(include_baseline=True), 0)
        *_, second_best, best = np.unstack(np.sort(chi_squared.max(axis=1, keepdims=True)), axis=-1)
        return np.asarray(MAX_AMBIGUITY_MARGIN * np.maximum(1 - (best - second_best) / UNAMBIGUOUS_LEAD, 0))

    def _convert_to_log_bf(self, chi_squared: Floats, effect_count: int) -> float:
        """Return the log Bayes factor of two segments whose `effect_count` effects differ by `chi_squared`.

        Each segment's covariance is taken as inversely proportional to its message count, so units cancel.
        """
        test = self.score_test
        message_counts = np.array([test.sum_before("message_count"), test.sum_after("message_count")])
        estimates = np.zeros((2, effect_count))
        estimates[1, 0] = np.sqrt(chi_squared * np.sum(1 / message_counts))
        covariances = np.eye(effect_count) / message_counts[:, None, None]
        return float(compute_log_bayes_factors(estimates, covariances, message_counts))

    @cached_property
    def _whitened_covariance(self) -> Floats:
        return self.score_overdispersion.interpolate_covariances(self.score_test.sum_after("event_count"))

    @cached_property
    def _rate_standard_error(self) -> Floats:
        covariances = self.rate_overdispersion.interpolate_covariances(self.score_test.sum_after("event_count"))
        return np.asarray(self.score_test.rate_standard_error * np.sqrt(covariances[..., 0, 0]))
