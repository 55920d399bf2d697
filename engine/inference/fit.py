"""The maximum likelihood fit of one period."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from remwatch.engine.data.interval_sets import IntervalSet
from remwatch.engine.data.period import Period
from remwatch.engine.history.timeline import Timeline
from remwatch.engine.inference.fit_status import FitStatus, NoEstimateError
from remwatch.engine.inference.likelihood import build_likelihood
from remwatch.engine.inference.maximization import maximize_likelihood
from remwatch.engine.inference.robust_covariance import compute_clustered_covariance
from remwatch.engine.model.specification import Model
from remwatch.engine.runtime.arrays import Floats

# The half-width of a 95% confidence interval, in standard errors.
Z_95 = NormalDist().inv_cdf(0.975)
MIN_EVENTS_PER_FIT = 2


@dataclass(frozen=True)
class Fit:
    """The result of fitting a model to one period. If the fit failed, all estimated values are NaN.

    Attributes:
        estimates: Shape (effects,), in the order of `Model.effects`.
        covariance: Shape (effects, effects).
        status_detail: What a failure concerns, such as the labels of collinear terms.
    """

    event_count: int
    estimates: Floats
    covariance: Floats
    loglik: float
    status_code: FitStatus = FitStatus.OK
    status_detail: str = ""

    @property
    def is_ok(self) -> bool:
        """Whether the fit has estimates."""
        return self.status_code is FitStatus.OK

    @property
    def status(self) -> str:
        """The text of the `status` column, such as "ok" or "separation: inertia()"."""
        return self.status_code.format_with_detail(self.status_detail)

    @property
    def advice(self) -> str:
        """A sentence that explains a failure to the user, or "" if there is none."""
        return self.status_code.advice

    @property
    def standard_errors(self) -> Floats:
        """The standard error of each estimate."""
        return np.sqrt(self.covariance.diagonal())


def fit_period(
    timeline: Timeline, period: Period, warm_start: Fit | None = None, interval_sets: Sequence[IntervalSet] = ()
) -> Fit:
    """Fit the model to the part of `period` that lies in all `interval_sets`, from the estimates of `warm_start`.

    If the model has no estimate there, the result's status gives the reason.
    """
    model = timeline.model
    likelihood = build_likelihood(timeline, period, interval_sets)
    if likelihood.event_count < MIN_EVENTS_PER_FIT:
        return build_failed_fit(model, likelihood.event_count, FitStatus.TOO_FEW_EVENTS)
    if not len(likelihood.spells):
        return build_failed_fit(model, likelihood.event_count, FitStatus.NO_EXPOSURE)

    term_range = slice(int(model.has_baseline), None)
    start = warm_start.estimates[term_range].copy() if warm_start and warm_start.is_ok else None
    try:
        maximum = maximize_likelihood(likelihood, start, model.labels)
        estimates, covariance = likelihood.compute_estimates(maximum.evaluation, maximum.step, maximum.covariance)
        if model.cluster:
            covariance = compute_clustered_covariance(likelihood, estimates[term_range], maximum.covariance)
    except NoEstimateError as error:
        return build_failed_fit(model, likelihood.event_count, error.status, error.detail)
    return Fit(likelihood.event_count, estimates, covariance, maximum.evaluation.loglik)


def fit_consecutive_periods(timeline: Timeline, periods: Iterable[Period], warm_start: Fit | None = None) -> list[Fit]:
    """Fit each of `periods` from the estimates of the previous one, and the first from those of `warm_start`."""
    fits = []
    for period in periods:
        fit = fit_period(timeline, period, warm_start)
        fits.append(fit)
        warm_start = fit
    return fits


def build_failed_fit(model: Model, event_count: int, status: FitStatus, detail: str = "") -> Fit:
    """Return a fit of `model` with NaN estimates, which failed with `status`."""
    effect_count = len(model.effects)
    estimates = np.full(effect_count, np.nan)
    covariance = np.full((effect_count, effect_count), np.nan)
    return Fit(event_count, estimates, covariance, np.nan, status, detail)
