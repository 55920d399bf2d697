"""Decorators that compile kernels with numba, and the source digests that version compiled code and snapshots.

Kernels allocate nothing, so they run without numba's reference counting, which would cost more than their work.
"""

import hashlib
import inspect
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from numba.extending import register_jitable

from remwatch import engine
from remwatch.engine.runtime.kernel_cache import enable_caching, find_cache_directory
from remwatch.engine.runtime.kernel_compiler import KernelCompiler

# Sums may be reordered so that they vectorise. Infinities and NaN keep their meaning, so overflow stays visible.
_OPTIONS = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy", "_nrt": False}

_ENGINE_DIRECTORY = Path(engine.__file__).parent
# Captures the module and the imported names of an import statement. Parsing the files would slow down every start.
_ENGINE_IMPORT = re.compile(r"^ *(?:from|import) (remwatch\.engine[\w.]*)(?: import (\([^)]*\)|.*))?", re.MULTILINE)

# In a kernel, int() keeps the width of a 32-bit integer, and each width would compile the subroutines once more.
to_int64 = cast(Callable[[Any], int], np.int64)


def compute_source_digest(directory: Path) -> str:
    """Return the SHA-256 digest of the relative paths and the contents of all Python files below `directory`."""
    paths = directory.rglob("[!.]*.py")
    return _hash_sources({path.relative_to(directory).as_posix(): path for path in paths})


@cache
def get_engine_digest() -> str:
    """Return the digest of the engine's source. A pickled estimator is valid for one digest."""
    return compute_source_digest(_ENGINE_DIRECTORY)


@cache
def _get_dependency_digest(source_path: Path) -> str:
    """Return the digest of the engine modules that the file `source_path` imports, directly or indirectly."""
    dependencies: dict[str, Path] = {}
    pending_paths = [source_path]
    while pending_paths:
        for module_name, path in _find_engine_imports(pending_paths.pop()).items():
            if module_name not in dependencies:
                dependencies[module_name] = path
                pending_paths.append(path)
    return _hash_sources(dependencies)


@cache
def _find_engine_imports(source_path: Path) -> dict[str, Path]:
    """Return the files of the engine modules that `source_path` imports by absolute name, keyed by that name."""
    module_names = []
    for module_name, imported_names in _ENGINE_IMPORT.findall(source_path.read_text("utf-8")):
        module_names.append(module_name)
        module_names += [f"{module_name}.{name}" for name in re.findall(r"\b[a-z]\w*", imported_names)]
    imports = {}
    for module_name in module_names:
        stem = _ENGINE_DIRECTORY.joinpath(*module_name.removeprefix(engine.__name__).split("."))
        for path in (stem / "__init__.py", stem.with_suffix(".py")):
            if path.is_file():
                imports[module_name] = path
    return imports


def _hash_sources(paths_by_name: dict[str, Path]) -> str:
    digest = hashlib.sha256()
    for name, path in sorted(paths_by_name.items()):
        digest.update(f"{name}\0{path.read_text('utf-8')}\0".encode())
    return digest.hexdigest()


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` for calls from Python. It releases the GIL and is cached on disk."""
    dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, pipeline_class=KernelCompiler, **_OPTIONS)(function)
    cache_directory = find_cache_directory()
    if cache_directory is not None and not numba.config.DISABLE_JIT:
        # numba notices a change only in the kernel's own file, not in the subroutines and constants that it imports.
        digest = _get_dependency_digest(Path(inspect.getfile(function)))
        version = f"{digest[:16]}-numba{numba.__version__}"
        enable_caching(dispatcher, cache_directory / version)
    return cast(Function, dispatcher)


def subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` for calls from kernels."""
    return cast(Function, register_jitable(**_OPTIONS)(function))


def ordered_subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` like `subroutine`, but keep the order of its floating-point operations."""
    return cast(Function, register_jitable(**{**_OPTIONS, "fastmath": {"contract"}})(function))


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` like `subroutine`, and always inline it. Use it where passing arrays would dominate."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))
