"""The detector of `rule='plain'`, which applies thresholds to the Bayes factors of consecutive windows."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import override

import numpy as np

from remwatch.engine.detection.base import Alert, Detector, StreamUpdate
from remwatch.engine.inference.bayes_factor import LOG_BF_CHANGE_THRESHOLD
from remwatch.engine.inference.moving_windows import Window, WindowTest
from remwatch.engine.model.specification import Model


class BayesFactorDetector(Detector):
    """Starts an incident when the joint Bayes factor falls below 1/10, and resolves it when that rises above 10."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._firing_alert: Alert | None = None

    @property
    @override
    def is_armed(self) -> bool:
        return True

    @property
    @override
    def oldest_required_time(self) -> float:
        return math.inf

    @property
    @override
    def events_until_next_check(self) -> float:
        return math.inf

    @override
    def process_update(self, update: StreamUpdate) -> list[Alert]:
        alerts = [self._process_test(window_test) for window_test in update.window_tests]
        return [alert for alert in alerts if alert is not None]

    def _process_test(self, window_test: WindowTest) -> Alert | None:
        """Return the alert that `window_test` causes, if any. A failed test has a NaN Bayes factor and causes none."""
        windows, test = window_test.windows, window_test.test
        effect_indices = self._select_effects(windows)
        log_bf = test.compute_log_bf(effect_indices)
        if self._firing_alert is None and log_bf < LOG_BF_CHANGE_THRESHOLD:
            most_changed = min(effect_indices, key=lambda index: test.compute_log_bf([index]))
            self._firing_alert = self._build_firing_alert(windows, most_changed, log_bf)
            return self._firing_alert
        if self._firing_alert is not None and log_bf > -LOG_BF_CHANGE_THRESHOLD:
            latest = windows[-1]
            resolved = replace(
                self._firing_alert, state="resolved", log_bf=log_bf, time=latest.end, event=latest.events_before_end
            )
            self._firing_alert = None
            return resolved
        return None

    def _select_effects(self, windows: Sequence[Window]) -> list[int]:
        """Return the indices of the effects to test: all, except those that an outage in `windows` would distort."""
        if any(window.has_outage for window in windows):
            return [index for index, is_distorted in enumerate(self._model.is_gap_sensitive) if not is_distorted]
        return list(range(len(self._model.effects)))

    def _build_firing_alert(self, windows: Sequence[Window], effect_index: int, log_bf: float) -> Alert:
        """Build the alert for `effect_index`, with its onset between the two `windows` that differ most in it."""

        def compute_z_of_difference(pair: tuple[Window, Window]) -> float:
            earlier, later = (window.fit for window in pair)
            standard_error = np.hypot(earlier.standard_errors[effect_index], later.standard_errors[effect_index])
            return float(abs(later.estimates[effect_index] - earlier.estimates[effect_index]) / standard_error)

        earlier, later = max(pairwise(windows), key=compute_z_of_difference)
        before = float(earlier.fit.estimates[effect_index])
        after = float(later.fit.estimates[effect_index])
        latest = windows[-1]
        return Alert(
            incident=latest.events_before_end,
            state="firing",
            effect=self._model.effects[effect_index],
            term=self._model.positions[effect_index],
            direction="up" if after > before else "down",
            before=before,
            after=after,
            log_bf=log_bf,
            time=latest.end,
            event=latest.events_before_end,
            onset_time=later.begin,
            onset_event=later.events_before_begin + 1,
        )
