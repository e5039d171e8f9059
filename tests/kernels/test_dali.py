"""The tests of every back end, run on DALI's operators, and what is peculiar to them."""

import multiprocessing
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil
import pytest
import torch

import fastaug as fa
from fastaug.kernels import dispatch
from fastaug.kernels.dali.support import LACKING_STEPS
from fastaug.kernels.plan import Erase, Filter, Plan, Step
from tests.kernels.dali_graphs import gpu_operators
from tests.kernels.primitives.test_boxes import *  # noqa: F403
from tests.kernels.primitives.test_filters import WARPS, frames, warps
from tests.kernels.reference import each, levels, pillow_op, replay
from tests.kernels.runners import Runner, draws_for
from tests.kernels.samples import assert_close, in_dtype, noise, pictures
from tests.kernels.test_frames import *  # noqa: F403
from tests.kernels.test_mixing import *  # noqa: F403
from tests.kernels.test_ops import *  # noqa: F403
from tests.kernels.test_plans import *  # noqa: F403


@pytest.fixture(autouse=True)
def dali(extra):
    return extra("nvidia.dali")


@pytest.fixture
def runner(device):
    return Runner("dali", device)


@pytest.mark.parametrize("size", [(16, 16), (16, 17), (22, 23), (32, 32), (40, 61)], ids=str)
def test_equalize_is_exact_for_any_histogram(runner, size):
    """From 2 to 256 levels, anywhere in the range, with any share of the pixels at either end."""
    generator = torch.Generator().manual_seed(0)
    low, high = torch.randint(256, (2, 64, 3, 1, 1), generator=generator).sort(0).values
    high = torch.where(torch.arange(64).view(-1, 1, 1, 1) < 8, low + 1, high)
    skew = torch.randn(64, 3, 1, 1, generator=generator).mul(2).exp()
    values = low + (high + 1 - low) * torch.rand(64, 3, *size, generator=generator) ** skew
    images = values.clamp_max(255).to(torch.uint8)
    expected = each(partial(pillow_op, name="equalize"), images)
    assert_close(runner.transform(fa.Op("equalize"), images), expected)


def test_equalize_of_photographs_is_within_a_level(runner, real_data):
    images = pictures(real_data("photos"), 8, (375, 500))
    result, expected = (
        runner.transform(fa.Op("equalize"), images),
        each(partial(pillow_op, name="equalize"), images),
    )
    assert_close(result, expected, 1)
    assert (levels(result) == expected).double().mean() >= 0.999


@pytest.mark.parametrize("seed", range(6))
def test_any_reduction_of_noise_is_within_a_level_edges_included(runner, seed):
    chance = random.Random(seed)
    images = noise(3, 3, chance.randint(1, 600), chance.randint(1, 600), seed)
    size = chance.randint(1, 40)
    for transform in (
        fa.RandomResizedCrop(size),
        fa.Compose([fa.Resize((size + 3, 40)), fa.CenterCrop(size)]),
    ):
        plans = transform.plans(images, draws_for(images, seed))
        assert_close(runner.execute(plans, images), replay(plans, images), 1)


@pytest.mark.parametrize("mixer", [fa.Mixup, fa.CutMix, fa.ResizeMix, fa.FMix, fa.RMix])
def test_mixers_take_the_back_end_by_name(mixer, device):
    views, labels = (
        [noise(5, 3, 9, 12, seed).to(device) / 255 for seed in range(2)],
        torch.arange(5).to(device),
    )
    ours, others = mixer(5, seed=0, backend="dali"), mixer(5, seed=0, backend="kornia")
    for _ in range(8):
        torch.testing.assert_close(ours(views, labels), others(views, labels))


