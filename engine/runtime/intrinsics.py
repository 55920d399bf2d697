"""Two LLVM-level extensions of numba that kernels need for speed: `prefetch` and `pass_by_reference`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, intrinsic, lower_getattr_generic, models, register_model
from numpy.typing import NDArray

# Arguments of llvm.prefetch
_READ_ACCESS = 0
_MAX_LOCALITY = 3
_DATA_CACHE = 1


def _define_prefetch(typing_context: Any, array_type: Any, index_type: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, index = arguments
        data = context.make_array(array_type)(context, builder, array).data
        address = builder.bitcast(builder.gep(data, [index]), cgutils.voidptr_t)
        hints = [cgutils.int32_t(hint) for hint in (_READ_ACCESS, _MAX_LOCALITY, _DATA_CACHE)]
        function_type = ir.FunctionType(ir.VoidType(), [address.type, *(hint.type for hint in hints)])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, *hints])
        return context.get_dummy_value()

    return numba.void(array_type, numba.int64), generate_code


class _ReferenceType(types.Type):
    """The numba type of a pointer to a named tuple of type `target`."""

    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"reference({target})")


def _build_pointer_model(manager: Any, reference: _ReferenceType) -> Any:
    pointer_type = manager.lookup(reference.target).get_value_type().as_pointer()
    return models.PrimitiveModel(manager, reference, pointer_type)


class _ReferenceAttributes(AttributeTemplate):  # type: ignore[misc]
    key = _ReferenceType

    def generic_resolve(self, reference: _ReferenceType, name: str) -> Any:
        return reference.target[reference.target.fields.index(name)]


def _load_field(context: Any, builder: Any, reference: _ReferenceType, pointer: Any, name: str) -> Any:
    return builder.load(cgutils.gep_inbounds(builder, pointer, 0, reference.target.fields.index(name)))


def _define_pass_by_reference(typing_context: Any, tuple_type: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once_value(builder, arguments[0])

    return _ReferenceType(tuple_type)(tuple_type), generate_code


register_model(_ReferenceType)(_build_pointer_model)
infer_getattr(_ReferenceAttributes)
lower_getattr_generic(_ReferenceType)(_load_field)

# prefetch(array, index) starts to load an entry of a contiguous array, so that several cache misses overlap.
prefetch: Callable[[NDArray[Any], int], None] = intrinsic(_define_prefetch)

if TYPE_CHECKING:

    def pass_by_reference[Fields](fields: Fields) -> Fields:
        """Return a pointer to the named tuple `fields`, which is valid until the calling kernel returns.

        Passed by value, a named tuple costs seven words per array in each call of a subroutine.
        """

else:
    pass_by_reference = intrinsic(_define_pass_by_reference)
