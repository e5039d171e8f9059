"""`Draws.uniform` in one launch instead of sixteen, which would dominate a batch outside a CUDA graph."""

import torch
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from fastaug.kernels.draws import MULTIPLIERS
from fastaug.kernels.triton_jit import entry, launch
from fastaug.kernels.triton_tiles import TILE

_SAMPLE, _SLOT, _FIRST, _SECOND = (constexpr(multiplier) for multiplier in MULTIPLIERS)


@entry
def fill_uniform(out: tensor, ids: tensor, seed: tensor, slots: tensor, total: tensor) -> None:
    at = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)
    x = tl.load(ids + at // slots, at < total, 0) * _SAMPLE + seed + at % slots * _SLOT
    x = (x ^ ((x >> 30) & 0x3FFFFFFFF)) * _FIRST
    x = (x ^ ((x >> 27) & 0x1FFFFFFFFF)) * _SECOND
    tl.store(out + at, (((x >> 40) & 0xFFFFFF) | 1).to(tl.float32) * 2.0**-24, at < total)


def uniform(seed: int, ids: Tensor, slots: int) -> Tensor:
    out = ids.new_empty((ids.shape[0], slots), dtype=torch.float32)
    if total := out.numel():
        launch(fill_uniform, -(-total // TILE.value), out, ids.contiguous(), seed, slots, total)
    return out
