"""Actor tables: changing risk sets, updates of a table, and the exclusion of events."""

import math

import numpy as np
import pyarrow as pa
import pytest

from remwatch.connectors.sources.covariate_tables import read_actors
from remwatch.engine.data.actor_table import ActorInterval, ActorTable
from remwatch.engine.data.population import Population
from remwatch.engine.inference.fit import fit_period
from remwatch.engine.model.formula import parse_formula
from remwatch.engine.model.specification import Model
from remwatch.engine.model.terms import FormulaContext
from remwatch.engine.state.actor_index import ActorIndex

import reference
from histories import build_history
from support import add_actor_changes, build_table_from_events, generate_basic_case

# The seeds for which `generate_basic_case` has an actor table and the default timing convention
ACTOR_TABLE_SEEDS = [seed for seed in range(48) if seed & 2 and not seed & 8]


@pytest.mark.parametrize("seed", ACTOR_TABLE_SEEDS)
def test_fit_with_changing_actors_and_random_batches_matches_reference(seed):
    rng = np.random.default_rng(seed)
    case = add_actor_changes(generate_basic_case(seed, actor_count=8, event_count=150, term_count=4), rng)
    history = build_history(case, batch_starts=np.sort(rng.integers(0, len(case.events), 12)))

    fit = fit_period(history.timeline, history.get_observation_period())

    expected_estimates, _, expected_log_likelihood = reference.fit_spells(case.likelihood, case.compute_spells())
    np.testing.assert_allclose(fit.estimates, expected_estimates, rtol=1e-5, atol=1e-6)
    assert fit.loglik == pytest.approx(expected_log_likelihood, abs=1e-6)


def test_table_update_changes_only_future_values_and_backfills_new_columns():
    old_table = read_actors(pa.table({"actor": ["a", "b", "c"], "team": ["x", "x", "y"]}))
    new_table = read_actors(pa.table({"actor": ["a", "b", "d"], "team": ["x", "y", "y"], "age": ["1", "2", "4"]}))

    merged = old_table.merge_update(new_table, 5.0)

    assert merged.intervals == (
        ActorInterval("a", -math.inf, math.inf, ("x", "1")),
        ActorInterval("b", -math.inf, 5.0, ("x", "2")),
        ActorInterval("b", 5.0, math.inf, ("y", "2")),
        ActorInterval("c", -math.inf, 5.0, ("y", None)),
        ActorInterval("d", 5.0, math.inf, ("y", "4")),
    )
    assert merged.merge_update(new_table, 9.0) == merged


def test_excluded_events_have_exclusion_reason():
    intervals = [
        ActorInterval("a", -math.inf, math.inf, ("1",)),
        ActorInterval("b", 2, 4, ("2",)),
        ActorInterval("b", 4, 6, (None,)),
        ActorInterval("c", 0, 9, ("old",)),
    ]
    expected_reasons = {
        (1.0, "a", "b"): "outside the risk set",
        (2.0, "a", "b"): None,
        (4.0, "b", "a"): "lacks an attribute",
        (6.0, "b", "a"): "outside the risk set",
        (3.0, "a", "c"): "lacks an attribute",
        (3.0, "c", "z"): "outside the risk set",
        (3.0, "a", "a"): "self-event",
    }
    population = Population(ActorTable.from_intervals(["age"], intervals))
    actor_index = ActorIndex(Model(parse_formula("send('age')", FormulaContext(population))), population)

    reasons = actor_index.find_exclusion_reasons(build_table_from_events(list(expected_reasons)))

    assert reasons.to_pylist() == list(expected_reasons.values())
