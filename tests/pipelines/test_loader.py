"""Loader's arguments, its state, and its choice of a pipeline."""

import logging
import os
import pickle
import sys
import tomllib
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import islice
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from torchvision import transforms

import fastaug as fa
from fastaug.common.progress import tracked
from fastaug.pipelines.engines import select
from tests.pipelines import processes
from tests.pipelines.samples import assert_same, augmentation, encoded, everything, order, picture, write


@pytest.fixture
def make(numbered):
    return lambda batch_size=4, **options: fa.Loader(numbered(23), batch_size, **{"device": "cpu", **options})


def test_without_a_seed_it_follows_torch(make):
    def epoch(seed, **options):
        torch.manual_seed(seed)
        return order(make(shuffle=True, **options))

    assert epoch(0) == epoch(0) != epoch(1)
    first, second = (epoch(seed, generator=torch.Generator().manual_seed(9)) for seed in (0, 1))
    assert first == second


def test_a_state_resumes_on_another_pipeline_batch_size_and_number_of_ranks(make):
    options = {"shuffle": True, "transform": augmentation()}
    whole, _ = everything(make(seed=1, **options))
    stopped = make(2, seed=1, rank=1, world_size=2, **options)
    assert len(list(islice(stopped, 2))) == 2
    for rank in range(3):
        resumed = make(3, pipeline="stream", rank=rank, world_size=3, **options)
        resumed.load_state_dict(stopped.state_dict())
        assert np.array_equal(everything(resumed)[0], whole[8 + rank :: 3])


def test_a_state_taken_at_the_last_batch_starts_the_next_epoch(make):
    loader, resumed = make(shuffle=True, seed=0), make(shuffle=True)
    for _ in loader:
        resumed.load_state_dict(loader.state_dict())
    assert order(resumed) == order(loader)


def test_the_state_of_another_loader_is_refused(make):
    for state, message in [
        (make(limit=5).state_dict(), "num_samples=5, but this one has 23"),
        (make(shuffle=True).state_dict(), "shuffle=True"),
        ({"epoch": 1}, "not the state of a Loader"),
        (make().state_dict() | {"position": 24}, "position"),
    ]:
        with pytest.raises(ValueError, match=message):
            make().load_state_dict(state)


@pytest.mark.parametrize("name", ["resident", "stream"])
def test_a_loader_can_be_sent_to_another_process(make, name):
    loader = make(pipeline=name, shuffle=True, transform=augmentation(), size=12)
    assert_same(pickle.loads(pickle.dumps(loader)), loader)


def test_any_function_of_a_batch_can_transform_and_mix(make):
    loader = make(23, transform=transforms.CenterCrop(6), mixer=lambda images, labels: (1 - images, -labels))
    ((images, labels),), ((clean, ids),) = loader, make(23)
    assert torch.equal(images, 1 - clean[..., 3:9, 3:9]) and torch.equal(labels, -ids)
    assert loader.image_shape == (3, 6, 6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size"),
        ({"pipeline": "fast"}, "auto, resident, stream, dali, ffcv"),
        ({"dtype": torch.int32}, "dtype must be"),
        ({"device": "gpu"}, "unknown device 'gpu'"),
        ({"device": "cuda:99"}, "torch finds .* CUDA device"),
        ({"limit": 0}, "limit"),
        ({"rank": 2, "world_size": 2}, "rank"),
        ({"rank": 0}, "world_size"),
        ({"classes": "abc"}, "classes must be a list"),
        ({"classes": ["class00"]}, "not among the classes given: class01, class02"),
        ({"sampler": range(3), "shuffle": True}, "cannot be combined with sampler="),
        ({"shufle": True}, "no argument 'shufle'"),
        ({"transform": [fa.AugMix()]}, "transform must be callable"),
        ({"transform": fa.Mixup(num_classes=3)}, "pass it as mixer="),
        ({"transform": transforms.ToTensor()}, "a transform for single images belongs in the Dataset"),
        ({"transform": fa.CenterCrop(13)}, "does not fit in an image of 12x12"),
        ({"mixer": fa.Mixup(num_classes=2)}, "num_classes|classes"),
        ({"transform": fa.Normalize(0.5, 0.5), "dtype": torch.uint8}, "dtype cannot be uint8"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_a_wrong_argument_is_explained(make, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        list(make(**options))


def with_free_memory(monkeypatch, amount):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=amount))


@pytest.mark.parametrize(("free", "expected"), [(23 * 432 * 4, "resident"), (23 * 432 * 4 - 4, "stream")])
def test_auto_keeps_what_fits_in_a_quarter_of_free_memory_and_logs_it(
    make, monkeypatch, caplog, free, expected
):
    with_free_memory(monkeypatch, free)
    with caplog.at_level(logging.INFO, "fastaug"):
        assert make().pipeline == expected
    assert f"Using the {expected} pipeline" in caplog.text and "MiB decoded" in caplog.text


@pytest.mark.parametrize(("installed", "expected"), [(True, "dali"), (False, "stream")])
def test_auto_decodes_large_data_with_dali_on_a_gpu(make, monkeypatch, installed, expected):
    job = replace(make().job, device=torch.device("cuda", 0))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (1000, 1000))
    monkeypatch.setattr(select, "is_installed", lambda name: installed)
    assert select.pick(job)[0] == expected


