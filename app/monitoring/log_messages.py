"""Log messages about a stream's window width, half-life and detector."""

from remwatch.engine.data.period import to_decimal_fraction
from remwatch.engine.detection.scan_detector import FIRST_ARMED_EVENT, TRAINING_EVENTS
from remwatch.engine.inference.moving_windows import round_width
from remwatch.formatting.values import format_duration
from remwatch.monitoring.estimator_factory import EstimatorSetup
from remwatch.settings.monitor import WatchSettings

PER_STREAM_LEARNING_MESSAGE = (
    f"The detector learns from each stream's first {TRAINING_EVENTS:,} events, and raises no alerts until then."
)
_MIN_TIME_SPAN = 1e-300  # avoids a division by zero if all events have one timestamp


def describe_window_settings(setup: EstimatorSetup, settings: WatchSettings, has_datetimes: bool) -> str:
    """Describe the window width of `setup`, which must be known, and the half-life if it was derived from it."""
    width = setup.estimator.width
    assert width
    origin = "" if settings.width else ", as long as the first events took"
    message = f"Windows of {format_duration(width, has_datetimes)}{origin}."
    if setup.selected_half_life:
        half_life = to_decimal_fraction(setup.selected_half_life)
        message += f" Memory: a half-life of {format_duration(half_life, has_datetimes)}."
    return message


def describe_detector_state(setup: EstimatorSetup, settings: WatchSettings, has_datetimes: bool) -> str:
    """Describe whether the detector of `setup` is armed and, if so, its false-alarm budget in events and in time."""
    estimator = setup.estimator
    if not estimator.is_armed:
        if estimator.applied_event_count > FIRST_ARMED_EVENT:
            return "The detector is learning again, as it does after a long gap."
        return (
            f"The detector is still learning. It raises no alerts until it has seen about {TRAINING_EVENTS:,} events."
        )
    history = estimator.history
    event_rate = estimator.applied_event_count / max(history.last_time - history.first_time, _MIN_TIME_SPAN)
    budget = settings.false_alarms_every
    if setup.policy.seconds_per_false_alarm:
        event_count = float(f"{float(budget) * event_rate:.1e}")  # two significant digits
        duration = format_duration(budget, True)
    else:
        event_count = float(budget)
        duration = format_duration(round_width(event_count / event_rate), has_datetimes)
        if not has_datetimes:
            duration += " time units"
    return (
        f"The detector is armed. Its budget is one false alarm in {event_count:,.0f} events: at this rate, {duration}."
    )
