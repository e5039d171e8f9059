"""Loader beside plain DALI and beside DataLoader with timm, from the files to a batch on the device.

Each piece of work is a whole epoch, so that neither side works ahead in the other's time.
"""

import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Subset
from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.transforms.functional import pil_to_tensor, resized_crop

import fastaug as fa
from bench.harness.timing import Row, Setting, race
from bench.headline import dali
from bench.peers.loaders import InMemory, data_loader, epochs, torchvision_stages
from fastaug.augment.framing import split_framing
from fastaug.common.extras import is_installed
from fastaug.pipelines.sources.folders import images_under

_SIZE = 224
_PHOTO_BATCH, _SMALL_BATCH = 60, 256
_BATCHES_PER_THREAD = 4  # in an epoch, so that all of DataLoader's workers are busy to its end
_CHECKED = 4  # images


def _ours(source: Any, batch_size: int, setting: Setting, **options: Any) -> fa.Loader:
    threads = torch.get_num_threads()
    return fa.Loader(
        source, batch_size, shuffle=True, seed=0, num_workers=threads, device=setting.device, **options
    )


def _one_epoch_of(dataset: ImageFolder, batch_size: int) -> Subset:
    count = batch_size * _BATCHES_PER_THREAD * torch.get_num_threads()
    return Subset(dataset, np.linspace(0, len(dataset), count, endpoint=False).astype(int).tolist())


def _with_augmix(crop: Any, backend: str | None = None) -> fa.Compose:
    """With the enhance ops, since timm has them."""
    return fa.Compose([crop, fa.RandomHorizontalFlip(), fa.AugMix(all_ops=True)], backend=backend)


def _augmix_row(
    name: str, ours: fa.Loader, crop: Any, peer: DataLoader, setting: Setting, target: float | None
) -> Row:
    def check() -> None:
        ours.set_epoch(0)
        plain = _ours(
            ours.source, _CHECKED, setting, transform=_with_augmix(crop, "kornia"), pipeline="stream"
        )
        levels = 255 * (next(iter(ours))[0][:_CHECKED] - next(iter(plain))[0]).abs().mean()
        assert levels < 0.5, f"{name}: {levels:.3g} levels from the kornia back end"

    peers = {"DataLoader with timm": epochs(peer, setting.device, torch.float32)}
    return race(name, epochs(ours, setting.device), peers, setting, check=check, target=target, warm_up=0)


def _beside_dali(photos: Path, setting: Setting) -> Row:
    crop = fa.RandomResizedCrop(_SIZE)
    with tempfile.TemporaryDirectory() as folder:
        root = dali.linked(list(images_under(photos)), Path(folder), setting)
        ours = _ours(root, _PHOTO_BATCH, setting, transform=crop, dtype=torch.uint8, pipeline="stream")

        def check() -> None:
            (images, _, draws), (framing, _) = next(ours.with_draws()), split_framing(crop)
            assert framing is not None
            indices = (draws.ids & 0xFFFFFFFF).tolist()
            opened = [Image.open(ours.source.describe(index)).convert("RGB") for index in indices]
            boxes = framing.plan(torch.tensor([image.size[::-1] for image in opened]), draws).window.tolist()
            for result, image, box in zip(images.cpu(), opened, boxes, strict=True):
                expected = pil_to_tensor(resized_crop(image, *box, [_SIZE, _SIZE]))
                assert (result.int() - expected).abs().max() <= 1, "a crop is over a level from Pillow's"

        peers = {"DALI": dali.bare(root, setting.device, resized_crop=True)}
        name = f"stream pipeline: decode and resized crop to {_SIZE}"
        # On a GPU, DALI does not decode on these threads.
        target = 1.0 if setting.device.type == "cpu" else None
        return race(name, epochs(ours, setting.device), peers, setting, check=check, target=target, warm_up=0)


def _photos_with_augmix(photos: Path, setting: Setting) -> Row:
    crop, augment = fa.RandomResizedCrop(_SIZE), torchvision_stages(_SIZE, resized=True, augmix=True)
    files = _one_epoch_of(ImageFolder(photos), _PHOTO_BATCH)
    ours = _ours(files, _PHOTO_BATCH, setting, transform=_with_augmix(crop), pipeline="stream")
    peer = data_loader(
        _one_epoch_of(ImageFolder(photos, augment), _PHOTO_BATCH), _PHOTO_BATCH, setting.device
    )
    name = f"stream pipeline: decode, resized crop to {_SIZE}, flip and AugMix"
    return _augmix_row(name, ours, crop, peer, setting, 3.0)


def _small_with_augmix(cifar: Path, setting: Setting) -> Row:
    pictures, labels = zip(*_one_epoch_of(ImageFolder(cifar), _SMALL_BATCH), strict=True)
    images, crop = np.stack(pictures), fa.RandomCrop(32, padding=4)
    ours = _ours((images, labels), _SMALL_BATCH, setting, transform=_with_augmix(crop), pipeline="resident")
    augment = torchvision_stages(32, resized=False, augmix=True)
    peer = data_loader(InMemory(images, labels, augment), _SMALL_BATCH, setting.device)
    return _augmix_row("resident pipeline: crop, flip and AugMix, 32x32", ours, crop, peer, setting, None)


def _first_epoch(cifar: Path, setting: Setting) -> Row:
    def ours() -> int:
        return epochs(_ours(cifar, _SMALL_BATCH, setting, pipeline="resident"), setting.device)()

    def theirs() -> int:
        loader = data_loader(ImageFolder(cifar, transforms.PILToTensor()), _SMALL_BATCH, setting.device)
        return epochs(loader, setting.device, torch.float32)()

    def check() -> None:
        mine = next(iter(fa.Loader(cifar, _SMALL_BATCH, pipeline="resident", device=setting.device)))
        expected = next(iter(DataLoader(ImageFolder(cifar, transforms.ToTensor()), _SMALL_BATCH)))
        torch.testing.assert_close(list(mine), expected, check_device=False)

    name = "resident pipeline: from 32x32 JPEG files to the end of the first epoch"
    return race(name, ours, {"DataLoader": theirs}, setting, check=check, warm_up=0, rounds=3)


def rows(setting: Setting) -> Iterator[Row]:
    photos, cifar = setting.data / "photos", setting.data / "cifar10-jpeg/test"
    if photos.is_dir() and is_installed("dali"):
        yield _beside_dali(photos, setting)
    if photos.is_dir() and find_spec("timm"):
        yield _photos_with_augmix(photos, setting)
    if cifar.is_dir() and find_spec("timm"):
        yield _small_with_augmix(cifar, setting)
    if cifar.is_dir():
        yield _first_epoch(cifar, setting)
