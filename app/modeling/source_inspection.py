"""Inspection of the source and the bytecode of user-defined functions and modules."""

import ast
import dis
import inspect
import site
import sys
import textwrap
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

# A terms file that imports only these modules, and uses none of these names, reads no input: its text determines it.
_PURE_MODULES = {
    *("__future__", "abc", "bisect", "calendar", "collections", "dataclasses", "datetime", "decimal", "enum"),
    *("fractions", "functools", "heapq", "itertools", "json", "math", "numpy", "operator", "re", "remwatch"),
    *("statistics", "string", "typing", "zoneinfo"),
}
_INPUT_NAMES = {
    *("open", "input", "eval", "exec", "__import__", "__file__", "now", "today", "utcnow", "query"),
    *("load", "loadtxt", "genfromtxt", "fromfile", "memmap", "random"),
}


def get_source(value: Any) -> str:
    """Return the source of `value`, or an empty string if it is unavailable."""
    try:
        return inspect.getsource(value)
    except OSError, TypeError:
        return ""


def has_own_source(code: CodeType) -> bool:
    """Return whether the source of `code` is available and, unlike that of a lambda, contains nothing else."""
    return code.co_name != "<lambda>" and bool(get_source(code))


def iterate_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Yield the instructions of `code` and of the functions, classes and generator expressions in it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from iterate_instructions(constant)


def has_computed_defaults(function: FunctionType) -> bool:
    """Return whether `function` has a default argument that is not a constant expression in its source."""
    if not (function.__defaults__ or function.__kwdefaults__):
        return False
    if not has_own_source(function.__code__):
        return True
    try:
        tree = ast.parse(textwrap.dedent(get_source(function.__code__)))
    except SyntaxError:  # a multi-line string can prevent dedenting
        return True
    arguments = next(node for node in ast.walk(tree) if isinstance(node, ast.arguments))
    defaults = filter(None, [*arguments.defaults, *arguments.kw_defaults])
    names = {node.id for default in defaults for node in ast.walk(default) if isinstance(node, ast.Name)}
    return bool(names - {"math"})


def is_self_contained(file_text: str) -> bool:
    """Return whether the Python module `file_text` reads no input and imports no code of the user's."""
    modules: set[str] = set()
    names: set[str] = set()
    for node in ast.walk(ast.parse(file_text.removeprefix("\N{BYTE ORDER MARK}"))):
        if isinstance(node, ast.Import):
            modules.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            modules.add(node.module or "")
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.Name):
            names.add(node.id)
        elif isinstance(node, ast.Attribute):
            names.add(node.attr)
    packages = {module.partition(".")[0] for module in modules}
    return packages <= _PURE_MODULES and names.isdisjoint(_INPUT_NAMES)


def is_from_library(value: object) -> bool:
    """Return whether `value` is a function or a class that a library defines."""
    if not callable(value) or isinstance(value, partial | MethodType):
        return False
    module = sys.modules.get(getattr(value, "__module__", None) or "")
    return module is not None and is_library(module)


def is_library(module: ModuleType) -> bool:
    """Return whether `module` belongs to the standard library, to remwatch or to an installed package."""
    package = module.__name__.partition(".")[0]
    if package == "__main__":
        return False
    if package == "remwatch" or package in sys.stdlib_module_names:
        return True
    path = Path(getattr(module, "__file__", None) or "")
    return any(map(path.is_relative_to, [*site.getsitepackages(), site.getusersitepackages()]))
