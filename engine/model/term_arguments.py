"""Conversion of one call in a formula, such as `send('team', scaling='std')`, into factors."""

import ast
from collections.abc import Sequence
from dataclasses import replace

from remwatch.engine.data.column_values import get_levels, is_categorical
from remwatch.engine.data.durations import FULL_MEMORY, Memory, parse_memory
from remwatch.engine.data.interval_sets import (
    ALL_WEEKDAYS,
    SECONDS_PER_DAY,
    SECONDS_PER_HOUR,
    WEEKDAY_NAMES,
    WeeklySchedule,
    parse_weekdays,
)
from remwatch.engine.errors import FormulaError, suggest_name
from remwatch.engine.model.effects import (
    CATALOG,
    EFFECTS_BY_NAME,
    Effect,
    Family,
    get_goldfish_arguments,
    get_relevent_arguments,
)
from remwatch.engine.model.terms import Factor, FormulaContext

SCALINGS = ("none", "std", "prop", "log")

# The parameters of each family, in positional order
_FAMILY_PARAMETERS = {
    Family.ATTRIBUTE: ("variable", "scaling"),
    Family.COVARIATE: ("variable", "scaling"),
    Family.COUNT: ("scaling", "unique", "memory", "type", "weighted"),
    Family.SHIFT: ("scaling", "type"),
    Family.RANK: ("scaling", "type"),
    Family.RECENCY: ("scaling", "type"),
    Family.CUSTOM: ("scaling",),
}
# Accepted so that remstats formulas can be pasted. The `attr_*` ones name R data frames, and are ignored.
_REMSTATS_PARAMETERS = ("attr_actors", "attr_dyads", "attr_data", "consider_type")
_BOOLEAN_LITERALS = {"TRUE": True, "T": True, "FALSE": False, "F": False}


def build_factors(name: str, call: ast.Call, label: str, context: FormulaContext) -> list[Factor]:
    """Return the factors that `call` denotes: one, or one per level of a categorical variable or calendar unit.

    Args:
        name: The name of the effect, as written in the formula.
        call: The parsed call.
        label: The text of the call.
        context: The tables, defaults and custom effects.
    """
    effects = {**EFFECTS_BY_NAME, **context.custom_effects}
    if name not in effects:
        advice = _describe_foreign_name(name) or suggest_name(name, effects)
        raise FormulaError(f"Unknown term {name!r}. {advice}")
    effect = effects[name]
    if effect.family is Family.CALENDAR:
        return _build_calendar_factors(Factor(label, effect), call, context)

    arguments = _Arguments(call, effect, label)
    factor = Factor(
        label,
        arguments.select_variant(),
        scaling=arguments.get_scaling(),
        unique=arguments.get_boolean("unique", default=False),
        weighted=arguments.get_boolean("weighted", default=True),
        memory=arguments.get_memory(default=context.memory),
        type=arguments.get_string("type"),
    )
    if "variable" in arguments.parameters:
        return _build_variable_factors(factor, name, arguments, context)
    return [factor]


class _Arguments:
    """The arguments of a call, bound to the `parameters` of its effect. Each getter validates its value."""

    def __init__(self, call: ast.Call, effect: Effect, label: str) -> None:
        self._effect = effect
        self._label = label
        self.parameters = _list_parameters(effect)
        if len(call.args) > len(self.parameters):
            raise FormulaError(f"{label} has too many arguments. It takes: {', '.join(self.parameters)}.")

        self._nodes = dict(zip(self.parameters, call.args, strict=False))
        for keyword in call.keywords:
            name = str(keyword.arg)
            if name not in (*self.parameters, *_REMSTATS_PARAMETERS):
                raise FormulaError(f"{label} has no argument {name!r}. {suggest_name(name, self.parameters)}")
            if name in self._nodes:
                raise FormulaError(f"{label} has two values for the argument {name!r}.")
            self._nodes[name] = keyword.value
        if self.get_boolean("consider_type", default=False):
            raise FormulaError(f"In {label}, remove consider_type and write a term per type, as with type='call'.")

        # As in R, factor('x') makes a numeric column categorical.
        self.forces_categorical = False
        match self._nodes.get("variable"):
            case ast.Call(ast.Name("factor"), [variable], []):
                self._nodes["variable"] = variable
                self.forces_categorical = True

    def get_string(self, name: str) -> str | None:
        match self._nodes.get(name):
            case None:
                return None
            case ast.Constant(str(text)):
                return text
            case ast.Constant(int(number)) if name in ("level", "type"):
                return str(number)
        raise FormulaError(f"In {self._label}, {name} must be text in quotes.")

    def get_boolean(self, name: str, default: bool) -> bool:
        if name not in self._nodes:
            return default
        literal = ast.unparse(self._nodes[name]).upper()
        if literal not in _BOOLEAN_LITERALS:
            raise FormulaError(f"In {self._label}, {name} must be TRUE or FALSE.")
        return _BOOLEAN_LITERALS[literal]

    def get_scaling(self) -> str:
        scaling = self.get_string("scaling") or "none"
        if scaling not in SCALINGS:
            raise FormulaError(f"Unknown scaling {scaling!r} in {self._label}. {suggest_name(scaling, SCALINGS)}")
        if scaling == "prop" and not self._effect.proportion_part:
            raise FormulaError(
                f"In {self._label}, scaling='prop' is not supported for the effect {self._effect.name!r}; "
                "expected 'none', 'std' or 'log'."
            )
        return scaling

    def get_memory(self, default: Memory) -> Memory:
        if "memory" not in self.parameters:
            return FULL_MEMORY
        text = self.get_string("memory")
        if text is None:
            return default
        try:
            return parse_memory(text)
        except ValueError as error:
            raise FormulaError(f"In {self._label}, memory cannot be {text!r}: {error}.") from None

    def select_variant(self) -> Effect:
        """Return the variant of the effect that a Boolean argument selects, or else the effect itself."""
        selected = self._effect
        for (parameter, value), variant in self._effect.variants.items():
            if self.get_boolean(parameter, default=not value) == value:
                selected = variant
        return selected


