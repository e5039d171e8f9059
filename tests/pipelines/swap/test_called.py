"""Datasets that are called as they are, against DataLoader."""

import os
import random
import time

import numpy as np
import psutil
import pytest
import torch
from torch.utils.data import (
    DataLoader,
    Dataset,
    IterableDataset,
    TensorDataset,
    default_collate,
    get_worker_info,
)

import fastaug as fa
from tests.pipelines.samples import assert_same

IMAGES = torch.randn(7, 3, 6, 5, generator=torch.Generator().manual_seed(0))


class Made(Dataset):
    def __init__(self, make):
        self.make = make

    def __len__(self):
        return len(IMAGES)

    def __getitem__(self, index):
        return self.make(index)


DATASETS = {
    "normalised": Made(lambda at: (IMAGES[at], at)),
    "finer than 8 bits": Made(lambda at: (IMAGES[at].sigmoid().half(), at)),
    "soft": Made(lambda at: (IMAGES[at], IMAGES[at, 0, 0].softmax(0))),
    "multi-label": Made(lambda at: (IMAGES[at], np.arange(4) < at)),
    "regression": Made(lambda at: (IMAGES[at], at / 2)),
    "ignored": Made(lambda at: (IMAGES[at], at - 1)),
    "no target": Made(lambda at: IMAGES[at]),
    "with the index": Made(lambda at: (IMAGES[at], at % 2, at)),
    "two views": Made(lambda at: ([IMAGES[at], -IMAGES[at]], at)),
    "ten bands": Made(lambda at: (IMAGES[at, :1].repeat(10, 1, 1), {"boxes": IMAGES[at, 0]})),
    "tensors": TensorDataset(IMAGES, torch.arange(7.0) - 2),
    "one tensor": TensorDataset(IMAGES),
    "list": [(image, 0) for image in IMAGES],
}


@pytest.mark.parametrize(("kind", "workers"), [*((kind, 0) for kind in DATASETS), ("soft", 2)])
def test_the_batches_are_exactly_dataloaders(kind, workers):
    ours, theirs = (
        fa.Loader(DATASETS[kind], 3, num_workers=workers, device="cpu"),
        DataLoader(DATASETS[kind], 3),
    )
    torch.testing.assert_close(list(ours), list(theirs), rtol=0, atol=0, check_stride=True)


def test_dicts_stay_dicts_with_dataloaders_collate_fn():
    dataset = Made(lambda at: {"pixel_values": IMAGES[at], "labels": at})
    ours = fa.Loader(dataset, 3, collate_fn=default_collate, device="cpu")
    torch.testing.assert_close(list(ours), list(DataLoader(dataset, 3)))


def test_normalised_floats_are_mixed_unrounded():
    ((images, targets),) = fa.Loader(DATASETS["normalised"], 7, mixer=fa.Mixup(7), device="cpu")
    torch.testing.assert_close(images, torch.einsum("nm,mchw->nchw", targets, IMAGES))


def mark(number):
    get_worker_info().dataset.make = lambda at: (IMAGES[at], torch.tensor([number, os.getpid()]))


@pytest.mark.parametrize("persistent", [False, True])
def test_the_workers_are_processes_that_start_and_end_as_dataloaders_do(persistent):
    children = set(psutil.Process().children())
    options = {"num_workers": 2, "worker_init_fn": mark, "persistent_workers": persistent, "device": "cpu"}
    loader = fa.Loader(DATASETS["soft"], 4, **options)
    next(iter(loader))
    first, second = ({tuple(row) for _, rows in loader for row in rows.tolist()} for _ in range(2))
    assert {number for number, _ in first} == {0, 1} and (first == second) == persistent
    del loader
    assert set(psutil.Process().children()) <= children


def test_a_slow_worker_times_out():
    dataset = Made(lambda at: time.sleep(0.5 * bool(get_worker_info())) or (IMAGES[at], at))
    with pytest.raises(RuntimeError, match="timed out"):
        list(fa.Loader(dataset, num_workers=1, timeout=0.05, device="cpu"))


def test_a_datasets_own_draws_are_fresh_and_resume_exactly():
    dataset = Made(lambda at: (IMAGES[at], torch.tensor([random.random(), np.random.rand(), torch.rand(())])))
    before = torch.get_rng_state()
    whole, resumed = (fa.Loader(dataset, 2, sampler=[0] * 6, seed=0, num_workers=count) for count in (0, 2))
    batches = [*whole, *whole]
    assert torch.cat([targets for _, targets in batches]).unique().numel() == 36
    resumed.seek(4)
    assert_same(resumed, batches[4:])
    assert torch.equal(torch.get_rng_state(), before)


class Flowing(IterableDataset):
    def __iter__(self):
        info = get_worker_info()
        return ((IMAGES[at].sigmoid(), at) for at in range(info.id, 7, info.num_workers))


def test_an_iterable_dataset_is_read_as_dataloader_reads_it():
    loader = fa.Loader(Flowing(), 2, num_workers=2, transform=fa.RandomHorizontalFlip(1), device="cpu")
    assert_same(loader, [(images.flip(3), ids) for images, ids in DataLoader(Flowing(), 2, num_workers=2)])
    with pytest.raises(ValueError, match="limit= needs a Dataset with indices"):
        fa.Loader(Flowing(), limit=2)
