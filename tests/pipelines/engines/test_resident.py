"""The resident pipeline reads each sample once, when it is first needed."""

from collections import Counter
from itertools import islice
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch

import fastaug as fa
from fastaug.pipelines.engines import memory
from fastaug.pipelines.sources.base import Source
from tests.pipelines.samples import assert_same, noise, write


class Counting(Source):
    def __init__(self, odd=None):
        super().__init__("counted")
        self.labels, self.reads, self._odd = np.arange(200), Counter(), odd

    def read(self, index):
        self.reads[index] += 1
        return noise(17 if index == self._odd else 12, seed=index)


@pytest.fixture(autouse=True)
def _small_loads(monkeypatch):
    monkeypatch.setattr("fastaug.pipelines.engines.resident._PIXELS_PER_LOAD", 11 * 12 * 12)


def both(odd=None, **options):
    options = {"shuffle": True, "seed": 0, "device": "cpu", **options}
    return [fa.Loader(Counting(odd), 8, pipeline=name, **options) for name in ("resident", "stream")]


@pytest.mark.parametrize("crop", [None, fa.RandomResizedCrop(9)])
def test_the_first_batch_waits_for_few_samples_and_none_is_read_twice(crop):
    resident, _ = both(transform=crop, num_workers=0)
    resident.source.reads.clear()
    next(iter(resident))
    assert resident.source.reads.total() == 11
    list(resident), list(resident)
    assert resident.source.reads == Counter(range(200))


@pytest.mark.parametrize("options", [{}, {"limit": 90}, {"rank": 1, "world_size": 3}], ids=str)
def test_half_loaded_data_gives_the_right_batches(device, options):
    resident, stream = both(device=device, **options)
    for taken in (1, 3, 2, None, None):
        assert_same(islice(resident, taken), islice(stream, taken))


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_size_that_the_probe_missed_may_turn_up_in_mid_epoch(shuffle):
    resident, stream = both(odd=150, transform=fa.RandomResizedCrop(9), shuffle=shuffle)
    for _ in range(2):
        assert_same(resident, stream)
    resident.source.reads.clear()
    assert_same(resident, stream)
    assert not resident.source.reads


def test_a_loader_made_in_inference_mode_works_outside_it():
    with torch.inference_mode():
        resident, stream = both()
    assert_same(resident, stream)


@pytest.mark.parametrize("odd", [None, 0, 150])
def test_after_preloading_nothing_is_read(odd):
    resident, stream = both(odd, transform=fa.RandomResizedCrop(9), rank=0, world_size=2)
    resident.preload(), stream.preload()
    resident.source.reads.clear()
    for _ in range(2):
        assert_same(resident, stream)
    assert not resident.source.reads


class Uneven(Counting):
    """The probe sees only its small images, 86 kB in all. The 20 that it misses have 120 kB each."""

    def read(self, index):
        self.reads[index] += 1
        return noise(200, 200, seed=index) if 1 <= index <= 10 or 14 <= index <= 23 else noise(seed=index)


@pytest.fixture
def uneven(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=2_000_000))
    options = {"transform": fa.RandomResizedCrop(9), "shuffle": True, "seed": 0, "device": "cpu"}
    return lambda pipeline: fa.Loader(Uneven(), 8, pipeline=pipeline, **options)


def test_auto_streams_what_exceeds_its_budget(uneven):
    auto, stream = uneven("auto"), uneven("stream")
    assert auto.pipeline == "resident"
    for _ in range(2):
        assert_same(auto, stream)
    auto.source.reads.clear()
    assert_same(auto, stream)
    kept = [Uneven().read(index).nbytes for index in range(200) if index not in auto.source.reads]
    assert 0 < sum(kept) <= 2_000_000 / 4


@pytest.mark.parametrize("read", [list, fa.Loader.preload])
def test_resident_stops_before_memory_runs_out(uneven, read):
    with pytest.raises(ValueError, match=r"counted takes more than .* use the stream pipeline"):
        read(uneven("resident"))


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job/step", "memory/job/memory.limit_in_bytes")],
)
def test_a_containers_limit_counts(monkeypatch, tmp_path, line, file):
    limit = psutil.Process().memory_info().rss // 2
    write(
        tmp_path, {"own": f"3:cpu:/\n{line}\n".encode(), "job/step/memory.max": b"max", file: b"%d" % limit}
    )
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    monkeypatch.setattr(memory, "_container_limit", memory._container_limit.__wrapped__)
    assert fa.Loader(Counting(), device="cpu").pipeline == "stream"
