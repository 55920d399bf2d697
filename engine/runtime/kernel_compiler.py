"""A numba compiler pipeline that links each kernel with private copies of its subroutines.

numba optimises a subroutine once alone, and again as a weak symbol inside each kernel that calls it. Under fastmath the
two copies can add in different orders. The JIT linker binds a weak symbol to the first definition in the process: the
standalone copy after a compilation, but some kernel's copy after a load from the cache. With internal linkage a kernel
always runs its own copy, so its results do not depend on the cache or on which kernels ran before it.
"""

from collections.abc import Callable
from typing import Any

from llvmlite.binding import Linkage
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _SelfContainedLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        super()._optimize_final_module()
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr:
                function.linkage = Linkage.internal


class KernelCompiler(Compiler):  # type: ignore[misc]
    """numba's default pipeline, except that the compiled kernel shares no subroutine with other compiled code."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        """Compile `function` into a library of its own."""
        library = _SelfContainedLibrary(self.state.targetctx.codegen(), function.__qualname__)
        library.enable_object_caching()
        self.state.library = library
        return super().compile_extra(function)
