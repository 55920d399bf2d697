"""The parameter trajectories of the simulation study, and a step change.

The four scenarios follow Meijerink-Bosman, Leenders and Mulder (2022), Table 2, as implemented in their code. Each
function returns the baseline and the five coefficients of `FORMULA` at `time`.
"""

import math

import numpy as np

from remwatch.engine.runtime.arrays import Floats
from remwatch.engine.simulation.simulator import ParameterFunction

_ENDOGENOUS_TERMS = "outdegree_sender(scaling='std') + inertia(scaling='std') + transitivity(scaling='std')"
FORMULA = f"send('z') + difference('z') + {_ENDOGENOUS_TERMS}"
# The paper describes the absolute difference, but its stored results were computed with the signed difference.
PUBLISHED_FORMULA = f"send('z') + difference('z', absolute=FALSE) + {_ENDOGENOUS_TERMS}"
ACTOR_COUNT = 30

CONSTANT_PARAMETERS: Floats = np.array([-8.0, 0.2, -0.2, 0.1, 0.1, 0.2])
_AMPLITUDES: Floats = np.array([0.5, 0.1, 0.1, 0.05, 0.05, 0.1])
_CYCLE_PERIOD = 10_000
_CYCLE_PHASES: Floats = np.array([0, 0, 0, 0, math.pi / 2, 0])  # inertia follows a cosine
_LOGISTIC_MIDPOINT = 12_500
_LOGISTIC_GROWTH_RATE = 0.001
_MIXED_CYCLIC_INDICES = [0, 3]  # baseline and out-degree
_MIXED_GRADUAL_INDICES = [4, 5]  # inertia and transitivity


def get_constant_parameters(time: float, event_number: int) -> Floats:
    """Return parameters that never change."""
    return CONSTANT_PARAMETERS


def get_cyclic_parameters(time: float, event_number: int) -> Floats:
    """Return parameters that oscillate around the constant ones."""
    return CONSTANT_PARAMETERS + _AMPLITUDES * np.sin(2 * math.pi * time / _CYCLE_PERIOD + _CYCLE_PHASES)


def get_gradual_parameters(time: float, event_number: int) -> Floats:
    """Return parameters that rise along a logistic curve."""
    return CONSTANT_PARAMETERS + _AMPLITUDES * math.tanh(_LOGISTIC_GROWTH_RATE * (time - _LOGISTIC_MIDPOINT) / 2)


def get_mixed_parameters(time: float, event_number: int) -> Floats:
    """Return parameters of which two are constant, two are cyclic and two are gradual."""
    parameters = CONSTANT_PARAMETERS.copy()
    parameters[_MIXED_CYCLIC_INDICES] = get_cyclic_parameters(time, event_number)[_MIXED_CYCLIC_INDICES]
    parameters[_MIXED_GRADUAL_INDICES] = get_gradual_parameters(time, event_number)[_MIXED_GRADUAL_INDICES]
    return parameters


def add_step_change(
    get_parameters: ParameterFunction, step_sizes: Floats, first_event_number: int
) -> ParameterFunction:
    """Return a trajectory that adds `step_sizes` to `get_parameters` from the event `first_event_number` on."""

    def get_parameters_with_step(time: float, event_number: int) -> Floats:
        parameters = get_parameters(time, event_number)
        if event_number >= first_event_number:
            return parameters + step_sizes
        return parameters

    return get_parameters_with_step


PAPER_SCENARIOS: dict[str, ParameterFunction] = {
    "constant": get_constant_parameters,
    "cyclic": get_cyclic_parameters,
    "gradual": get_gradual_parameters,
    "mixed": get_mixed_parameters,
}
