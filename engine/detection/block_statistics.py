"""Sufficient statistics of short blocks of events, and score tests between ranges of blocks.

A block stores its log-likelihood as a quadratic around the coefficients at which it was scored. So any range of blocks
can be tested against the range before it without another pass over the events.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from remwatch.engine.detection.score_residuals import MessageBatch
from remwatch.engine.inference.penalties import build_ridge
from remwatch.engine.runtime.arrays import Floats, Ints, Records

# A finite stand-in for log(0), so that sums and differences of log exposures are never NaN.
LOG_OF_ZERO = -1e300
# Relative log exposures are clipped to this range, so that exp neither underflows nor overflows.
MIN_RELATIVE_LOG_EXPOSURE = -700
MAX_RELATIVE_LOG_EXPOSURE = 100
# The ridge of a score test has the information of this many messages.
RIDGE_MESSAGES = 0.1
CHOLESKY_JITTER = 1e-9


def build_block_dtype(term_count: int) -> np.dtype[np.void]:
    """Return the record type of a block for a model with `term_count` terms."""
    vector = (term_count,)
    matrix = (term_count, term_count)
    return np.dtype(
        [
            ("event_count", "i8"),
            ("last_event", "i8"),  # the number of events in the stream up to `end`, including unscored ones
            ("begin", "f8"),
            ("end", "f8"),
            ("message_count", "f8"),
            ("log_exposure", "f8"),  # log of (total rate x time at risk), extrapolated to zero coefficients
            ("volume", "f8"),  # `message_count`, or 0 if no expected number is known
            ("seasonal_exposure", "f8"),  # the expected volume by the weekly seasonality, in weeks
            ("gradient", "f8", vector),  # extrapolated to zero coefficients
            ("squared_residuals", "f8", vector),
            ("mean_statistics", "f8", vector),  # expected, weighted by exposure
            ("information", "f8", matrix),
            ("variance", "f8", matrix),  # of the summed residuals
        ]
    )


@np.errstate(all="ignore")
def score_blocks(messages: MessageBatch, starts: Ints, coefficients: Floats, waiting_times: Floats) -> Records:
    """Score `messages` at `coefficients`, and sum them into blocks that begin at the message positions `starts`.

    `waiting_times` is each message's time at risk since the previous one. The fields that locate a block in the stream
    (`begin`, `end`, `last_event`) and `seasonal_exposure` are left at 0.
    """
    scores = messages.compute_scores(coefficients)
    residuals = scores.residuals
    weights = messages.weights[:, None]
    message_counts = np.diff(starts, append=messages.message_count)

    blocks = np.zeros(len(starts), build_block_dtype(len(coefficients)))
    blocks["event_count"] = np.add.reduceat(messages.event_counts, starts)
    blocks["message_count"] = message_counts
    blocks["volume"] = message_counts
    blocks["information"] = np.add.reduceat(weights[:, :, None] * scores.covariances, starts)
    summed_residuals = np.add.reduceat(weights * residuals, starts)
    blocks["gradient"] = summed_residuals + _multiply_vectors(blocks["information"], coefficients)
    blocks["squared_residuals"] = np.add.reduceat(weights * residuals**2, starts)
    # With this blend of expected and observed squares, a sum's tails are no heavier than a normal's (Delyon 2009).
    variances = (2 * scores.covariances + residuals[:, :, None] * residuals[:, None]) / 3
    blocks["variance"] = np.add.reduceat(weights[:, :, None] ** 2 * variances, starts)

    log_rates = scores.log_total_rates
    expected_statistics = scores.expected_statistics
    if not messages.timeline.model.has_baseline:  # such a model does not predict the rate of messages
        log_rates = np.zeros_like(log_rates)
        expected_statistics = np.zeros_like(expected_statistics)
    log_exposures = log_rates + np.log(waiting_times)
    log_exposures = np.nan_to_num(log_exposures, nan=LOG_OF_ZERO, posinf=LOG_OF_ZERO, neginf=LOG_OF_ZERO)
    block_log_exposures = np.logaddexp.reduceat(log_exposures, starts)
    exposure_fractions = np.exp(log_exposures - block_log_exposures.repeat(message_counts))
    blocks["mean_statistics"] = np.add.reduceat(exposure_fractions[:, None] * expected_statistics, starts)
    blocks["log_exposure"] = block_log_exposures - (blocks["mean_statistics"] * coefficients).sum(axis=1)
    return blocks


def take_last_blocks(blocks: Records, event_count: int) -> Records:
    """Return the shortest suffix of `blocks` that has `event_count` events, or all of them if they have fewer."""
    suffix_event_counts = blocks["event_count"][::-1].cumsum()
    block_count = int(suffix_event_counts.searchsorted(event_count)) + 1
    return blocks[-block_count:]


class PrefixSums:
    """Prefix sums of `blocks` at common `coefficients`, which give the sum over any range of blocks.

    The summed quantities are the block fields `event_count`, `message_count`, `volume`, `information` and `variance`,
    and the following:

    - `score`: the gradient at `coefficients`.
    - `exposure`: the model's exposure at `coefficients`, in units of exp(`log_exposure_unit`).
    - `expected_volume`: `seasonal_exposure` if `uses_seasonality`, otherwise `exposure`.
    - `statistic_sums`: the expected statistics summed over messages; 0 if `uses_seasonality`, since the expected volume
      then does not depend on the coefficients.
    """

    def __init__(self, blocks: Records, coefficients: Floats, uses_seasonality: bool) -> None:
        self.blocks = blocks
        self.coefficients = coefficients
        log_exposures = blocks["log_exposure"] + (blocks["mean_statistics"] * coefficients).sum(axis=1)
        first_exposed_block = np.argmax(log_exposures > LOG_OF_ZERO / 10)
        self.log_exposure_unit = float(log_exposures[first_exposed_block])
        relative_log_exposures = log_exposures - self.log_exposure_unit
        exposures = np.exp(np.clip(relative_log_exposures, MIN_RELATIVE_LOG_EXPOSURE, MAX_RELATIVE_LOG_EXPOSURE))

        values = {name: blocks[name] for name in ("event_count", "message_count", "volume", "information", "variance")}
        values["score"] = blocks["gradient"] - _multiply_vectors(blocks["information"], coefficients)
        values["exposure"] = exposures
        if uses_seasonality:
            values["expected_volume"] = blocks["seasonal_exposure"]
            values["statistic_sums"] = np.zeros_like(blocks["mean_statistics"])
        else:
            values["expected_volume"] = exposures
            values["statistic_sums"] = blocks["mean_statistics"] * blocks["message_count"][:, None]
        self._sums = {name: np.cumulative_sum(value, axis=0, include_initial=True) for name, value in values.items()}

    def sum_range(self, name: str, start: Ints | int, stop: Ints | int) -> Floats:
        """Return the sum of the quantity `name` over the blocks `start:stop`."""
        return np.asarray(self._sums[name][stop] - self._sums[name][start], np.float64)

    def find_start(self, stop: Ints | int, event_count: Ints | int) -> Ints:
        """Return the largest `start` for which the blocks `start:stop` have `event_count` events, or 0 if none."""
        cumulative_events: Ints = self._sums["event_count"]
        return np.maximum(cumulative_events.searchsorted(cumulative_events[stop] - event_count, "right") - 1, 0)


@dataclass(frozen=True)
class ScoreTest:
    """The score test of the blocks `split:stop` ("after") at the estimates from the blocks `start:split` ("before").

    The three index arrays have the same shape, with one test per element. That shape leads the shapes of all results.
    """

    sums: PrefixSums
    start: Ints
    split: Ints
    stop: Ints

    def sum_before(self, name: str) -> Floats:
        """Return the sum of the quantity `name` of `PrefixSums` over the blocks before the split."""
        return self.sums.sum_range(name, self.start, self.split)

    def sum_after(self, name: str) -> Floats:
        """Return the sum of the quantity `name` of `PrefixSums` over the blocks after the split."""
        return self.sums.sum_range(name, self.split, self.stop)

    @cached_property
    def reference_step(self) -> Floats:
        """Shape (..., terms). The Newton step from `sums.coefficients` to the estimates before the split."""
        return _multiply_vectors(self._reference_covariance, self.sum_before("score"))

    @cached_property
    def score(self) -> Floats:
        """Shape (..., terms). The gradient after the split, at the estimates before it."""
        return self.sum_after("score") - _multiply_vectors(self.sum_after("information"), self.reference_step)

    @cached_property
    def cholesky_factor(self) -> Floats:
        """Shape (..., terms, terms). The lower Cholesky factor of the covariance of `score` under the model."""
        sensitivity = self.sum_after("information") @ self._reference_covariance
        reference_error = sensitivity @ (self.sum_before("variance") + self._ridge) @ sensitivity.mT
        covariance = self.sum_after("variance") + reference_error + self._ridge
        return np.asarray(np.linalg.cholesky(covariance + build_ridge(covariance, CHOLESKY_JITTER)), np.float64)

    @cached_property
    def whitened_score(self) -> Floats:
        """Shape (..., terms). `score` transformed to independent standard normal values, if the model holds."""
        return np.asarray(np.linalg.solve(self.cholesky_factor, self.score[..., None])[..., 0])

    @cached_property
    def data_variance_fraction(self) -> Floats:
        """Shape (..., terms). The fraction of each term's variance after the split that is not due to the ridge."""
        data_variance = self.sum_after("variance").diagonal(axis1=-2, axis2=-1)
        ridge_variance = self._ridge.diagonal(axis1=-2, axis2=-1)
        return np.asarray(data_variance / (data_variance + ridge_variance))

    @cached_property
    @np.errstate(all="ignore")
    def log_rate_ratio(self) -> Floats:
        """The log of (observed / expected volume) after the split minus that before it; 0 if either has no volume."""
        rate_after = self.sum_after("volume") / self.sum_after("expected_volume")
        log_ratio = np.log(rate_after * self.sum_before("expected_volume") / self.sum_before("volume"))
        explained_by_terms = (self._mean_statistic_change * self.reference_step).sum(axis=-1)
        return np.nan_to_num(log_ratio - explained_by_terms, posinf=0.0, neginf=0.0)

    @cached_property
    @np.errstate(all="ignore")
    def rate_standard_error(self) -> Floats:
        """The standard error of `log_rate_ratio` under the model."""
        change = self._mean_statistic_change
        coefficient_variance = (change * _multiply_vectors(self._reference_covariance, change)).sum(axis=-1)
        return np.asarray(np.sqrt(1 / self.sum_after("volume") + 1 / self.sum_before("volume") + coefficient_variance))

    @property
    def whitened_rate(self) -> Floats:
        """Shape (..., 1). `log_rate_ratio` as a standard normal value, if the model holds."""
        return (self.log_rate_ratio / self.rate_standard_error)[..., None]

    @cached_property
    def _ridge(self) -> Floats:
        variance = self.sums.sum_range("variance", self.start, self.stop)
        message_count = np.maximum(self.sums.sum_range("message_count", self.start, self.stop), 1)
        return build_ridge(variance, RIDGE_MESSAGES / message_count[..., None])

    @cached_property
    def _reference_covariance(self) -> Floats:
        return np.linalg.inv(self.sum_before("information") + self._ridge)

    @cached_property
    def _mean_statistic_change(self) -> Floats:
        mean_after = self.sum_after("statistic_sums") / np.maximum(self.sum_after("message_count"), 1)[..., None]
        mean_before = self.sum_before("statistic_sums") / np.maximum(self.sum_before("message_count"), 1)[..., None]
        return mean_after - mean_before


def _multiply_vectors(matrices: Floats, vectors: Floats) -> Floats:
    """Multiply `matrices` by `vectors`. Unlike with matmul, rounding does not depend on the number of matrices."""
    return np.asarray((matrices * vectors[..., None, :]).sum(axis=-1))
