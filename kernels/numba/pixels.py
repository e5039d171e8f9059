"""Conversions on the CPU between flat images of bytes or floats, and packed pixels.

Grey images are packed as three equal channels, on which every primitive gives what Pillow gives for one.
"""

import numpy as np
from numpy import float32, int32, ndarray, uint8, uint32

from fastaug.kernels.numba.runtime.jit import inlined, kernel
from fastaug.kernels.numba.runtime.simd import channel, holds_bytes, load, pack, shuffle, store

PATTERN = 768  # values for which the normalisation's constants are written out
# A sum of two factors, which for all 256 levels gives exactly what dividing by 255 does.
_PER_LEVEL = (float32(257 / 65536), float32(1 / 255 - 257 / 65536))
_BITS_OF_ONE = 0x3F800000
_RUN = 16  # pixels that are packed as one vector
_COLORS, _PACKED = 3 * _RUN, 4 * _RUN
_spread = shuffle([3 * pixel + min(byte, 2) for pixel in range(_RUN) for byte in range(4)])
_gathered = shuffle([4 * pixel + byte for pixel in range(_RUN) for byte in range(3)])


@inlined
def _highest(bits: uint32, values: ndarray, at: int) -> uint32:
    """As unsigned bits, negative floats and NaN are above 1 too, so one maximum finds all that stray."""
    return bits if holds_bytes(values) else max(bits, float32(values[at]).view(uint32))


@kernel
def strays(values: ndarray) -> bool:
    """Whether a float may lie outside [0, 1]. The conversions below return the same of what they read."""
    highest = uint32(0)
    for i in range(len(values)):
        highest = _highest(highest, values, i)
    return bool(highest > _BITS_OF_ONE)


@kernel
def round_to_levels(floats: ndarray, out: ndarray) -> bool:
    highest = uint32(0)
    for i in range(len(out)):
        highest = _highest(highest, floats, i)
        out[i] = int32(np.rint(min(max(float32(floats[i]) * float32(255), float32(0)), float32(255))))
    return bool(highest > _BITS_OF_ONE)


@kernel
def pack_image(levels: ndarray, interleaved: bool, out: ndarray) -> None:
    if interleaved:
        packed, whole = out.view(uint8), len(out) // _RUN * _RUN
        for i in range(0, whole, _RUN):
            colors = load(levels, 3 * i, _COLORS)
            store(packed, 4 * i, _spread(colors, colors))
        for i in range(whole, len(out)):
            out[i] = pack(levels[3 * i], levels[3 * i + 1], levels[3 * i + 2])
        return
    stride = len(out) if len(levels) > len(out) else 0
    greens, blues = levels[stride:], levels[2 * stride :]
    for i in range(len(out)):
        out[i] = pack(levels[i], greens[i], blues[i])


@kernel
def unpack_image(pixels: ndarray, interleaved: bool, out: ndarray) -> None:
    if interleaved:
        packed, whole = pixels.view(uint8), len(pixels) // _RUN * _RUN
        for i in range(0, whole, _RUN):
            run = load(packed, 4 * i, _PACKED)
            store(out, 3 * i, _gathered(run, run))
        for i in range(3 * whole, len(out)):
            out[i] = channel(pixels[i // 3], i % 3)
    elif len(out) == len(pixels):
        for i in range(len(pixels)):
            out[i] = pixels[i]
    else:
        greens, blues = out[len(pixels) :], out[2 * len(pixels) :]
        for i in range(len(pixels)):
            pixel = pixels[i]
            out[i], greens[i], blues[i] = channel(pixel, 0), channel(pixel, 1), channel(pixel, 2)


@inlined
def _scaled(value: float, from_levels: bool, to_levels: bool) -> float32:
    if from_levels == to_levels:
        return float32(value)
    if to_levels:
        return float32(value) * float32(255)
    return float32(value) * _PER_LEVEL[0] + float32(value) * _PER_LEVEL[1]


@inlined
def _write(values: ndarray, in_levels: bool, means: ndarray, gains: ndarray, out: ndarray) -> bool:
    highest = uint32(0)
    for i in range(len(out)):
        highest = _highest(highest, values, i)
        if holds_bytes(values) and holds_bytes(out):
            out[i] = values[i]
        elif holds_bytes(out):
            out[i] = int32(_scaled(values[i], in_levels, True) + float32(0.5))
        else:
            out[i] = (_scaled(values[i], in_levels, False) - means[i]) * gains[i]
    return bool(highest > _BITS_OF_ONE)


@kernel
def convert(values: ndarray, normalization: ndarray, out: ndarray) -> bool:
    """Write an image, or a row for each of its planes, in the dtype of `out`."""
    planes, strayed = normalization.shape[1], False
    length = len(out) // planes
    for plane in range(planes):
        means, gains, end = normalization[0, plane], normalization[1, plane], (plane + 1) * length
        for at in range(end - length, end, PATTERN):
            strayed |= _write(
                values[at:], holds_bytes(values), means, gains, out[at : min(at + PATTERN, end)]
            )
    return strayed


@kernel
def blend(
    image: ndarray, chains: ndarray, weights: ndarray, total: ndarray, normalization: ndarray, out: ndarray
) -> None:
    """Convert the weighted sum of an image and its chains' levels, a `PATTERN` at a time in `total`."""
    planes, in_levels = normalization.shape[1], holds_bytes(image)
    length, white = len(out) // planes, _scaled(255, True, in_levels)
    for plane in range(planes):
        means, gains, end = normalization[0, plane], normalization[1, plane], (plane + 1) * length
        for at in range(end - length, end, PATTERN):
            values, weight, target = image[at:], weights[0], out[at : min(at + PATTERN, end)]
            for i in range(len(target)):
                total[i] = weight * float32(values[i])
            for chain in range(len(chains)):
                levels, weight = chains[chain][at:], weights[chain + 1]
                for i in range(len(target)):
                    total[i] = min(total[i] + weight * _scaled(levels[i], True, in_levels), white)
            _write(total, in_levels, means, gains, target)
