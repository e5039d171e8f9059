"""FMix and RMix beside plain vectorised torch, drawing included."""

from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

import fastaug as fa
from bench.samples import CLASSES, real_batch
from bench.timing import Row, Setting, Work, race

# The folder, the side, and the batch on a CPU and on a GPU.
SIZES = [("cifar10-jpeg/test", 32, 256, 4096), ("photos", 224, 64, 128)]


def plain_rmix(images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The four mixers in vectorised torch, with their scalars drawn on the host, as training scripts do."""
    side, share, kind = images.shape[2], torch.rand(()).item(), int(torch.randint(4, ()))
    order = torch.randperm(len(images), device=images.device)
    if kind == 0:
        mixed = torch.lerp(images[order], images, share)
    elif kind == 1:
        half, mixed = int(side * (1 - share) ** 0.5) // 2, images.clone()
        rows, columns = (slice(max(at - half, 0), at + half) for at in torch.randint(side, (2,)).tolist())
        mixed[:, :, rows, columns] = box = images[order, :, rows, columns]
        share = 1 - box.shape[2] * box.shape[3] / side**2
    elif kind == 2:
        patch, mixed = int(side * (0.1 + 0.7 * share)), images.clone()
        rows, columns = (slice(at, at + patch) for at in torch.randint(side - patch + 1, (2,)).tolist())
        mixed[:, :, rows, columns] = F.interpolate(images, patch, mode="bilinear", antialias=True)[order]
        share = 1 - patch**2 / side**2
    else:
        frequency = torch.hypot(torch.fft.fftfreq(side)[:, None], torch.fft.rfftfreq(side))
        spectrum = torch.randn(frequency.shape, dtype=torch.complex64) / frequency.clamp_min(1 / side) ** 3
        field = torch.fft.irfft2(spectrum, (side, side))
        mixed = torch.where((field > field.quantile(1 - share)).to(images.device), images, images[order])
    targets = F.one_hot(labels, CLASSES).float()
    return mixed, torch.lerp(targets[order], targets, share)


def _rmix_row(images: Tensor, setting: Setting) -> Row:
    images, labels = images / 255, torch.arange(len(images), device=images.device) % CLASSES

    def work(mixer: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]) -> Work:
        return lambda: len(mixer(images, labels)[0])

    def check() -> None:
        ours, expected = fa.RMix(CLASSES, seed=0), fa.RMix(CLASSES, seed=0, backend="kornia")
        for _ in range(8):
            torch.testing.assert_close(ours(images[:8], labels[:8]), expected(images[:8], labels[:8]))

    peers = {"plain torch": work(plain_rmix)}
    if images.is_cuda:
        peers["our kornia back end"] = work(fa.RMix(CLASSES, backend="kornia"))
    name = f"RMix, {images.shape[2]}x{images.shape[3]}, batch {len(images)}, float32"
    return race(name, work(fa.RMix(CLASSES)), peers, setting, check=check, warm_up=12)


def rows(setting: Setting) -> Iterator[Row]:
    for folder, side, on_cpu, on_gpu in SIZES:
        if (setting.data / folder).is_dir():
            count = on_gpu if setting.device.type == "cuda" else on_cpu
            yield _rmix_row(real_batch(setting.data / folder, side, count, setting.device), setting)
