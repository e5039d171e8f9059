"""Mixing on the CPU. A batch is (N, planes, H, W, C): one plane if interleaved, C = 1 if planar.

The mask is taken as runs of one value, so that where it is 0 or 1 only one image is read, and just copied.
"""

from typing import Any

import numpy as np
from numpy import float32, ndarray, uint32, uint64

from fastaug.kernels.numba.resize import resample
from fastaug.kernels.numba.runtime.jit import allocating_kernel, entry, inlined, kernel
from fastaug.kernels.numba.runtime.openmp import forked, run_forked
from fastaug.kernels.numba.runtime.simd import add_scaled, load, narrowed, store, zeros
from fastaug.kernels.numba.taps import axis_taps
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_LANES = 32
_SCANNED = 64  # values of the mask at a time


@intrinsic
def _copy(typing: Any, source: Any, out: Any, start: Any, stop: Any) -> Any:
    """out[start:stop] = source[start:stop], by the C library's memcpy."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        read, written = (context.make_array(out)(context, builder, value) for value in values[:2])
        addresses = (builder.gep(array.data, [values[2]]) for array in (written, read))
        size = context.get_abi_sizeof(context.get_data_type(out.dtype))
        cgutils.raw_memcpy(builder, *addresses, builder.sub(values[3], values[2]), size)

    return types.void(out, out, types.intp, types.intp), emit


@inlined
def _blend(own: ndarray, other: ndarray, share: float, out: ndarray) -> None:
    rest, whole = float32(1) - share, len(out) // _LANES * _LANES
    for at in range(0, whole, _LANES):
        total = add_scaled(zeros(_LANES), load(own, at, _LANES), share)
        store(out, at, narrowed(add_scaled(total, load(other, at, _LANES), rest), out))
    rounding = float32(0.5 if out.itemsize == 1 else 0)
    for at in range(whole, len(out)):
        out[at] = share * float32(own[at]) + rest * float32(other[at]) + rounding


@allocating_kernel
def _edges(mask: ndarray) -> ndarray:
    """Where each run starts, and last where the mask ends."""
    edges, count = np.empty(len(mask) + 1, np.int32), 1
    edges[0], bits = 0, mask.view(np.uint32)
    for first in range(1, len(mask), _SCANNED):
        stop, before, changes = min(first + _SCANNED, len(mask)), bits[first - 1], uint32(0)
        for at in range(first, stop):  # vectorised, and most of a mask gets no further
            changes = uint32(changes | (bits[uint64(at)] ^ before))
        if changes:
            for at in range(first, stop):
                edges[uint64(count)] = at
                count += mask[uint64(at)] != mask[uint64(at - 1)]
    edges[count] = len(mask)
    return edges[: count + 1]


@kernel
def _mix_plane(own: ndarray, other: ndarray, mask: ndarray, edges: ndarray, out: ndarray) -> None:
    """`other` may be `out` itself."""
    channels, in_place = len(out) // len(mask), other.ctypes.data == out.ctypes.data
    for run in range(len(edges) - 1):
        share, start, stop = mask[uint64(edges[run])], edges[run] * channels, edges[run + 1] * channels
        if share == 1:
            _copy(own, out, start, stop)
        elif share != 0:
            _blend(own[start:stop], other[start:stop], share, out[start:stop])
        elif not in_place:
            _copy(other, out, start, stop)


@allocating_kernel
def _mix(
    images: ndarray, partner: ndarray, mask: ndarray, patch: tuple, out: ndarray, start: int, stop: int
) -> None:
    """`mask` is flat."""
    _, planes, height, width, channels = images.shape
    top, left, patch_height, patch_width = patch
    edges, values = _edges(mask), height * width * channels
    sources, targets = images.reshape(-1, planes, values), out.reshape(-1, planes, values)
    if patch_height == height and patch_width == width:
        for n in range(start, stop):
            for plane in range(planes):
                _mix_plane(sources[n, plane], sources[partner[n], plane], mask, edges, targets[n, plane])
        return
    down = axis_taps(np.int64(0), height, 0.0, float(height), patch_height)
    across = axis_taps(np.int64(0), width, 0.0, float(width), patch_width)
    for n in range(start, stop):
        for plane in range(planes):
            resample(images[partner[n], plane], down, across, out[n, plane], top, left)
            _mix_plane(sources[n, plane], targets[n, plane], mask, edges, targets[n, plane])


@allocating_kernel
def _mix_boxes(
    images: ndarray, partner: ndarray, shares: ndarray, boxes: ndarray, out: ndarray, start: int, stop: int
) -> None:
    _, planes, height, width, channels = images.shape
    length, values = width * channels, height * width * channels
    sources, targets = images.reshape(-1, planes, values), out.reshape(-1, planes, values)
    for n in range(start, stop):
        top, left, bottom, right = boxes[n, 0], boxes[n, 1], boxes[n, 2], boxes[n, 3]
        rows, run = bottom - top, (right - left) * channels
        if run == length:  # whole rows make one run
            rows, run = 1, rows * length
        for plane in range(planes):
            own, other, target, done = sources[n, plane], sources[partner[n], plane], targets[n, plane], 0
            for row in range(rows if run > 0 else 0):
                first = (top + row) * length + left * channels
                _copy(own, target, done, first)
                done = first + run
                if shares[n] == 0:
                    _copy(other, target, first, done)
                else:
                    _blend(own[first:done], other[first:done], shares[n], target[first:done])
            _copy(own, target, done, values)


_fork, _fork_boxes = forked(_mix), forked(_mix_boxes)


@entry
def fork_mix_boxes(arguments: tuple, team: tuple) -> int:
    return _fork_boxes(arguments, team)


@entry
def fork_mix(arguments: tuple, team: tuple) -> int:
    return _fork(arguments, team)


def mix_arrays(images: ndarray, partner: ndarray, mask: ndarray, patch: tuple | None, out: ndarray) -> None:
    count, _, height, width, _ = images.shape
    work = images.nbytes // count // 4 if patch is None else 2 * images.size // count
    run_forked(fork_mix, (images, partner, mask.ravel(), patch or (0, 0, height, width), out), count, work)
