"""The sequential scan: after each block, each span of recent events is tested against the events before it."""

from typing import NamedTuple

import numpy as np

from remwatch.engine.detection.base import BASELINE_POSITION
from remwatch.engine.detection.block_statistics import PrefixSums, ScoreTest, build_block_dtype, take_last_blocks
from remwatch.engine.detection.change_statistics import Alternative, ChangeStatistics
from remwatch.engine.detection.overdispersion import ESTIMATED_SPAN_EVENTS, OverdispersionEstimator
from remwatch.engine.detection.score_residuals import MessageBatch
from remwatch.engine.detection.thresholds import SCAN_SPAN_EVENTS, Thresholds, compute_thresholds
from remwatch.engine.inference.penalties import build_ridge
from remwatch.engine.runtime.arrays import Flags, Floats, Ints, Records

# The reference of a test is the range of events before its span.
MIN_REFERENCE_EVENTS = 768
MAX_REFERENCE_EVENTS = 8192
MAX_SPAN_EVENTS = int(SCAN_SPAN_EVENTS.max())
# See `OverdispersionEstimator`. The rate has the heavier tails, because of holidays and deadlines.
SCORE_TAIL_EXPONENT = 0.1
RATE_TAIL_EXPONENT = 0.35
# An overdispersed stream keeps drifting after its start and after an incident. Its statistics are multiplied by this
# factor for the following `MAX_REFERENCE_EVENTS` events.
TRANSIENT_DISCOUNT = 0.7
# An overdispersed rate raises an alarm only if it more than doubles or halves.
MIN_OVERDISPERSED_LOG_RATE_RATIO = np.log(2)
COEFFICIENT_UPDATE_RIDGE = 1e-3


class ScanResult(NamedTuple):
    """The outcome of scanning some blocks."""

    alarm: Alternative | None  # the test that exceeded its threshold by most, after the last processed block
    processed_block_count: int


