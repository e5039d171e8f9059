"""Turning the hue of packed pixels on the CPU."""

import numpy as np
from numpy import float32, float64, int32, ndarray, uint32

from fastaug.kernels.numba.runtime.jit import kernel
from fastaug.kernels.numba.runtime.simd import channel, pack


@kernel
def _at_hue(away: float32, high: float32, chroma: float32) -> int32:
    """A channel's level where the hue is `away` from its own, on a circle of six times the chroma."""
    distance = min(abs(away), abs(abs(away) - float32(6) * chroma))
    return int32(high - min(max(distance - chroma, float32(0)), chroma))


@kernel
def turn_hue(source: ndarray, out: ndarray, sixths: float) -> None:
    for i in range(len(out)):
        pixel = source[i]
        red, green, blue = float32(channel(pixel, 0)), float32(channel(pixel, 1)), float32(channel(pixel, 2))
        high = max(red, green, blue)
        chroma = high - min(red, green, blue)
        third = chroma + chroma
        hue = third + blue - red if high == green else third + third + red - green
        hue = (green - blue if high == red else hue) + np.floor(sixths * chroma + float32(0.5))
        out[i] = pack(
            _at_hue(hue, high, chroma),
            _at_hue(hue - third, high, chroma),
            _at_hue(hue - third - third, high, chroma),
        )


@kernel
def _from_bytes(away: int32, saturation: int32, value: int32) -> int32:
    """A channel's level where the hue is `away` from its own, on a circle of 6 * 255."""
    distance = min(int32(abs(away)), int32(1530 - abs(away)))
    lost = int32(value * saturation * min(max(int32(distance - 255), int32(0)), int32(255)))
    return int32(value - uint32(lost + 32512) // uint32(65025))


@kernel
def turn_byte_hue(source: ndarray, out: ndarray, shift: int32) -> None:
    """Each float has the width that it has in Pillow, since its last bit can decide a byte."""
    for i in range(len(out)):
        pixel = source[i]
        red, green, blue = float32(channel(pixel, 0)), float32(channel(pixel, 1)), float32(channel(pixel, 2))
        high = max(red, green, blue)
        chroma = high - min(red, green, blue)
        start = 0.0 if high == red else 2.0 if high == green else 4.0
        behind = blue if high == red else red if high == green else green
        ahead = green if high == red else blue if high == green else red
        span = max(chroma, float32(1))
        turns = float64(float32(start + (high - behind) / span - (high - ahead) / span)) / 6 + 1
        hue = int32(6 * ((int32(float64(float32(turns - np.floor(turns))) * 255) + shift) & 255))
        saturation, value = int32(float64(chroma / max(high, float32(1))) * 255), int32(high)
        out[i] = pack(
            _from_bytes(hue, saturation, value),
            _from_bytes(int32(hue - 510), saturation, value),
            _from_bytes(int32(hue - 1020), saturation, value),
        )
