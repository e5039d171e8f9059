"""The four passes of a training BN and its ReLU over channels-last float32 or bfloat16, on a CPU.

Values are flat, and bfloat16 comes as uint16. They are read in lines of a whole number of pixels, beside
`lanes`, which repeat each channel's numbers to that length. A part is LINES_PER_PART lines, whatever the
threads, so sums do not depend on them. A value passes the ReLU where it is above `floor`.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from fastaug.kernels.numba_jit import entry, inlined

LINES_PER_PART = 128
_ZERO = np.float32(0)


def _read(values: np.ndarray, at: int) -> Any:
    """values[at] as a float32. Only for kernels."""


def _write(values: np.ndarray, at: int, value: Any) -> None:
    """values[at] = value, rounded to the nearest. Only for kernels."""


@overload(_read)
def _reading(values, at):  # type: ignore[no-untyped-def]
    if values.dtype == types.float32:
        return lambda values, at: values[at]
    return lambda values, at: np.uint32(values[at] << 16).view(np.float32)


@overload(_write)
def _writing(values, at, value):  # type: ignore[no-untyped-def]
    def whole(values, at, value):  # type: ignore[no-untyped-def]
        values[at] = value

    def halved(values, at, value):  # type: ignore[no-untyped-def]
        bits = np.float32(value).view(np.uint32)
        values[at] = np.uint32(bits + np.uint32(0x7FFF) + ((bits >> np.uint32(16)) & np.uint32(1))) >> 16

    return whole if values.dtype == types.float32 else halved


@inlined
def _line_starts(x: np.ndarray, length: int, start: int, stop: int) -> range:
    return range(start * LINES_PER_PART * length, min(stop * LINES_PER_PART * length, len(x)), length)


@entry
def moments(x: np.ndarray, lanes: np.ndarray, sums: np.ndarray, start: int, stop: int) -> None:
    """Sum the distances from a pivot, and their squares."""
    pivot = lanes[0]
    for at in _line_starts(x, len(pivot), start, stop):
        line, part = x[at : at + len(pivot)], at // (LINES_PER_PART * len(pivot))
        first, second = sums[part, 0], sums[part, 1]
        for i in range(len(line)):
            distance = _read(line, i) - pivot[i]
            first[i] += distance
            second[i] += distance * distance


@entry
def normalise(x: np.ndarray, lanes: np.ndarray, floor: float, y: np.ndarray, start: int, stop: int) -> None:
    mean, scale, bias = lanes[0], lanes[1], lanes[2]
    for at in _line_starts(x, len(mean), start, stop):
        line, result = x[at : at + len(mean)], y[at : at + len(mean)]
        for i in range(len(line)):
            value = (_read(line, i) - mean[i]) * scale[i] + bias[i]
            _write(result, i, value * np.float32(value > floor))  # a choice here is not vectorised


@entry
def gradient_moments(
    x: np.ndarray, dy: np.ndarray, lanes: np.ndarray, floor: float, sums: np.ndarray, start: int, stop: int
) -> None:
    """Sum the gradients that pass the ReLU, and their products with the distances from the mean."""
    mean, scale, bias = lanes[0], lanes[1], lanes[2]
    for at in _line_starts(x, len(mean), start, stop):
        line, gradients = x[at : at + len(mean)], dy[at : at + len(mean)]
        part = at // (LINES_PER_PART * len(mean))
        first, second = sums[part, 0], sums[part, 1]
        for i in range(len(line)):
            distance, gradient = _read(line, i) - mean[i], _read(gradients, i)
            passed = _ZERO if distance * scale[i] + bias[i] <= floor else gradient
            first[i] += passed
            second[i] += passed * distance


@entry
def input_gradient(
    x: np.ndarray, dy: np.ndarray, lanes: np.ndarray, floor: float, dx: np.ndarray, start: int, stop: int
) -> None:
    mean, scale, bias, offset, slope = lanes[0], lanes[1], lanes[2], lanes[3], lanes[4]
    for at in _line_starts(x, len(mean), start, stop):
        line, gradients, result = x[at : at + len(mean)], dy[at : at + len(mean)], dx[at : at + len(mean)]
        for i in range(len(line)):
            distance, gradient = _read(line, i) - mean[i], _read(gradients, i)
            passed = _ZERO if distance * scale[i] + bias[i] <= floor else gradient
            _write(result, i, (passed - offset[i] - distance * slope[i]) * scale[i])
