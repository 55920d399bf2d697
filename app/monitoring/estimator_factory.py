"""Construction of a stream's rolling estimator from a monitor's settings."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

from remwatch.engine.data.actor_table import ActorTable
from remwatch.engine.data.population import Population
from remwatch.engine.detection.base import AlertPolicy, Detector
from remwatch.engine.detection.bayes_factor_detector import BayesFactorDetector
from remwatch.engine.detection.scan_detector import ScanDetector
from remwatch.engine.history.event_history import EventHistory
from remwatch.engine.rolling_estimator import RollingEstimator
from remwatch.engine.summation.selection import estimate_stream_workload, select_plan
from remwatch.modeling.alert_policy import build_alert_policy, get_alert_conditions
from remwatch.modeling.model_factory import build_model
from remwatch.modeling.model_inputs import ModelInputs, apply_monitor_defaults
from remwatch.modeling.run_key import build_run_key
from remwatch.settings.monitor import WatchSettings


@dataclass(frozen=True)
class EstimatorSetup:
    """A rolling estimator, and the values that were derived from the settings to build it."""

    estimator: RollingEstimator
    policy: AlertPolicy
    selected_half_life: float | None  # derived from the window width; None if the memory is the user's
    is_sampled: bool  # whether risk-set sums are estimated from samples

    @property
    def requires_width(self) -> bool:
        """Whether the model depends on a width that is not known yet, so that the estimator must be rebuilt."""
        return bool(self.selected_half_life) and not self.estimator.width


class EstimatorFactory:
    """Builds estimators for a stream of type `network`.

    `count_actors` returns the number of actors that are known before the stream has run, apart from an actor table's.
    """

    def __init__(
        self, settings: WatchSettings, inputs: ModelInputs, network: str, count_actors: Callable[[], int]
    ) -> None:
        self._settings = settings
        self._inputs = inputs
        self._network = network
        self._count_actors = cache(count_actors)

    def build_estimator(self, population: Population, width: Fraction | None) -> EstimatorSetup:
        """Build an estimator for `population` that has seen no events. `width` is None if it is not known yet."""
        settings = self._settings
        inputs = apply_monitor_defaults(self._inputs, self._network, width)
        model = build_model(inputs, self._network, population)
        workload = estimate_stream_workload(model, population, self._count_actors)
        plan = select_plan(model, population, workload, settings.sums, settings.seed)
        history = EventHistory(model, population, inputs.begin, inputs.end, plan=plan)
        policy = build_alert_policy(settings, inputs, model)
        detector: Detector = ScanDetector(history, policy) if settings.rule == "scan" else BayesFactorDetector(model)
        memory = inputs.settings.memory
        return EstimatorSetup(
            estimator=RollingEstimator(history, width, settings.overlap, detector),
            policy=policy,
            selected_half_life=None if memory == settings.memory else memory.half_life,
            is_sampled=plan.is_sampled,
        )

    def build_run_key(
        self, setup: EstimatorSetup, actors: ActorTable | None, population: Population
    ) -> dict[str, object]:
        """Return all that the results of `setup` depend on, apart from the events, the formula and `actors`.

        The keys and their order are part of the store format.
        """
        settings = self._settings
        model = setup.estimator.model
        key = build_run_key(self._inputs, self._network, actors, population)
        if setup.selected_half_life:
            key["memory"] = "chosen"
        key["likelihood"] = model.likelihood
        key["width"] = str(settings.width) if settings.width else None
        key["overlap"] = str(settings.overlap)
        if settings.rule == "scan":
            key |= get_alert_conditions(settings, setup.policy)
        else:
            key["rule"] = settings.rule
        return key
