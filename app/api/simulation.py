"""The function that simulates an event history."""

from typing import Unpack

from remwatch.batch.simulation import Simulation, run_simulation
from remwatch.settings._generated_keywords import SimulationKeywords
from remwatch.settings.base import document_settings
from remwatch.settings.simulation import SimulationSettings


@document_settings(SimulationSettings)
def simulate(scenario: str | None = None, **settings: Unpack[SimulationKeywords]) -> Simulation:
    """Simulate events from a `scenario`, or from any `model` with its `parameters`.

    Args:
        scenario: One of the paper's scenarios "constant", "cyclic", "gradual" and "mixed", or "step" for a step change
            in one effect. The default is "constant".
        **settings: The settings listed below. `parameters` may also be a function of the previous event's time and
            the next event's number.

    Returns:
        The events, the actor table and the formula.

    Example:
        >>> import remwatch
        >>> simulation = remwatch.simulate(model="inertia(scaling='log')", parameters=[-3, 0.5], actors=5, events=100)
        >>> simulation.events.shape
        (100, 3)
        >>> simulation.actors.column_names
        ['actor', 'z']
    """
    return run_simulation(SimulationSettings.from_keywords(scenario=scenario, **settings))
