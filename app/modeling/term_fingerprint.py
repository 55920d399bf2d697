"""The fingerprint of custom terms in a run key: their source, and a digest of all else that their rules read."""

import copyreg
import hashlib
import importlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from remwatch.engine.errors import SettingsError
from remwatch.engine.model.effects import Effect
from remwatch.engine.model.opcodes import RECEIVER, SENDER
from remwatch.modeling.source_inspection import (
    get_source,
    has_computed_defaults,
    has_own_source,
    is_from_library,
    is_library,
    is_self_contained,
    iterate_instructions,
)

PICKLE_PROTOCOL = 4

_ROLE_NAMES = {SENDER: "sender", RECEIVER: "receiver"}


def compute_terms_fingerprint(terms: Sequence[Effect], file_text: str | None) -> str:
    """Return text that is equal for equal `terms` in any process. `file_text` is that of the file that defines them.

    If their source determines the terms, the fingerprint is that source alone, as in stores of format 1.
    """
    fingerprint = (file_text or "") + "".join(get_source(term.update_function) for term in terms)
    if file_text is not None and is_self_contained(file_text):
        return fingerprint
    for term in terms:
        try:
            dependencies = _collect_term_dependencies(term)
            if dependencies:
                fingerprint += f"\n{term.name}: {_ValueHasher().hash_value(dependencies)}"
        except RecursionError:
            raise SettingsError(
                f"The term {term.name} reads a value that is nested too deeply to identify its run. Use a flat one."
            ) from None
    return fingerprint


def _collect_term_dependencies(term: Effect) -> dict[str, object]:
    """Return what the values of `term` depend on, apart from the source of its rule."""
    rule = term.update_function
    source = get_source(rule)
    # The source of a lambda is its whole line, and that of a decorated function omits the wrapper.
    if isinstance(rule, FunctionType) and has_own_source(rule.__code__) and not hasattr(rule, "__wrapped__"):
        dependencies = _collect_function_dependencies(rule)
    else:
        dependencies = {"<rule>": rule}
    role = _ROLE_NAMES.get(term.parts[0].scope)
    if role and not any(f"term({keyword}{mark}{role}{mark}" in source for keyword in ("", "of=") for mark in "'\""):
        dependencies["<of>"] = role
    return dependencies


def _collect_function_dependencies(function: FunctionType) -> dict[str, object]:
    """Return the globals, closure variables and computed defaults that `function` reads, apart from libraries."""
    instructions = list(iterate_instructions(function.__code__))
    variables: dict[str, object] = {}
    for instruction in instructions:
        name = instruction.argval
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME") and name in function.__globals__:
            variables[name] = function.__globals__[name]
        elif instruction.opname == "IMPORT_NAME" and name:
            with suppress(ImportError):
                variables[name] = importlib.import_module(name)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # an empty cell
            variables[name] = cell.cell_contents

    attribute_names = {item.argval for item in instructions if item.opname in ("LOAD_ATTR", "IMPORT_FROM")}
    dependencies: dict[str, object] = {}
    for name, value in variables.items():
        if isinstance(value, ModuleType):
            dependencies |= _collect_module_attributes(name, value, attribute_names)
        elif not (is_from_library(value) and getattr(value, "__name__", None) == name):
            dependencies[name] = value
    # A rule's reference to its own term, as in recursion, adds nothing to its source.
    dependencies = {
        name: value for name, value in dependencies.items() if getattr(value, "update_function", value) is not function
    }
    if has_computed_defaults(function):
        dependencies["<defaults>"] = (function.__defaults__, function.__kwdefaults__)
    if vars(function):
        dependencies["<attributes>"] = vars(function)
    return dependencies


def _collect_module_attributes(prefix: str, module: ModuleType, names: set[str]) -> dict[str, object]:
    """Return the attributes of `module` and of its submodules that are among `names`, unless it is a library."""
    attributes: dict[str, object] = {}
    if is_library(module):
        return attributes
    for name in names & vars(module).keys():
        value = vars(module)[name]
        if isinstance(value, ModuleType):
            attributes |= _collect_module_attributes(f"{prefix}.{name}", value, names - {name})
        else:
            attributes[f"{prefix}.{name}"] = value
    return attributes


class _ValueHasher:
    """Computes digests of Python values that do not depend on memory addresses or on the order of sets."""

    def __init__(self) -> None:
        self._digests: dict[int, str] = {}
        self._visited: list[object] = []  # keeps temporary objects alive, so that their ids are not reused

    def hash_value(self, value: object) -> str:
        if value is None or type(value) in (bool, int, float, complex, str):
            return repr(value)
        if id(value) not in self._digests:
            self._visited.append(value)
            self._digests[id(value)] = "<cycle>"
            self._digests[id(value)] = hashlib.sha256(repr(self._describe_value(value)).encode()).hexdigest()
        return self._digests[id(value)]

    def _hash_all(self, *values: object) -> list[str]:
        return [self.hash_value(value) for value in values]

    def _describe_value(self, value: Any) -> object:
        """Return a nested structure of strings and bytes that determines `value`."""
        if type(value) in (bytes, bytearray):
            return hashlib.sha256(value).digest()
        if type(value) in (list, tuple):
            return type(value).__name__, self._hash_all(*value)
        if isinstance(value, set | frozenset):
            return "set", sorted(self._hash_all(*value))
        if type(value) is dict:
            return "dict", sorted(self._hash_all(*item) for item in value.items())
        if isinstance(value, np.ndarray):
            content = value.tolist() if value.dtype.hasobject else value.tobytes()
            return str(value.dtype), value.shape, self.hash_value(content)
        if isinstance(value, ModuleType):
            return "module", value.__name__, "" if is_library(value) else get_source(value)
        if isinstance(value, CodeType):
            return value.co_code, value.co_names, self._hash_all(*value.co_consts)
        if isinstance(value, partial):
            return "partial", self._hash_all(value.func, value.args, value.keywords)
        if isinstance(value, MethodType):
            return "method", self._hash_all(value.__func__, value.__self__)
        if isinstance(value, FunctionType | type):
            return self._describe_definition(value)
        if isinstance(value, property):
            return "property", self.hash_value(value.fget)
        if callable(value) and hasattr(value, "__wrapped__"):  # such as a cached or compiled function
            return type(value).__qualname__, self.hash_value(value.__wrapped__)
        return self._describe_instance(value)

    def _describe_definition(self, definition: FunctionType | type) -> object:
        if is_from_library(definition) and "<locals>" not in definition.__qualname__:
            return definition.__module__, definition.__qualname__
        if isinstance(definition, FunctionType):
            code = definition.__code__
            body = get_source(code) if has_own_source(code) else code
            return "function", self._hash_all(body, _collect_function_dependencies(definition))
        members = {
            name: getattr(member, "__func__", member)
            for name, member in vars(definition).items()
            if not name.startswith(("__", "_abc_")) or isinstance(member, FunctionType)
        }
        return "class", self._hash_all(definition.__name__, definition.__bases__, members)

    def _describe_instance(self, instance: object) -> object:
        """Describe `instance` by its pickle state. Without one, as for a lock or a connection, only its type counts."""
        try:
            reducer = copyreg.dispatch_table.get(type(instance))
            state = reducer(instance) if reducer else instance.__reduce_ex__(PICKLE_PROTOCOL)
        except RecursionError:
            raise
        except Exception:  # extension types raise any type of exception here
            state = ()
        if isinstance(state, str):
            return getattr(instance, "__module__", None), state
        parts = [list(part) if isinstance(part, Iterator) else part for part in state]
        return self._hash_all(type(instance), *parts)
