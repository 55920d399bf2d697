"""The contract of the `Detector` protocol, checked for every implementation, and the scan detector's budget."""

from fractions import Fraction
from itertools import pairwise

import cloudpickle
import numpy as np
import pytest

import remwatch
from remwatch.batch.dataset import ModelDataset
from remwatch.engine.data.events import get_max_time
from remwatch.engine.detection.base import AlertPolicy, StreamUpdate
from remwatch.engine.detection.bayes_factor_detector import BayesFactorDetector
from remwatch.engine.detection.scan_detector import ScanDetector
from remwatch.engine.history.event_history import EventHistory
from remwatch.engine.rolling_estimator import RollingEstimator
from remwatch.settings.analyses import ModelSettings

# The statistics are nearly uncorrelated and there is no baseline, so a change can be attributed to one effect.
MODEL = "send('z') + receive('z')"
CHANGED_POSITION = 2
POLICY = AlertPolicy(frozenset({1, 2}))
EVENT_COUNT = 12_500
# The second change is so late that the scan detector has let the start of the stream be evicted.
CHANGES = (range(1500, 2200), range(10_000, 10_700))
WINDOW_COUNT = 40
NO_OTHER_STREAMS = np.zeros(0)

DETECTOR_FACTORIES = {
    "scan": lambda history: ScanDetector(history, POLICY),
    "bayes_factor": lambda history: BayesFactorDetector(history.model),
}


@pytest.fixture(scope="module")
def dataset():
    """A stream whose receiver effect is lower during `CHANGES`."""

    def get_parameters(_time, event):
        is_changed = any(event in change for change in CHANGES)
        return np.array([0.3, -0.5 if is_changed else 0.3])

    simulation = remwatch.simulate(
        model=MODEL, parameters=get_parameters, likelihood="ordinal", actors=10, events=EVENT_COUNT, seed=1
    )
    settings = ModelSettings.from_keywords(model=MODEL, likelihood="ordinal", actors=simulation.actors)
    return ModelDataset.load(simulation.events, settings, "all")


@pytest.fixture(scope="module", params=DETECTOR_FACTORIES)
def create_estimator(request, dataset):
    def create():
        history = EventHistory(dataset.model, dataset.population)
        width = Fraction(round(get_max_time(dataset.data.events) / WINDOW_COUNT))
        return RollingEstimator(history, width, Fraction(0), DETECTOR_FACTORIES[request.param](history))

    return create


@pytest.fixture(scope="module")
def expected_alerts(create_estimator, dataset):
    """The alerts when the stream is one batch, so that nothing is evicted before the detector has run."""
    return add_events(create_estimator(), dataset.data.events).alerts


def add_events(estimator, events):
    return estimator.add_events(events, get_max_time(events), False, NO_OTHER_STREAMS)


def split_into_batches(events, batch_size):
    return [events[start : start + batch_size] for start in range(0, len(events), batch_size)]


def test_detector_reports_change_with_effect_direction_and_onset(expected_alerts):
    change = CHANGES[-1]
    alert = next(alert for alert in expected_alerts if alert.state == "firing" and alert.event > change.start)
    assert (alert.term, alert.direction) == (CHANGED_POSITION, "down")
    assert alert.after < alert.before
    assert alert.event < change.stop
    assert abs(alert.onset_event - change.start) < EVENT_COUNT / WINDOW_COUNT


def test_alerts_are_in_time_order_and_each_incident_fires_once_before_it_resolves(expected_alerts):
    open_incidents = set()
    for alert in expected_alerts:
        assert (alert.incident in open_incidents) == (alert.state != "firing")
        assert alert.onset_time <= alert.time
        open_incidents.add(alert.incident)
        if alert.state == "resolved":
            open_incidents.remove(alert.incident)
    assert "resolved" in {alert.state for alert in expected_alerts}
    assert all(earlier.time <= later.time for earlier, later in pairwise(expected_alerts))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_alerts_do_not_depend_on_batch_boundaries(create_estimator, dataset, expected_alerts, seed):
    cuts = np.unique(np.random.default_rng(seed).integers(1, EVENT_COUNT, 40))
    estimator = create_estimator()
    alerts = []
    for start, stop in pairwise([0, *cuts, EVENT_COUNT]):
        alerts += add_events(estimator, dataset.data.events[start:stop]).alerts
    assert alerts == expected_alerts


@pytest.mark.slow
def test_pickling_between_batches_does_not_change_alerts(create_estimator, dataset, expected_alerts):
    estimator = create_estimator()
    alerts = []
    for batch in split_into_batches(dataset.data.events, 450):
        alerts += add_events(estimator, batch).alerts
        queued_events = estimator.history.reorder_buffer.pending_events  # a pickled queue omits these
        estimator = cloudpickle.loads(cloudpickle.dumps(estimator))
        estimator.history.reorder_buffer.add_events(queued_events)
    assert alerts == expected_alerts


def test_no_alert_is_raised_before_detector_is_armed(create_estimator, dataset):
    estimator = create_estimator()
    for batch in split_into_batches(dataset.data.events[:4200], 100):
        alerts = add_events(estimator, batch).alerts
        assert estimator.detector.is_armed or not alerts
    assert estimator.detector.is_armed


@pytest.mark.slow
def test_eviction_up_to_oldest_required_time_does_not_change_alerts(create_estimator, dataset, expected_alerts):
    estimator = create_estimator()
    timeline = estimator.history.timeline
    alerts = []
    required_times = []
    event_times = dataset.data.events["time"].to_numpy()
    for batch in split_into_batches(dataset.data.events, 300):
        alerts += add_events(estimator, batch).alerts
        required_times.append(estimator.detector.oldest_required_time)
        assert timeline.events.start <= event_times.searchsorted(required_times[-1])
    assert timeline.events.start > CHANGES[0].stop
    assert required_times == sorted(required_times)
    assert alerts == expected_alerts


def test_update_without_new_events_raises_no_alert(create_estimator, dataset):
    estimator = create_estimator()
    assert add_events(estimator, dataset.data.events[: CHANGES[-1].stop]).alerts
    assert estimator.detector.process_update(StreamUpdate(has_datetimes=False)) == []


def test_no_alert_is_raised_without_window_test_before_next_check(create_estimator, dataset, expected_alerts):
    alert = expected_alerts[-1]
    events = dataset.data.events
    estimator = create_estimator()
    first_index = alert.event - 40
    add_events(estimator, events[:first_index])
    alerts = []
    for event in split_into_batches(events[first_index : alert.event + 2], 1):
        is_check_due = estimator.detector.events_until_next_check <= 1
        update = add_events(estimator, event)
        assert is_check_due or update.tests or not update.alerts
        alerts += update.alerts
    assert alert in alerts


def test_scan_detector_divides_budget_in_seconds_among_streams_that_have_started(dataset):
    def detect_changes(events_per_false_alarm, stream_start_times):
        seconds_per_event = get_max_time(dataset.data.events) / EVENT_COUNT
        policy = AlertPolicy(POLICY.positions, seconds_per_false_alarm=events_per_false_alarm * seconds_per_event)
        update = StreamUpdate(has_datetimes=False, stream_start_times=np.array(stream_start_times))
        return ScanDetector(dataset.history, policy).process_update(update)

    single_stream = detect_changes(1000, [0.0])
    assert detect_changes(1000, [0.0] * 1024) == detect_changes(1000 * 1024, [0.0]) != single_stream
    assert detect_changes(1000, [0.0] + [np.inf] * 1023) == single_stream
