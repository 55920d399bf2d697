"""Select the summation plan for a model and a workload. No other module chooses between strategies."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from remwatch.engine.data.population import Population
from remwatch.engine.errors import SettingsError
from remwatch.engine.model.effects import Family
from remwatch.engine.model.opcodes import RECEIVER, SENDER
from remwatch.engine.model.specification import Model
from remwatch.engine.state.layout import get_parts
from remwatch.engine.summation.base import ActorSums, Capability, Eviction, RowAccess, SummationPlan, SummationStrategy
from remwatch.engine.summation.config import DEFAULT_CONFIG, SpellSubsampling, SummationConfig
from remwatch.engine.summation.exact import ExactSummation
from remwatch.engine.summation.factorized import FactorizedSummation
from remwatch.engine.summation.incremental_rows import IncrementalRowSummation
from remwatch.engine.summation.sampled import SampledSummation, find_sampling_conflict

logger = logging.getLogger(__name__)

RequestedSums = Literal["exact", "sampled"] | None

ASSUMED_STREAM_EVENTS = 125_000  # so that a stream is sampled above 200 actors
MAX_APPROXIMATED_TERMS = 8


@dataclass(frozen=True)
class Workload:
    """The size of a history, and what the caller will do with it.

    Attributes:
        event_count: The number of events.
        actor_count: The number of actors.
        has_many_windows: Whether many short periods are fitted, and not a few long ones.
        required: The capabilities that the caller will use.
    """

    event_count: int
    actor_count: int
    has_many_windows: bool = False
    required: tuple[type[Capability], ...] = ()


# A workload that only exact sums can serve, whatever the size of the history
EXACT_WORKLOAD = Workload(event_count=0, actor_count=0, required=(RowAccess, ActorSums, Eviction))


def estimate_stream_workload(model: Model, population: Population, count_actors: Callable[[], int]) -> Workload:
    """Return the workload of monitoring a stream of unknown length with `model`.

    `count_actors` is called only if the number of actors matters and `population` does not list them.
    """
    actor_count = 0
    if _needs_row_per_pair(model):
        listed_count = len(population.actors.keys) if population.actors else 0
        actor_count = listed_count or count_actors()
    return Workload(ASSUMED_STREAM_EVENTS, actor_count, has_many_windows=True, required=(RowAccess, Eviction))


def select_plan(
    model: Model,
    population: Population,
    workload: Workload,
    requested: RequestedSums = None,
    seed: int = 0,
    config: SummationConfig = DEFAULT_CONFIG,
) -> SummationPlan:
    """Return the plan that sums the risk sets of `model` fastest among those that can serve `workload`.

    Args:
        model: The model to fit.
        population: The actors and dyads at risk.
        workload: The size of the history, and the required capabilities.
        requested: 'sampled' to force sampling, 'exact' to forbid it, or None to sample only if exact sums are too slow.
        seed: The random seed of sampled summation.
        config: The thresholds and error bounds.

    Raises:
        SettingsError: `requested` is 'sampled', and the model or the workload rules that out.
    """
    if model.cluster == "sender":
        workload = replace(workload, required=(*workload.required, ActorSums))
    plan = build_plan(_select_strategy(model, population, workload, requested, config), model, seed, config)
    logger.debug(
        "Summation plan for %s, %d events and %d actors: strategy=%s, subsampling=%s, approximates_bayes_factors=%s",
        model.formula,
        workload.event_count,
        workload.actor_count,
        plan.strategy.__name__,
        plan.subsampling,
        plan.approximates_bayes_factors,
    )
    return plan


def build_plan(
    strategy: type[SummationStrategy], model: Model, seed: int = 0, config: SummationConfig = DEFAULT_CONFIG
) -> SummationPlan:
    """Return the plan that sums with `strategy`, which must support `model`."""
    return SummationPlan(
        strategy=strategy,
        subsampling=_select_subsampling(strategy, model, config),
        approximates_bayes_factors=issubclass(strategy, ExactSummation) and _can_approximate_bayes_factors(model),
        seed=seed,
        config=config,
    )


def _select_strategy(
    model: Model, population: Population, workload: Workload, requested: RequestedSums, config: SummationConfig
) -> type[SummationStrategy]:
    def is_usable(strategy: type[SummationStrategy]) -> bool:
        has_capabilities = all(issubclass(strategy, capability) for capability in workload.required)
        return has_capabilities and strategy.supports_model(model, population)

    if requested == "sampled":
        if not is_usable(SampledSummation):
            raise _build_sampling_error(model, population)
        return SampledSummation

    # A sample of the ordinal likelihood agrees with the exact fit only if the model holds, so it must be requested.
    may_sample = requested is None and model.has_baseline and is_usable(SampledSummation)
    if is_usable(FactorizedSummation) and _should_factorize(model, workload, may_sample, config):
        return FactorizedSummation
    if may_sample and _are_rows_too_slow(model, workload, config):
        return SampledSummation
    if is_usable(IncrementalRowSummation):
        return IncrementalRowSummation
    return ExactSummation


def _build_sampling_error(model: Model, population: Population) -> SettingsError:
    conflict = find_sampling_conflict(model, population)
    if conflict is None:
        conflict = "`cluster='sender'`" if model.cluster == "sender" else "sums by actor"
    return SettingsError(f"The risk set cannot be sampled with {conflict}. Remove that, or `sums='sampled'`.")


def _are_rows_too_slow(model: Model, workload: Workload, config: SummationConfig) -> bool:
    if not _needs_row_per_pair(model):
        return workload.event_count * workload.actor_count > config.max_shared_row_cost
    pair_count = workload.actor_count**2
    return workload.event_count * pair_count > config.max_pair_cost or pair_count > config.max_pair_rows


def _should_factorize(model: Model, workload: Workload, may_sample: bool, config: SummationConfig) -> bool:
    if not _needs_row_per_pair(model):
        return False
    are_rows_too_slow = _are_rows_too_slow(model, workload, config)
    if workload.has_many_windows:  # Each evaluation would replay the whole log, so all else is preferred.
        return are_rows_too_slow and not may_sample
    if may_sample and workload.event_count * workload.actor_count > config.max_factorized_cost:
        return False
    pair_cost = workload.event_count * workload.actor_count**2
    is_rescaling_amortized = pair_cost > config.min_pair_cost_to_rescale or not model.has_varying_scales
    return are_rows_too_slow or (workload.actor_count >= config.min_actors_to_factorize and is_rescaling_amortized)


def _needs_row_per_pair(model: Model) -> bool:
    """Return whether `model` distinguishes both senders and receivers, so that no two dyads share a row."""
    scopes = {part.scope for factor in model.factors for part in get_parts(factor, model)}
    if model.likelihood == "choice":
        scopes.add(SENDER)
    return SENDER in scopes and RECEIVER in scopes


def _select_subsampling(
    strategy: type[SummationStrategy], model: Model, config: SummationConfig
) -> SpellSubsampling | None:
    # Under the choice likelihood, consecutive spells have different senders, and so unrelated risk sets.
    if model.likelihood == "choice" or issubclass(strategy, SampledSummation):
        return None
    if issubclass(strategy, FactorizedSummation):
        return config.factorized_subsampling
    return config.exact_subsampling


def _can_approximate_bayes_factors(model: Model) -> bool:
    if not model.has_baseline or model.as_published or model.cluster:
        return False
    # One spell cannot represent its interval if statistics jump at every event.
    if any(factor.effect.family in (Family.RECENCY, Family.SHIFT) for factor in model.factors):
        return False
    return 0 < len(model.terms) <= MAX_APPROXIMATED_TERMS
