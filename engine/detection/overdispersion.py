"""Estimates a stream's overdispersion: the covariance of its whitened scores, which is the identity under the model.

Overdispersion depends on the span, the number of events over which the scores are summed. Short spans have many
independent samples and long ones few, so each span's estimate is shrunk towards that of the next shorter span.
"""

from typing import NamedTuple

import numpy as np

from remwatch.engine.runtime.arrays import Flags, Floats, Ints, Records

ESTIMATED_SPAN_EVENTS: Ints = 64 * 2 ** np.arange(7)
# The time constant with which each span's samples are forgotten.
MEMORY_EVENTS = np.maximum(25_000, 50 * ESTIMATED_SPAN_EVENTS)
# The estimate is usable from this many independent samples of the shortest span on.
MIN_SAMPLE_COUNT = 20
# An alarm is isolated if the previous one was more than this many events earlier.
MIN_ISOLATED_ALARM_GAP_EVENTS = 4096
# A sample's squared Mahalanobis distance is clipped to this multiple of its expectation.
MAX_RELATIVE_SQUARED_DISTANCE = 10.0
# For estimating a variance, overlapping spans are worth this many times as many disjoint ones.
OVERLAP_EFFICIENCY = 1.5

# The model is rejected from this z statistic on. Two secondary tests use limits that differ from it by one.
MISFIT_Z = 3.5
MIN_SAMPLES_FOR_SCALE_TEST = 0.5
MIN_SAMPLES_FOR_SHAPE_TEST = 10

# The following values were calibrated on real streams; see benchmarks/alerts.py.
SCALE_PRIOR_SAMPLES = 6.0
SHAPE_PRIOR_SAMPLES = 15.0
# The prior growth of the variance from one span to the next, relative to the growth between the two spans before.
PRIOR_GROWTH_FACTOR = 1.2
# A variance below the model's is mostly sampling error, and would cause false alarms.
MIN_VARIANCE = 1.0


class _Sample(NamedTuple):
    """The results of the scan after one block."""

    last_event: int
    event_count: int
    whitened: Floats  # (spans, dimension)
    data_variance_fraction: Floats  # (spans, dimension)
    is_valid: Flags  # (spans,)


