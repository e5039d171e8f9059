"""The steps that only converted transforms use: the hue of a PIL image, and the bilinear warp of a tensor."""

import pytest
import torch

from fastaug.kernels.plan import Plan, Step
from tests.kernels.primitives.test_filters import WARPS, harsh, shapes
from tests.kernels.reference import replay
from tests.kernels.runners import Runner
from tests.kernels.samples import assert_close


def plans(images, kind, parameters):
    steps = torch.tensor([(kind, *each, *[0] * 7)[:8] for each in parameters], dtype=torch.float64)
    return [Plan(tuple(images.shape[2:]), steps=steps[:, None, None], kinds=frozenset({kind}))]


@pytest.mark.parametrize("channels", [1, 3])
def test_the_byte_hue_is_pillows_exactly(runner, channels):
    turns = [(-0.5,), (-0.073,), (0,), (0.003,), (0.2,), (0.5,)]
    images = harsh(len(turns), channels, 30, 34)
    images[:, :, :9] //= 9  # few levels, where hues tie
    turned = plans(images, Step.BYTE_HUE, turns)
    assert_close(runner.execute(turned, images), replay(turned, images), 0)


def test_the_byte_hue_is_pillows_for_every_colour():
    colours = torch.arange(1 << 24, dtype=torch.int32).view(torch.uint8).view(4, 2048, 2048, 4)
    images = colours[..., :3].permute(0, 3, 1, 2)
    for image, turn in zip(images.split(1), (-0.4, -0.01, 0.1, 0.3), strict=True):
        turned = plans(image, Step.BYTE_HUE, [(turn,)])
        assert torch.equal(Runner("numba", "cpu").execute(turned, image), replay(turned, image).byte())


def test_a_fading_warp_is_within_a_level(runner):
    for note, image in shapes(runner).items():
        images = image[-1:].repeat_interleave(len(WARPS), 0)
        warped = plans(images, Step.FADING, WARPS)
        assert_close(runner.execute(warped, images), replay(warped, images), 1, note)
