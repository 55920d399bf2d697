"""Helpers that replay test cases in the engine, with a given summation strategy and configuration."""

from itertools import pairwise

from remwatch.batch.dataset import ModelDataset
from remwatch.engine.history.event_history import EventHistory
from remwatch.engine.inference.fit import fit_period
from remwatch.engine.inference.likelihood import build_likelihood
from remwatch.engine.state.store import StateConfig
from remwatch.engine.summation.config import DEFAULT_CONFIG, SummationConfig
from remwatch.engine.summation.exact import ExactSummation
from remwatch.engine.summation.selection import build_plan
from remwatch.settings.analyses import ModelSettings

from support import build_case_settings

# Kernels stop and resume inside timestamps, and replays start from many checkpoints.
SMALL_BUFFERS = SummationConfig(state=StateConfig(log_buffer_size=8), min_checkpoint_spacing=1)


def load_dataset(events, default_risk_set="all", **settings):
    """Return the `ModelDataset` of `events` under the keyword arguments `settings` of `remwatch.fit`."""
    return ModelDataset.load(events, ModelSettings.from_keywords(**settings), default_risk_set)


def replay_dataset(
    dataset, strategy=ExactSummation, config=DEFAULT_CONFIG, *, seed=0, begin=None, end=None, roles=(), batch_starts=()
):
    """Return the closed `EventHistory` of `dataset`. Its events are added in batches that start at `batch_starts`."""
    assert strategy.supports_model(dataset.model, dataset.population)
    plan = build_plan(strategy, dataset.model, seed, config)
    history = EventHistory(dataset.model, dataset.population, begin, end, roles, plan)
    events = dataset.data.events
    for start, stop in pairwise([0, *batch_starts, len(events)]):
        history.add_events(events[start:stop])
    history.close()
    return history


def build_history(case, begin=None, end=None, batch_starts=(), config=DEFAULT_CONFIG, **settings):
    """Return the closed `EventHistory` of `case` with exact sums. `settings` override those of `case`."""
    dataset = load_dataset(**build_case_settings(case) | settings)
    return replay_dataset(dataset, config=config, begin=begin, end=end, batch_starts=batch_starts)


def build_full_likelihood(history):
    """Return the likelihood of the whole observation period of `history`."""
    return build_likelihood(history.timeline, history.get_observation_period())


def fit_history(history):
    """Return the fit of the whole observation period of `history`."""
    return fit_period(history.timeline, history.get_observation_period())
