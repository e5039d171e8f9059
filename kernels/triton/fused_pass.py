"""One plan on a GPU, in two launches: `run_chains`, and then `finish`, which is enough without steps.

A stage that the plan leaves out comes as None, and is compiled away. `colors` is `Plan.colors`.
"""

import triton
import triton.language as tl
from fastaug.kernels.plan import STEP_WIDTH, Border, Erase, Step
from fastaug.kernels.triton.draws import quantile_at
from fastaug.kernels.triton.jit import entry
from fastaug.kernels.triton.steps import LEVELS, apply_step
from fastaug.kernels.triton.tiles import BLOCK, TILE, channel, image_at, in_box, locate, read, write
from triton.language import constexpr, tensor

_SKIP = constexpr(Step.SKIP.value)
_STEP_WIDTH = constexpr(STEP_WIDTH)
_ERASE_NOISE = constexpr(Erase.NOISE.value)
_CONSTANT = constexpr(Border.CONSTANT.value)
_REFLECT = constexpr(Border.REFLECT.value)
_SYMMETRIC = constexpr(Border.SYMMETRIC.value)


@triton.jit
def _fold(at: tensor, length: tensor, border: tensor) -> tensor:
    """The position that `at` reads from, which is always inside the image."""
    repeat = (border == _SYMMETRIC).to(tl.int32)
    mirrored = tl.where(at < 0, -at - repeat, tl.where(at >= length, 2 * length - 2 + repeat - at, at))
    return tl.minimum(tl.maximum(tl.where(border >= _REFLECT, mirrored, at), 0), length - 1)


@triton.jit
def _window(
    offset: tensor,
    mirror: tensor,
    flip: tensor,
    border: tensor,
    n: tensor,
    pixel: tensor,
    height: tensor,
    width: tensor,
    source_height: tensor,
    source_width: tensor,
) -> tuple:
    """The row and column that each pixel of the result reads, and whether it takes the fill instead."""
    y, x = pixel // width, pixel % width
    if mirror is not None:
        x = tl.where(tl.load(mirror + n), width - 1 - x, x)
    if flip is not None:
        y = tl.where(tl.load(flip + n), height - 1 - y, y)
    if offset is not None:
        y, x = y + tl.load(offset + 2 * n).to(tl.int32), x + tl.load(offset + 2 * n + 1).to(tl.int32)
    from_y, from_x = _fold(y, source_height, border), _fold(x, source_width, border)
    return from_y, from_x, (border == _CONSTANT) & ((from_y != y) | (from_x != x))


@triton.jit
def _nearest_level(value: tensor) -> tensor:
    # Float32 has no fractions above 2 ** 23, so this rounds half to even, as torch does.
    return ((tl.minimum(tl.maximum(value, 0.0), 255.0) + 8388608.0) - 8388608.0).to(tl.int32)


