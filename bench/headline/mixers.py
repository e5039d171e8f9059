"""FMix and RMix beside plain vectorised torch, drawing included."""

from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

import fastaug as fa
from bench.harness.images import CLASSES, real_batch
from bench.harness.timing import Row, Setting, Work, race
from bench.peers.mixers import Views, plain
from fastaug.kernels import dispatch
from fastaug.kernels.plan import moved

# The folder, the side, and the batch on a CPU and on a GPU.
SIZES = [("cifar10-jpeg/test", 32, 256, 4096), ("photos", 224, 64, 128)]
PLAIN = "plain torch"


def labels_for(images: Tensor) -> Tensor:
    return torch.arange(len(images), device=images.device) % CLASSES


def mixing(mixer: Callable[..., Any], views: Views, *arguments: Any, calls: int = 1) -> Work:
    """`calls` calls of `mixer(*arguments)`, each of which counts as one batch of `views`."""
    done = calls * len(views[0])

    def work() -> int:
        for _ in range(calls):
            mixer(*arguments)
        return done

    return work


def check(name: str, images: Tensor) -> None:
    """Against the kornia back end, or for a GPU against the CPU's, on the first images."""
    mixer, images = getattr(fa, name)(CLASSES, seed=0), images[:3]
    for plan in (mixer.plan(images) for _ in range(6 if name == "RMix" else 1)):
        other = "kornia" if images.is_cpu else "numba"
        expected = dispatch.mix(moved(plan, torch.device("cpu")), images.cpu(), backend=other)
        bound = 1 if images.dtype == torch.uint8 else 1e-5
        torch.testing.assert_close(dispatch.mix(plan, images).cpu(), expected, rtol=0, atol=bound)


def _row(name: str, images: Tensor, setting: Setting) -> Row:
    views, labels = [images], labels_for(images)
    ours = mixing(getattr(fa, name)(CLASSES), views, images, labels)
    peers = {PLAIN: mixing(plain, views, name, views, labels)}
    if images.is_cuda and find_spec("kornia"):
        kornia = getattr(fa, name)(CLASSES, backend="kornia")
        peers["our kornia back end"] = mixing(kornia, views, images, labels)
    title = f"{name}, {images.shape[2]}x{images.shape[3]}, batch {len(images)}, float32"
    target = 2.0 if images.is_cpu else None
    return race(title, ours, peers, setting, check=lambda: check(name, images), target=target, warm_up=8)


def rows(setting: Setting) -> Iterator[Row]:
    for folder, side, on_cpu, on_gpu in SIZES:
        if (setting.data / folder).is_dir():
            count = on_gpu if setting.device.type == "cuda" else on_cpu
            images = real_batch(setting.data / folder, side, count, setting.device) / 255
            yield from (_row(name, images, setting) for name in ("FMix", "RMix"))
