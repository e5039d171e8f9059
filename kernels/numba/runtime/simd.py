"""Short vectors for Numba, for the loops that its vectoriser cannot do. LLVM maps them to any CPU.

Arrays are flat and contiguous, and nothing is checked against their ends.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numpy import int32, ndarray

import numba
from fastaug.kernels.numba.runtime.jit import allocating_kernel, kernel
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

TILE = 16  # the side of the square that `transposed` takes
_CACHE_LINE = 64
# For functions that only pass work on. Each compiled caller optimises all that it calls again, for seconds.
pasted = numba.njit(inline="always")


@allocating_kernel
def aligned(rows: int, length: int, dtype: Any) -> ndarray:
    """Empty rows of at least `length` values, each on a cache line so that no vector straddles two."""
    length = (length + _CACHE_LINE - 1) // _CACHE_LINE * _CACHE_LINE
    memory = np.empty((1, rows * length + _CACHE_LINE), dtype)[0]
    skipped = (_CACHE_LINE - np.int64(memory.ctypes.data) % _CACHE_LINE) // memory.itemsize
    return memory[skipped : skipped + rows * length].reshape(rows, length)


@kernel
def channel(pixel: int, which: int) -> int32:
    return int32((pixel >> (8 * which)) & 255)


@kernel
def pack(red: int, green: int, blue: int) -> int32:
    """A packed pixel is 0x..BBGGRR, and its top byte means nothing."""
    return int32(int32(red) | (int32(green) << 8) | (int32(blue) << 16))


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


def _masked(builder: Any, operation: str, address: Any, count: Any, vector: Any) -> Any:
    """Load or store the first `count` lanes. That is one instruction with AVX-512, but slow elsewhere."""
    lanes = vector.type.count
    numbers = ir.VectorType(count.type, lanes)(list(range(lanes)))
    place = [address, ir.IntType(32)(1), builder.icmp_signed("<", numbers, _splat(builder, count, lanes))]
    arguments, result = (
        ([*place, vector], vector.type) if operation == "load" else ([vector, *place], ir.VoidType())
    )
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    name = f"llvm.masked.{operation}.v{lanes}{vector.type.element.intrinsic_name}.p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


@intrinsic(prefer_literal=True)
def load_within(typing: Any, array: Any, at: Any, lanes: Any) -> Any:
    """As `load`, with zeros for what lies past the end of the array."""
    result = Vector(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_value_type(result)
        address = _address(context, builder, array, values[0], values[1], vector)
        left = builder.sub(context.make_array(array)(context, builder, values[0]).nitems, values[1])
        loaded = cgutils.alloca_once(builder, vector)
        with builder.if_else(builder.icmp_signed(">=", left, left.type(result.lanes)), True) as (whole, part):
            with whole:
                builder.store(builder.load(address, align=1), loaded)
            with part:
                builder.store(_masked(builder, "load", address, left, vector(None)), loaded)
        return builder.load(loaded)

    return result(array, types.intp, lanes), emit


@intrinsic
def store_first(typing: Any, array: Any, at: Any, vector: Any, count: Any) -> Any:
    """As `store`, but no more than `count` lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address, most = _address(context, builder, array, values[0], values[1], values[2].type), values[3]
        with builder.if_else(builder.icmp_signed(">=", most, most.type(vector.lanes)), True) as (whole, part):
            with whole:
                builder.store(values[2], address, align=1)
            with part:
                _masked(builder, "store", address, most, values[2])

    return types.void(array, types.intp, vector, types.intp), emit