@entry
def run_chains(
    scratch: tensor,
    images: tensor,
    index: tensor,
    image_stride: tensor,
    channel_stride: tensor,
    row_stride: tensor,
    column_stride: tensor,
    source_height: tensor,
    source_width: tensor,
    offset: tensor,
    mirror: tensor,
    flip: tensor,
    border: tensor,
    colors: tensor,
    height: tensor,
    width: tensor,
    steps: tensor,
    chains: tensor,
    depth: tensor,
    CHANNELS: constexpr,
    BYTE_HUE: constexpr,
    FADING: constexpr,
) -> None:
    """A program for each image and chain. Its row of `scratch` is two images and a table.

    Steps go back and forth between the two images, starting in such a way that they end in the first.
    """
    LEVELS_PER_UNIT: constexpr = 1.0 if images.dtype.element_ty == tl.uint8 else 255.0
    program, pixels = tl.program_id(0).to(tl.int64), height * width
    n, chain = (tl.program_id(0) // chains).to(tl.int64), steps + program * depth * _STEP_WIDTH
    buffers = scratch + program * (2 * pixels + LEVELS)
    current = tl.zeros((), tl.int32)
    for at_depth in range(depth):
        current ^= (tl.load(chain + at_depth * _STEP_WIDTH) != _SKIP).to(tl.int32)

    image = image_at(images, index, n, image_stride)
    for start in range(0, pixels, BLOCK):
        at = start + tl.arange(0, BLOCK)
        y, x, filled = _window(
            offset, mirror, flip, border, n, at, height, width, source_height, source_width
        )
        packed = tl.zeros((BLOCK,), tl.int32)
        for which in tl.static_range(CHANNELS):
            value = read(image + which * channel_stride.to(tl.int64), y, x, row_stride, column_stride)
            level = _nearest_level(tl.where(filled, tl.load(colors + which), value * LEVELS_PER_UNIT))
            packed |= level << (8 * which)
        tl.store(buffers + current * pixels + at, packed, at < pixels)

    for at_depth in range(depth):
        step = chain + at_depth * _STEP_WIDTH
        if tl.load(step) != _SKIP:
            tl.debug_barrier()  # all threads have written what this step reads, and read what it overwrites
            source, out = buffers + current * pixels, buffers + (1 - current) * pixels
            apply_step(step, source, out, buffers + 2 * pixels, height, width, CHANNELS, BYTE_HUE, FADING)
            current = 1 - current


@triton.jit
def _in_units(levels: tensor, LEVELS_PER_UNIT: constexpr) -> tensor:
    values = levels.to(tl.float32)
    if LEVELS_PER_UNIT != 1.0:
        values = tl.div_rn(values, tl.full((TILE,), LEVELS_PER_UNIT, tl.float32))
    return values


@entry
def finish(
    out: tensor,
    images: tensor,
    index: tensor,
    image_stride: tensor,
    channel_stride: tensor,
    row_stride: tensor,
    column_stride: tensor,
    source_height: tensor,
    source_width: tensor,
    offset: tensor,
    mirror: tensor,
    flip: tensor,
    border: tensor,
    colors: tensor,
    height: tensor,
    width: tensor,
    scratch: tensor,
    chains: tensor,
    weights: tensor,
    hole: tensor,
    erase: tensor,
    erase_count: tensor,
    erase_mode: tensor,
    erase_keys: tensor,
    erase_values: tensor,
    CHANNELS: constexpr,
    INTERLEAVED: constexpr,
) -> None:
    """Blend the image with its chains, punch the hole, normalise, erase and store, in the source's units."""
    LEVELS_PER_UNIT: constexpr = 1.0 if images.dtype.element_ty == tl.uint8 else 255.0
    pixels = height * width
    n, at, which, pixel = locate(pixels, CHANNELS, INTERLEAVED)
    if scratch is not None and weights is None:
        values = _in_units(
            channel(tl.load(scratch + n * (2 * pixels + LEVELS) + pixel), which), LEVELS_PER_UNIT
        )
    else:
        y, x, filled = _window(
            offset, mirror, flip, border, n, pixel, height, width, source_height, source_width
        )
        planes = image_at(images, index, n, image_stride) + which.to(tl.int64) * channel_stride
        values = read(planes, y, x, row_stride, column_stride)
        if offset is not None:
            values = tl.where(filled, _in_units(tl.load(colors + which), LEVELS_PER_UNIT), values)
    if weights is not None:
        values *= tl.load(weights + n * (chains + 1))
        for chain in range(chains):
            packed = tl.load(scratch + (n * chains + chain) * (2 * pixels + LEVELS) + pixel)
            weight = tl.load(weights + n * (chains + 1) + chain + 1)
            values += weight * _in_units(channel(packed, which), LEVELS_PER_UNIT)
        values = tl.minimum(values, 255.0 / LEVELS_PER_UNIT)
    if hole is not None:
        fill = _in_units(tl.load(colors + 3 + which), LEVELS_PER_UNIT)
        values = tl.where(in_box(hole + 4 * n, pixel // width, pixel % width), fill, values)
    if out.dtype.element_ty == tl.uint8:
        values *= LEVELS_PER_UNIT
    else:
        values = _in_units(values, 255.0 / LEVELS_PER_UNIT)
        values = tl.div_rn(values - tl.load(colors + 6 + which), tl.load(colors + 9 + which))
    if erase is not None:
        for box in range(erase_count):
            inside = in_box(erase + 4 * (n * erase_count + box), pixel // width, pixel % width)
            entry_at = which.to(tl.int64)
            if erase_keys is not None:
                slot = tl.where(erase_mode == _ERASE_NOISE, which * pixels + pixel, box * CHANNELS + which)
                entry_at = quantile_at(tl.load(erase_keys + n), slot)
            values = tl.where(inside, tl.load(erase_values + entry_at, inside, 0.0), values)
    write(out, n, at, pixels * CHANNELS, values)
