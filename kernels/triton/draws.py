"""`Draws` in one launch each instead of up to forty, which would dominate a batch outside a CUDA graph."""

import math

import torch
from torch import Tensor

import triton
import triton.language as tl
from fastaug.kernels.device_tables import constant
from fastaug.kernels.draws import BOX_TRIES, MULTIPLIERS, QUANTILE_BITS, Range
from fastaug.kernels.triton.jit import entry, launch
from fastaug.kernels.triton.tiles import TILE
from triton.language import constexpr, tensor

_SAMPLE, _SLOT, _FIRST, _SECOND = (constexpr(multiplier) for multiplier in MULTIPLIERS)
_TRIES = constexpr(BOX_TRIES)
_QUANTILE_SHIFT, _LAST_QUANTILE = constexpr(64 - QUANTILE_BITS), constexpr((1 << QUANTILE_BITS) - 1)
_BLOCK = constexpr(256)  # images whose boxes one program draws


@triton.jit
def _hash(seed: tensor, sample: tensor, slot: tensor) -> tensor:
    x = sample * _SAMPLE + seed + tl.cast(slot, tl.int64) * _SLOT
    x = (x ^ ((x >> 30) & 0x3FFFFFFFF)) * _FIRST
    return (x ^ ((x >> 27) & 0x1FFFFFFFFF)) * _SECOND


@triton.jit
def unit(seed: tensor, sample: tensor, slot: tensor) -> tensor:
    return (((_hash(seed, sample, slot) >> 40) & 0xFFFFFF) | 1).to(tl.float32) * 2.0**-24


@triton.jit
def quantile_at(key: tensor, slot: tensor) -> tensor:
    return (_hash(0, key, slot) >> _QUANTILE_SHIFT) & _LAST_QUANTILE


@triton.jit
def _places() -> tensor:
    return tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)


@entry
def fill_uniform(out: tensor, ids: tensor, seed: tensor, slots: tensor, total: tensor) -> None:
    at = _places()
    tl.store(out + at, unit(seed, tl.load(ids + at // slots, at < total, 0), at % slots), at < total)


@entry
def fill_dirichlet(out: tensor, ids: tensor, seed: tensor, slots: tensor, total: tensor) -> None:
    at = _places()
    sample, row_sum = tl.load(ids + at // slots, at < total, 0), tl.zeros((TILE,), tl.float32)
    for slot in range(slots):
        row_sum += tl.log(unit(seed, sample, slot))
    tl.store(out + at, tl.div_rn(tl.log(unit(seed, sample, at % slots)), row_sum), at < total)


@entry
def fill_hashes(out: tensor, ids: tensor, seed: tensor, total: tensor) -> None:
    at = _places()
    tl.store(out + at, _hash(seed, tl.load(ids + at, at < total, 0), 0), at < total)


def _filled(kernel: object, out: Tensor, ids: Tensor, *numbers: int) -> Tensor:
    if total := out.numel():
        launch(kernel, -(-total // TILE.value), out, ids.contiguous(), *numbers, total)
    return out


def uniform(seed: int, ids: Tensor, slots: int) -> Tensor:
    return _filled(fill_uniform, ids.new_empty((ids.shape[0], slots), dtype=torch.float32), ids, seed, slots)


def flat_dirichlet(seed: int, ids: Tensor, slots: int) -> Tensor:
    """`Draws.dirichlet` with an alpha of 1."""
    out = ids.new_empty((ids.shape[0], slots), dtype=torch.float32)
    return _filled(fill_dirichlet, out, ids, seed, slots)


def hashes(seed: int, ids: Tensor) -> Tensor:
    """The int64 of each sample's first slot, by which `Draws.permutation` sorts."""
    return _filled(fill_hashes, ids.new_empty(ids.shape), ids, seed)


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
