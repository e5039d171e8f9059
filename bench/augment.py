"""Transforms and mixers on batches in memory, drawing included."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torchvision.transforms import v2

import fastaug as fa
from bench.samples import CLASSES, real_batch
from bench.timing import Row, Setting, Work, on_threads, race
from fastaug.augment.transform import Transform
from fastaug.kernels.draws import Draws

# The folder, the side, the batch on a CPU and on a GPU, and the ratio to per-image AugMix that is aimed at.
SIZES = [("cifar10-jpeg/test", 32, 256, 4096, 20.0), ("photos", 224, 64, 128, 5.0)]
TIMM_OPS = [
    *("AutoContrast", "Equalize", "PosterizeIncreasing", "SolarizeIncreasing", "Rotate"),
    *("ShearX", "ShearY", "TranslateXRel", "TranslateYRel"),
]


def batched(transform: Callable[[Tensor], Tensor], images: Tensor) -> Work:
    return lambda: len(transform(images))


def per_image(transform: Callable, images: list) -> Work:
    following = cycle(images)
    return lambda: len([transform(next(following))])


def _per_image_peers(images: Tensor) -> dict[str, Work]:
    """Each has the same nine ops, three chains of one to three, severity 3 and bilinear warps."""
    tensors = list(images.contiguous())
    pictures = [v2.functional.to_pil_image(image) for image in tensors]
    torchvision = v2.AugMix(all_ops=False)
    peers = {
        "torchvision, tensors": per_image(torchvision, tensors),
        "torchvision, PIL": per_image(torchvision, pictures),
    }
    try:
        from timm.data.auto_augment import AugMixAugment, augmix_ops
    except ImportError:
        return peers
    ops = augmix_ops(3, {"interpolation": Image.Resampling.BILINEAR, "magnitude_std": float("inf")}, TIMM_OPS)
    return {"timm": per_image(AugMixAugment(ops), pictures), **peers}


def check_against_kornia(build: Callable[..., Transform], images: Tensor) -> None:
    images = images[:16]
    draws = Draws(0, torch.arange(len(images)))
    ours = build()(images, draws=draws).cpu()
    expected = build(backend="kornia")(images.cpu(), draws=draws)
    assert ((ours.int() - expected).abs() <= 1).float().mean() >= 0.995


def _augmix_rows(images: Tensor, target: float, setting: Setting) -> Iterator[Row]:
    name = f"AugMix, {images.shape[2]}x{images.shape[3]}, batch {len(images)}"
    ours, check = batched(fa.AugMix(), images), partial(check_against_kornia, fa.AugMix, images)
    if images.is_cuda:
        kornia = {"our kornia back end": batched(fa.AugMix(backend="kornia"), images)}
        yield race(name, ours, kornia, setting, check=check)
        return
    with on_threads(1):
        row = race(
            f"{name}, one thread each", ours, _per_image_peers(images), setting, check=check, target=target
        )
    yield row
    if (threads := torch.get_num_threads()) > 1:
        alone = {"fastaug on one thread": on_threads(1)(ours)}
        yield race(f"{name}, {threads} threads", ours, alone, setting, check=check)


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
    for folder, side, on_cpu, on_gpu, target in SIZES:
        if setting.data is not None and (setting.data / folder).is_dir():
            count = on_gpu if setting.device.type == "cuda" else on_cpu
            images = real_batch(setting.data / folder, side, count, setting.device)
            yield from _augmix_rows(images, target, setting)
            yield _rmix_row(images, setting)
