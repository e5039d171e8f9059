"""Mix plans against a formula in float64, with Pillow shrinking the patch."""

import pytest
import torch

import fastaug as fa
from fastaug.kernels import dispatch
from fastaug.kernels.plan import MixPlan
from tests.kernels.reference import mix_formula
from tests.kernels.runners import draws_for
from tests.kernels.samples import FLOAT_DTYPES, assert_close, awkward, in_dtype, layouts, noise

MIXERS = [fa.Mixup, fa.CutMix, fa.ResizeMix, fa.FMix]


def patched(count, size, patch):
    top, left, height, width = patch
    mask = torch.ones(size)
    mask[top : top + height, left : left + width] = 0
    return MixPlan(torch.arange(count).roll(1), mask, torch.tensor(patch))


@pytest.mark.parametrize("mixer", MIXERS)
def test_drawn_mixes_of_awkward_images(runner, mixer):
    for seed, (note, images) in enumerate(awkward().items()):
        images = torch.cat([images[-1:], 255 - images[-1:]])
        plan = mixer(2).plan(images, draws_for(images, seed))
        plan.partner = torch.tensor([1, 0])
        assert_close(runner.mix(plan, images), mix_formula(plan, images), 0, note)


@pytest.mark.parametrize("dtype", [torch.uint8, *FLOAT_DTYPES], ids=str)
def test_every_dtype_and_layout(runner, dtype):
    images = in_dtype(noise(2, 3, 8, 10), dtype)
    soft = MixPlan(torch.tensor([1, 0]), torch.linspace(0, 1, 80).view(8, 10))
    for name, stored in layouts(images).items():
        for plan in (soft, patched(2, (8, 10), (1, 2, 6, 7))):
            result = runner.mix(plan, stored)
            assert result.dtype == dtype
            assert_close(result, mix_formula(plan, images), 0, name)


@pytest.mark.parametrize("patch", [(0, 0, 9, 12), (8, 11, 1, 1), (0, 3, 9, 4), (5, 0, 4, 12)], ids=str)
def test_patches_at_the_edges(runner, patch):
    images, plan = noise(3, 3, 9, 12) / 255, patched(3, (9, 12), patch)
    assert_close(runner.mix(plan, images), mix_formula(plan, images))


def test_a_hard_mask_copies_floats_of_any_range_exactly(runner):
    images = torch.randn(3, 3, 6, 7, generator=torch.Generator().manual_seed(0))
    plan = MixPlan(torch.tensor([2, 0, 1]), (images[0, 0] > 0).float())
    assert torch.equal(runner.mix(plan, images), torch.where(plan.mask > 0, images, images[plan.partner]))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32], ids=str)
@pytest.mark.parametrize("patch", [None, torch.tensor([2, 3, 9, 20])], ids=["whole", "patch"])
def test_masks_with_runs_of_every_length(runner, dtype, patch):
    lengths = torch.tensor([1, 32, 2, 31, 33, 64, 1, 1, 97, 38])
    mask = torch.tensor([0, 1, 0.25]).repeat(4)[:10].repeat_interleave(lengths).view(12, 25)
    if patch is not None:
        mask = mask.round().maximum(patched(2, (12, 25), patch.tolist()).mask)
    images, plan = in_dtype(noise(2, 3, 12, 25), dtype), MixPlan(torch.tensor([1, 0]), mask, patch)
    for layout in (torch.contiguous_format, torch.channels_last):
        assert_close(runner.mix(plan, images.contiguous(memory_format=layout)), mix_formula(plan, images))


@pytest.mark.parametrize("threads", [2, 5])
@pytest.mark.parametrize("mixer", MIXERS)
def test_threads_change_nothing(mixer, threads):
    images, before = noise(37, 3, 40, 50) / 255, torch.get_num_threads()
    plan = mixer(2).plan(images, draws_for(images))
    try:
        torch.set_num_threads(threads)
        together = dispatch.mix(plan, images)
        torch.set_num_threads(1)
        assert torch.equal(together, dispatch.mix(plan, images))
    finally:
        torch.set_num_threads(before)
