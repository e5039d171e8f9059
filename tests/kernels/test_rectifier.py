"""The work between two convolutions, against its formula in float64."""

from itertools import product

import pytest
import torch

from fastaug.kernels import rectifier
from fastaug.kernels.triton.rectifier import rectify

CARD = torch.cuda.is_available()
RUNNERS = [
    pytest.param(rectifier.in_torch, "cpu", id="torch"),
    pytest.param(rectify, "cuda" if CARD else "cpu", id="triton", marks=[pytest.mark.gpu] * CARD),
]
# Which of the gate, the scale, the shift and the addend are given, and whether a ReLU follows.
USES = ["01101", "00101", "00111", "00100", "11000", "11010"]


def formula(values, gate, scale, shift, addend, relu):
    values = values.double()
    values = values if gate is None else values * (gate > 0)
    values = values if scale is None else values * scale.double()[:, None, None]
    values = values if shift is None else values + shift.double()[:, None, None]
    values = values if addend is None else values + addend.double()
    return values.relu() if relu else values


def inputs(count, channels, height, width, dtype, device):
    generator = torch.Generator().manual_seed(channels)
    batches = torch.randn(3, count, height, width, channels, generator=generator).to(device, dtype)
    values, gate, addend = (each.clone().permute(0, 3, 1, 2) for each in batches)
    return values, gate.relu(), *torch.randn(2, channels, generator=generator).to(device), addend


@pytest.mark.parametrize(("run", "device"), RUNNERS)
@pytest.mark.parametrize("use", USES)
def test_each_use_equals_the_formula(use, run, device):
    for shape, in_place in product([(2, 160, 5, 7), (3, 5, 19, 13), (2, 4112, 1, 2)], [False, True]):
        values, *parts = inputs(*shape, torch.float32, device)
        parts = [part if flag == "1" else None for part, flag in zip(parts, use, strict=False)]
        expected = formula(values, *parts, use[4] == "1")
        out = values if in_place else torch.full_like(values, torch.nan)
        run(out, values, *parts, relu=use[4] == "1")
        torch.testing.assert_close(out, expected.float())


@pytest.mark.parametrize(("run", "device"), RUNNERS)
def test_a_nan_gets_through(run, device):
    values, _, scale, shift, _ = inputs(1, 16, 2, 2, torch.float32, device)
    values[0, 3, 1, 0] = torch.nan
    run(values, values, None, scale, shift, None, relu=True)
    assert values.isnan().nonzero().tolist() == [[0, 3, 1, 0]]


def test_tensors_in_different_layouts_are_not_mixed_up(device):
    values, gate, scale, shift, addend = inputs(2, 16, 5, 7, torch.float32, device)
    expected = formula(values, gate, scale, shift, addend, relu=True)
    found = rectifier.rectified(
        values, gate=gate, scale=scale, shift=shift, addend=addend.contiguous(), relu=True
    )
    torch.testing.assert_close(found, expected.float())


@pytest.mark.gpu
@pytest.mark.real_gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_it_rounds_once_and_reaches_past_two_billion_values(dtype):
    image, _, scale, shift, _ = inputs(1, 160, 32, 32, dtype, "cuda")
    values = image.expand(13_200, -1, -1, -1).contiguous(memory_format=torch.channels_last)
    rectifier.rectified(values, scale=scale, shift=shift, relu=True)
    expected = (image.float() * scale[:, None, None] + shift[:, None, None]).relu().to(dtype)
    assert values.numel() > 2**31 and torch.equal(values[::13_199], expected.expand(2, -1, -1, -1))
