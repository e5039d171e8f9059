"""The 8-bit primitives on a GPU. One program works through a whole image, a block of pixels at a time.

An image is flat int32 with one 0xBBGGRR pixel per entry; a grey image uses the lowest byte alone.
Every step reads `source` and writes all of `out`, which is another buffer. A blur also overwrites `source`.
"""

import triton
import triton.language as tl
from fastaug.kernels.plan import BLUR_SIGMAS, Step
from fastaug.kernels.triton.hue import turn_hue
from fastaug.kernels.triton.tiles import BLOCK, channel
from fastaug.kernels.triton.warps import fading_warp, warp
from triton.language import constexpr, tensor

_BILINEAR = constexpr(Step.BILINEAR.value)
_BICUBIC = constexpr(Step.BICUBIC.value)
_ADD = constexpr(Step.ADD.value)
_BITS = constexpr(Step.BITS.value)
_AUTOCONTRAST = constexpr(Step.AUTOCONTRAST.value)
_EQUALIZE = constexpr(Step.EQUALIZE.value)
_BRIGHTNESS = constexpr(Step.BRIGHTNESS.value)
_CONTRAST = constexpr(Step.CONTRAST.value)
_SHARPNESS = constexpr(Step.SHARPNESS.value)
_HUE = constexpr(Step.HUE.value)
_BYTE_HUE = constexpr(Step.BYTE_HUE.value)
_FADING = constexpr(Step.FADING.value)
_BLUR = constexpr(Step.BLUR.value)
_BLUR_SIGMAS = constexpr(BLUR_SIGMAS)

LEVELS = constexpr(256)


@triton.jit
def _grey(pixel: tensor, CHANNELS: constexpr) -> tensor:
    if CHANNELS == 1:
        grey = channel(pixel, 0)
    else:
        grey = (
            channel(pixel, 0) * 19595 + channel(pixel, 1) * 38470 + channel(pixel, 2) * 7471 + 32768
        ) >> 16
    return grey


@triton.jit
def _blend(base: tensor, level: tensor, step: tensor) -> tensor:
    factor, offset = tl.load(step + 1).to(tl.float32), tl.load(step + 2).to(tl.float32)
    blended = base.to(tl.float32) + factor * (level - base).to(tl.float32) + offset
    return tl.minimum(tl.maximum(blended, 0.0), 255.0).to(tl.int32)


@triton.jit
def _stretched(step: tensor, source: tensor, pixels: tensor, which: tensor) -> tensor:
    """Autocontrast's table for one channel."""
    lows, highs = tl.full((BLOCK,), 255, tl.int32), tl.zeros((BLOCK,), tl.int32)
    for start in range(0, pixels, BLOCK):
        level = channel(tl.load(source + tl.minimum(start + tl.arange(0, BLOCK), pixels - 1)), which)
        lows, highs = tl.minimum(lows, level), tl.maximum(highs, level)
    low, high, levels = tl.min(lows, 0), tl.max(highs, 0), tl.arange(0, LEVELS)
    scale = 255.0 / tl.maximum(high - low, 1).to(tl.float64)
    stretched = (levels.to(tl.float64) * scale - low.to(tl.float64) * scale + tl.load(step + 1)).to(tl.int32)
    return tl.where(high > low, tl.minimum(tl.maximum(stretched, 0), 255), levels)


