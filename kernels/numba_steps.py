"""The 8-bit primitives on the CPU. An image is a flat int32 array with one 0xBBGGRR pixel per entry.

Loops count from zero over slices, and gathers use unsigned indices: otherwise Numba's handling of
negative indices stops them from being vectorised.
"""

import numpy as np
from numpy import float32, float64, int32, ndarray, uint32

from fastaug.kernels.numba_blur import blur
from fastaug.kernels.numba_jit import kernel
from fastaug.kernels.plan import Step

BLOCK = 1024  # pixels that a warp handles at a time, so that its buffers stay in the first-level cache
INTEGER_SCRATCH = (5, BLOCK)
FRACTION_SCRATCH = (2, BLOCK)


@kernel
def channel(pixel: int, which: int) -> int32:
    return int32((pixel >> (8 * which)) & 255)


@kernel
def pack(red: int, green: int, blue: int) -> int32:
    return int32(int32(red) | (int32(green) << 8) | (int32(blue) << 16))


@kernel
def _shift(source: ndarray, out: ndarray, height: int, width: int, dx: int, dy: int, fill: int) -> None:
    jump = dy * width + dx
    first, last = max(0, -jump), min(len(out), len(out) - jump)
    if abs(dx) >= width or abs(dy) >= height:
        first = last = 0
    moved, target = source[first + jump : last + jump], out[first:last]
    for i in range(len(target)):
        target[i] = moved[i]
    out[:first] = fill
    out[last:] = fill
    if dx and last:  # the flat copy wrapped these columns around from the neighbouring rows
        for y in range(height):
            start = y * width + (width - dx if dx > 0 else 0)
            out[start : start + abs(dx)] = fill


@kernel
def _locate(step: ndarray, xs: ndarray, ys: ndarray, size: tuple, at: ndarray, fractions: ndarray) -> None:
    """Where each pixel reads from (-1 for outside) and, for a bilinear warp, how far past that it lies."""
    height, width = size
    a, b, c, d, e, f = step[1], step[2], step[3], step[4], step[5], step[6]
    half = 0.5 if step[0] == Step.BILINEAR.value else 0.0
    dxs, dys = fractions[0], fractions[1]
    for i in range(len(xs)):
        # Float64 in Pillow's order of operations, so that ties at the edge fall the same way.
        x, y = a * xs[i] + b * ys[i] + c, d * xs[i] + e * ys[i] + f
        inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
        x, y = min(max(x - half, 0.0), width - 1.0), min(max(y - half, 0.0), height - 1.0)
        left, top = np.floor(x), np.floor(y)
        dxs[i], dys[i] = x - left, y - top
        at[i] = int32(top * width + left) if inside else int32(-1)


@kernel
def _interpolate(corners: tuple, which: int, dx: float, dy: float) -> int32:
    a, b = float64(channel(corners[0], which)), float64(channel(corners[1], which))
    c, d = float64(channel(corners[2], which)), float64(channel(corners[3], which))
    upper, lower = a + (b - a) * dx, c + (d - c) * dx
    return int32(upper + (lower - upper) * dy)


@kernel
def _warp(step: ndarray, source: ndarray, out: ndarray, size: tuple, fill: int, scratch: tuple) -> None:
    centres, integers, fractions = scratch[:3]
    width = size[1]
    at, a, b, c, d = integers[0], integers[1], integers[2], integers[3], integers[4]
    dxs, dys = fractions[0], fractions[1]
    right, below, diagonal = source[1:], source[width:], source[width + 1 :]
    for start in range(0, len(out), BLOCK):
        target = out[start : start + BLOCK]
        _locate(
            step, centres[0][start : start + BLOCK], centres[1][start : start + BLOCK], size, at, fractions
        )
        if step[0] == Step.NEAREST.value:
            for i in range(len(target)):
                pixel = source[uint32(max(at[i], 0))]
                target[i] = pixel if at[i] >= 0 else fill
            continue
        for i in range(len(target)):  # neighbours past an edge have weight 0; the buffers have room for them
            p = uint32(max(at[i], 0))
            a[i], b[i], c[i], d[i] = source[p], right[p], below[p], diagonal[p]
        for i in range(len(target)):
            corners, dx, dy = (a[i], b[i], c[i], d[i]), dxs[i], dys[i]
            pixel = pack(
                _interpolate(corners, 0, dx, dy),
                _interpolate(corners, 1, dx, dy),
                _interpolate(corners, 2, dx, dy),
            )
            target[i] = pixel if at[i] >= 0 else fill


