"""`Draws` in one launch each instead of up to sixteen, which would dominate a batch outside a CUDA graph."""

import torch
from torch import Tensor

import triton
import triton.language as tl
from fastaug.kernels.draws import MULTIPLIERS
from fastaug.kernels.triton.jit import entry, launch
from fastaug.kernels.triton.tiles import TILE
from triton.language import constexpr, tensor

_SAMPLE, _SLOT, _FIRST, _SECOND = (constexpr(multiplier) for multiplier in MULTIPLIERS)


@triton.jit
def _hash(seed: tensor, sample: tensor, slot: tensor) -> tensor:
    x = sample * _SAMPLE + seed + tl.cast(slot, tl.int64) * _SLOT
    x = (x ^ ((x >> 30) & 0x3FFFFFFFF)) * _FIRST
    return (x ^ ((x >> 27) & 0x1FFFFFFFFF)) * _SECOND


@triton.jit
def unit(seed: tensor, sample: tensor, slot: tensor) -> tensor:
    return (((_hash(seed, sample, slot) >> 40) & 0xFFFFFF) | 1).to(tl.float32) * 2.0**-24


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
