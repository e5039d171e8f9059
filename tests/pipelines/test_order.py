"""Order, sharding and batches, on every pipeline."""

import gc
import json
from itertools import islice

import numpy as np
import psutil
import pytest
import torch

from tests.pipelines.samples import CLASS_SIZE, assert_same, augmentation, everything, numbers, order


def test_batches_are_float_channels_last_with_int64_labels(load, pipeline, numbered, device):
    loader = load(numbered(23), 10, device=device)
    batches = list(loader)
    assert (loader.pipeline, loader.num_samples, loader.image_shape) == (pipeline, 23, (3, 12, 12))
    assert loader.classes == ["class00", "class01", "class02"]
    assert [tuple(images.shape) for images, _ in batches] == [(count, 3, 12, 12) for count in (10, 10, 3)]
    for images, labels in batches:
        assert (images.dtype, labels.dtype) == (torch.float32, torch.int64)
        assert images.device.type == labels.device.type == device.type
        assert images.is_contiguous(memory_format=torch.channels_last)
        assert labels.tolist() == [number // CLASS_SIZE for number in numbers(images)]
    assert order(batches) == list(range(23))


@pytest.mark.parametrize(("count", "batch_size"), [(1, 4), (3, 1), (23, 4), (24, 4)])
def test_validation_counts_each_sample_once(load, numbered, as_rank, count, batch_size):
    loader = load(numbered(count), batch_size)
    for world_size in (1, 2, 5):
        seen = []
        for rank in range(world_size):
            as_rank(rank, world_size)
            batches = list(loader)
            assert len(batches) == len(loader)
            assert all(len(images) for images, _ in batches)
            seen += order(batches)
        assert sorted(seen) == list(range(count))


@pytest.mark.parametrize(("count", "drop_last"), [(1, False), (23, False), (23, True), (3, True)])
def test_every_rank_takes_the_same_training_steps(load, numbered, as_rank, count, drop_last):
    loader = load(numbered(count), 4, shuffle=True, seed=1, drop_last=drop_last)
    for world_size in (2, 5):
        shapes, seen = [], []
        for rank in range(world_size):
            as_rank(rank, world_size)
            loader.set_epoch(0)
            batches = list(loader)
            assert len(batches) == len(loader)
            shapes.append([len(images) for images, _ in batches])
            seen += order(batches)
        assert all(shape == shapes[0] and 0 not in shape for shape in shapes)
        if drop_last:
            assert len(set(seen)) == len(seen) == count - count % (4 * world_size)
        else:
            assert set(seen) == set(range(count)) and len(seen) < count + world_size


def test_each_epoch_is_a_new_full_permutation(load, numbered):
    loader = load(numbered(200), 50, shuffle=True, seed=0)
    epochs = [order(loader) for _ in range(4)]
    assert all(sorted(epoch) == list(range(200)) for epoch in epochs)
    # Independent permutations of 200 correlate by 0.07 or so; a shuffle within a window by nearly 1.
    assert np.abs(np.corrcoef([range(200), *epochs]) - np.eye(5)).max() < 0.25
    loader.set_epoch(2)
    assert order(loader) == epochs[2]


def test_resuming_mid_epoch_gives_the_same_pixels(load, numbered, device):
    options = {"shuffle": True, "transform": augmentation(), "device": device}
    loader = load(numbered(23), 4, seed=3, **options)
    list(loader)
    batches = iter(loader)
    next(batches), next(batches)
    state = json.loads(json.dumps(loader.state_dict()))
    rest, following = list(batches), list(loader)

    resumed = load(numbered(23), 4, **options)
    resumed.load_state_dict(state)
    resumed.set_epoch(1)  # as a training loop does
    assert len(rest) == 4
    assert_same(resumed, rest)
    assert_same(resumed, following)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32], ids=str)
def test_a_kept_batch_is_never_overwritten(load, numbered, device, dtype):
    loader = load(numbered(200), 8, dtype=dtype, device=device)
    cloned = [(images.clone(), labels.clone()) for images, labels in loader]
    kept = list(loader)
    for images, labels in loader:  # nor does writing to a batch reach the data
        images.zero_(), labels.zero_()
    assert_same(kept, cloned)
    assert_same(loader, cloned)


def test_two_open_iterators_do_not_disturb_each_other(load, numbered):
    loader = load(numbered(23), 4, shuffle=True, seed=0, transform=augmentation())
    first, second = list(loader), list(loader)
    loader.set_epoch(0)
    together = list(zip(loader, loader, strict=True))
    assert_same([pair[0] for pair in together], first)
    assert_same([pair[1] for pair in together], second)


def test_abandoned_iterators_leak_nothing(load, numbered):
    loader, process = load(numbered(23), 2, shuffle=True, seed=0, num_workers=2), psutil.Process()

    def held_after(iterators):
        for _ in range(iterators):
            next(iter(loader))
        gc.collect()
        return np.array([process.num_threads(), process.num_fds(), process.memory_info().rss >> 20])

    before = held_after(50)
    threads, handles, mebibytes = held_after(1000) - before
    assert threads <= 2 and handles <= 2 and mebibytes <= 8
    assert sorted(order(loader)) == list(range(23))


def test_a_limit_takes_the_same_share_of_each_class(load, numbered):
    loader = load(numbered(200), 16, limit=40, shuffle=True, seed=0)
    images, labels = everything(loader)
    assert np.bincount(labels).tolist() == [2] * 20
    assert (images[:, 0, 0, 0] // CLASS_SIZE).tolist() == labels
    assert sorted(order(loader)) == sorted(set(images[:, 0, 0, 0].tolist()))
    assert len(loader) == 3 == len(list(islice(loader, 9)))


@pytest.mark.parametrize(("batch_size", "transform"), [(1, None), (1, augmentation()), (3, augmentation())])
def test_small_batches_that_are_made_together_are_those_made_alone(
    load, numbered, device, batch_size, transform
):
    options = {"shuffle": True, "seed": 0, "transform": transform, "device": device, "dtype": torch.uint8}
    alone = load(numbered(23), batch_size, mixer=lambda *batch: batch, **options)  # a mixer rules groups out
    together = list(load(numbered(23), batch_size, **options))
    assert_same(together, alone)
    for images, _ in together:
        assert images.untyped_storage().nbytes() == images.nbytes
        assert images.is_contiguous(memory_format=torch.channels_last)