def test_resident_refuses_data_that_cannot_fit(make, monkeypatch):
    with_free_memory(monkeypatch, 1000)
    with pytest.raises(ValueError, match="are free; use the stream pipeline"):
        make(pipeline="resident")


def test_a_missing_extra_gives_its_install_command(make, monkeypatch, pytestconfig):
    extras = tomllib.loads(pytestconfig.inipath.read_text())["project"]["optional-dependencies"]
    for name, module, command in [
        ("dali", "nvidia.dali", f'pip install "{extras["dali"][0]}"'),
        ("ffcv", "ffcv", "pip install --no-deps ffcv=="),
    ]:
        monkeypatch.setitem(sys.modules, module, None)
        with pytest.raises(ImportError) as error:
            make(pipeline=name)
        assert command in str(error.value)


def test_streaming_memory_is_flat_when_the_data_grows_tenfold(tmp_path):
    original = write(tmp_path, {"image.jpg": encoded(picture(160, 160), "JPEG")}) / "image.jpg"
    for count in (200, 2000):
        (tmp_path / f"{count}/class").mkdir(parents=True)
        for number in range(count):
            os.link(original, tmp_path / f"{count}/class/{number}.jpg")

    def peak(count, pipeline):
        with ProcessPoolExecutor(1, processes.context()) as pool:
            return pool.submit(processes.peak_mebibytes, tmp_path / str(count), pipeline).result()

    for pipeline in ("stream", "resident"):  # so that no compiler takes memory below
        processes.peak_mebibytes(tmp_path / "200", pipeline)
    small = peak(200, "stream")
    assert peak(2000, "stream") - small < 10
    assert peak(2000, "resident") - small > 100  # so the measure does see 146 MiB of pixels


def test_a_progress_bar_shows_brackets_as_they_are(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    assert list(tracked(range(3), "Loading a[/b]")) == [0, 1, 2]
    assert "a[/b]" in capsys.readouterr().err


@pytest.mark.parametrize("options", [{}, {"drop_last": True}, {"rank": 1, "world_size": 3}])
def test_seek_goes_to_a_batch_of_the_whole_training(make, options):
    whole, sought = (make(shuffle=True, seed=0, transform=augmentation(), **options) for _ in range(2))
    batches, length = [*whole, *whole, *whole], len(whole)
    for step in (length + 1, 0, length - 1, length):
        sought.seek(step)
        assert_same([*sought, *sought], batches[step : (step // length + 2) * length])


def test_the_image_shape_follows_a_change_of_channels():
    loader = fa.Loader((np.zeros((4, 8, 8, 3), np.uint8), np.arange(4)), 2, transform=fa.Grayscale(1))
    assert loader.image_shape == next(iter(loader))[0].shape[1:] == (1, 8, 8)