@kernel
def _bits(source: ndarray, out: ndarray, threshold: int, mask: int) -> None:
    for i in range(len(out)):
        red, green, blue = channel(source[i], 0), channel(source[i], 1), channel(source[i], 2)
        inverted = pack(255 * (red >= threshold), 255 * (green >= threshold), 255 * (blue >= threshold))
        out[i] = (source[i] ^ inverted) & (mask * 0x010101)


@kernel
def _stretch(low: int, high: int) -> tuple:
    scale = 255.0 / (high - low) if high > low else 1.0
    return scale, (-low * scale if high > low else 0.0)


@kernel
def _autocontrast(source: ndarray, out: ndarray) -> None:
    low_red = low_green = low_blue = int32(255)
    high_red = high_green = high_blue = int32(0)
    for i in range(len(out)):
        red, green, blue = channel(source[i], 0), channel(source[i], 1), channel(source[i], 2)
        low_red, low_green, low_blue = min(low_red, red), min(low_green, green), min(low_blue, blue)
        high_red, high_green, high_blue = max(high_red, red), max(high_green, green), max(high_blue, blue)
    r, g, b = _stretch(low_red, high_red), _stretch(low_green, high_green), _stretch(low_blue, high_blue)
    for i in range(len(out)):
        out[i] = pack(
            int32(channel(source[i], 0) * r[0] + r[1]),
            int32(channel(source[i], 1) * g[0] + g[1]),
            int32(channel(source[i], 2) * b[0] + b[1]),
        )


@kernel
def _equalizing_table(table: ndarray, pixels: int, shift: int) -> None:
    """Turn a histogram, in place, into Pillow's table, shifted to its channel's place in a pixel."""
    brightest = 255
    while table[brightest] == 0:
        brightest -= 1
    step = (pixels - table[brightest]) // 255
    if step == 0:
        for level in range(256):
            table[level] = level << shift
        return
    below = step // 2
    for level in range(256):
        below, table[level] = below + table[level], below
    for level in range(256):  # a float division vectorises, and its floor is exact at these sizes
        table[level] = int32(min(table[level] / step, 255.0)) << shift


@kernel
def _equalize(source: ndarray, out: ndarray, tables: ndarray) -> None:
    reds, greens, blues = tables[:256], tables[256:512], tables[512:768]
    tables[:768] = 0
    for i in range(len(out)):
        pixel = source[i]
        reds[channel(pixel, 0)] += 1
        greens[channel(pixel, 1)] += 1
        blues[channel(pixel, 2)] += 1
    for which in range(3):
        _equalizing_table(tables[256 * which : 256 * which + 256], len(out), 8 * which)
    for i in range(len(out)):
        pixel = source[i]
        out[i] = reds[channel(pixel, 0)] | greens[channel(pixel, 1)] | blues[channel(pixel, 2)]


@kernel
def _grey(pixel: int) -> int32:
    return int32(
        (channel(pixel, 0) * 19595 + channel(pixel, 1) * 38470 + channel(pixel, 2) * 7471 + 32768) >> 16
    )


@kernel
def _smooth(source: ndarray, out: ndarray, width: int) -> None:
    target = out[width + 1 : max(len(out) - width - 1, 0)]
    above, middle, below = source, source[width:], source[2 * width :]
    for i in range(len(target)):
        red_blue = green = int32(0)  # red and blue are summed side by side, 16 bits apart
        for pixel, weight in (
            (above[i], 1), (above[i + 1], 1), (above[i + 2], 1),
            (middle[i], 1), (middle[i + 1], 5), (middle[i + 2], 1),
            (below[i], 1), (below[i + 1], 1), (below[i + 2], 1),
        ):  # fmt: skip
            red_blue = int32(red_blue + (pixel & 0xFF00FF) * weight)
            green = int32(green + channel(pixel, 1) * weight)
        sums = uint32(red_blue & 0xFFFF), uint32(green), uint32(red_blue >> 16)
        # (sum + 6) // 13 as a multiplication; exact up to 13 * 255.
        target[i] = pack((sums[0] + 6) * 5042 >> 16, (sums[1] + 6) * 5042 >> 16, (sums[2] + 6) * 5042 >> 16)
    for x in range(width):  # Pillow leaves the outermost pixels alone
        out[x], out[len(out) - width + x] = source[x], source[len(out) - width + x]
    for start in range(0, len(out), width):
        out[start], out[start + width - 1] = source[start], source[start + width - 1]