@intrinsic
def transposed(typing: Any, array: Any, at: Any, stride: Any) -> Any:
    """The columns of the `TILE` by `TILE` square that starts at `at`, and whose rows are `stride` apart."""
    result = types.UniTuple(Vector(array.dtype, TILE), TILE)
    halves = [
        ir.VectorType(ir.IntType(32), TILE)([first + lane // 2 + lane % 2 * TILE for lane in range(TILE)])
        for first in (0, TILE // 2)
    ]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_value_type(result.dtype)
        starts = [builder.add(values[1], builder.mul(values[2], values[2].type(row))) for row in range(TILE)]
        rows = [
            builder.load(_address(context, builder, array, values[0], at, vector), align=1) for at in starts
        ]
        for _ in range(TILE.bit_length() - 1):  # each round zips the upper rows with the lower
            pairs = zip(rows[: TILE // 2], rows[TILE // 2 :], strict=True)
            rows = [builder.shuffle_vector(*pair, half) for pair in pairs for half in halves]
        return context.make_tuple(builder, result, rows)

    return result(array, types.intp, types.intp), emit


@intrinsic(prefer_literal=True)
def zeros(typing: Any, lanes: Any) -> Any:
    result = Vector(types.float32, lanes.literal_value)
    return result(lanes), lambda context, *_: context.get_value_type(result)(None)


@intrinsic(prefer_literal=True)
def repeated(typing: Any, value: Any, lanes: Any) -> Any:
    result = Vector(types.float32, lanes.literal_value)
    return result(types.float32, lanes), lambda _, builder, __, values: _splat(
        builder, values[0], result.lanes
    )


@intrinsic
def add_scaled(typing: Any, total: Any, vector: Any, weight: Any) -> Any:
    """total + weight * vector in float32, where `vector` holds floats or unsigned integers.

    `weight` is a number, or a vector with one for each lane.
    """
    by_lane = isinstance(weight, Vector)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        floats = values[1] if vector.dtype == types.float32 else builder.uitofp(values[1], values[0].type)
        weights = values[2] if by_lane else _splat(builder, values[2], total.lanes)
        scaled = builder.fmul(floats, weights, flags=["contract"])
        return builder.fadd(values[0], scaled, flags=["contract"])

    return total(total, vector, weight if by_lane else types.float32), emit


@intrinsic
def clipped(typing: Any, vector: Any, highest: Any) -> Any:
    """Float32 values within [0, highest]. NaN gives 0."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        floats = values[0]
        for within, limit in ((">", floats.type(None)), ("<", _splat(builder, values[1], vector.lanes))):
            floats = builder.select(builder.fcmp_ordered(within, floats, limit), floats, limit)
        return floats

    return vector(vector, types.float32), emit


@intrinsic
def byte_of(typing: Any, words: Any, which: Any) -> Any:
    """One byte of each int32, as float32."""
    result = Vector(types.float32, words.lanes)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        shift = _splat(builder, builder.mul(values[1], values[1].type(8)), words.lanes)
        levels = builder.and_(builder.lshr(values[0], shift), values[0].type([255] * words.lanes))
        return builder.sitofp(levels, context.get_value_type(result))

    return result(words, types.int32), emit


@intrinsic
def stacked(typing: Any, vectors: Any) -> Any:
    """Four vectors of float32 levels, rounded, as the four bytes of one of int32."""
    lanes = vectors.dtype.lanes
    result = Vector(types.int32, lanes)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = context.get_value_type(result)(None)
        for which, floats in enumerate(cgutils.unpack_tuple(builder, values[0])):
            levels = builder.fptosi(builder.fadd(floats, floats.type([0.5] * lanes)), words.type)
            words = builder.or_(words, builder.shl(levels, words.type([8 * which] * lanes)))
        return words

    return result(vectors), emit


@intrinsic
def unpacked(typing: Any, vector: Any) -> Any:
    """The bytes of a vector of int32."""
    result = Vector(types.uint8, 4 * vector.lanes)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(result))

    return result(vector), emit


def _to_bytes(builder: Any, floats: Any) -> Any:
    raised = builder.fadd(floats, _splat(builder, ir.FloatType()(0.5), floats.type.count))
    return builder.fptoui(raised, ir.VectorType(ir.IntType(8), floats.type.count))


@intrinsic
def narrowed(typing: Any, vector: Any, array: Any) -> Any:
    """Float32 values as `array` holds them: rounded if that is in bytes, and otherwise unchanged."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _to_bytes(builder, values[0]) if array.dtype == types.uint8 else values[0]

    return Vector(array.dtype, vector.lanes)(vector, array), emit


@intrinsic
def packed(typing: Any, vector: Any) -> Any:
    """Float32 levels, rounded to bytes, with four in each int32."""
    result = Vector(types.int32, vector.lanes // 4)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(_to_bytes(builder, values[0]), context.get_value_type(result))

    return result(vector), emit


@intrinsic
def truncated(typing: Any, vector: Any) -> Any:
    """As `packed`, but rounded down."""
    result = Vector(types.int32, vector.lanes // 4)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        levels = builder.fptoui(values[0], ir.VectorType(ir.IntType(8), vector.lanes))
        return builder.bitcast(levels, context.get_value_type(result))

    return result(vector), emit


def shuffle(order: list[int]) -> Any:
    """A function that takes these lanes from two vectors, counting through the first and then the second."""

    @intrinsic
    def shuffled(typing: Any, first: Any, second: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.shuffle_vector(*values, ir.VectorType(ir.IntType(32), len(order))(order))

        return Vector(first.dtype, len(order))(first, second), emit

    return shuffled


@intrinsic(prefer_literal=True)
def mirrored(typing: Any, vector: Any, channels: Any) -> Any:
    """The pixels of `vector` in reverse order, where each is a constant number of `channels`."""
    size = channels.literal_value
    order = [start + lane for start in reversed(range(0, vector.lanes, size)) for lane in range(size)]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.shuffle_vector(values[0], values[0], ir.VectorType(ir.IntType(32), len(order))(order))

    return vector(vector, channels), emit


@intrinsic
def prefetch(typing: Any, array: Any, at: Any) -> Any:
    """Start to bring array[at] into the cache."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address, word = _address(context, builder, array, values[0], values[1], ir.IntType(8)), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, word(0), word(3), word(1)])  # to read, into all levels, as data

    return types.void(array, types.intp), emit


@intrinsic
def holds_bytes(typing: Any, array: Any) -> Any:
    """`array.itemsize == 1` as a constant, so that the other branch is compiled away."""
    answer = array.dtype == types.uint8
    return types.boolean(array), lambda context, *_: context.get_constant(types.boolean, answer)
