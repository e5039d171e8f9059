"""The methods of `Draws` on the CPU. One compiled loop replaces tensor operations that would dominate a call.

Each takes the seed, the ids and the method's arguments, and rounds just where the method's definition does.
"""

import math

import numpy as np
from numpy import float32, ndarray

from fastaug.kernels import draws
from fastaug.kernels.draws import BOX_TRIES
from fastaug.kernels.numba.runtime.jit import entry, inlined

_hash, _unit = inlined(draws._hash), inlined(draws._unit)


@inlined
def uniform_at(seed: int, sample: int, slot: int) -> float32:
    return float32(_unit(_hash(seed, sample, slot)))


@entry
def uniform(seed: int, ids: ndarray, count: int) -> ndarray:
    out = np.empty((len(ids), count), float32)
    for n, sample in enumerate(ids):
        for slot in range(count):
            out[n, slot] = uniform_at(seed, sample, slot)
    return out


@entry
def hashes(seed: int, ids: ndarray) -> ndarray:
    out = np.empty(len(ids), np.int64)
    for n, sample in enumerate(ids):
        out[n] = _hash(seed, sample, 0)
    return out


@entry
def chance(seed: int, ids: ndarray, p: float) -> ndarray:
    out = np.empty(len(ids), np.bool_)
    for n, sample in enumerate(ids):
        out[n] = uniform_at(seed, sample, 0) < float32(p)
    return out


@entry
def places(seed: int, ids: ndarray, counts: tuple, first: tuple) -> ndarray:
    out = np.empty((len(ids), len(first)), np.int64)
    for n, sample in enumerate(ids):
        for at in range(len(first)):
            out[n, at] = first[at] + int(uniform_at(seed, sample, at % 2) * float32(counts[at % 2]))
    return out


@entry
def chains(seed: int, ids: ndarray, table: ndarray) -> ndarray:
    count, depth, width = table.shape
    out = np.empty((len(ids), 1, depth, width - 1))
    for n, sample in enumerate(ids):
        chain = table[int(uniform_at(seed, sample, 0) * float32(count))]
        for step in range(depth):
            for at in range(width - 1):
                out[n, 0, step, at] = chain[step, at]
            out[n, 0, step, 1] += chain[step, -1] * uniform_at(seed, sample, 1 + step)
    return out


@inlined
def _box(seed: int, sample: int, height: float, width: float, scale: tuple, ratio: tuple) -> tuple:
    for attempt in range(BOX_TRIES):
        area = height * width * (scale[0] + (scale[1] - scale[0]) * uniform_at(seed, sample, attempt))
        spread = math.log(ratio[1] / ratio[0]) * uniform_at(seed, sample, BOX_TRIES + attempt)
        aspect = ratio[0] * math.exp(spread)
        rows, columns = np.rint(np.sqrt(area / aspect)), np.rint(np.sqrt(area * aspect))
        if 0 < rows <= height and 0 < columns <= width:
            top = np.floor((height - rows + 1) * uniform_at(seed, sample, 2 * BOX_TRIES))
            left = np.floor((width - columns + 1) * uniform_at(seed, sample, 2 * BOX_TRIES + 1))
            return top, left, rows, columns
    rows = min(height, max(np.rint(width / ratio[0]), 1.0))
    columns = min(width, max(np.rint(height * ratio[1]), 1.0))
    return np.floor((height - rows) / 2), np.floor((width - columns) / 2), rows, columns


@entry
def boxes(seed: int, ids: ndarray, sizes: ndarray, scale: tuple, ratio: tuple) -> ndarray:
    out = np.empty((len(ids), 4))
    for n, sample in enumerate(ids):
        size = sizes[n % len(sizes)]
        out[n, 0], out[n, 1], out[n, 2], out[n, 3] = _box(seed, sample, size[0], size[1], scale, ratio)
    return out
