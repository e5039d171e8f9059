"""One plan over a range of images on the CPU: crop, run the chains, blend, store.

An image is a flat array, interleaved or planar. Stages that a plan leaves out come as empty arrays.
`window` is (offset, border, mirror, a row of the border's fill for each plane).
"""

import numpy as np
from numpy import float32, int32, ndarray

from fastaug.kernels.numba_blur import RUN, TAPS, line_length
from fastaug.kernels.numba_crop import crop
from fastaug.kernels.numba_jit import entry, flat_buffer, kernel
from fastaug.kernels.numba_pixels import accumulate, convert, pack_image, punch, start_total, store_image
from fastaug.kernels.numba_simd import holds_bytes, prefetch
from fastaug.kernels.numba_steps import FRACTION_SCRATCH, INTEGER_SCRATCH, apply_step, fill_box, pack
from fastaug.kernels.plan import Step

_CACHE_LINE = 64
_PREFETCHED = 4096  # bytes at the start of the next image; from there on the processor sees the pattern


@kernel
def _stage(source: tuple, window: tuple, n: int, size: tuple, staged: ndarray) -> bool:
    """Crop and mirror image `n` into `staged`. Returns False, leaving that alone, if the plan has neither."""
    (images, source_size, _, index), (offset, border, mirror, blank) = source, window
    image, following = images[index[n]], images[index[min(n + 1, len(index) - 1)]]
    for at in range(0, min(len(image), _PREFETCHED // images.itemsize), _CACHE_LINE // images.itemsize):
        prefetch(following, at)  # a gathered image is seldom in the cache
    if len(offset) == 0 and len(mirror) == 0:
        return False
    top, left = (offset[n, 0], offset[n, 1]) if len(offset) else (0, 0)
    where = (top, left, mirror[n] if len(mirror) else False, border)
    for plane in range(len(blank)):
        values, out = image[plane * len(image) // len(blank) :], staged[plane * len(staged) // len(blank) :]
        crop(values, source_size, out, size, where, blank[plane])
    return True


@entry
def run_copy(
    source: tuple, window: tuple, normalization: tuple, target: tuple, start: int, stop: int
) -> None:
    """A plan with no steps and no hole, where the layout stays. `normalization` has rows for each plane."""
    (images, _, _, index), (means, gains), (out, size, _) = source, normalization, target
    staged, length = flat_buffer(out.shape[1], images.dtype), out.shape[1] // len(means)
    for n in range(start, stop):
        image = staged if _stage(source, window, n, size, staged) else images[index[n]]
        for plane in range(len(means)):
            at = plane * length
            convert(image[at:], means[plane], gains[plane], out[n][at : at + length])


@kernel
def _run_chain(chain: ndarray, buffers: ndarray, size: tuple, grey: bool, scratch: tuple) -> int:
    """Run steps on buffer 0, leaving it intact. Returns which buffer holds the result."""
    current = 0
    for depth in range(len(chain)):
        if chain[depth, 0] != Step.SKIP.value:
            following = 2 if current == 1 else 1
            out = buffers[following][: size[0] * size[1]]
            apply_step(chain[depth], buffers[current], out, size, grey, scratch)
            current = following
    return current


@entry
def run_plan(source: tuple, window: tuple, stages: tuple, target: tuple, start: int, stop: int) -> None:
    """Any plan. `colors` is `Plan.colors`."""
    images, _, source_interleaved, index = source
    steps, weights, hole, colors = stages
    out, size, interleaved = target
    pixels, in_levels = size[0] * size[1], holds_bytes(images)

    staged, total = flat_buffer(out.shape[1], images.dtype), np.empty((3, pixels), float32)
    buffers = np.empty((3, pixels + size[1] + RUN), int32)
    centres = np.empty((2, pixels if len(steps) else 0), float32)
    for y in range(size[0] if len(steps) else 0):
        xs, ys = centres[0][y * size[1] :], centres[1][y * size[1] :]
        for x in range(size[1]):
            xs[x], ys[x] = x + 0.5, y + 0.5
    taps, line = np.empty(TAPS, float32), np.zeros(line_length(size[1]), float32)
    scratch = (centres, np.empty(INTEGER_SCRATCH, int32), np.empty(FRACTION_SCRATCH), taps, line)
    grey, hole_fill = (
        out.shape[1] == pixels,
        pack(int32(colors[1, 0]), int32(colors[1, 1]), int32(colors[1, 2])),
    )

    for n in range(start, stop):
        image = staged if _stage(source, window, n, size, staged) else images[index[n]]
        box = (hole[n, 0], hole[n, 1], hole[n, 2], hole[n, 3]) if len(hole) else (0, 0, 0, 0)
        if len(steps):
            pack_image(image, source_interleaved, buffers[0][:pixels])
        if len(steps) and len(weights) == 0:  # a single chain stays packed to the end
            result = buffers[_run_chain(steps[n, 0], buffers, size, grey, scratch)][:pixels]
            fill_box(result, size, box, hole_fill)
            store_image(result, True, colors, interleaved, out[n])
            continue
        start_total(image, source_interleaved, weights[n, 0] if len(weights) else float32(1), total)
        for chain in range(steps.shape[1]):
            result = buffers[_run_chain(steps[n, chain], buffers, size, grey, scratch)]
            accumulate(total, result, weights[n, chain + 1], in_levels)
        punch(total, size, box, colors[1], in_levels)
        store_image(total, in_levels, colors, interleaved, out[n])