@triton.jit
def _equalized(source: tensor, pixels: tensor, which: tensor) -> tensor:
    """Equalize's table for one channel."""
    levels, counts = tl.arange(0, LEVELS), tl.zeros((LEVELS,), tl.int32)
    for start in range(0, pixels, BLOCK):
        at = start + tl.arange(0, BLOCK)
        counts += tl.histogram(channel(tl.load(source + at, at < pixels, 0), which), LEVELS)
    counts -= tl.where(levels == 0, tl.cdiv(pixels, BLOCK) * BLOCK - pixels, 0)  # the last block's padding
    below = tl.cumsum(counts, 0) - counts
    step = tl.max(tl.where(counts > 0, below, 0), 0) // 255  # from all pixels but the brightest
    return tl.where(step > 0, tl.minimum((below + step // 2) // tl.maximum(step, 1), 255), levels)


@triton.jit
def _mean_grey(source: tensor, pixels: tensor, CHANNELS: constexpr) -> tensor:
    sums = tl.zeros((BLOCK,), tl.int32)
    for start in range(0, pixels, BLOCK):
        at = start + tl.arange(0, BLOCK)
        sums += _grey(tl.load(source + at, at < pixels, 0), CHANNELS)
    return ((2 * tl.sum(sums.to(tl.int64), 0) + pixels) // (2 * pixels)).to(tl.int32)


@triton.jit
def _table(kind: tensor, step: tensor, source: tensor, pixels: tensor, CHANNELS: constexpr) -> tensor:
    """What each level becomes, for all channels side by side as in a pixel."""
    levels, table = tl.arange(0, LEVELS), tl.zeros((LEVELS,), tl.int32)
    if kind == _BITS:
        threshold, mask = tl.load(step + 1).to(tl.int32), tl.load(step + 2).to(tl.int32)
        table = (tl.where(levels >= threshold, 255 - levels, levels) & mask) * 0x010101
    elif kind == _ADD:
        added = tl.minimum(tl.maximum(levels + tl.load(step + 1).to(tl.int32), 0), 255)
        table = tl.where(levels < tl.load(step + 2).to(tl.int32), added, levels) * 0x010101
    elif kind == _AUTOCONTRAST:
        for which in range(CHANNELS):
            table |= _stretched(step, source, pixels, which) << (8 * which)
    elif kind == _EQUALIZE:
        for which in range(CHANNELS):
            table |= _equalized(source, pixels, which) << (8 * which)
    elif kind == _BRIGHTNESS:
        table = _blend(table, levels, step) * 0x010101
    else:
        table = _blend(_mean_grey(source, pixels, CHANNELS), levels, step) * 0x010101
    return table


@triton.jit
def _look_up(table: tensor, source: tensor, out: tensor, pixels: tensor, CHANNELS: constexpr) -> None:
    for start in range(0, pixels, BLOCK):
        at = start + tl.arange(0, BLOCK)
        pixel, result = tl.load(source + at, at < pixels, 0), tl.zeros((BLOCK,), tl.int32)
        for which in tl.static_range(CHANNELS):
            result |= tl.load(table + channel(pixel, which)) & (255 << (8 * which))
        tl.store(out + at, result, at < pixels)


@triton.jit
def _smoothed(source: tensor, at: tensor, pixel: tensor, height: tensor, width: tensor) -> tensor:
    x, y = at % width, at // width
    interior = (x > 0) & (x < width - 1) & (y > 0) & (y < height - 1)  # Pillow leaves the rest alone
    red_blue, green = 4 * (pixel & 0xFF00FF), 4 * channel(pixel, 1)  # red and blue are summed 16 bits apart
    for tap in tl.static_range(9):
        near = tl.load(source + at + (tap // 3 - 1) * width + (tap % 3 - 1), interior, 0)
        red_blue, green = red_blue + (near & 0xFF00FF), green + channel(near, 1)
    red, blue = red_blue & 0xFFFF, red_blue >> 16
    return tl.where(interior, ((red + 6) // 13) | ((green + 6) // 13 << 8) | ((blue + 6) // 13 << 16), pixel)


@triton.jit
def _enhance(
    kind: tensor,
    step: tensor,
    source: tensor,
    out: tensor,
    height: tensor,
    width: tensor,
    CHANNELS: constexpr,
) -> None:
    """Color and sharpness, which no table can do."""
    for start in range(0, height * width, BLOCK):
        at = start + tl.arange(0, BLOCK)
        pixel, result = tl.load(source + at, at < height * width, 0), tl.zeros((BLOCK,), tl.int32)
        base = _grey(pixel, CHANNELS) * 0x010101
        if kind == _SHARPNESS:
            base = _smoothed(source, at, pixel, height, width)
        for which in tl.static_range(CHANNELS):
            result |= _blend(channel(base, which), channel(pixel, which), step) << (8 * which)
        tl.store(out + at, result, at < height * width)


@triton.jit
def _blur_axis(
    sigma: tensor,
    limit: tensor,
    source: tensor,
    out: tensor,
    pixels: tensor,
    length: tensor,
    stride: tensor,
    FROM: constexpr,
    TO: constexpr,
) -> None:
    """From channels of `FROM` bits to channels of `TO` bits, where those past eight are fractions."""
    radius = tl.minimum(limit.to(tl.int32), (sigma * _BLUR_SIGMAS).to(tl.int32) + 1)
    falloff, total = (-0.5 / (sigma * sigma)).to(tl.float32), tl.zeros((), tl.float32)
    for tap in range(-radius, radius + 1):
        total += tl.exp(falloff * (tap * tap))
    gain = ((1 << TO) / (1 << FROM) / total.to(tl.float64)).to(tl.float32)
    for start in range(0, pixels, BLOCK):
        at = start + tl.arange(0, BLOCK)
        place = at // stride % length
        red, green, blue = (
            tl.zeros((BLOCK,), tl.float32),
            tl.zeros((BLOCK,), tl.float32),
            tl.zeros((BLOCK,), tl.float32),
        )
        for tap in range(-radius, radius + 1):
            reflected = length - 1 - tl.abs(length - 1 - tl.abs(place + tap))
            near = tl.load(source + at + (reflected - place) * stride, at < pixels, 0)
            weight = gain * tl.exp(falloff * (tap * tap))
            red += weight * (near & ((1 << FROM) - 1)).to(tl.float32)
            green += weight * ((near >> FROM) & ((1 << FROM) - 1)).to(tl.float32)
            blue += weight * ((near >> (2 * FROM)) & ((1 << FROM) - 1)).to(tl.float32)
        pixel = (red + 0.5).to(tl.int32) | ((green + 0.5).to(tl.int32) << TO)
        tl.store(out + at, pixel | ((blue + 0.5).to(tl.int32) << (2 * TO)), at < pixels)


@triton.jit
def _blur(step: tensor, source: tensor, out: tensor, height: tensor, width: tensor) -> None:
    """Between the two axes a channel has ten bits, so that a pixel still fits its place in the buffers."""
    sigma, pixels = tl.load(step + 1), height * width
    _blur_axis(sigma, tl.load(step + 2), source, out, pixels, height, width, 8, 10)
    tl.debug_barrier()  # each pass reads what other threads wrote, and overwrites what they read
    _blur_axis(sigma, tl.load(step + 3), out, source, pixels, width, 1, 10, 8)
    tl.debug_barrier()
    for start in range(0, pixels, BLOCK):
        at = start + tl.arange(0, BLOCK)
        tl.store(out + at, tl.load(source + at, at < pixels, 0), at < pixels)


@triton.jit
def _hole(step: tensor, source: tensor, out: tensor, pixels: tensor, width: tensor) -> None:
    left, top = tl.load(step + 3).to(tl.int32), tl.load(step + 6).to(tl.int32)
    right, bottom = left + tl.load(step + 1).to(tl.int32), top + tl.load(step + 5).to(tl.int32)
    fill = tl.load(step + 7).to(tl.int32)
    for start in range(0, pixels, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x, y = at % width, at // width
        inside = (x >= left) & (x < right) & (y >= top) & (y < bottom)
        tl.store(out + at, tl.where(inside, fill, tl.load(source + at, at < pixels, 0)), at < pixels)


@triton.jit
def apply_step(
    step: tensor,
    source: tensor,
    out: tensor,
    table: tensor,
    height: tensor,
    width: tensor,
    CHANNELS: constexpr,
    BYTE_HUE: constexpr,
    FADING: constexpr,
) -> None:
    """Run a step that is not SKIP. `table` is scratch with room for `LEVELS` entries.

    The last two arguments say whether the steps of those names can occur.
    """
    kind = tl.load(step).to(tl.int32)
    if (kind <= _BILINEAR) | (kind == _BICUBIC):
        warp(kind, step, source, out, height, width, CHANNELS)
    elif FADING and kind == _FADING:
        fading_warp(step, source, out, height, width)
    elif (kind <= _CONTRAST) | (kind == _ADD):
        tl.store(table + tl.arange(0, LEVELS), _table(kind, step, source, height * width, CHANNELS))
        tl.debug_barrier()  # each thread reads entries that others wrote
        _look_up(table, source, out, height * width, CHANNELS)
    elif kind <= _SHARPNESS:
        _enhance(kind, step, source, out, height, width, CHANNELS)
    elif (kind == _HUE) | (kind == _BYTE_HUE):
        turn_hue(kind, step, source, out, height * width, CHANNELS, BYTE_HUE)
    elif kind == _BLUR:
        _blur(step, source, out, height, width)
    else:
        _hole(step, source, out, height * width, width)
