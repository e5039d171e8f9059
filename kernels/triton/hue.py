"""Turning the hue on a GPU, of the packed images that `steps.py` describes."""

import triton
import triton.language as tl
from fastaug.kernels.plan import Step
from fastaug.kernels.triton.tiles import BLOCK, channel
from triton.language import constexpr, tensor

_BYTE_HUE = constexpr(Step.BYTE_HUE.value)


@triton.jit
def _turned(pixel: tensor, sixths: tensor) -> tensor:
    """Hues lie on a circle of six times the chroma, so that all but the turn is in whole levels."""
    red, green, blue = channel(pixel, 0), channel(pixel, 1), channel(pixel, 2)
    high = tl.maximum(tl.maximum(red, green), blue)
    chroma = high - tl.minimum(tl.minimum(red, green), blue)
    hue = tl.where(high == green, 2 * chroma + blue - red, 4 * chroma + red - green)
    hue = tl.where(high == red, green - blue, hue) + tl.floor(sixths * chroma.to(tl.float32) + 0.5).to(
        tl.int32
    )
    result = tl.zeros((BLOCK,), tl.int32)
    for which in tl.static_range(3):
        away = tl.abs(hue - 2 * which * chroma)
        distance = tl.minimum(away, tl.abs(away - 6 * chroma))
        result |= (high - tl.minimum(tl.maximum(distance - chroma, 0), chroma)) << (8 * which)
    return result


@triton.jit
def _as_float32(value: tensor) -> tensor:
    """Rounded as Pillow's floats are, since their last bit can decide a byte."""
    return value.to(tl.float32).to(tl.float64)


@triton.jit
def _share(part: tensor, whole: tensor) -> tensor:
    return _as_float32(part.to(tl.float64) / tl.maximum(whole, 1).to(tl.float64))


@triton.jit
def _turned_in_bytes(pixel: tensor, shift: tensor) -> tensor:
    red, green, blue = channel(pixel, 0), channel(pixel, 1), channel(pixel, 2)
    high = tl.maximum(tl.maximum(red, green), blue)
    chroma = high - tl.minimum(tl.minimum(red, green), blue)
    start = tl.where(high == red, 0, tl.where(high == green, 2, 4)).to(tl.float64)
    behind = tl.where(high == red, blue, tl.where(high == green, red, green))
    ahead = tl.where(high == red, green, tl.where(high == green, blue, red))
    turns = _as_float32(start + _share(high - behind, chroma) - _share(high - ahead, chroma)) / 6 + 1
    hue = 6 * (((_as_float32(turns - tl.floor(turns)) * 255).to(tl.int32) + shift) & 255)
    saturation, result = (_share(chroma, high) * 255).to(tl.int32), tl.zeros((BLOCK,), tl.int32)
    for which in tl.static_range(3):  # on a circle of 6 * 255
        away = tl.abs(hue - 510 * which)
        lost = high * saturation * tl.minimum(tl.maximum(tl.minimum(away, 1530 - away) - 255, 0), 255)
        result |= (high - (lost + 32512) // 65025) << (8 * which)
    return result


@triton.jit
def turn_hue(
    kind: tensor,
    step: tensor,
    source: tensor,
    out: tensor,
    pixels: tensor,
    CHANNELS: constexpr,
    IN_BYTES: constexpr,
) -> None:
    turn = tl.load(step + 1)
    for start in range(0, pixels, BLOCK):
        at = start + tl.arange(0, BLOCK)
        pixel = tl.load(source + at, at < pixels, 0)
        if CHANNELS == 3:
            if IN_BYTES and kind == _BYTE_HUE:
                pixel = _turned_in_bytes(pixel, (255 * turn).to(tl.int32))
            else:
                pixel = _turned(pixel, (6 * turn).to(tl.float32))
        tl.store(out + at, pixel, at < pixels)