def test_what_dali_cannot_do_is_refused_by_name(runner):
    images, keys = noise(len(WARPS), 3, 5, 6), torch.arange(len(WARPS))
    noisy = Plan((5, 6), erase=keys.view(-1, 1, 1).expand(-1, 1, 4), erase_mode=Erase.NOISE, erase_keys=keys)
    for plans, name in [
        (frames(images, (3, 3), [Filter.BICUBIC] * len(images)), "a bicubic or nearest resize"),
        (warps(images), "a bicubic warp"),
        ([noisy], "erasing with random values"),
    ]:
        with pytest.raises(ValueError, match=f"the dali backend cannot run {name}"):
            runner.execute(plans, images)


def test_one_graph_serves_any_batch_size_and_results_are_kept(runner):
    images = noise(70, 3, 5, 6)
    results = {count: runner.transform(fa.Op("invert"), images[-count:]) for count in (3, 64, 1, 70, 65, 2)}
    for count, result in results.items():
        assert torch.equal(result, 255 - images[-count:])


def test_threads_may_call_it_at_once():
    invert, batches = fa.Op("invert", backend="dali"), [noise(4, 3, 8, 8, seed) for seed in range(40)]
    with ThreadPoolExecutor(4) as pool:
        for images, result in zip(batches, pool.map(invert, batches), strict=True):
            assert torch.equal(result, 255 - images)


def _invert_many_sizes(sizes):
    invert = fa.Op("invert", backend="dali")
    for size in sizes:
        images = torch.full((1, 1, 2, size), size, dtype=torch.uint8)
        assert torch.equal(invert(images), 255 - images)


def test_graphs_for_ever_new_sizes_do_not_pile_up():
    _invert_many_sizes(range(1, 12))
    before = psutil.Process().num_threads()
    _invert_many_sizes(range(12, 50))
    assert psutil.Process().num_threads() <= before + 2


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_builds_its_own_graphs():
    _invert_many_sizes([1])
    worker = multiprocessing.get_context("fork").Process(target=_invert_many_sizes, args=[range(1, 12)])
    worker.start()
    worker.join(60)
    worker.kill()
    assert worker.exitcode == 0


def test_other_devices_are_refused():
    with pytest.raises(ValueError, match="CPU or a CUDA device, but the images are on meta"):
        fa.Op("invert", backend="dali")(torch.empty((1, 3, 4, 4), dtype=torch.uint8, device="meta"))


def test_without_dali_the_error_gives_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "nvidia.dali", None)
    monkeypatch.delitem(sys.modules, "fastaug.kernels.dali.backend", raising=False)
    dispatch._load.cache_clear()
    with pytest.raises(ImportError, match=r"pip install .nvidia-dali-cuda120"):
        fa.Op("invert", backend="dali")(noise(1, 3, 4, 4))


@pytest.mark.parametrize(("channels", "dtype"), [(3, torch.uint8), (1, torch.float32)], ids=str)
def test_gpu_graphs_use_only_operators_that_dali_has_there(channels, dtype):
    from fastaug.kernels.dali.backend import define

    images = in_dtype(noise(2, channels, 12, 13), dtype)
    transform = fa.Compose([
        fa.RandomResizedCrop(10), fa.RandomHorizontalFlip(), fa.RandomCrop(8, 2, padding_mode="reflect"),
        fa.AugMix(all_ops=True, mixture_width=1, chain_depth=1), fa.Cutout(3), fa.Normalize(0.5, 0.2),
    ])  # fmt: skip
    plans = [*transform.plans(images), fa.RMix(2).plan(images)]
    [with_steps] = [plan for plan in plans if getattr(plan, "kinds", None)]
    # A graph has operators for each kind, whether or not it was drawn.
    with_steps.kinds = frozenset(Step).difference(LACKING_STEPS)
    pixels = images.permute(0, 2, 3, 1).numpy()
    used = set().union(
        *(gpu_operators(partial(define, dtype == torch.uint8), (plan, pixels)) for plan in plans)
    )
    assert used >= {"Resize", "Slice", "Flip", "WarpAffine", "Equalize", "Filter", "Erase", "PermuteBatch"}
    assert "GaussianBlur" in used
