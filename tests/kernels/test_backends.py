"""Choosing a back end, fusing plans, and threads."""

import contextvars
import gc
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import fastaug as fa
from fastaug.kernels import dispatch, selfcheck
from fastaug.kernels.numba import backend as numba_backend
from fastaug.kernels.numba.resize import resize_image
from fastaug.kernels.numba.runtime import host_memory
from fastaug.kernels.numba.runtime.threads import spares_cores, split, team
from fastaug.kernels.triton import draws as triton_draws
from tests.kernels.reference import from_pillow, pillow_frame, to_pillow
from tests.kernels.runners import draws_for
from tests.kernels.samples import assert_close, noise


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def test_the_usual_recipes_take_one_pass_and_two():
    images = noise(2, 3, 32, 32)
    rest = [fa.RandomHorizontalFlip(), fa.AugMix(), fa.Cutout(), fa.Normalize(0.5, 0.5)]
    assert len(dispatch.fused(fa.Compose([fa.RandomCrop(32, 4), *rest]).plans(images))) == 1
    assert len(dispatch.fused(fa.Compose([fa.Resize(24), fa.CenterCrop(16), *rest]).plans(images))) == 2


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_a_large_result_is_an_ordinary_tensor(layout):
    images = noise(1, 3, 224, 224).expand(56, -1, -1, -1).contiguous(memory_format=layout)
    result = dispatch.execute([], images, dtype=torch.float32)
    assert result.stride() == images.stride() and result.data_ptr() % 64 == 0
    assert torch.equal(result.share_memory_(), images / 255)


def test_a_large_results_memory_is_reused_only_once_nothing_holds_it():
    images, invert = noise(1, 3, 224, 224).repeat(9, 1, 1, 1), fa.Op("invert")
    gc.collect()  # or an earlier test's results could be handed back in between
    for keep in (lambda x: x, lambda x: x[1:, 0], torch.Tensor.numpy, torch.Tensor.detach):
        result = invert(images)
        address, kept = result.data_ptr(), keep(result)
        del result
        assert all(invert(images * 0).data_ptr() != address for _ in range(2))
        assert (kept == keep(255 - images)).all()
        del kept
        assert invert(images).data_ptr() == address


def test_few_spare_blocks_are_kept():
    for extra in range(10):
        host_memory.empty((2**20 + extra,), np.dtype(np.uint8))
    assert 0 < len(host_memory._spares) <= 3


def test_defaults(device):
    assert dispatch.default_backend(device) == {"cpu": "numba", "cuda": "triton"}[device.type]
    assert dispatch.default_backend(torch.device("meta")) == "kornia"


@pytest.mark.parametrize(
    ("capability", "problem", "chosen"),
    [((7, 0), None, "triton"), ((7, 0), "off", "kornia"), ((8, 0), "off", "triton")],
)
def test_an_old_card_gets_triton_only_after_the_self_check(monkeypatch, capability, problem, chosen):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setattr(selfcheck, "triton_failure", lambda device: None)
    monkeypatch.setattr(selfcheck, "disagreement", lambda backend, device: problem)
    assert dispatch.default_backend.__wrapped__(torch.device("cuda", 0)) == chosen


def test_a_card_on_which_triton_cannot_run_gets_kornia_and_a_warning(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    monkeypatch.setattr(triton_draws, "uniform", Mock(side_effect=RuntimeError("Failed to find C compiler")))
    assert dispatch.default_backend.__wrapped__(torch.device("cuda", 0)) == "kornia"
    assert "the triton back end cannot run" in caplog.text


@pytest.mark.parametrize("name", ["cuda", "cuda:1"])
def test_a_distrusted_card_gets_kornia_under_either_name(monkeypatch, request, name):
    request.addfinalizer(dispatch.default_backend.cache_clear)
    monkeypatch.setattr(dispatch, "_distrusted", set())
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    monkeypatch.setattr(selfcheck, "triton_failure", lambda device: None)
    devices = [torch.device(each) for each in ("cuda", "cuda:1", "cuda:0", "cpu")]
    assert list(map(dispatch.default_backend, devices)) == ["triton", "triton", "triton", "numba"]
    dispatch.distrust_triton(torch.device(name))
    assert list(map(dispatch.default_backend, devices)) == ["kornia", "kornia", "triton", "numba"]


def test_the_self_check_names_wrong_pixels_and_failures(monkeypatch):
    monkeypatch.setattr(numba_backend, "mix", lambda plan, images: images.clone())
    assert "levels off on a mix" in selfcheck.disagreement("numba", "cpu")
    assert "ValueError: the numba backend runs on the CPU" in selfcheck.disagreement("numba", "meta")


@pytest.mark.parametrize("count", [1, 2, 7, 1000])
def test_threads_cover_each_image_once(set_threads, count):
    set_threads(5)
    seen = []
    split(lambda start, stop: seen.extend(range(start, stop)), count, 100_000)
    assert sorted(seen) == list(range(count))


@pytest.mark.parametrize("count", [2, 100])
def test_a_failure_in_another_thread_reaches_the_caller(set_threads, count):
    def kernel(start, stop):
        if stop == count:
            raise MemoryError

    set_threads(3)
    with pytest.raises(MemoryError):
        split(kernel, count, 1_000_000)


@pytest.mark.filterwarnings("ignore:This process.*multi-threaded")
@pytest.mark.parametrize("count", [2, 100])
def test_a_forked_child_starts_threads_of_its_own(set_threads, count):
    set_threads(3)
    images, invert = noise(count, 3, 400 // count + 64, 800 // count + 64), fa.Op("invert")
    expected = invert(images).numpy()
    split(lambda start, stop: None, count, 1_000_000)

    def in_child():
        assert team() is None and (invert(images).numpy() == expected).all()

    child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0


def test_results_do_not_depend_on_threads(set_threads):
    images, labels = noise(301, 3, 40, 40), torch.arange(301)
    transform = fa.Compose([fa.RandomResizedCrop(48), fa.AugMix(all_ops=True)])

    def run(_=None):
        draws = draws_for(images)
        return fa.ResizeMix(301)(transform(images, draws=draws), labels, draws=draws)[0]

    set_threads(1)
    expected = run()
    set_threads(3)
    with ThreadPoolExecutor(4) as callers:
        assert all(torch.equal(result, expected) for result in [run(), *callers.map(run, range(4))])
    with_own_threads = contextvars.copy_context()
    with_own_threads.run(spares_cores.set, True)
    assert torch.equal(with_own_threads.run(run), expected)


def test_one_decoded_image_is_resized_as_in_pillow():
    image, window = noise(1, 3, 40, 50)[0], (3, 4, 30, 41)
    padded = np.dstack([image.permute(1, 2, 0), np.zeros((40, 50), np.uint8)])
    out = np.empty((11, 13, 3), np.uint8)
    resize_image(padded, window, window, out)
    expected = from_pillow(pillow_frame(to_pillow(image), window, window, (11, 13)))
    assert_close(torch.from_numpy(out).permute(2, 0, 1), expected, 1)
    with pytest.raises(ValueError, match="not inside"):
        resize_image(padded, (30, 0, 30, 41), window, out)
