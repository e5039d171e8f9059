"""Conversions on the CPU between flat images, packed pixels, and float32 planes in which chains add up.

Grey images are loaded as three equal channels, on which every primitive gives what Pillow gives for one.
Planes keep the source's units: levels for bytes, and 1 for white for floats.
"""

import numpy as np
from numpy import float32, int32, ndarray

from fastaug.kernels.numba_jit import kernel
from fastaug.kernels.numba_simd import holds_bytes
from fastaug.kernels.numba_steps import channel, fill_box, pack

# Factors, each as a sum of two. For all 256 levels, the second pair gives exactly what dividing by 255 does.
_ONE = (float32(1), float32(0))
_PER_LEVEL = (float32(257 / 65536), float32(1 / 255 - 257 / 65536))
_LEVELS = (float32(255), float32(0))


@kernel
def _factor(from_levels: bool, to_levels: bool) -> tuple:
    return _ONE if from_levels == to_levels else _PER_LEVEL if from_levels else _LEVELS


@kernel
def _scaled(value: float, by: tuple) -> float:
    return float32(value) * by[0] + float32(value) * by[1]


@kernel
def _planes(image: ndarray, pixels: int) -> tuple:
    stride = pixels if len(image) > pixels else 0
    return image[:pixels], image[stride : stride + pixels], image[2 * stride : 2 * stride + pixels]


@kernel
def _level(values: ndarray, at: int) -> int32:
    if holds_bytes(values):
        return int32(values[at])
    return int32(min(max(np.rint(float32(values[at]) * float32(255)), float32(0)), float32(255)))


@kernel
def pack_image(image: ndarray, interleaved: bool, out: ndarray) -> None:
    if interleaved:
        for i in range(len(out)):
            out[i] = pack(_level(image, 3 * i), _level(image, 3 * i + 1), _level(image, 3 * i + 2))
    else:
        reds, greens, blues = _planes(image, len(out))
        for i in range(len(out)):
            out[i] = pack(_level(reds, i), _level(greens, i), _level(blues, i))


@kernel
def start_total(image: ndarray, interleaved: bool, weight: float, total: ndarray) -> None:
    """total = weight * image"""
    if interleaved:
        reds, greens, blues = total[0], total[1], total[2]
        for i in range(len(reds)):
            reds[i] = weight * float32(image[3 * i])
            greens[i] = weight * float32(image[3 * i + 1])
            blues[i] = weight * float32(image[3 * i + 2])
    else:
        for which in range(3):
            plane, values = total[which], _planes(image, total.shape[1])[which]
            for i in range(len(plane)):
                plane[i] = weight * float32(values[i])


@kernel
def accumulate(total: ndarray, packed: ndarray, weight: float, in_levels: bool) -> None:
    """total += weight * packed"""
    to_units = _factor(True, in_levels)
    white = _scaled(255, to_units)
    for which in range(3):
        plane = total[which]
        for i in range(len(plane)):
            plane[i] = min(plane[i] + weight * _scaled(channel(packed[i], which), to_units), white)


@kernel
def punch(total: ndarray, size: tuple, box: tuple, fill: ndarray, in_levels: bool) -> None:
    for which in range(3):
        fill_box(total[which], size, box, _scaled(fill[which], _factor(True, in_levels)))


@kernel
def _finished(value: float, to_units: tuple, mean: float, gain: float, out: ndarray) -> float | float32:
    value = _scaled(value, to_units)
    return value + float32(0.5) if holds_bytes(out) else (value - mean) * gain


@kernel
def _value(image: ndarray, which: int, at: int) -> float32:
    if image.ndim == 1:
        return float32(channel(image[at], which))
    return image[which, at]


@kernel
def store_image(image: ndarray, in_levels: bool, colors: ndarray, interleaved: bool, out: ndarray) -> None:
    """`image` is packed pixels, or three planes."""
    to_units, pixels = _factor(in_levels, holds_bytes(out)), image.shape[-1]
    means = (colors[2, 0], colors[2, 1], colors[2, 2])
    gains = (float32(1) / colors[3, 0], float32(1) / colors[3, 1], float32(1) / colors[3, 2])
    if interleaved:
        for i in range(pixels):
            out[3 * i] = _finished(_value(image, 0, i), to_units, means[0], gains[0], out)
            out[3 * i + 1] = _finished(_value(image, 1, i), to_units, means[1], gains[1], out)
            out[3 * i + 2] = _finished(_value(image, 2, i), to_units, means[2], gains[2], out)
        return
    for which in range(len(out) // pixels):
        target, mean, gain = out[which * pixels :], means[which], gains[which]
        for i in range(pixels):
            target[i] = _finished(_value(image, which, i), to_units, mean, gain, out)


@kernel
def convert(values: ndarray, means: ndarray, gains: ndarray, out: ndarray) -> None:
    """Store a plane as it lies, with no detour through `total`. `means` and `gains` repeat along it."""
    if holds_bytes(values) and holds_bytes(out):
        for i in range(len(out)):
            out[i] = values[i]
        return
    to_units = _factor(holds_bytes(values), holds_bytes(out))
    for start in range(0, len(out), len(means)):
        part, target = values[start:], out[start : start + len(means)]
        for i in range(len(target)):
            target[i] = _finished(part[i], to_units, means[i], gains[i], out)
