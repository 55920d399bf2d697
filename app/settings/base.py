"""The base class of all settings, their shared field types, and their documentation."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Sequence
from datetime import date
from fractions import Fraction
from inspect import Parameter
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, ValidationError
from pydantic.fields import FieldInfo

from remwatch.engine.data.durations import parse_duration, parse_positive_duration
from remwatch.engine.errors import SettingsError, suggest_name


def _convert_date_to_text(value: object) -> object:
    return value.isoformat() if isinstance(value, date) else value


def as_list(value: object) -> Sequence[object]:
    """Return `value` if it is a list or a tuple, and otherwise a list of that one value."""
    return value if isinstance(value, list | tuple) else [value]


Duration = Annotated[Fraction, PlainValidator(parse_duration)]
PositiveDuration = Annotated[Fraction, PlainValidator(parse_positive_duration)]
TimestampText = Annotated[str, BeforeValidator(_convert_date_to_text)]


class Settings(BaseModel):
    """A validated, immutable group of settings.

    Stored run keys contain the fields by name and in order, so renaming or reordering a field starts new runs.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, validate_default=True, defer_build=True
    )

    @classmethod
    def from_keywords(cls, **keywords: Any) -> Self:
        """Validate `keywords`, where None selects the default. Raise `SettingsError` for the first invalid one."""
        for name, value in keywords.items():
            if isinstance(value, str) and not value:
                raise SettingsError(f"`{name}` is empty. Give it a value, or omit it.")
        try:
            return cls(**{name: value for name, value in keywords.items() if value is not None})
        except ValidationError as validation_error:
            error = validation_error.errors()[0]
            name = str(error["loc"][0])
            if error["type"] == "extra_forbidden":
                raise SettingsError(f"Unknown setting {name!r}. {suggest_name(name, cls.model_fields)}") from None
            if error["type"] == "missing":
                # The input of this error is all other settings, which may contain secrets.
                raise SettingsError(f"`{name}` is required.") from None
            reason = error["msg"].removeprefix("Value error, ")
            raise SettingsError(f"`{name}` cannot be {error['input']!r}: {reason}.") from None


def define_setting(default: Any, metavar: str | None, description: str, *, default_text: str | None = None) -> Any:
    """Return the pydantic field of a setting.

    Args:
        default: The default value, or `...` if the setting is required. An empty tuple makes the setting repeatable.
        metavar: The placeholder for the value in the command line's help. It is None for flags and choices.
        description: Full sentences for `help()`, the command line's help and the option reference.
        default_text: A phrase that describes the default, where that is determined at run time.
    """
    return Field(default, title=metavar, description=description, json_schema_extra={"default_text": default_text})


def is_repeatable(field: FieldInfo) -> bool:
    """Return whether the setting `field` takes any number of values."""
    return bool(field.default == ())


def describe_default(field: FieldInfo) -> str | None:
    """Return a phrase for the default of the setting `field`, or None if the setting is required or off by default."""
    if isinstance(field.json_schema_extra, dict) and field.json_schema_extra["default_text"]:
        return str(field.json_schema_extra["default_text"])
    if field.is_required() or is_repeatable(field) or field.default is None or field.default is False:
        return None
    return str(field.default)


def describe_setting(field: FieldInfo) -> str:
    """Return the description of the setting `field`, followed by its default."""
    sentences = [str(field.description)]
    if is_repeatable(field):
        sentences.append("Takes several values.")
    default_text = describe_default(field)
    if default_text:
        sentences.append(f"Default: {default_text}.")
    return " ".join(sentences)


def document_settings[Function: Callable[..., Any]](settings: type[Settings]) -> Callable[[Function], Function]:
    """Return a decorator that lists the fields of `settings` in a function's signature and docstring.

    They replace the function's `**` parameter in `help()` and in completion.
    """

    def document_function(function: Function) -> Function:
        signature = inspect.signature(function, annotation_format=Format.STRING)
        parameters = [
            parameter for parameter in signature.parameters.values() if parameter.kind is not Parameter.VAR_KEYWORD
        ]
        docstring_lines = [inspect.getdoc(function) or "", "", "Settings:"]
        for name, field in settings.model_fields.items():
            if name not in signature.parameters:
                parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=field.default))
                docstring_lines.append(f"    {name}: {describe_setting(field)}")
        vars(function)["__signature__"] = signature.replace(parameters=parameters)
        function.__doc__ = "\n".join(docstring_lines)
        return function

    return document_function
