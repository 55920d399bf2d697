"""The components of the scan detector, each compared with a direct computation."""

from collections import defaultdict

import numpy as np
import pytest

import remwatch
from remwatch.batch.dataset import ModelDataset
from remwatch.engine.data.interval_sets import SECONDS_PER_DAY, SECONDS_PER_HOUR, SECONDS_PER_WEEK
from remwatch.engine.detection.block_statistics import PrefixSums, ScoreTest, build_block_dtype, score_blocks
from remwatch.engine.detection.scan import SCORE_TAIL_EXPONENT, Scan
from remwatch.engine.detection.scan_detector import OVERDISPERSION_DELAY_EVENTS, ROUND_EVENTS
from remwatch.engine.detection.score_residuals import MessageBatch
from remwatch.engine.detection.seasonality import WeeklySeasonality
from remwatch.engine.detection.thresholds import SCAN_INTERVAL_EVENTS, SCAN_SPAN_EVENTS, compute_thresholds
from remwatch.settings.analyses import ModelSettings

from support import build_table_from_events, generate_events

MODEL = "inertia(scaling='log') + rank_received()"


def build_timeline(events, **settings):
    return ModelDataset.load(events, ModelSettings.from_keywords(model=MODEL, **settings), "all").history.timeline


@pytest.mark.parametrize("likelihood", ["interval", "ordinal", "choice"])
def test_message_residual_is_mean_observed_minus_expected_statistics(likelihood):
    events = sorted(generate_events(np.random.default_rng(1), list("abcde"), 80, tie_probability=0.6))
    coefficients = np.array([0.5, -0.7])
    exported = remwatch.stats(build_table_from_events(events), MODEL, likelihood=likelihood, begin=-10).read_all()
    risk_sets = defaultdict(dict)
    for event_number, sender, receiver, *statistics in (row.values() for row in exported.to_pylist()):
        risk_sets[event_number][sender, receiver] = statistics

    event_residuals = defaultdict(list)
    expected_covariances = {}
    for event_number, (time, sender, receiver) in enumerate(events, 1):
        risk_set = risk_sets[event_number]
        statistics = np.array(list(risk_set.values()))
        rates = np.exp(statistics @ coefficients)
        probabilities = rates / rates.sum()
        event_residuals[time, sender].append(risk_set[sender, receiver] - probabilities @ statistics)
        expected_covariances[time, sender] = np.cov(statistics.T, aweights=probabilities, ddof=0)
    expected_residuals = [np.mean(residuals, axis=0) for residuals in event_residuals.values()]
    assert len(expected_residuals) < len(events)

    timeline = build_timeline(build_table_from_events(events), likelihood=likelihood, begin=-10)
    scores = MessageBatch.from_events(timeline, np.arange(len(events))).compute_scores(coefficients)
    np.testing.assert_allclose(scores.residuals, expected_residuals, atol=1e-9)
    np.testing.assert_allclose(scores.covariances, list(expected_covariances.values()), atol=1e-9)


def test_score_test_of_blocks_scored_at_nearby_coefficients_matches_exact_score():
    simulation = remwatch.simulate(model=MODEL, parameters=[0.6, 1], likelihood="ordinal", actors=12, events=3000)
    timeline = build_timeline(simulation.events, likelihood="ordinal")
    rng = np.random.default_rng(0)
    blocks = []
    for event_indices in np.arange(500, 3000).reshape(-1, 100):
        messages = MessageBatch.from_events(timeline, event_indices)
        blocks.append(score_blocks(messages, np.array([0]), rng.normal([0.6, 1], 0.05), waiting_times=np.ones(100)))
    sums = PrefixSums(np.concatenate(blocks), np.array([0.5, 0.9]), uses_seasonality=False)
    score_test = ScoreTest(sums, start=np.array(0), split=np.array(20), stop=np.array(25))

    reference_fit = remwatch.fit(simulation.events, MODEL, likelihood="ordinal", begin=500.5, end=2500.5).table
    estimates = reference_fit["estimate"].to_numpy()
    tolerance = 0.2 * reference_fit["se"].to_numpy().min()
    np.testing.assert_allclose(sums.coefficients + score_test.reference_step, estimates, atol=tolerance)

    exact = MessageBatch.from_events(timeline, np.arange(2500, 3000)).compute_scores(estimates)
    standard_errors = np.sqrt(exact.covariances.sum(axis=0).diagonal())
    np.testing.assert_allclose((score_test.score - exact.residuals.sum(axis=0)) / standard_errors, 0, atol=0.1)


