"""Arithmetic on the int32 vectors of `simd`."""

from typing import Any

from fastaug.kernels.numba.runtime.simd import TILE, Vector, _splat
from numba import types
from numba.extending import intrinsic

_WORDS = Vector(types.int32, TILE)


@intrinsic
def repeated(typing: Any, value: Any) -> Any:
    """`TILE` copies of a number."""
    return _WORDS(types.int32), lambda context, builder, signature, values: _splat(builder, values[0], TILE)


@intrinsic
def add_product(typing: Any, total: Any, vector: Any, weight: Any) -> Any:
    """total + weight * vector"""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.add(values[0], builder.mul(values[1], _splat(builder, values[2], TILE)))

    return _WORDS(_WORDS, _WORDS, types.int32), emit


@intrinsic
def shifted(typing: Any, vector: Any, bits: Any) -> Any:
    """vector >> bits"""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ashr(values[0], _splat(builder, values[1], TILE))

    return _WORDS(_WORDS, types.int32), emit
