"""Erasing on the CPU, in place on an (N, planes, H, W, C) float32 batch, as `erasing.py` defines it."""

from numpy import ndarray, uint64

from fastaug.kernels import draws
from fastaug.kernels.numba.runtime.jit import entry, inlined, kernel
from fastaug.kernels.numba.runtime.openmp import forked
from fastaug.kernels.plan import Erase

_hash, _quantile = inlined(draws._hash), inlined(draws.quantile)


@inlined
def _normal(quantiles: ndarray, key: int, slot: int) -> float:
    return quantiles[uint64(_quantile(_hash(0, key, slot)))]


@kernel
def _erase(
    out: ndarray, boxes: ndarray, mode: int, keys: ndarray, values: ndarray, start: int, stop: int
) -> None:
    _, planes, height, width, channels = out.shape
    for n in range(start, stop):
        for at in range(boxes.shape[1]):
            top, bottom = max(boxes[n, at, 0], 0), min(boxes[n, at, 2], height)
            left, right = max(boxes[n, at, 1], 0), min(boxes[n, at, 3], width)
            for y in range(top, bottom):
                for which in range(planes * channels):
                    row, first = (
                        out[n, which // channels, y, left:, which % channels],
                        (which * height + y) * width + left,
                    )
                    if mode == Erase.NOISE.value:
                        for x in range(right - left):
                            row[x] = _normal(values, keys[n], first + x)
                        continue
                    drawn = mode == Erase.COLOR.value
                    fill = (
                        _normal(values, keys[n], at * planes * channels + which) if drawn else values[which]
                    )
                    for x in range(right - left):
                        row[x] = fill


_in_parts = forked(_erase)


@entry
def fork_erase(arguments: tuple, team: tuple) -> int:
    return _in_parts(arguments, team)
