"""Bicubic and nearest resizing, and bicubic warps, against Pillow."""

import math
import random

import numpy as np
import pytest
import torch
from PIL import Image

from fastaug.kernels.numba.resize import resize_image
from fastaug.kernels.plan import Filter, FramePlan, Plan, Step
from tests.kernels.reference import levels, replay
from tests.kernels.runners import Runner
from tests.kernels.samples import FLOAT_DTYPES, assert_close, awkward, in_dtype, layouts, noise

_TURN = math.cos(0.47), math.sin(0.47)
WARPS = [
    (_TURN[0], _TURN[1], -4.1, -_TURN[1], _TURN[0], 6.3),
    (1, 0.27, 0, 0, 1, 0),
    (1, 0, 0, -0.27, 1, 0),
    (1, 0, -3.72, 0, 1, 0),
    (1, 0, 0.5, 0, 1, -0.5),  # edges on ties
    (1, -0.1, 2.2, 0, 0.8, 1.3),
    (1, 0, 0, 0, 1, 0),
    (1, 0, 1e6, 0, 1, 0),
    (0.3, 0, 0, 0, 2, -1e6),
]


def harsh(count, channels, height, width):
    """Every level, so that a cubic overshoots at both ends."""
    generator = torch.Generator().manual_seed(0)
    return torch.randint(256, (count, channels, height, width), dtype=torch.uint8, generator=generator)


def shapes(runner):
    every = {**awkward(), "harsh": harsh(1, 3, 14, 21)}
    is_slow = runner.backend == "triton"  # in its interpreter
    return {name: every[name] for name in (("harsh", "column") if is_slow else every)}


def frames(images, size, filters, window=None, **options):
    windows = torch.tensor(window or [0, 0, *images.shape[2:]]).expand(len(images), 4)
    return [FramePlan(size, windows, windows.double(), torch.tensor(filters), **options)]


def warps(images):
    steps = torch.tensor([(Step.BICUBIC, *warp, 0x30A0F0) for warp in WARPS], dtype=torch.float64)
    return [Plan(tuple(images.shape[2:]), steps=steps[:, None, None], kinds=frozenset({Step.BICUBIC}))]


def assert_nearly_equal(result, expected, note=""):
    assert_close(result, expected, 1, note)
    assert (levels(result) != expected).sum() <= 2 + result.numel() // 100, note


@pytest.mark.parametrize("size", [(11, 13), (9, 24)], ids=str)
def test_each_image_gets_its_own_filter(runner, size):
    for note, image in shapes(runner).items():
        images = image[-1:].repeat_interleave(3, 0)
        plans = frames(images, size, [Filter.NEAREST, Filter.BICUBIC, Filter.BILINEAR])
        result, expected = runner.execute(plans, images), replay(plans, images)
        assert_close(result[0], expected[0], 0, note)
        assert_nearly_equal(result[1], expected[1], note)
        assert_close(result[2], expected[2], 1, note)


def test_nearest_breaks_ties_as_pillow_does(runner):
    images = harsh(1, 1, 64, 128)
    plans = frames(images, (28, 56), [Filter.NEAREST])
    assert_close(runner.execute(plans, images), replay(plans, images))


@pytest.mark.parametrize("seed", range(30))
def test_any_window_at_any_size_on_the_cpu(seed):
    chance = random.Random(seed)
    images = harsh(2, chance.choice([1, 3]), chance.randint(1, 300), chance.randint(1, 300))
    images = layouts(images)[chance.choice(["planar", "channels last"])]
    sides = [chance.randint(1, side) for side in images.shape[2:]]
    corner = [chance.randint(0, whole - side) for whole, side in zip(images.shape[2:], sides, strict=True)]
    size = chance.randint(1, 120), chance.randint(1, 120)
    plans = frames(images, size, [Filter.NEAREST, Filter.BICUBIC], corner + sides)
    result, expected = Runner("numba", "cpu").execute(plans, images), replay(plans, images)
    assert_close(result[0], expected[0])
    assert_nearly_equal(result[1], expected[1])


def test_a_box_inside_its_window(runner):
    images = harsh(2, 3, 30, 26)
    plans = frames(images, (9, 11), [Filter.NEAREST, Filter.BICUBIC], [1, 2, 28, 23])
    plans[0].box = torch.tensor([[5.25, 6.5, 17.5, 16.75]] * 2, dtype=torch.float64)
    assert_nearly_equal(runner.execute(plans, images), replay(plans, images))


@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
def test_floats_are_filtered_without_rounding(runner, dtype):
    images = in_dtype(64 + noise(2, 3, 11, 14) // 2, dtype)
    for size in [(5, 17), (13, 9)]:
        plans = frames(images, size, [Filter.NEAREST, Filter.BICUBIC])
        assert_close(runner.execute(plans, images), replay(plans, images))


def test_floats_overshoot_only_if_they_may(runner):
    images = (harsh(1, 1, 9, 8) > 127).float()
    for size in [(7, 13), (13, 11)]:
        plans = frames(images, size, [Filter.BICUBIC])
        clipped = runner.execute(plans, images)
        assert (clipped.min(), clipped.max()) == (0, 1)
        assert_close(clipped, replay(plans, (255 * images).byte()), 1.25)  # Pillow rounds twice
        assert (runner.execute(plans, torch.ones_like(images)) == 1).all()
        plans[0].clip = False
        assert_close(runner.execute(plans, images), replay(plans, images))


@pytest.mark.parametrize("filter", Filter, ids=lambda filter: filter.name)
def test_a_decoder_may_hand_over_rgbx(filter):
    image = harsh(1, 4, 50, 70)[0].permute(1, 2, 0).contiguous().numpy()
    for height, width in [(20, 33), (20, 68)]:
        out = np.empty((height, width, 3), np.uint8)
        resize_image(image, (0, 0, 50, 70), (0, 0, 50, 70), out, filter)
        expected = Image.fromarray(image[..., :3]).resize((width, height), Image.Resampling[filter.name])
        assert np.abs(out - np.array(expected, int)).max() <= (filter != Filter.NEAREST)


def test_bicubic_warps_are_pillows(runner):
    for note, image in shapes(runner).items():
        images = image[-1:].repeat_interleave(len(WARPS), 0)
        assert_nearly_equal(runner.execute(warps(images), images), replay(warps(images), images), note)


def test_a_bicubic_warp_keeps_every_flat_level():
    for level in range(256):
        images = torch.full((len(WARPS), 1, 20, 21), level, dtype=torch.uint8)
        result = Runner("numba", "cpu").execute(warps(images), images)
        assert ((result == level) | (result == 0xF0)).all()


@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
def test_bicubic_warps_of_floats(runner, dtype):
    images = in_dtype(harsh(len(WARPS), 3, 7, 9) // 128 * 255, dtype)
    assert_close(runner.execute(warps(images), images), replay(warps(images), images), 1)