def generate_noise_blocks(rng, block_count, term_count, standard_deviation=1.0):
    """Return blocks whose scores are normal noise, with `standard_deviation` times the model's."""
    blocks = np.zeros(block_count, build_block_dtype(term_count))
    blocks["event_count"] = SCAN_INTERVAL_EVENTS
    blocks["message_count"] = SCAN_INTERVAL_EVENTS
    blocks["last_event"] = SCAN_INTERVAL_EVENTS * np.arange(1, block_count + 1)
    blocks["information"] = SCAN_INTERVAL_EVENTS * np.eye(term_count)
    blocks["variance"] = blocks["information"]
    blocks["gradient"] = standard_deviation * rng.normal(0, SCAN_INTERVAL_EVENTS**0.5, (block_count, term_count))
    return blocks


def count_alarms(scan, blocks, events_per_false_alarm):
    """Run `scan` over `blocks` in rounds, restarting it after each alarm."""
    alarm_count = 0
    for round_blocks in blocks.reshape(-1, ROUND_EVENTS // SCAN_INTERVAL_EVENTS):
        remaining = round_blocks
        while len(remaining):
            result = scan.process_blocks(remaining, events_per_false_alarm, first_armed_event=4000, tests_rate=False)
            if result.alarm is not None:
                alarm_count += 1
                scan.discard_all_blocks()
            remaining = remaining[result.processed_block_count :]
        if len(scan.blocks):
            scan.update_estimates(int(round_blocks[-1]["last_event"]) - OVERDISPERSION_DELAY_EVENTS)
    return alarm_count


@pytest.mark.parametrize("term_count", [1, 4])
@pytest.mark.slow
def test_scan_of_normal_noise_stays_within_false_alarm_budget(term_count):
    scan = Scan(term_count)
    blocks = generate_noise_blocks(np.random.default_rng(term_count), 16_000, term_count)
    # The budget is 51 alarms. About half as many are expected, over three standard deviations from either limit.
    assert 10 <= count_alarms(scan, blocks, events_per_false_alarm=10_000) <= 51
    assert scan.score_overdispersion.fits_model


@pytest.mark.slow
def test_scan_of_overdispersed_noise_estimates_variance_and_stays_within_budget():
    scan = Scan(3)
    blocks = generate_noise_blocks(np.random.default_rng(0), 8000, term_count=3, standard_deviation=3)
    assert count_alarms(scan, blocks, events_per_false_alarm=10_000) <= 25
    variances = scan.score_overdispersion.interpolate_covariances(np.array(64.0)).diagonal()
    assert variances == pytest.approx([9 ** (1 + SCORE_TAIL_EXPONENT)] * 3, rel=0.2)


@pytest.mark.parametrize(("events_per_false_alarm", "term_count"), [(1e6, 3), (1e4, 30)])
def test_thresholds_rise_with_stricter_budget_or_more_terms(events_per_false_alarm, term_count):
    reference = compute_thresholds(1e4, 3, tests_baseline=True, fits_model=True)
    actual = compute_thresholds(events_per_false_alarm, term_count, tests_baseline=True, fits_model=True)
    assert np.shape(actual) == (2, len(SCAN_SPAN_EVENTS))
    assert np.all(actual.single > reference.single)
    assert np.all(actual.joint > reference.joint)


def test_seasonality_predicts_volume_of_office_hours_from_earlier_weeks():
    times = np.sort(np.random.default_rng(0).uniform(0, 4 * SECONDS_PER_WEEK, 200_000))
    times = times[
        (times % SECONDS_PER_DAY > 9 * SECONDS_PER_HOUR)
        & (times % SECONDS_PER_DAY < 17 * SECONDS_PER_HOUR)
        & (times % SECONDS_PER_WEEK < 5 * SECONDS_PER_DAY)
    ]
    seasonality = WeeklySeasonality(0.0)
    for day in range(28):
        seasonality.update_estimate(
            times[times // SECONDS_PER_DAY == day], np.array([day * SECONDS_PER_DAY, (day + 1.0) * SECONDS_PER_DAY])
        )
    bounds = 4 * SECONDS_PER_WEEK + np.array(
        [0, 9 * SECONDS_PER_HOUR, 13 * SECONDS_PER_HOUR, SECONDS_PER_DAY, 5 * SECONDS_PER_DAY, 7 * SECONDS_PER_DAY]
    )
    assert np.diff(seasonality.compute_cumulative_volume(bounds)) == pytest.approx([0, 0.1, 0.1, 0.8, 0], abs=0.01)
