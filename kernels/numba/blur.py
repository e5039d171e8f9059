"""The Gaussian blur on the CPU. A packed pixel's four bytes are filtered alike, as lanes of a vector."""

import math

from numpy import ndarray

from fastaug.kernels.numba.runtime.jit import kernel
from fastaug.kernels.numba.runtime.simd import add_scaled, load, packed, store, unpacked, zeros
from fastaug.kernels.plan import BLUR_SIGMAS, MAX_BLUR_RADIUS

RUN = 16  # pixels in a vector. The last run of a row passes its end, so every buffer has this many to spare
_LANES = 4 * RUN


@kernel
def line_length(width: int) -> int:
    return 4 * (width + 2 * MAX_BLUR_RADIUS + RUN)


@kernel
def _gaussian(sigma: float, limit: float, weights: ndarray) -> int:
    """Write the weights from -radius to radius, and return the radius."""
    radius, total = min(int(limit), int(BLUR_SIGMAS * sigma) + 1), 0.0
    for tap in range(2 * radius + 1):
        weights[tap] = math.exp(-0.5 * ((tap - radius) / sigma) ** 2)
        total += weights[tap]
    for tap in range(2 * radius + 1):
        weights[tap] /= total
    return radius


@kernel
def blur(step: ndarray, source: ndarray, out: ndarray, size: tuple, scratch: ndarray) -> None:
    """`scratch` has three float32 rows of `line_length`."""
    (height, width), down, across, line = size, scratch[0], scratch[1], scratch[2]
    rows, columns = _gaussian(step[1], step[2], down), _gaussian(step[1], step[3], across)
    store(line, 4 * (2 * columns + width), zeros(_LANES))  # the last run reads this far
    for y in range(height):
        for x in range(0, width, RUN):
            total = zeros(_LANES)
            for tap in range(2 * rows + 1):
                row = height - 1 - abs(height - 1 - abs(y + tap - rows))
                total = add_scaled(total, unpacked(load(source, row * width + x, RUN)), down[tap])
            store(line, 4 * (columns + x), total)
        last = columns + width - 1
        for past in range(1, columns + 1):
            store(line, 4 * (columns - past), load(line, 4 * (columns + past), 4))
            store(line, 4 * (last + past), load(line, 4 * (last - past), 4))
        for x in range(0, width, RUN):
            total = zeros(_LANES)
            for tap in range(2 * columns + 1):
                total = add_scaled(total, load(line, 4 * (x + tap), _LANES), across[tap])
            store(out, y * width + x, packed(total))