class OverdispersionEstimator:
    """An online estimate of the covariance of whitened scores with `dimension` entries, for each span.

    Attributes:
        fits_model: Whether the samples are consistent with the model. While they are, the covariance is the identity.
    """

    def __init__(self, dimension: int, tail_exponent: float, model_may_fit: bool = True) -> None:
        """Create an estimator without samples. Without `model_may_fit`, `fits_model` is always false.

        More overdispersed streams have heavier tails, so mean variances are raised to the power 1 + `tail_exponent`.
        """
        span_count = len(ESTIMATED_SPAN_EVENTS)
        self.fits_model = model_may_fit
        self._model_may_fit = model_may_fit
        self._dimension = dimension
        self._tail_exponent = tail_exponent
        self._last_alarm_event = 0
        self._last_ignored_event = 0
        self._pending_samples: list[_Sample] = []
        self._sums_of_squares = np.zeros((span_count, dimension, dimension))
        self._sample_counts = np.zeros(span_count)  # the effective number of independent samples
        self._covariances = np.tile(np.eye(dimension), (span_count, 1, 1))
        self._precisions = self._covariances

    @property
    def has_enough_samples(self) -> bool:
        """Whether at least `MIN_SAMPLE_COUNT` effective samples of the first span have been added."""
        return bool(self._sample_counts[0] >= MIN_SAMPLE_COUNT)

    def interpolate_covariances(self, event_counts: Floats) -> Floats:
        """Return the covariance for spans of `event_counts` events, broadcastable to (..., dimension, dimension)."""
        if self.fits_model:
            return np.eye(self._dimension)
        span_indices = np.arange(len(ESTIMATED_SPAN_EVENTS))
        positions = np.interp(np.log2(np.maximum(event_counts, 1)), np.log2(ESTIMATED_SPAN_EVENTS), span_indices)
        lower_indices = np.floor(positions).astype(np.int64)
        lower = self._covariances[lower_indices]
        upper = self._covariances.take(lower_indices + 1, axis=0, mode="clip")
        upper_weights = (positions % 1)[..., None, None]
        return np.asarray((1 - upper_weights) * lower + upper_weights * upper)

    def record_samples(
        self, blocks: Records, whitened: Floats, data_variance_fractions: Floats, is_valid: Flags
    ) -> None:
        """Queue the results of the scan after each of `blocks`, for `update_estimate`.

        `whitened` and `data_variance_fractions` have shape (blocks, spans, dimension), and `is_valid` (blocks, spans).
        """
        last_events = blocks["last_event"].tolist()
        event_counts = blocks["event_count"].tolist()
        self._pending_samples.extend(
            map(_Sample, last_events, event_counts, whitened, data_variance_fractions, is_valid, strict=True)
        )

    def record_alarm(self, event: int) -> None:
        """Record an alarm at `event`.

        If the model fits, an isolated alarm is a real change, and the samples around it are ignored. Repeated alarms
        indicate overdispersion, so their samples are used.
        """
        if self.fits_model and event > self._last_alarm_event + MIN_ISOLATED_ALARM_GAP_EVENTS:
            self._last_ignored_event = event + MIN_ISOLATED_ALARM_GAP_EVENTS // 2
        self._last_alarm_event = event

    def is_consistent_with_model(self, whitened: Floats) -> bool:
        """Return whether the independent values in `whitened` have a variance that is not clearly above 1."""
        if not self._model_may_fit:
            return False
        z = _convert_chi_squared_to_z(np.asarray(np.mean(whitened**2)), np.array(max(whitened.size, 1)))
        return bool(z < MISFIT_Z - 1)

    def reset_to_model(self) -> None:
        """Replace all processed samples by samples with exactly the model's covariance."""
        self._sums_of_squares = self._sample_counts[:, None, None] * np.eye(self._dimension)
        self.fits_model = True

    def update_estimate(self, last_event: int) -> None:
        """Process the queued samples up to `last_event`, and update the covariances and `fits_model`."""
        samples = [sample for sample in self._pending_samples if sample.last_event <= last_event]
        del self._pending_samples[: len(samples)]
        samples = [sample for sample in samples if sample.last_event > self._last_ignored_event]
        if not samples:
            return
        self._accumulate_samples(samples)
        self.fits_model = self._model_may_fit and self._compute_misfit_z() < MISFIT_Z

        eigenvalues, eigenvectors = np.linalg.eigh(self._estimate_covariances())
        variances = np.maximum(eigenvalues, MIN_VARIANCE)[:, None]
        self._covariances = (eigenvectors * variances) @ eigenvectors.mT
        self._precisions = (eigenvectors / variances) @ eigenvectors.mT

    def _accumulate_samples(self, samples: list[_Sample]) -> None:
        # Subscripts: n is the sample, s the span, and i and j are entries of the whitened score.
        event_counts = np.array([sample.event_count for sample in samples])
        whitened = np.array([sample.whitened for sample in samples])
        data_variance_fractions = np.array([sample.data_variance_fraction for sample in samples])
        is_valid = np.array([sample.is_valid for sample in samples])

        # Consecutive samples overlap, so each counts by the fraction of its span that is new.
        weights = np.where(is_valid, np.minimum(event_counts[:, None] / ESTIMATED_SPAN_EVENTS, 1), 0.0)
        squared_distances = np.einsum("nsi,sij,nsj->ns", whitened, self._precisions, whitened)
        max_squared_distance = MAX_RELATIVE_SQUARED_DISTANCE * self._dimension
        clipped_weights = weights * np.minimum(1, max_squared_distance / np.maximum(squared_distances, 1e-9))
        squares = np.einsum("ns,nsi,nsj->sij", clipped_weights, whitened, whitened)
        # The ridge's part of the variance never shows in the data, so it is added at its nominal value.
        squares += np.einsum("ns,nsi->si", weights, 1 - data_variance_fractions)[..., None] * np.eye(self._dimension)

        decay = np.exp(-event_counts.sum() / MEMORY_EVENTS)
        self._sums_of_squares = decay[:, None, None] * self._sums_of_squares + squares
        self._sample_counts = decay * self._sample_counts + weights.sum(axis=0)

    def _compute_misfit_z(self) -> float:
        """Return the largest z statistic for excess variance at any span, or a wrong shape at the shortest span."""
        dimension = self._dimension
        sample_counts = np.maximum(self._sample_counts, 1e-9)
        covariances = self._sums_of_squares / sample_counts[:, None, None]
        effective_counts = np.maximum(OVERLAP_EFFICIENCY * sample_counts, 1)
        mean_variances = covariances.trace(axis1=1, axis2=2) / dimension
        scale_z = _convert_chi_squared_to_z(mean_variances, effective_counts * dimension)

        shape_z = 0.0
        if dimension > 1 and sample_counts[0] > MIN_SAMPLES_FOR_SHAPE_TEST:
            entry_count = dimension * (dimension + 1) / 2
            chi_squared = effective_counts[0] / 2 * np.sum((covariances[0] - np.eye(dimension)) ** 2)
            shape_z = float(_convert_chi_squared_to_z(chi_squared / entry_count, np.array(entry_count))) - 1
        return float(scale_z[sample_counts > MIN_SAMPLES_FOR_SCALE_TEST].max(initial=shape_z))

    def _estimate_covariances(self) -> Floats:
        """Return the shrunken and tail-inflated covariance of each span, shape (spans, dimension, dimension)."""
        dimension = self._dimension
        shorter_covariance = np.eye(dimension)
        prior_growth = 1.0
        covariances = []
        for span_index, (squares, count) in enumerate(zip(self._sums_of_squares, self._sample_counts, strict=True)):
            # The prior is the shorter span's covariance times `prior_growth`. Its scale is updated before its shape.
            relative_squares = np.linalg.solve(prior_growth * shorter_covariance, squares).trace() / dimension
            scale = (relative_squares + SCALE_PRIOR_SAMPLES) / (count + SCALE_PRIOR_SAMPLES)
            prior_squares = SHAPE_PRIOR_SAMPLES * scale * prior_growth * shorter_covariance
            covariance = (squares + prior_squares) / (count + SHAPE_PRIOR_SAMPLES)

            growth = np.linalg.solve(shorter_covariance, covariance).trace() / dimension
            if span_index > 0 and growth < 1:  # a decrease with the span is mostly sampling error
                covariance = covariance / growth
            if span_index > 1:
                prior_growth = PRIOR_GROWTH_FACTOR * max(1.0, growth)
            shorter_covariance = covariance
            covariances.append(covariance * max(1.0, covariance.trace() / dimension) ** self._tail_exponent)
        return np.array(covariances)


def _convert_chi_squared_to_z(reduced_chi_squared: Floats, degrees_of_freedom: Floats) -> Floats:
    """Convert chi-squared / `degrees_of_freedom` to a standard normal value (Wilson and Hilferty 1931)."""
    deviation = np.cbrt(reduced_chi_squared) - 1 + 2 / (9 * degrees_of_freedom)
    return np.asarray(deviation * np.sqrt(4.5 * degrees_of_freedom))
