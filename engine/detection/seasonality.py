"""Estimates a stream's weekly seasonality: the proportion of its messages in each hour of the week."""

import numpy as np

from remwatch.engine.data.interval_sets import SECONDS_PER_HOUR, SECONDS_PER_WEEK
from remwatch.engine.runtime.arrays import Floats

DAYS_PER_WEEK = 7
HOURS_PER_DAY = 24
HOURS_PER_WEEK = DAYS_PER_WEEK * HOURS_PER_DAY
# The time constant with which messages are forgotten.
MEMORY_SECONDS = 8 * SECONDS_PER_WEEK
# Each hour's rate is shrunk towards (rate of its weekday x rate of its hour of day), with this prior weight.
PRIOR_MESSAGES = 10.0
# These keep every rate positive and finite.
MIN_EXPOSURE_HOURS = 1e-3
MIN_MESSAGES_PER_HOUR = 0.01


class WeeklySeasonality:
    """An online estimate of the message rate by hour of the week, from the Unix time `begin` on."""

    def __init__(self, begin: float) -> None:
        self._begin = begin
        self._end = begin
        self._message_counts = np.zeros(HOURS_PER_WEEK)
        self._exposure_seconds = np.zeros(HOURS_PER_WEEK)
        self._cumulative_proportions: Floats = np.zeros(HOURS_PER_WEEK + 1)

    @property
    def observed_weeks(self) -> float:
        """The length of the observed period, in weeks."""
        return (self._end - self._begin) / SECONDS_PER_WEEK

    def update_estimate(self, message_times: Floats, at_risk_bounds: Floats) -> None:
        """Add `message_times`, observed in the intervals whose begin and end times alternate in `at_risk_bounds`."""
        self._end = float(at_risk_bounds[-1])
        decay = np.exp(-(self._end - at_risk_bounds[0]) / MEMORY_SECONDS)
        hours_of_week = (message_times % SECONDS_PER_WEEK // SECONDS_PER_HOUR).astype(np.int64)
        self._message_counts = decay * self._message_counts + np.bincount(hours_of_week, minlength=HOURS_PER_WEEK)

        # The time from the epoch to each bound that falls in each hour of the week, shape (bounds, hours).
        weeks, seconds_into_week = np.divmod(at_risk_bounds[:, None], SECONDS_PER_WEEK)
        seconds_by_hour = weeks * SECONDS_PER_HOUR + np.clip(
            seconds_into_week - SECONDS_PER_HOUR * np.arange(HOURS_PER_WEEK), 0, SECONDS_PER_HOUR
        )
        new_exposure = (seconds_by_hour[1::2] - seconds_by_hour[::2]).sum(axis=0)
        self._exposure_seconds = decay * self._exposure_seconds + new_exposure

        rates = self._estimate_rates().ravel()
        self._cumulative_proportions = np.cumulative_sum(rates / rates.sum(), include_initial=True)

    def compute_cumulative_volume(self, times: Floats) -> Floats:
        """Return the expected volume from a fixed origin up to each of `times`, in units of one week's messages."""
        weeks, seconds_into_week = np.divmod(times, SECONDS_PER_WEEK)
        proportions = np.interp(
            seconds_into_week / SECONDS_PER_HOUR, np.arange(HOURS_PER_WEEK + 1), self._cumulative_proportions
        )
        return np.asarray(weeks - self._begin // SECONDS_PER_WEEK + proportions)

    def _estimate_rates(self) -> Floats:
        """Return the messages per hour, with shape (days, hours of the day)."""
        shape = DAYS_PER_WEEK, HOURS_PER_DAY
        exposure_hours = np.maximum(self._exposure_seconds / SECONDS_PER_HOUR, MIN_EXPOSURE_HOURS).reshape(shape)
        counts = self._message_counts.reshape(shape) + MIN_MESSAGES_PER_HOUR * exposure_hours
        hourly_rates = counts.sum(axis=0) / exposure_hours.sum(axis=0)
        smoothed_rates = (np.roll(hourly_rates, 1) + 6 * hourly_rates + np.roll(hourly_rates, -1)) / 8
        observed_per_day = counts.sum(axis=1, keepdims=True)
        expected_per_day = (exposure_hours * smoothed_rates).sum(axis=1, keepdims=True)
        prior_rates = smoothed_rates * observed_per_day / expected_per_day
        return np.asarray(prior_rates * (counts + PRIOR_MESSAGES) / (prior_rates * exposure_hours + PRIOR_MESSAGES))
