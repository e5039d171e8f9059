"""`kernels/rectifier.py` in one launch, for a channels-last batch."""

from torch import Tensor

import triton
import triton.language as tl
from fastaug.kernels.triton.jit import launch
from triton.language import constexpr, tensor

_BLOCK = constexpr(2048)  # 16 bytes for each thread, in 16 bits


# Not an `entry`: it needs the wide loads that Triton gives to aligned addresses and sizes.
@triton.jit
def run_rectifier(
    out: tensor,
    values: tensor,
    gate: tensor,
    scale: tensor,
    shift: tensor,
    addend: tensor,
    count: tensor,
    channels: tensor,
    relu: constexpr,
) -> None:
    at = tl.program_id(0).to(tl.int64) * _BLOCK + tl.arange(0, _BLOCK)
    inside, channel = at < count, at % channels
    value = tl.load(values + at, inside).to(tl.float32)
    if gate is not None:
        value = tl.where(tl.load(gate + at, inside).to(tl.float32) <= 0, 0, value)
    if scale is not None:
        value *= tl.load(scale + channel).to(tl.float32)
    if shift is not None:
        value += tl.load(shift + channel).to(tl.float32)
    if addend is not None:
        value += tl.load(addend + at, inside).to(tl.float32)
    if relu:
        value = tl.where(value < 0, 0, value)  # which keeps a NaN
    tl.store(out + at, value, inside)


def rectify(out: Tensor, values: Tensor, *parts: Tensor | None, relu: bool) -> None:
    count = out.numel()
    launch(run_rectifier, -(-count // _BLOCK.value), out, values, *parts, count, out.shape[1], relu)