class Scan:
    """The state of the scan: the blocks since the last change, the coefficients, and the stream's overdispersion."""

    def __init__(self, term_count: int, model_may_fit: bool = True) -> None:
        self.score_overdispersion = OverdispersionEstimator(max(term_count, 1), SCORE_TAIL_EXPONENT, model_may_fit)
        self.rate_overdispersion = OverdispersionEstimator(1, RATE_TAIL_EXPONENT)
        self._term_count = term_count
        self._coefficients = np.zeros(term_count)
        self._blocks = np.zeros(0, build_block_dtype(term_count))
        self._uses_seasonality = False
        self._earliest_onset_event = 0

    @property
    def coefficients(self) -> Floats:
        """The coefficients at which to score the next blocks."""
        return self._coefficients

    @property
    def blocks(self) -> Records:
        """The retained blocks since the last change, oldest first."""
        return self._blocks

    def enable_seasonality(self) -> None:
        """Compare the rate of messages with the blocks' seasonal exposure, instead of the model's exposure."""
        self._uses_seasonality = True

    def process_blocks(
        self, blocks: Records, events_per_false_alarm: float, first_armed_event: int, tests_rate: bool
    ) -> ScanResult:
        """Append `blocks` and scan after each, up to and including the first that raises an alarm.

        Blocks that end before `first_armed_event` raise none. The rate of messages is tested only with `tests_rate`.
        """
        # All scans are computed at once, in arrays with shape (new blocks, spans).
        previous_count = len(self._blocks)
        self._blocks = np.concatenate([self._blocks, blocks])
        sums = self._build_prefix_sums(self._blocks)
        stops = np.arange(previous_count + 1, len(self._blocks) + 1)[:, None].repeat(len(SCAN_SPAN_EVENTS), axis=1)
        statistics = self._build_statistics(sums, sums.find_start(stops, SCAN_SPAN_EVENTS), stops)
        score_test = statistics.score_test
        is_testable = self._flag_possible_onsets(score_test)
        required_volume = np.minimum(score_test.sum_before("message_count"), MIN_REFERENCE_EVENTS)
        has_rate_reference = is_testable & (score_test.sum_before("volume") >= required_volume)

        fits_model = self.score_overdispersion.fits_model
        thresholds = compute_thresholds(events_per_false_alarm, self._term_count, tests_rate, fits_model)
        exceedances = self._compute_exceedances(statistics, thresholds, is_testable, has_rate_reference & tests_rate)
        result = _find_first_alarm(exceedances, is_armed=blocks["last_event"] >= first_armed_event)

        self._record_samples(blocks[: result.processed_block_count], score_test, is_testable, has_rate_reference)
        self._blocks = self._blocks[: previous_count + result.processed_block_count]
        return result

    def estimate_onset(self, alternative: Alternative) -> int:
        """Return the index of the block with which a change of the type `alternative` most likely began."""
        sums = self._build_prefix_sums(self._blocks)
        stop = len(self._blocks)
        splits = np.arange(int(sums.find_start(stop, MAX_SPAN_EVENTS)), stop)
        statistics = self._build_statistics(sums, splits, np.full(len(splits), stop))
        if alternative is Alternative.JOINT and not self.score_overdispersion.fits_model:
            chi_squared = statistics.compute_chi_squared(alternative)
        else:
            chi_squared = statistics.compute_chi_squared_per_effect(alternative is Alternative.RATE).max(axis=-1)
        is_possible = self._flag_possible_onsets(statistics.score_test)
        return int(splits[np.where(is_possible, chi_squared, -np.inf).argmax()])

    def compare_blocks(self, before: Records, after: Records) -> ChangeStatistics:
        """Return the statistics of a single test of the blocks `after` against the blocks `before`."""
        sums = self._build_prefix_sums(np.concatenate([before, after]))
        return self._build_statistics(sums, np.array(len(before)), np.array(len(before) + len(after)))

    def record_alarm(self, event: int) -> None:
        """Record a confirmed alarm at `event`, so that the change is not mistaken for overdispersion."""
        self.score_overdispersion.record_alarm(event)
        self.rate_overdispersion.record_alarm(event)

    def discard_blocks_before(self, block_index: int) -> None:
        """Discard the blocks before `block_index`, so that the later ones become the reference."""
        self._blocks = self._blocks[block_index:]

    def discard_all_blocks(self) -> None:
        """Start again without a reference. The coefficients and the overdispersion are retained."""
        self.discard_blocks_before(len(self._blocks))

    def restore_reference(self, blocks: Records, earliest_onset_event: int) -> None:
        """Replace all blocks by `blocks`, and search only for changes from `earliest_onset_event` on."""
        self._blocks = blocks
        self._earliest_onset_event = earliest_onset_event

    def fit_initial_coefficients(self, messages: MessageBatch) -> None:
        """Refit all coefficients to `messages`, while there are no blocks to update them from."""
        self._coefficients = messages.refit_coefficients(self._coefficients, np.arange(self._term_count))

    def update_estimates(self, last_event: int) -> None:
        """Update the overdispersion from the scans up to `last_event` and the coefficients from the reference.

        Also discards the blocks that no future test needs.
        """
        self.score_overdispersion.update_estimate(last_event)
        self.rate_overdispersion.update_estimate(last_event)
        self._blocks = take_last_blocks(self._blocks, MAX_REFERENCE_EVENTS + MAX_SPAN_EVENTS)

        reference = take_last_blocks(self._blocks, MAX_REFERENCE_EVENTS)
        information = reference["information"].sum(axis=0)
        score = reference["gradient"].sum(axis=0) - information @ self._coefficients
        # If a rare pattern occurs far more often than expected, an undamped Newton step overshoots without bound.
        damping = np.diag(np.maximum(reference["squared_residuals"].sum(axis=0) - 2 * information.diagonal(), 0))
        damped_information = information + damping + build_ridge(information, COEFFICIENT_UPDATE_RIDGE)
        self._coefficients = self._coefficients + np.linalg.solve(damped_information, score)

    def reset_spurious_overdispersion(self) -> None:
        """Reset the overdispersion if adjacent blocks are consistent with the model, since a change then caused it."""
        if self.score_overdispersion.fits_model and self.rate_overdispersion.fits_model:
            return
        splits = np.arange(1, len(self._blocks), 2)
        if not len(splits):
            return
        pair_tests = ScoreTest(self._build_prefix_sums(self._blocks), splits - 1, splits, splits + 1)
        scores_fit = self.score_overdispersion.is_consistent_with_model(pair_tests.whitened_score)
        if scores_fit and self.rate_overdispersion.is_consistent_with_model(pair_tests.whitened_rate):
            self.score_overdispersion.reset_to_model()
            self.rate_overdispersion.reset_to_model()

    def _build_prefix_sums(self, blocks: Records) -> PrefixSums:
        return PrefixSums(blocks, self._coefficients, self._uses_seasonality)

    def _build_statistics(self, sums: PrefixSums, splits: Ints, stops: Ints) -> ChangeStatistics:
        score_test = ScoreTest(sums, sums.find_start(splits, MAX_REFERENCE_EVENTS), splits, stops)
        return ChangeStatistics(score_test, self.score_overdispersion, self.rate_overdispersion)

    def _flag_possible_onsets(self, score_test: ScoreTest) -> Flags:
        """Flag the tests whose split is late enough, and has enough reference events before it."""
        is_late_enough = self._blocks["last_event"][score_test.split - 1] >= self._earliest_onset_event
        return np.asarray(is_late_enough & (score_test.sum_before("event_count") >= MIN_REFERENCE_EVENTS))

    def _compute_exceedances(
        self, statistics: ChangeStatistics, thresholds: Thresholds, is_testable: Flags, is_rate_testable: Flags
    ) -> dict[Alternative, Floats]:
        """Return statistic minus threshold for each alternative, shape (scans, spans); 0 where it is not testable."""
        score_test = statistics.score_test
        scores_fit = self.score_overdispersion.fits_model
        joint = statistics.compute_chi_squared(Alternative.JOINT)
        single = statistics.compute_chi_squared(Alternative.SINGLE)
        rate = statistics.z_scores[..., BASELINE_POSITION] ** 2

        if not scores_fit:
            retained_events = score_test.sums.sum_range("event_count", 0, score_test.stop)
            events_since_incident = self._blocks["last_event"][score_test.stop - 1] - self._earliest_onset_event
            is_transient = np.minimum(retained_events, events_since_incident) < MAX_REFERENCE_EVENTS
            discounts = np.where(is_transient, TRANSIENT_DISCOUNT, 1)
            joint = discounts * joint
            single = discounts * single
        if not self.rate_overdispersion.fits_model:
            rate = np.where(np.abs(score_test.log_rate_ratio) > MIN_OVERDISPERSED_LOG_RATE_RATIO, rate, 0.0)
        elif scores_fit:
            # The rate is then evidence about the terms too, and its test replaces the test of single terms.
            rate = statistics.compute_chi_squared(Alternative.RATE)
            single = np.where(is_rate_testable, 0.0, single)

        margin = statistics.compute_ambiguity_margin(is_testable) if scores_fit and self._term_count else 0.0
        return {
            Alternative.JOINT: np.where(is_testable, joint - margin - thresholds.joint, 0.0),
            Alternative.SINGLE: np.where(is_testable, single - margin - thresholds.single, 0.0),
            Alternative.RATE: np.where(is_rate_testable, rate - margin - thresholds.single, 0.0),
        }

    def _record_samples(
        self, blocks: Records, score_test: ScoreTest, is_testable: Flags, has_rate_reference: Flags
    ) -> None:
        """Pass the results of the scans after `blocks`, the first rows of the other arguments, to the estimators."""
        selection = np.s_[: len(blocks), np.isin(SCAN_SPAN_EVENTS, ESTIMATED_SPAN_EVENTS)]
        rates = score_test.whitened_rate[selection]
        self.rate_overdispersion.record_samples(blocks, rates, np.ones_like(rates), has_rate_reference[selection])
        if self._term_count:
            self.score_overdispersion.record_samples(
                blocks,
                score_test.whitened_score[selection],
                score_test.data_variance_fraction[selection],
                is_testable[selection],
            )


def _find_first_alarm(exceedances: dict[Alternative, Floats], is_armed: Flags) -> ScanResult:
    """Return the first scan that `is_armed` and has a positive exceedance, or else all scans without an alarm."""
    alternatives = list(exceedances)
    max_exceedances = np.array([exceedances[alternative].max(axis=1) for alternative in alternatives])
    alarm_indices = np.flatnonzero(is_armed & (max_exceedances.max(axis=0) > 0))
    if not len(alarm_indices):
        return ScanResult(None, len(is_armed))
    first_alarm = int(alarm_indices[0])
    return ScanResult(alternatives[max_exceedances[:, first_alarm].argmax()], first_alarm + 1)
