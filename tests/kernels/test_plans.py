"""Whole plans against their replay in Pillow and float64, in every dtype and layout."""

import random
from dataclasses import replace

import pytest
import torch
import torchvision.transforms.v2.functional as tv

import fastaug as fa
from fastaug.kernels import dispatch, selfcheck
from fastaug.kernels.plan import Border, Plan
from tests.kernels.reference import levels, replay
from tests.kernels.runners import Runner, draws_for
from tests.kernels.samples import FLOAT_DTYPES, assert_close, awkward, in_dtype, layouts, noise, pictures

MEAN, STD = (0.49, 0.48, 0.45), (0.25, 0.24, 0.26)
EXACT_OPS = ["autocontrast", "equalize", "solarize", "posterize", "invert", "translate_x", "translate_y"]


def drawn(transforms, images, seed=0):
    return fa.Compose(transforms).plans(images, draws_for(images, seed))


def every_stage(images, seed=0):
    """Its ops are exact, so that no tolerance can hide a fault in the stages around them."""
    stages = [
        fa.RandomCrop((11, 14), padding=3, fill=(10, 20, 30)),
        fa.RandomHorizontalFlip(),
        fa.AugMix(severity=8, mixture_width=2, ops=EXACT_OPS, fill=(40, 50, 60)),
        fa.Cutout((4, 5), fill=(70, 80, 90)),
    ]
    return drawn(stages, images, seed)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("dtype", [torch.uint8, *FLOAT_DTYPES], ids=str)
def test_every_stage_in_every_dtype(runner, dtype, channels):
    images = in_dtype(noise(3, channels, 12, 13), dtype)
    plans = every_stage(images)
    result = runner.execute(plans, images)
    assert result.dtype == dtype
    assert_close(result, replay(plans, images))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32], ids=str)
def test_every_layout_gives_the_same_and_is_kept(runner, dtype):
    images = in_dtype(noise(2, 3, 12, 13), dtype)
    plans = every_stage(images)
    for name, stored in layouts(images).items():
        result = runner.execute(plans, stored)
        assert_close(result, replay(plans, images), 0, name)
        interleaved = name in ("channels last", "cut from RGBA", "transposed")
        assert result.is_contiguous(
            memory_format=torch.channels_last if interleaved else torch.contiguous_format
        )
        assert torch.equal(stored, images), "the input changed"


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("dtype", [torch.uint8, *FLOAT_DTYPES[:3]], ids=str)
def test_gathering_and_converting_in_the_same_pass(runner, dtype, channels_last):
    data, index = noise(6, 3, 12, 13), torch.tensor([5, 0, 5])
    data = data if channels_last else data.contiguous(memory_format=torch.channels_last)
    for plans in ([], every_stage(data[index])[:2], every_stage(data[index])):
        result = runner.execute(plans, data, index=index, dtype=dtype, channels_last=channels_last)
        assert (result.dtype, dispatch.is_channels_last(result)) == (dtype, channels_last)
        assert_close(result, replay(plans, data[index]))


def test_levels_and_floats_convert_as_in_torch(runner):
    images = awkward()["every level"]
    assert torch.equal(runner.execute([], images, dtype=torch.float32), images / 255)
    assert torch.equal(runner.execute([], images / 255, dtype=torch.uint8), images)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32], ids=str)
@pytest.mark.parametrize("border", list(Border), ids=lambda border: border.name.lower())
def test_padded_crops_equal_torchvision(runner, border, dtype):
    """Floats between two levels pass through unrounded."""
    images = noise(5, 3, 6, 7) if dtype == torch.uint8 else noise(5, 3, 6, 7) / 257
    offset = torch.tensor([[-5, -5], [0, 0], [5, 3], [-2, 3], [1, -4]])
    plan = Plan((6, 9), offset=offset, border=border, mirror=torch.arange(5) % 2 == 0)
    padded = tv.pad(images, [5], padding_mode=border.name.lower())
    for n, result in enumerate(runner.execute([plan], images)):
        expected = tv.crop(padded[n], *(offset[n] + 5).tolist(), 6, 9)
        assert torch.equal(result, expected.flip(2) if n % 2 == 0 else expected)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32], ids=str)
@pytest.mark.parametrize("mode", ["constant", "reflect"])
def test_crops_and_flips_of_rows_that_fill_several_vectors(runner, mode, dtype):
    for width in (16, 19, 37, 75):
        images = in_dtype(noise(4, 3, 5, width), dtype)
        crop = fa.RandomCrop((5, width), 4, fill=(1, 2, 3), padding_mode=mode)
        plans = drawn([crop, fa.RandomHorizontalFlip(), fa.Normalize(MEAN, STD)], images, width)
        for stored in (images, images.contiguous(memory_format=torch.channels_last)):
            assert_close(runner.execute(plans[:2], stored), replay(plans[:2], images))
            assert_close(runner.execute(plans, stored), replay(plans, images))


