"""One plan over a range of images on the CPU: crop, run the chains, blend, convert, and punch the hole.

Batches are (N, planes, H, W, C), and an image is flat. Stages that a plan leaves out come as empty arrays.
`fills` has a row of the border and of the hole for each plane, and `normalization` a mean and a gain.
With `scan`, the kernels return whether a float that they were given may lie outside [0, 1].
"""

import numpy as np
from numpy import float32, float64, int32, ndarray, uint8

from fastaug.kernels.numba.blur import RUN, line_length
from fastaug.kernels.numba.crop import crop, punch
from fastaug.kernels.numba.cubic_warp import scratch_length
from fastaug.kernels.numba.pixels import (
    PATTERN,
    blend,
    convert,
    pack_image,
    round_to_levels,
    strays,
    unpack_image,
)
from fastaug.kernels.numba.runtime.jit import allocating_kernel, entry, flat_buffer, kernel
from fastaug.kernels.numba.runtime.openmp import forked
from fastaug.kernels.numba.runtime.simd import aligned, holds_bytes, pasted, prefetch
from fastaug.kernels.numba.steps import apply_step, lone_level_step, map_levels
from fastaug.kernels.numba.warp import block_length
from fastaug.kernels.plan import Step

_CACHE_LINE = 64
_PREFETCHED = 4096  # bytes at the start of the next image; from there on the processor sees the pattern


@kernel
def _prefetch_next(images: ndarray, rows: ndarray, n: int) -> None:
    following = rows[min(n + 1, len(rows) - 1)]
    if following != rows[n] + 1:  # a gathered image is seldom in the cache
        for at in range(0, min(images.shape[1] * images.itemsize, _PREFETCHED), _CACHE_LINE):
            prefetch(images[following], at // images.itemsize)


@kernel
def _window(offset: ndarray, border: int, mirror: ndarray, flip: ndarray, n: int) -> tuple:
    """Whether image `n` is cropped, mirrored or flipped, and how."""
    top, left = (offset[n, 0], offset[n, 1]) if len(offset) else (0, 0)
    mirrors, flips = mirror[n] if len(mirror) else False, flip[n] if len(flip) else False
    return len(offset) > 0 or mirrors or flips, (top, left, mirrors, flips, border)


@allocating_kernel
def _run_copy(
    images: ndarray,
    rows: ndarray,
    out: ndarray,
    scan: bool,
    offset: ndarray,
    border: int,
    mirror: ndarray,
    flip: ndarray,
    hole: ndarray,
    fills: ndarray,
    normalization: ndarray,
    unconverted: bool,
    start: int,
    stop: int,
) -> bool:
    """A plan with no steps."""
    sources, targets = images.reshape(len(images), -1), out.reshape(len(out), -1)
    source_size, size, strayed = images.shape[2:4], out.shape[2:4], False
    staged = flat_buffer(0 if unconverted else targets.shape[1], images.dtype)
    blank = np.empty(fills.shape[1:], out.dtype)
    convert(fills[1].reshape(-1), normalization, blank.reshape(-1))
    for n in range(start, stop):
        _prefetch_next(sources, rows, n)
        image, target = sources[rows[n]], targets[n]
        moves, window = _window(offset, border, mirror, flip, n)
        if moves:
            strayed |= scan and strays(image)
            cropped = target.view(images.dtype) if unconverted else staged
            crop(image, source_size, cropped, size, window, fills[0])
        if not (moves and unconverted):
            strayed |= convert(staged if moves else image, normalization, target)
        if len(hole):
            punch(target, size, hole[n], blank)
    return strayed


@pasted
def _run_chain(chain: ndarray, buffers: ndarray, size: tuple, grey: bool, scratch: tuple) -> int:
    """Run steps on buffer 0, leaving its pixels intact. Returns which buffer holds the result."""
    current, pixels = 0, size[0] * size[1]
    for depth in range(len(chain)):
        if chain[depth, 0] != Step.SKIP.value:
            following = 2 if current == 1 else 1
            apply_step(chain[depth], buffers[current], buffers[following][:pixels], size, grey, scratch)
            current = following
    return current


@kernel
def _run_chains(
    chains: ndarray, levels: ndarray, out: ndarray, shape: tuple, buffers: ndarray, scratch: tuple
) -> None:
    """Each row of `out` gets the levels of a chain's result."""
    (planes, height, width, channels), is_packed = shape, False
    for at in range(len(chains)):
        lone = lone_level_step(chains[at])
        if lone >= 0:
            map_levels(chains[at, lone], levels, out[at])
            continue
        if not is_packed:
            pack_image(levels, channels > 1, buffers[0][: height * width])
            is_packed = True
        result = _run_chain(chains[at], buffers, (height, width), planes == channels, scratch)
        unpack_image(buffers[result][: height * width], channels > 1, out[at])


@allocating_kernel
def _run_plan(
    images: ndarray,
    rows: ndarray,
    out: ndarray,
    scan: bool,
    offset: ndarray,
    border: int,
    mirror: ndarray,
    flip: ndarray,
    hole: ndarray,
    fills: ndarray,
    normalization: ndarray,
    steps: ndarray,
    weights: ndarray,
    start: int,
    stop: int,
) -> bool:
    """A plan with steps."""
    sources, targets = images.reshape(len(images), -1), out.reshape(len(out), -1)
    source_size, size, length, strayed = images.shape[2:4], out.shape[2:4], targets.shape[1], False
    staged, rounded = flat_buffer(length, images.dtype), flat_buffer(length, uint8)
    results = np.empty((steps.shape[1], length), uint8)
    buffers = aligned(3, (size[0] + 1) * size[1] + RUN, int32)
    floats = aligned(4, max(PATTERN, line_length(size[1])), float32)
    integers = aligned(3, 2 * block_length(size[1]), int32)
    fractions = aligned(2, block_length(size[1]), float64)
    for_cubic = aligned(1, scratch_length(size[0], size[1]), int32)[0]
    total, scratch = floats[3], (integers, fractions, floats, for_cubic)
    blank = np.empty(fills.shape[1:], out.dtype)
    convert(fills[1].reshape(-1), normalization, blank.reshape(-1))
    in_place = holds_bytes(out) and len(weights) == 0

    for n in range(start, stop):
        _prefetch_next(sources, rows, n)
        image, target = sources[rows[n]], targets[n]
        moves, window = _window(offset, border, mirror, flip, n)
        if moves:
            strayed |= scan and strays(image)
            crop(image, source_size, staged, size, window, fills[0])
            image = staged
        if not holds_bytes(image):
            strayed |= round_to_levels(image, rounded)
        levels = image.view(uint8) if holds_bytes(image) else rounded
        chains = targets[n : n + 1].view(uint8) if in_place else results
        _run_chains(steps[n], levels, chains, out.shape[1:], buffers, scratch)
        if len(weights):
            blend(image, results, weights[n], total, normalization, target)
        elif not in_place:
            convert(results[0], normalization, target)
        if len(hole):
            punch(target, size, hole[n], blank)
    return strayed


_copy_in_parts, _plan_in_parts = forked(_run_copy), forked(_run_plan)


@entry
def fork_copy(arguments: tuple, team: tuple) -> int:
    return _copy_in_parts(arguments, team)


@entry
def fork_plan(arguments: tuple, team: tuple) -> int:
    return _plan_in_parts(arguments, team)
