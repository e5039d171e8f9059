"""What each process of a two-rank job runs."""

import os

import torch
import torch.distributed as dist

import fastaug as fa
from tests.pipelines.samples import augmentation, order


def run(rank, arguments, folder):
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
