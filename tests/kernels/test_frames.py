"""Resizing against Pillow, which rounds 8-bit pixels twice where the back ends round once."""

import pytest
import torch
import torchvision.transforms.v2 as tv

import fastaug as fa
from fastaug.kernels.plan import FramePlan
from tests.kernels.reference import each, replay
from tests.kernels.runners import draws_for
from tests.kernels.samples import FLOAT_DTYPES, assert_close, awkward, in_dtype, layouts, noise, pictures


@pytest.mark.parametrize("size", [(7, 10), (19, 17), (2, 40)], ids=str)
def test_resize_is_within_a_level(runner, size):
    for note, images in awkward().items():
        assert_close(runner.transform(fa.Resize(size), images), each(tv.Resize(size), images), 1, note)


@pytest.mark.parametrize("size", [(16, 16), (17, 49), (50, 150)], ids=str)
def test_resizing_over_several_tiles_is_the_same_in_both_layouts(size):
    images, resize = noise(2, 3, 37, 83), fa.Resize(size)
    assert_close(resize(images), each(tv.Resize(size), images), 1)
    assert torch.equal(resize(images), resize(images.contiguous(memory_format=torch.channels_last)))


@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
def test_floats_are_not_rounded_to_levels(runner, dtype):
    images = in_dtype(noise(3, 3, 21, 30), dtype)
    plans = fa.RandomResizedCrop((12, 9)).plans(images, draws_for(images))
    result = runner.execute(plans, images)
    assert result.dtype == dtype
    assert_close(result, replay(plans, images))


def test_resize_then_centre_crop_of_a_photo(runner, real_data):
    images = pictures(real_data("photos"), 1)[:, :, :150, :190]
    result = runner.transform(fa.Compose([fa.Resize(40), fa.CenterCrop(25)]), images)
    assert_close(result, each(tv.Compose([tv.Resize(40), tv.CenterCrop(25)]), images), 1)


def test_frames_of_gathered_images_in_every_layout(runner):
    data, index = noise(4, 3, 14, 17), torch.tensor([3, 1])
    plans = fa.RandomResizedCrop((9, 8)).plans(data[index], draws_for(index))
    for name, stored in layouts(data).items():
        for options in ({"channels_last": False}, {"channels_last": True, "dtype": torch.float32}):
            assert_close(
                runner.execute(plans, stored, index=index, **options), replay(plans, data[index]), 1, name
            )


def test_the_filter_reads_nothing_outside_the_window(runner):
    images = torch.full((1, 3, 20, 20), 255, dtype=torch.uint8)
    images[:, :, 4:15, 5:18] = 0
    window = torch.tensor([[4, 5, 11, 13]])
    for size in [(3, 4), (16, 20)]:
        assert not runner.execute([FramePlan(size, window, window.double())], images).any()


def test_white_stays_exactly_white(runner):
    for size in [(5, 7), (17, 19)]:
        assert (runner.transform(fa.Resize(size), torch.ones(1, 3, 13, 11)) == 1).all()


def test_a_resize_to_the_same_size_changes_nothing(runner):
    for images in (noise(1, 3, 9, 14), noise(1, 3, 9, 14) / 257):
        assert torch.equal(runner.transform(fa.Resize((9, 14)), images), images)
