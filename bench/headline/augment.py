"""AugMix on batches in memory, drawing included."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import torch
from torch import Tensor

import fastaug as fa
from bench.harness.images import real_batch
from bench.harness.timing import Row, Setting, on_threads, race
from bench.harness.transform_calls import Inputs, Peers, check_against_kornia, repeated
from fastaug.common.extras import is_installed

# The folder, the side, the batch on a CPU and on a GPU, and what is aimed at: the ratio to the fastest
# per-image AugMix on a CPU, and images/s on an H100.
SIZES = [("cifar10-jpeg/test", 32, 256, 4096, 30.0, 5_000_000), ("photos", 224, 64, 128, 8.0, 200_000)]
_GPU_TARGET, _TWO_THREADS_TARGET = 10.0, 1.7


def _gpu_rows(name: str, images: Tensor, on_h100: int, setting: Setting) -> Iterator[Row]:
    """Neither library has an AugMix, so the peers are our back ends that are built from their operators."""
    backends = {
        "Kornia's operators": find_spec("kornia") and "kornia",
        "DALI's operators": is_installed("dali") and "dali",
    }
    ours, check = repeated(fa.AugMix(), images), partial(check_against_kornia, fa.AugMix, images[:16])
    peers = {
        peer: repeated(fa.AugMix(backend=backend), images) for peer, backend in backends.items() if backend
    }
    if peers:
        row = race(name, ours, peers, setting, check=check, target=_GPU_TARGET)
        yield replace(row, facts={"Target on an H100, images/s": on_h100})


def _cpu_rows(name: str, images: Tensor, target: float, setting: Setting) -> Iterator[Row]:
    """Each peer has the same nine ops, three chains of one to three, severity 3 and bilinear warps."""
    ours, check = repeated(fa.AugMix(), images), partial(check_against_kornia, fa.AugMix, images[:16])
    with on_threads(1):
        inputs = Inputs(images.contiguous())
        peers = {peer.name: peer.work(inputs) for peer in Peers(images).of("AugMix")}
        row = race(f"{name}, one thread each", ours, peers, setting, check=check, target=target)
    yield row
    if (threads := torch.get_num_threads()) > 1:
        alone = {"fastaug on one thread": on_threads(1)(ours)}
        yield race(
            f"{name}, {threads} threads", ours, alone, setting, check=check, target=_TWO_THREADS_TARGET
        )


def rows(setting: Setting) -> Iterator[Row]:
    for folder, side, on_cpu, on_gpu, ratio, on_h100 in SIZES:
        if (setting.data / folder).is_dir():
            count = on_gpu if setting.device.type == "cuda" else on_cpu
            images = real_batch(setting.data / folder, side, count, setting.device)
            name = f"AugMix, {side}x{side}, batch {count}"
            if images.is_cuda:
                yield from _gpu_rows(name, images, on_h100, setting)
            else:
                yield from _cpu_rows(name, images, ratio, setting)
