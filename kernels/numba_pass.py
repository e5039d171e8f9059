"""One plan over a range of images on the CPU: load, run the chains, blend, store.

An image is a flat array, interleaved or planar. Grey images are loaded as three equal channels, on
which every primitive gives what Pillow gives for one.
"""

import hashlib
from collections.abc import Callable
from pathlib import Path

import numba
import numpy as np
from numpy import float32, int32, ndarray

from fastaug.kernels.numba_steps import FRACTION_SCRATCH, INTEGER_SCRATCH, apply_step, channel, kernel, pack
from fastaug.kernels.plan import Border, Step


@kernel
def _planes(image: ndarray, pixels: int) -> tuple:
    stride = pixels if len(image) > pixels else 0
    return image[:pixels], image[stride : stride + pixels], image[2 * stride : 2 * stride + pixels]


@kernel
def _fold(at: int, length: int, border: int) -> int:
    """The position that `at` reads from, or -1 for the fill."""
    if 0 <= at < length:
        return at
    if border == Border.CONSTANT.value:
        return -1
    if border == Border.EDGE.value:
        return 0 if at < 0 else length - 1
    repeat = int(border == Border.SYMMETRIC.value)
    return -at - repeat if at < 0 else 2 * length - 2 + repeat - at


@kernel
def _crop(source: ndarray, source_size: tuple, out: ndarray, size: tuple, window: tuple, fill: float) -> None:
    """Crop and mirror a single plane, of packed pixels or of floats."""
    top, left, mirror, border = window
    height, width = size
    first = min(max(-left, 0), width)
    last = max(min(source_size[1] - left, width), first)
    for y in range(height):
        line = out[y * width : (y + 1) * width]
        from_y = _fold(top + y, source_size[0], border)
        if from_y < 0:
            line[:] = fill
            continue
        row = source[from_y * source_size[1] :]
        inside = row[max(left, 0) :]
        if mirror:
            target = line[width - last : width - first]
            for x in range(last - first):
                target[x] = inside[np.uint64(last - first - 1 - x)]
        else:
            target = line[first:last]
            for x in range(last - first):
                target[x] = inside[x]
        for outside in range(width - (last - first)):
            x = outside if outside < first else outside + last - first
            from_x = _fold(left + x, source_size[1], border)
            line[width - 1 - x if mirror else x] = fill if from_x < 0 else row[from_x]


@kernel
def _pack_bytes(image: ndarray, interleaved: bool, out: ndarray) -> None:
    if interleaved:
        for i in range(len(out)):
            out[i] = pack(image[3 * i], image[3 * i + 1], image[3 * i + 2])
    else:
        reds, greens, blues = _planes(image, len(out))
        for i in range(len(out)):
            out[i] = pack(reds[i], greens[i], blues[i])


@kernel
def _split_floats(image: ndarray, interleaved: bool, which: int, out: ndarray) -> None:
    if interleaved:
        values = image[which:]
        for i in range(len(out)):
            out[i] = values[3 * i]
    else:
        values = _planes(image, len(out))[which]
        for i in range(len(out)):
            out[i] = values[i]


@kernel
def _level(value: float) -> int32:
    return int32(min(max(np.rint(value * float32(255)), float32(0)), float32(255)))


@kernel
def _quantize(total: ndarray, out: ndarray) -> None:
    reds, greens, blues = total[0], total[1], total[2]
    for i in range(len(out)):
        out[i] = pack(_level(reds[i]), _level(greens[i]), _level(blues[i]))


@kernel
def _accumulate(total: ndarray, keep: float, packed: ndarray, weight: float, levels_per_unit: float) -> None:
    """total = keep * total + weight * packed, in the source's units."""
    white = float32(255) / levels_per_unit
    for which in range(3):
        plane = total[which]
        if keep == 0:
            for i in range(len(plane)):
                plane[i] = weight * (float32(channel(packed[i], which)) / levels_per_unit)
        else:
            for i in range(len(plane)):
                added = weight * (float32(channel(packed[i], which)) / levels_per_unit)
                plane[i] = min(keep * plane[i] + added, white)


@kernel
def _run_chain(chain: ndarray, buffers: ndarray, size: tuple, scratch: tuple) -> int:
    """Run steps on buffer 0, leaving it intact. Returns which buffer holds the result."""
    current = 0
    for depth in range(len(chain)):
        if chain[depth, 0] != Step.SKIP.value:
            following = 2 if current == 1 else 1
            apply_step(chain[depth], buffers[current], buffers[following][: size[0] * size[1]], size, scratch)
            current = following
    return current


