"""Conversion of a simulation's scenario or `parameters` into a function of time."""

from bisect import bisect_right
from collections.abc import Iterable
from os import PathLike
from typing import Any

import numpy as np
import pyarrow as pa

from remwatch.connectors.sources.covariate_tables import read_estimates
from remwatch.engine.data.column_values import parse_finite_number
from remwatch.engine.errors import SettingsError, format_names
from remwatch.engine.model.specification import Model
from remwatch.engine.runtime.arrays import Floats
from remwatch.engine.simulation import scenarios
from remwatch.engine.simulation.simulator import ParameterFunction
from remwatch.settings.simulation import SimulationSettings

DEFAULT_STEP_PERCENT = 60  # of the events precede the step
_MAX_LISTED_EFFECTS = 50


def build_parameter_function(settings: SimulationSettings, model: Model) -> ParameterFunction:
    """Return the function that gives the parameters of `model` at each event, as `settings` define them."""
    if settings.parameters is not None:
        if settings.scenario not in (None, "constant", "step"):
            raise SettingsError(f"The scenario {settings.scenario} defines the parameters. Drop it, or `parameters`.")
        get_parameters = _parse_parameters(settings.parameters, model)
    elif settings.model or not model.has_baseline:
        raise SettingsError(f"Give the `parameters` of {_format_effects(model)}.")
    else:
        get_parameters = scenarios.PAPER_SCENARIOS.get(settings.scenario or "", scenarios.get_constant_parameters)
    if settings.scenario == "step":
        return _add_step(get_parameters, settings, model)
    return get_parameters


def _add_step(get_parameters: ParameterFunction, settings: SimulationSettings, model: Model) -> ParameterFunction:
    last_position = max(model.positions)
    position = last_position if settings.step_term is None else settings.step_term
    if position not in model.positions:
        raise SettingsError(f"`step_term` must be from {min(model.positions)} to {last_position}.")
    increments = np.where(np.array(model.positions) == position, settings.step_size, 0.0)
    first_event = settings.step_at or settings.events * DEFAULT_STEP_PERCENT // 100 + 1
    return scenarios.add_step_change(get_parameters, increments, first_event)


def _parse_parameters(parameters: Any, model: Model) -> ParameterFunction:
    """Convert `parameters`: a function, one or more numbers, comma-separated numbers, or a table of estimates."""
    if callable(parameters):
        return lambda time, event_number: _parse_vector(parameters(time, event_number), model)
    if isinstance(parameters, str) and parse_finite_number(parameters.split(",")[0]) is not None:
        parameters = parameters.split(",")
    if isinstance(parameters, list | tuple | np.ndarray | int | float):
        vector = _parse_vector(np.atleast_1d(parameters), model)
        return lambda time, event_number: vector
    if not isinstance(parameters, str | PathLike):
        parameters = pa.table(parameters)
    return _build_step_function(read_estimates(parameters), model)


def _build_step_function(estimates: Iterable[tuple[float, str, float]], model: Model) -> ParameterFunction:
    """Return a step function through the (time, effect, value) `estimates`. The first values also apply earlier."""
    current_values: dict[str, float] = {}
    values_by_time: dict[float, dict[str, float]] = {}
    for time, effect, value in sorted(estimates):
        if effect not in model.effects:
            raise SettingsError(f"The parameters name {effect!r}, and the model has {_format_effects(model)}.")
        current_values = current_values | {effect: value}
        values_by_time[time] = current_values
    if not values_by_time:
        raise _create_vector_error(model)
    times = list(values_by_time)
    vectors = [_parse_vector(map(values.get, model.effects), model) for values in values_by_time.values()]
    return lambda time, event_number: vectors[max(bisect_right(times, time) - 1, 0)]


def _parse_vector(values: Iterable[object], model: Model) -> Floats:
    numbers = [parse_finite_number(str(value)) for value in values]
    if len(numbers) != len(model.effects) or None in numbers:
        raise _create_vector_error(model)
    return np.array(numbers)


def _create_vector_error(model: Model) -> SettingsError:
    return SettingsError(f"The parameters must be one number for each of {_format_effects(model)}.")


def _format_effects(model: Model) -> str:
    return format_names(model.effects, _MAX_LISTED_EFFECTS)
