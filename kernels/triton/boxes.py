"""`Draws.boxes` in one launch instead of forty."""

import math

import torch
from torch import Tensor

import triton
import triton.language as tl
from fastaug.kernels.device_tables import constant
from fastaug.kernels.draws import BOX_TRIES, Range
from fastaug.kernels.triton.draws import unit
from fastaug.kernels.triton.jit import entry, launch
from triton.language import constexpr, tensor

_TRIES = constexpr(BOX_TRIES)
_BLOCK = constexpr(256)  # images in a program


@triton.jit
def _rounded(value: tensor) -> tensor:
    # Float64 has no fractions above 2 ** 52, so this rounds half to even, as torch does.
    return (value + 2.0**52) - 2.0**52


@entry
def fill_boxes(
    out: tensor, ids: tensor, sizes: tensor, size_stride: tensor, limits: tensor, seed: tensor, count: tensor
) -> None:
    at = tl.program_id(0).to(tl.int64) * _BLOCK + tl.arange(0, _BLOCK)
    n = tl.minimum(at, count - 1)
    sample = tl.load(ids + n)
    height, width = tl.load(sizes + n * size_stride), tl.load(sizes + n * size_stride + 1)
    smallest, scale_span = tl.load(limits), tl.load(limits + 1)
    narrowest, widest, log_span = tl.load(limits + 2), tl.load(limits + 3), tl.load(limits + 4)

    # Without a try that fits: the largest central box.
    rows = tl.minimum(height, tl.maximum(_rounded(width / narrowest), 1.0))
    columns = tl.minimum(width, tl.maximum(_rounded(height * widest), 1.0))
    top, left = (height - rows) * 0.5, (width - columns) * 0.5
    down, across = unit(seed, sample, 2 * _TRIES), unit(seed, sample, 2 * _TRIES + 1)
    for slot in range(_TRIES - 1, -1, -1):  # backwards, so that the first that fits is kept
        area = height * width * (smallest + scale_span * unit(seed, sample, slot))
        aspect = narrowest * tl.exp(log_span * unit(seed, sample, slot + _TRIES))
        high, wide = _rounded(tl.sqrt(area / aspect)), _rounded(tl.sqrt(area * aspect))
        fits = (high > 0) & (high <= height) & (wide > 0) & (wide <= width)
        rows, columns = tl.where(fits, high, rows), tl.where(fits, wide, columns)
        top = tl.where(fits, (height - high + 1) * down, top)
        left = tl.where(fits, (width - wide + 1) * across, left)
    tl.store(out + 4 * at, tl.floor(top), at < count)
    tl.store(out + 4 * at + 1, tl.floor(left), at < count)
    tl.store(out + 4 * at + 2, rows, at < count)
    tl.store(out + 4 * at + 3, columns, at < count)


def _limits(scale: Range, ratio: Range) -> Tensor:
    """In a tensor, because Triton would pass plain numbers as float32."""
    numbers = (scale[0], scale[1] - scale[0], *ratio, math.log(ratio[1] / ratio[0]))
    return torch.tensor(numbers, dtype=torch.float64)


def boxes(seed: int, ids: Tensor, sizes: Tensor, scale: Range, ratio: Range) -> Tensor:
    count = ids.shape[0]
    out = ids.new_empty((count, 4), dtype=torch.float64)
    if count:
        sizes = (sizes if sizes.stride(1) == 1 else sizes.contiguous()).expand(count, 2)
        arguments = (ids.contiguous(), sizes, sizes.stride(0), constant(ids.device, _limits, scale, ratio))
        launch(fill_boxes, -(-count // _BLOCK.value), out, *arguments, seed, count)
    return out
