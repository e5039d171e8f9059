"""Run by the suites in a fresh process: the time from `import torch` to a first batch, and the memory.

python -m bench.harness.first_batch LIBRARY[:PIPELINE] SOURCE SIDE DEVICE
"""

import json
import sys
import time
from collections.abc import Iterable
from itertools import islice, repeat
from pathlib import Path
from typing import Any

import numpy as np
import torch

BATCH_SIZE = 128
_LARGEST_PADDED = 64
_MORE_BATCHES = 7  # to fill every queue before the memory is read


def with_fastaug(source: Any, side: int, device: torch.device, pipeline: str = "auto") -> Iterable[Any]:
    import fastaug as fa

    crop = fa.RandomResizedCrop(side) if side > _LARGEST_PADDED else fa.RandomCrop(side, padding=4)
    augment = fa.Compose([crop, fa.RandomHorizontalFlip(), fa.AugMix()], seed=0)
    if isinstance(source, torch.Tensor):
        return ((augment(images), None) for images in repeat(source.to(device)))
    return fa.Loader(
        source, BATCH_SIZE, transform=augment, shuffle=True, seed=0, device=device, pipeline=pipeline
    )


def with_torchvision(source: Any, side: int, device: torch.device) -> Iterable[Any]:
    from torchvision import datasets, transforms

    from bench.peers import loaders as peers

    *framing, _ = peers.torchvision_stages(side, side > _LARGEST_PADDED).transforms
    augment = transforms.Compose([*framing, transforms.AugMix()])
    if isinstance(source, torch.Tensor):
        return ((torch.stack([augment(image) for image in images]), None) for images in repeat(source))
    augment.transforms.append(transforms.ToTensor())
    files = isinstance(source, Path)
    dataset = datasets.ImageFolder(source, augment) if files else peers.InMemory(*source, augment)
    return peers.data_loader(dataset, BATCH_SIZE, device)


def with_dali(source: Path, side: int, device: torch.device) -> Iterable[Any]:
    from bench.peers import loaders as peers

    graph = peers.dali_crop_and_flip(source, BATCH_SIZE, side, side > _LARGEST_PADDED, torch.float32)
    pipeline = peers.dali_pipeline(graph, BATCH_SIZE, device)
    return (peers.from_dali(pipeline.run()) for _ in repeat(None))


def with_ffcv(source: Path, side: int, device: torch.device) -> Iterable[Any]:
    from bench.peers import loaders as peers

    return peers.ffcv_loader(source, BATCH_SIZE, peers.ffcv_crop_and_flip(side, False), device)


_LIBRARIES = {"fastaug": with_fastaug, "torchvision": with_torchvision, "dali": with_dali, "ffcv": with_ffcv}


def opened(source: Path) -> Any:
    """An .npz file stands for arrays that the program already holds, and an .npy file for one batch."""
    if source.suffix == ".npz":
        return tuple(np.load(source).values())
    return torch.from_numpy(np.load(source)).permute(0, 3, 1, 2) if source.suffix == ".npy" else source


def _mebibytes() -> float:
    """Of this process and its workers, with what they share counted once."""
    import psutil

    return (
        sum(each.memory_full_info().pss for each in [psutil.Process(), *psutil.Process().children()]) / 2**20
    )


def main(library: str, path: str, side: str, device: str) -> None:
    source, start = opened(Path(path)), time.perf_counter()
    name, *options = library.split(":")
    batches = iter(_LIBRARIES[name](source, int(side), torch.device(device), *options))
    total = float(next(batches)[0].to(device).sum())
    seconds, memory = time.perf_counter() - start, [_mebibytes()]
    memory += [_mebibytes() for _ in islice(batches, _MORE_BATCHES)]
    print(json.dumps({"seconds": seconds, "mebibytes": max(memory), "sum": total}))


if __name__ == "__main__":
    main(*sys.argv[1:])
