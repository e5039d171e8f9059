"""What tests run in other processes."""

import multiprocessing
import os

import psutil
import pytest
import torch
import torch.distributed as dist
import torch.distributed.nn  # imported after a process group starts, it would keep that alive
from torch.utils.data import RandomSampler, TensorDataset

import fastaug as fa
from tests.pipelines.samples import augmentation, order


def context():
    """Fresh processes that share one import of torch."""
    forking = multiprocessing.get_context("forkserver")
    forking.set_forkserver_preload(["fastaug.pipelines"])
    return forking


def peak_mebibytes(source, pipeline):
    """Over as many batches whatever the source, and small ones, since malloc keeps some that are freed."""
    options = {"transform": fa.RandomResizedCrop(64), "dtype": torch.uint8, "num_workers": 2, "device": "cpu"}
    loader = fa.Loader(source, 20, shuffle=True, pipeline=pipeline, **options)
    return max(psutil.Process().memory_info().rss for _ in range(100 // len(loader)) for _ in loader) >> 20


def one_of_two_ranks(rank, arguments, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    torch.manual_seed(rank)  # as many training scripts do
    options = {**arguments, "batch_size": 4, "device": "cpu", "num_workers": 1}
    early = fa.Loader(**options, shuffle=True)  # Lightning starts its process group later
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    seeded = fa.Loader(**options, shuffle=True, seed=7, transform=augmentation())
    batches = []
    for images, labels in seeded:
        dist.all_reduce(torch.ones(1))  # a rank with fewer steps would hang the other
        batches.append((images, labels))
    result = {
        "seeded": batches,
        "state": seeded.state_dict(),
        "unseeded": order(early),
        "validation": order(fa.Loader(**options)),
    }
    torch.save(result, folder / f"{rank}.pt")
    dist.destroy_process_group()


def sampling_rank(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.manual_seed(rank)
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    dataset = TensorDataset(torch.zeros(10, 3, 4, 4), torch.arange(10))

    def seen(sampler):
        return torch.cat([ids for _, ids in fa.Loader(dataset, 2, sampler=sampler, device="cpu")]).tolist()

    with pytest.raises(ValueError) as error:
        seen(range(rank, 10, 2))
    result = {
        "unseeded": seen(RandomSampler(dataset)),
        "seeded by rank": seen(RandomSampler(dataset, generator=torch.Generator().manual_seed(rank))),
        "error": str(error.value),
    }
    torch.save(result, folder / f"{rank}.pt")
    dist.destroy_process_group()
