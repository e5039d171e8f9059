"""Vertical flips, added levels, constant erasing and a mask for each image, which every back end runs."""

import pytest
import torch

from fastaug.kernels import dispatch
from fastaug.kernels.plan import Border, MixPlan, Plan, Step
from tests.kernels.reference import each, mix_formula, replay
from tests.kernels.samples import FLOAT_DTYPES, assert_close, awkward, in_dtype, layouts, noise

DTYPES = [torch.uint8, *FLOAT_DTYPES]
BOXES = torch.tensor([[2, 3, 7, 11], [0, 0, 9, 13], [4, 0, 6, 13], [5, 5, 5, 9], [3, 12, 9, 13]])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_vertical_flip_is_exact(runner, dtype):
    images = noise(2, 3, 5, 7)
    images = images if dtype == torch.uint8 else (images / 257).to(dtype)
    for stored in layouts(images).values():
        result = runner.execute([Plan((5, 7), flip=torch.tensor([True, False]))], stored)
        assert torch.equal(result, torch.stack([images[0].flip(1), images[1]]))


@pytest.mark.parametrize("border", [Border.CONSTANT, Border.REFLECT], ids=lambda border: border.name)
def test_a_flip_follows_the_crop_in_the_same_pass(runner, border):
    images, chosen = noise(3, 1, 9, 13), torch.tensor([True, True, False])
    crop = Plan((7, 10), offset=torch.tensor([[1, 2], [-2, 5], [4, -1]]), border=border)
    plans = [crop, Plan((7, 10), mirror=~chosen.roll(2)), Plan((7, 10), flip=chosen)]
    assert len(dispatch.fused(plans)) == 1
    assert_close(runner.execute(plans, images), replay(plans, images))


@pytest.mark.parametrize("amount", [0, 99, 128])
def test_adding_is_timms_solarize_add(runner, extra, amount):
    solarize_add = extra("timm.data.auto_augment").solarize_add
    for note in ("every level", "grey"):
        images = awkward()[note]
        row = torch.tensor([Step.ADD, amount, 128, 0, 0, 0, 0, 0], dtype=torch.float64)
        for depth in (1, 2):  # a lone step takes a shortcut
            plan = Plan(
                tuple(images.shape[2:]), steps=row.expand(1, 1, depth, -1), kinds=frozenset({Step.ADD})
            )
            expected = each(lambda image: solarize_add(image, amount), images)
            if depth == 2:
                expected = each(lambda image: solarize_add(image, amount), expected.byte())
            assert_close(runner.execute([plan], images), expected, 0, note)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("channels", [1, 3])
def test_erasing_follows_normalisation_in_the_same_pass(runner, channels, dtype):
    images = in_dtype(noise(5, channels, 9, 13), dtype)
    erase = Plan((9, 13), erase=torch.stack([BOXES, BOXES.flip(0) - 4], 1), erase_fill=(-1.5, 0.0, 2.0))
    plans = [Plan((9, 13), mean=(0.4, 0.5, 0.6), std=(0.5, 0.25, 1.0)), erase]
    assert len(dispatch.fused(plans)) == 1
    for channels_last in (False, True):
        assert_close(runner.execute(plans, images, channels_last=channels_last), replay(plans, images))
    assert_close(runner.execute([erase], images), replay([erase], images))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("channels", [1, 3])
def test_each_image_is_mixed_in_its_own_box(runner, channels, dtype):
    for shares in ([0, 0.3, 0, 0.5, 1], [0.7, 0, 0.2, 0, 0]):
        plan = MixPlan(torch.tensor([1, 2, 0, 4, 3]), torch.tensor(shares), boxes=BOXES)
        for name, images in layouts(in_dtype(noise(5, channels, 9, 13), dtype)).items():
            assert_close(runner.mix(plan, images), mix_formula(plan, images), 0, name)


@pytest.mark.parametrize("size", [(3, 5), (8, 8), (11, 19)], ids=str)
def test_gathered_bytes_may_change_their_layout(runner, size):
    images, index = noise(3, 3, *size), torch.tensor([2, 0])
    for last, layout in [(True, torch.channels_last), (False, torch.contiguous_format)]:
        for stored in (images, images.contiguous(memory_format=torch.channels_last)):
            result = runner.execute([], stored, index=index, channels_last=last)
            assert torch.equal(result, images[index]) and result.is_contiguous(memory_format=layout)