@kernel
def _punch(total: ndarray, size: tuple, hole: ndarray, fill: ndarray, levels_per_unit: float) -> None:
    left, right = max(hole[1], 0), min(max(hole[3], 0), size[1])
    for which in range(3):
        for y in range(max(hole[0], 0), min(hole[2], size[0])):
            total[which][y * size[1] + left : y * size[1] + right] = fill[which] / levels_per_unit


@kernel
def _finish(value: float, form: tuple, to_bytes: bool) -> float:
    levels_per_unit, mean, std = form
    if to_bytes:
        return value * levels_per_unit + float32(0.5)
    return (value / (float32(255) / levels_per_unit) - mean) / std


@kernel
def _store(total: ndarray, levels_per_unit: float, colors: ndarray, interleaved: bool, out: ndarray) -> None:
    to_bytes = out.itemsize == 1
    pixels = total.shape[1]
    if interleaved:
        reds, greens, blues = total[0], total[1], total[2]
        r = (levels_per_unit, colors[2, 0], colors[3, 0])
        g = (levels_per_unit, colors[2, 1], colors[3, 1])
        b = (levels_per_unit, colors[2, 2], colors[3, 2])
        for i in range(pixels):
            out[3 * i] = _finish(reds[i], r, to_bytes)
            out[3 * i + 1] = _finish(greens[i], g, to_bytes)
            out[3 * i + 2] = _finish(blues[i], b, to_bytes)
        return
    for which in range(len(out) // pixels):
        plane, target = total[which], out[which * pixels :]
        form = (levels_per_unit, colors[2, which], colors[3, which])
        for i in range(pixels):
            target[i] = _finish(plane[i], form, to_bytes)


def _compile(fingerprint: bytes) -> Callable[..., None]:
    # Numba's cache looks at this file and at closure variables, but not at the files whose code it
    # links in. Closing over their fingerprint keeps an update from meeting stale machine code.
    @numba.njit(cache=True, nogil=True, error_model="numpy")
    def run(source: tuple, plan: tuple, target: tuple, start: int, stop: int) -> None:
        """Stages that the plan leaves out come as empty arrays."""
        _ = fingerprint
        images, source_size, source_interleaved, index = source
        offset, border, mirror, steps, weights, hole, colors = plan
        out, size, interleaved = target
        pixels, source_pixels = size[0] * size[1], source_size[0] * source_size[1]
        from_bytes = images.itemsize == 1
        levels_per_unit = float32(1 if from_bytes else 255)
        windowed = len(offset) > 0 or len(mirror) > 0

        total = np.empty((3, pixels), float32)
        buffers = np.empty((3, pixels + size[1] + 1), int32)
        base = buffers[0][:pixels]
        uncropped = np.empty(source_pixels if windowed else 0, int32)
        centres = np.empty((2, pixels if len(steps) else 0), float32)
        for y in range(size[0] if len(steps) else 0):
            xs, ys = centres[0][y * size[1] :], centres[1][y * size[1] :]
            for x in range(size[1]):
                xs[x], ys[x] = x + 0.5, y + 0.5
        scratch = (centres, np.empty(INTEGER_SCRATCH, int32), np.empty(FRACTION_SCRATCH))

        for n in range(start, stop):
            image = images[index[n] if len(index) else n]
            top, left = (offset[n, 0], offset[n, 1]) if len(offset) else (0, 0)
            window = (top, left, mirror[n] if len(mirror) else False, border)
            if from_bytes:
                _pack_bytes(image, source_interleaved, uncropped if windowed else base)
                if windowed:
                    fill = pack(colors[0, 0], colors[0, 1], colors[0, 2])
                    _crop(uncropped, source_size, base, size, window, fill)
            else:
                for which in range(3):
                    plane = uncropped.view(float32) if windowed else total[which]
                    _split_floats(image, source_interleaved, which, plane)
                    if windowed:
                        _crop(
                            plane, source_size, total[which], size, window, colors[0, which] / levels_per_unit
                        )
                if len(steps):
                    _quantize(total, base)

            keep = weights[n, 0] if len(weights) else float32(len(steps) == 0)
            if from_bytes and keep != 0:
                _accumulate(total, float32(0), base, float32(1), levels_per_unit)
            for chain in range(steps.shape[1]):
                result = _run_chain(steps[n, chain], buffers, size, scratch)
                weight = weights[n, chain + 1] if len(weights) else float32(1)
                _accumulate(total, keep, buffers[result], weight, levels_per_unit)
                keep = float32(1)
            if len(hole):
                _punch(total, size, hole[n], colors[1], levels_per_unit)
            _store(total, levels_per_unit, colors, interleaved, out[n])

    return run


_linked = b"".join(Path(__file__).with_name(name).read_bytes() for name in ("plan.py", "numba_steps.py"))
run_plan = _compile(hashlib.sha256(_linked).digest())
