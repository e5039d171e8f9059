"""Turning colour images of bytes from interleaved to planar, or back, while they are still small."""

from numpy import ndarray

from fastaug.kernels.numba.runtime.jit import allocating_kernel, entry
from fastaug.kernels.numba.runtime.openmp import forked
from fastaug.kernels.numba.runtime.simd import load, shuffle, store

_RUN = 64  # pixels
_COLORS = 3 * _RUN
_reds, _greens, _blues = (shuffle(list(range(which, _COLORS, 3))) for which in range(3))
_joined, _doubled = shuffle(list(range(2 * _RUN))), shuffle(2 * list(range(_RUN)))
_interleaved = shuffle([which * _RUN + pixel for pixel in range(_RUN) for which in range(3)])


@allocating_kernel
def _turn(images: ndarray, rows: ndarray, out: ndarray, scan: bool, start: int, stop: int) -> None:
    """Batches are (N, planes, H, W, C)."""
    sources, targets = images.reshape(len(images), -1), out.reshape(len(out), -1)
    pixels, to_planes = out.shape[2] * out.shape[3], out.shape[1] > 1
    whole = pixels // _RUN * _RUN
    for n in range(start, stop):
        source, target = sources[rows[n]], targets[n]
        for at in range(0, whole, _RUN):
            if to_planes:
                colors = load(source, 3 * at, _COLORS)
                store(target, at, _reds(colors, colors))
                store(target, pixels + at, _greens(colors, colors))
                store(target, 2 * pixels + at, _blues(colors, colors))
            else:
                two, blues = (
                    _joined(load(source, at, _RUN), load(source, pixels + at, _RUN)),
                    load(source, 2 * pixels + at, _RUN),
                )
                store(target, 3 * at, _interleaved(two, _doubled(blues, blues)))
        for at in range(3 * whole, 3 * pixels):
            planar = at % 3 * pixels + at // 3
            target[planar if to_planes else at] = source[at if to_planes else planar]


_in_parts = forked(_turn)


@entry
def fork_layout(arguments: tuple, team: tuple) -> int:
    return _in_parts(arguments, team)