def _list_parameters(effect: Effect) -> list[str]:
    parameters = list(_FAMILY_PARAMETERS[effect.family])
    parameters += [parameter for parameter, _ in effect.variants]
    reads_one_actor = effect.attribute is not None and len(effect.attribute.roles) == 1
    if reads_one_actor or effect.family is Family.COVARIATE:
        parameters.append("level")
    return parameters


def _build_variable_factors(factor: Factor, name: str, arguments: _Arguments, context: FormulaContext) -> list[Factor]:
    """Bind `factor` to a table column. A categorical column gives one indicator per level but the reference."""
    attribute = factor.effect.attribute
    variable = arguments.get_string("variable")
    if variable is None:
        table_name = "actor" if attribute else "dyad"
        raise FormulaError(f"{factor.label} needs a column of the {table_name} table, as in {name}('team').")
    factor = replace(factor, variable=variable, level=arguments.get_string("level"))
    roles = attribute.roles if attribute else None
    values = context.population.get_values(variable, roles, factor.label)

    if factor.level is not None:
        if factor.level not in values:
            advice = suggest_name(factor.level, get_levels(values))
            raise FormulaError(f"The column {variable!r} has no level {factor.level!r}. {advice}")
        return [factor]
    if "level" not in arguments.parameters or not (arguments.forces_categorical or is_categorical(values)):
        return [factor]

    levels = get_levels(values)
    # An attribute's reference category is its first level. A dyadic covariate's is the dyads that are not listed.
    if attribute and len(levels) > 1:
        levels = levels[1:]
    scaling_argument = "" if factor.scaling == "none" else f", scaling={factor.scaling!r}"
    return [
        replace(factor, level=level, label=f"{name}({variable!r}, level={level!r}{scaling_argument})")
        for level in levels
    ]


def _build_calendar_factors(factor: Factor, call: ast.Call, context: FormulaContext) -> list[Factor]:
    """Expand `hour(...)` or `weekday(...)`. Without arguments, return one factor per observed unit but the first."""
    if call.args or call.keywords:
        values = [node.value if isinstance(node, ast.Constant) else ast.unparse(node) for node in call.args]
        schedule = _build_schedule(factor, values, context.zone, has_keywords=bool(call.keywords))
        return [replace(factor, hours=schedule)]

    name = factor.effect.name
    units = WEEKDAY_NAMES if name == "weekday" else range(24)
    factors = []
    for unit in units:
        schedule = _build_schedule(factor, [unit], context.zone, has_keywords=False)
        if context.hours is None or schedule.overlaps(context.hours):
            factors.append(replace(factor, label=f"{name}({unit!r})", hours=schedule))
    return factors[1:]


def _build_schedule(factor: Factor, values: Sequence[object], zone: str, has_keywords: bool) -> WeeklySchedule:
    """Return the weekly schedule that a calendar factor's positional arguments `values` denote."""
    match factor.effect.name, values:
        case "weekday", [_, *_] if not has_keywords:
            weekdays = [weekday for value in values for weekday in parse_weekdays(str(value))]
            return WeeklySchedule.from_weekdays(weekdays, 0, SECONDS_PER_DAY, zone)
        case "hour", [int(start)] if start < 24 and not has_keywords:
            return WeeklySchedule.from_weekdays(
                ALL_WEEKDAYS, start * SECONDS_PER_HOUR, (start + 1) * SECONDS_PER_HOUR, zone
            )
        case "hour", [int(start) | float(start), int(stop) | float(stop)] if start < 24 and stop <= 24:
            return WeeklySchedule.from_weekdays(ALL_WEEKDAYS, start * SECONDS_PER_HOUR, stop * SECONDS_PER_HOUR, zone)
    raise FormulaError(f"Cannot read {factor.label}. For example, {factor.effect.formula}.")


def _describe_foreign_name(name: str) -> str | None:
    """Return a sentence that gives the equivalent term if `name` is an effect of relevent or goldfish."""
    for effect in CATALOG:
        if name == effect.relevent.replace("-", "_"):
            return f"That is relevent's name for {effect.name}({get_relevent_arguments(effect)})."
        if name == effect.goldfish:
            return f"That is goldfish's name for {effect.name}({get_goldfish_arguments(effect)})."
    return None
