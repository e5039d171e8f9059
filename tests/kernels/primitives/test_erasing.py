"""Erasing with normal draws, which are the same on every back end."""

import pytest
import torch

from fastaug.kernels.draws import Draws
from fastaug.kernels.plan import Erase, Plan
from tests.kernels.runners import Runner
from tests.kernels.samples import layouts, noise

NUMBA = Runner("numba", "cpu")


def erasing(count, size, boxes, mode):
    keys = Draws(0, torch.arange(count)).hashes()
    return Plan(size, erase=torch.tensor(boxes).expand(count, -1, 4), erase_mode=mode, erase_keys=keys)


@pytest.mark.parametrize("mode", [Erase.COLOR, Erase.NOISE], ids=lambda mode: mode.name)
@pytest.mark.parametrize("channels", [1, 3])
def test_every_back_end_and_layout_gets_the_same_draws_in_the_boxes_alone(runner, channels, mode):
    images, plan = noise(2, channels, 9, 13), erasing(2, (9, 13), [[-2, 3, 5, 8], [4, 6, 7, 20]], mode)
    expected, inside = NUMBA.execute([plan], images), torch.zeros(9, 13, dtype=torch.bool)
    inside[:5, 3:8] = inside[4:7, 6:] = True
    assert torch.equal(expected != images / 255, inside.expand_as(images))
    for stored in layouts(images).values():
        assert torch.equal(runner.execute([plan], stored), expected)
    assert torch.equal(runner.execute([plan], images, dtype=torch.float16), expected.half())


def assert_independent_and_normal(values):
    flat = values.flatten().double().sort().values
    ranks = (torch.arange(len(flat)) + 0.5) / len(flat)
    assert (torch.special.ndtr(flat) - ranks).abs().max() < 1.95 / len(flat) ** 0.5  # Kolmogorov, at 0.1%
    for axis in range(values.ndim):
        products = values.narrow(axis, 1, values.shape[axis] - 1) * values.narrow(
            axis, 0, values.shape[axis] - 1
        )
        assert products.mean().abs() < 4 / products.numel() ** 0.5


def test_noise_is_normal_and_independent():
    plan = erasing(8, (60, 70), [[0, 0, 60, 70]], Erase.NOISE)
    assert_independent_and_normal(NUMBA.execute([plan], noise(8, 3, 60, 70)))


def test_a_colour_is_one_normal_draw_for_each_box_and_channel():
    plan = erasing(2000, (2, 3), [[0, 0, 1, 3], [1, 0, 2, 3]], Erase.COLOR)
    result = NUMBA.execute([plan], noise(2000, 3, 2, 3))
    assert (result == result[..., :1]).all()
    assert_independent_and_normal(result[..., 0])


def test_erasing_cannot_give_bytes():
    plan = erasing(1, (2, 3), [[0, 0, 1, 3]], Erase.NOISE)
    with pytest.raises(ValueError, match="RandomErasing gives floats"):
        NUMBA.execute([plan], noise(1, 3, 2, 3), dtype=torch.uint8)