@kernel
def _blend(base: int, pixel: int, which: int, factor: float) -> int32:
    start = float32(channel(base, which))
    return int32(
        min(max(start + factor * (float32(channel(pixel, which)) - start), float32(0)), float32(255))
    )


@kernel
def _blended(base: int, pixel: int, factor: float) -> int32:
    return pack(
        _blend(base, pixel, 0, factor), _blend(base, pixel, 1, factor), _blend(base, pixel, 2, factor)
    )


@kernel
def _enhance(kind: int, factor: float, source: ndarray, out: ndarray, width: int) -> None:
    if kind <= Step.CONTRAST.value:
        total = 0
        for i in range(len(out) if kind == Step.CONTRAST.value else 0):
            total += _grey(source[i])
        flat = int32((2 * total + len(out)) // (2 * len(out)) * 0x010101)
        for i in range(len(out)):
            out[i] = _blended(flat, source[i], factor)
        return
    if kind == Step.COLOR.value:
        for i in range(len(out)):
            out[i] = _grey(source[i]) * 0x010101
    else:
        _smooth(source, out, width)
    for i in range(0 if factor == 0 else len(out)):
        out[i] = _blended(out[i], source[i], factor)


@kernel
def _at_hue(away: float32, high: float32, chroma: float32) -> int32:
    """A channel's level where the hue is `away` from its own, on a circle of six times the chroma."""
    distance = min(abs(away), abs(abs(away) - float32(6) * chroma))
    return int32(high - min(max(distance - chroma, float32(0)), chroma))


@kernel
def _hue(source: ndarray, out: ndarray, sixths: float) -> None:
    for i in range(len(out)):
        pixel = source[i]
        red, green, blue = float32(channel(pixel, 0)), float32(channel(pixel, 1)), float32(channel(pixel, 2))
        high = max(red, green, blue)
        chroma = high - min(red, green, blue)
        third = chroma + chroma
        hue = third + blue - red if high == green else third + third + red - green
        hue = (green - blue if high == red else hue) + np.floor(sixths * chroma + float32(0.5))
        out[i] = pack(
            _at_hue(hue, high, chroma),
            _at_hue(hue - third, high, chroma),
            _at_hue(hue - third - third, high, chroma),
        )


@kernel
def fill_box(plane: ndarray, size: tuple, box: tuple, value: float) -> None:
    """`box` is (top, left, bottom, right), and may lie outside."""
    left, right = max(box[1], 0), min(max(box[3], 0), size[1])
    for y in range(max(box[0], 0), min(box[2], size[0])):
        plane[y * size[1] + left : y * size[1] + right] = value


@kernel
def apply_step(step: ndarray, source: ndarray, out: ndarray, size: tuple, grey: bool, scratch: tuple) -> None:
    """`out` has exactly the image's length. `source` is another buffer. Both have a row and a `RUN` to spare.

    `scratch` is the pixel centres (x, then y), arrays of `INTEGER_SCRATCH` and `FRACTION_SCRATCH`, and
    the two that `blur` needs.
    """
    kind = int(step[0])
    fill = int32(channel(int32(step[7]), 0) * 0x010101) if grey else int32(step[7])
    if kind == Step.NEAREST.value and step[1] == step[5] == 1 and step[2] == step[4] == 0:
        dx, dy = int(np.floor(step[3] + 0.5)), int(np.floor(step[6] + 0.5))
        _shift(source, out, size[0], size[1], dx, dy, fill)
    elif kind <= Step.BILINEAR.value:
        _warp(step, source, out, size, fill, scratch)
    elif kind == Step.BITS.value:
        _bits(source, out, int32(step[1]), int32(step[2]))
    elif kind == Step.AUTOCONTRAST.value:
        _autocontrast(source, out)
    elif kind == Step.EQUALIZE.value:
        _equalize(source, out, scratch[1][0])
    elif kind <= Step.SHARPNESS.value:
        _enhance(kind, float32(step[1]), source, out, size[1])
    elif kind == Step.HUE.value:
        _hue(source, out, float32(6 * step[1]))
    elif kind == Step.BLUR.value:
        blur(step, source, out, size, scratch[3], scratch[4])
    else:
        for i in range(len(out)):
            out[i] = source[i]
        top, left = int(step[6]), int(step[3])
        fill_box(out, size, (top, left, top + int(step[5]), left + int(step[1])), fill)