def test_crops_and_holes_may_lie_wholly_outside(runner):
    images = noise(4, 3, 5, 6)
    corners = torch.tensor([[-20, 0], [0, -20], [20, 0], [2, 20]])
    hole = Plan((5, 6), hole=torch.cat([corners, corners + 4], 1), hole_fill=(1, 2, 3))
    crop = Plan((5, 6), offset=corners, border_fill=(4, 5, 6), mirror=torch.arange(4) > 1)
    for plan in (hole, crop, replace(crop, border=Border.EDGE)):
        assert_close(runner.execute([plan], images), replay([plan], images))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32], ids=str)
def test_normalize_equals_torchvision(runner, dtype):
    images = noise(2, 3, 17, 19).contiguous(memory_format=torch.channels_last)
    result = runner.transform(fa.Normalize(MEAN, STD), in_dtype(images, dtype))
    torch.testing.assert_close(result, tv.normalize(images / 255, MEAN, STD), rtol=0, atol=1e-6)


def test_a_blend_is_normalised_without_rounding(runner):
    images = noise(2, 3, 12, 13)
    plans = [*every_stage(images), Plan((11, 14), mean=MEAN, std=STD)]
    assert_close(runner.execute(plans, images), replay(plans, images))


def test_a_blend_of_white_stays_in_range(runner):
    result = runner.transform(fa.AugMix(ops=["identity"]), torch.ones(16, 1, 1, 1))
    assert result.min() > 0.9999 and result.max() <= 1


def test_a_grey_image_takes_the_first_value_of_a_fill(runner):
    images, fill = noise(2, 1, 8, 8), (200, 0, 0)
    for first in (fa.RandomCrop(8, padding=6, fill=fill), fa.Op("translate_x", 4, fill=fill)):
        for name in ("contrast", "color"):
            plans = drawn([first, fa.Op(name, 0.2)], images)
            assert_close(runner.execute(plans, images), replay(plans, images), 1, name)


def assert_augmix_agrees(result, expected):
    """A later op may enlarge the single level by which a warp or an enhance op is allowed to differ."""
    error = (levels(result) - expected).abs()
    assert (error <= 1).double().mean() >= 0.995
    assert error.mean() < 0.1


@pytest.mark.parametrize(
    ("folder", "count", "size"), [("cifar10-jpeg/test", 8, None), ("photos", 1, (57, 75))]
)
def test_augmix_on_real_images(runner, real_data, folder, count, size):
    images = pictures(real_data(folder), count, size)
    plans = drawn([fa.RandomHorizontalFlip(), fa.AugMix(all_ops=True)], images)
    assert_augmix_agrees(runner.execute(plans, images, dtype=torch.float32), replay(plans, images))


def test_back_ends_agree_on_one_plan(runner):
    images = noise(4, 3, 33, 47) / 255
    augmix = fa.AugMix(severity=10, all_ops=True)
    other = Runner("kornia" if runner.backend == "numba" else "numba", "cpu")
    assert_augmix_agrees(runner.transform(augmix, images), levels(other.transform(augmix, images)))


@pytest.mark.parametrize("seed", range(12))
def test_any_sequence_of_transforms_equals_its_replay(runner, seed):
    """Whatever fuses into one pass, and whatever cannot."""
    chance = random.Random(seed)
    images = noise(2, chance.choice([1, 3]), chance.randint(4, 24), chance.randint(4, 24), seed)
    makers = [
        lambda: fa.RandomCrop(chance.randint(4, 20), chance.randint(0, 3), True, fill=chance.randrange(256)),
        lambda: fa.CenterCrop((chance.randint(4, 20), chance.randint(4, 20))),
        lambda: fa.RandomHorizontalFlip(),
        lambda: fa.Cutout(chance.randint(1, 9), fill=chance.randrange(256)),
        lambda: fa.Op(chance.choice(["equalize", "autocontrast", "invert", "flip"])),
        lambda: fa.Op("translate_y", chance.randint(-3, 3), fill=chance.randrange(256)),
        lambda: fa.Op("solarize", chance.randrange(256)),
    ]
    last = chance.choice([fa.AugMix(ops=EXACT_OPS), fa.Normalize(0.4, 0.3), fa.Op("identity")])
    images = in_dtype(images, chance.choice([torch.uint8, torch.float32]))
    plans = drawn([*(chance.choice(makers)() for _ in range(5)), last, fa.Cutout(3)], images, seed)
    assert_close(runner.execute(plans, images), replay(plans, images))


def test_the_self_check_passes(runner):
    assert selfcheck.disagreement(runner.backend, runner.device) is None
