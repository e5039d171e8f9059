"""The 8-bit primitives on the CPU. An image is a flat int32 array with one packed pixel per entry.

Loops count from zero over slices, and gathers use unsigned indices: otherwise Numba's handling of
negative indices stops them from being vectorised.
"""

from numpy import float32, int32, ndarray, uint8, uint32

from fastaug.kernels.numba.blur import blur
from fastaug.kernels.numba.cubic_warp import cubic_warp
from fastaug.kernels.numba.hue import turn_byte_hue, turn_hue
from fastaug.kernels.numba.runtime.jit import kernel
from fastaug.kernels.numba.runtime.simd import channel, pack, pasted
from fastaug.kernels.numba.warp import warp
from fastaug.kernels.plan import Step


@kernel
def _stretch(low: int, high: int, offset: float) -> tuple:
    scale = 255.0 / (high - low) if high > low else 1.0
    return scale, (-low * scale if high > low else 0.0) + offset


@kernel
def _autocontrast(source: ndarray, out: ndarray, offset: float) -> None:
    low_red = low_green = low_blue = int32(255)
    high_red = high_green = high_blue = int32(0)
    for i in range(len(out)):
        red, green, blue = channel(source[i], 0), channel(source[i], 1), channel(source[i], 2)
        low_red, low_green, low_blue = min(low_red, red), min(low_green, green), min(low_blue, blue)
        high_red, high_green, high_blue = max(high_red, red), max(high_green, green), max(high_blue, blue)
    r, g = _stretch(low_red, high_red, offset), _stretch(low_green, high_green, offset)
    b = _stretch(low_blue, high_blue, offset)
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
def _blend(base: int, pixel: int, which: int, amount: tuple) -> int32:
    """`amount` is the factor and the offset."""
    start = float32(channel(base, which))
    blended = start + amount[0] * (float32(channel(pixel, which)) - start) + amount[1]
    return int32(min(max(blended, float32(0)), float32(255)))


@kernel
def _blended(base: int, pixel: int, amount: tuple) -> int32:
    return pack(
        _blend(base, pixel, 0, amount), _blend(base, pixel, 1, amount), _blend(base, pixel, 2, amount)
    )


@kernel
def _enhance(kind: int, amount: tuple, source: ndarray, out: ndarray, width: int) -> None:
    if kind <= Step.CONTRAST.value:
        total = 0
        for i in range(len(out) if kind == Step.CONTRAST.value else 0):
            total += _grey(source[i])
        flat = int32((2 * total + len(out)) // (2 * len(out)) * 0x010101)
        for i in range(len(out)):
            out[i] = _blended(flat, source[i], amount)
        return
    if kind == Step.COLOR.value:
        for i in range(len(out)):
            out[i] = _grey(source[i]) * 0x010101
    else:
        _smooth(source, out, width)
    for i in range(0 if amount[0] == 0 else len(out)):
        out[i] = _blended(out[i], source[i], amount)


@kernel
def _hole(step: ndarray, source: ndarray, out: ndarray, size: tuple, fill: int) -> None:
    for i in range(len(out)):
        out[i] = source[i]
    top, left, (height, width) = int(step[6]), int(step[3]), size
    left, right = max(left, 0), min(max(left + int(step[1]), 0), width)
    for y in range(max(top, 0), min(top + int(step[5]), height)):
        out[y * width + left : y * width + right] = fill


@kernel
def lone_level_step(chain: ndarray) -> int:
    """Which step does all that a chain does, if `map_levels` can take it without packing; otherwise -1."""
    lone, count = 0, 0
    for depth in range(len(chain)):
        if chain[depth, 0] != Step.SKIP.value:
            lone, count = depth, count + 1
    kind = chain[lone, 0]
    maps = (kind == Step.BITS.value) | (kind == Step.BRIGHTNESS.value) | (kind == Step.ADD.value)
    return lone if count == 0 or (count == 1 and maps) else -1


@kernel
def map_levels(step: ndarray, source: ndarray, out: ndarray) -> None:
    """The steps that treat every byte alike, wherever it lies."""
    if step[0] == Step.BRIGHTNESS.value:
        scaling = float32(step[1]), float32(step[2])
        for i in range(len(out)):
            out[i] = _blend(0, source[i], 0, scaling)
        return
    if step[0] == Step.ADD.value:
        amount, below = int32(step[1]), int32(step[2])
        for i in range(len(out)):
            level = int32(source[i])
            out[i] = min(max(int32(level + amount), int32(0)), int32(255)) if level < below else level
        return
    threshold, mask = (int(step[1]), uint8(step[2])) if step[0] == Step.BITS.value else (256, uint8(255))
    lowest, flip = uint8(min(threshold, 255)), uint8(255 if threshold < 256 else 0)
    for i in range(len(out)):
        out[i] = (source[i] ^ (flip if source[i] >= lowest else uint8(0))) & mask


@pasted
def apply_step(step: ndarray, source: ndarray, out: ndarray, size: tuple, grey: bool, scratch: tuple) -> None:
    """`out` has exactly the image's length. `source` is another buffer. Both have a row and a `RUN` to spare.

    `scratch` is the two arrays that `warp` needs, the one that `blur` needs, and `cubic_warp`'s.
    """
    kind = int(step[0])
    fill = int32(channel(int32(step[7]), 0) * 0x010101) if grey else int32(step[7])
    if (kind <= Step.BILINEAR.value) | (kind == Step.FADING.value):
        warp(step, source, out, size, fill, scratch)
    elif kind == Step.BICUBIC.value:
        cubic_warp(step, source, out, size, fill, scratch[3])
    elif (kind == Step.BITS.value) | (kind == Step.ADD.value):
        map_levels(step, source.view(uint8), out.view(uint8))
    elif kind == Step.AUTOCONTRAST.value:
        _autocontrast(source, out, step[1])
    elif kind == Step.EQUALIZE.value:
        _equalize(source, out, scratch[0][0])
    elif kind <= Step.SHARPNESS.value:
        _enhance(kind, (float32(step[1]), float32(step[2])), source, out, size[1])
    elif kind == Step.HUE.value:
        turn_hue(source, out, float32(6 * step[1]))
    elif kind == Step.BYTE_HUE.value:
        turn_byte_hue(source, out, int32(255 * step[1]))
    elif kind == Step.BLUR.value:
        blur(step, source, out, size, scratch[2])
    else:
        _hole(step, source, out, size, fill)
