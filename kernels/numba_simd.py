"""Short vectors for Numba, for the loops that its vectoriser cannot do. LLVM maps them to any CPU.

Arrays are flat and contiguous, and nothing is checked against their ends.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _address(context: Any, builder: Any, array_type: Any, array: Any, at: Any, vector: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [at]), vector.as_pointer())


def _splat(builder: Any, value: Any, lanes: int) -> Any:
    empty = ir.VectorType(value.type, lanes)(ir.Undefined)
    first = builder.insert_element(empty, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(ir.IntType(32), lanes)(None))


@intrinsic(prefer_literal=True)
def load(typing: Any, array: Any, at: Any, lanes: Any) -> Any:
    """array[at : at + lanes], where `lanes` is a constant."""
    result = Vector(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_value_type(result)
        return builder.load(_address(context, builder, array, values[0], values[1], vector), align=1)

    return result(array, types.intp, lanes), emit


@intrinsic
def store(typing: Any, array: Any, at: Any, vector: Any) -> Any:
    """array[at : at + lanes] = vector"""
    if vector.dtype != array.dtype:
        return None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, array, values[0], values[1], values[2].type)
        builder.store(values[2], address, align=1)

    return types.void(array, types.intp, vector), emit


@intrinsic(prefer_literal=True)
def zeros(typing: Any, lanes: Any) -> Any:
    result = Vector(types.float32, lanes.literal_value)
    return result(lanes), lambda context, *_: context.get_value_type(result)(None)


@intrinsic
def add_scaled(typing: Any, total: Any, vector: Any, weight: Any) -> Any:
    """total + weight * vector in float32, where `vector` holds floats or unsigned integers."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        floats = values[1] if vector.dtype == types.float32 else builder.uitofp(values[1], values[0].type)
        scaled = builder.fmul(floats, _splat(builder, values[2], total.lanes), flags=["contract"])
        return builder.fadd(values[0], scaled, flags=["contract"])

    return total(total, vector, types.float32), emit
