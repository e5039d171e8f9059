"""Beside FFCV's own loader, decoders and transforms, on one .beton file and as many threads."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch

import fastaug as fa
from bench.harness.timing import Row, Setting, race
from bench.peers.loaders import epochs, ffcv_crop_and_flip, ffcv_loader, import_ffcv
from fastaug.common.extras import is_installed
from fastaug.pipelines import open_source
from fastaug.pipelines.pack import pack
from fastaug.pipelines.sources.folders import FileSource

_WRAPPER = 1 / 1.1  # our loader may take a tenth longer than FFCV alone
_PHOTOS = 512  # in an epoch, so that starting one does not weigh much
_JPEG_LEVELS = 2.0  # the mean difference that FFCV's fast inverse DCT may make


def _race(
    name: str, path: Path, pipeline: str, transform: Any, bare: Any, setting: Setting, target: float
) -> Row:
    build = partial(
        fa.Loader, path, bare.batch_size, transform=transform, shuffle=True, seed=0, dtype=torch.uint8,
        device=setting.device, num_workers=torch.get_num_threads(),
    )  # fmt: skip
    ours = build(pipeline=pipeline)

    def check() -> None:
        ours.set_epoch(0)
        (images, labels), (expected, wanted) = next(iter(ours)), next(iter(build(pipeline="stream")))
        levels = (images.float() - expected.float()).abs().mean().item()
        if not torch.equal(labels, wanted) or levels > (_JPEG_LEVELS if ours.source.encoded else 0):
            raise AssertionError(f"{name}: the batch is {levels:.3g} levels from the stream pipeline's")

    peers = {"FFCV": epochs(bare, setting.device)}
    return race(name, epochs(ours, setting.device), peers, setting, check=check, target=target, warm_up=0)


def _small_rows(cifar: Path, path: Path, setting: Setting) -> Iterator[Row]:
    from ffcv.fields.decoders import SimpleRGBImageDecoder

    pack(cifar, path, encoding="raw")
    transform = fa.Compose([fa.RandomCrop(32, padding=4), fa.RandomHorizontalFlip()])
    bare = ffcv_loader(path, 256, ffcv_crop_and_flip(32, resized=False), setting.device)
    yield _race("resident pipeline, crop and flip, 32x32", path, "resident", transform, bare, setting, 4)
    yield _race("ffcv pipeline, raw, crop and flip, 32x32", path, "ffcv", transform, bare, setting, _WRAPPER)
    bare = ffcv_loader(path, 256, [SimpleRGBImageDecoder()], setting.device)
    yield _race("ffcv pipeline, raw, reading alone, 32x32", path, "ffcv", None, bare, setting, _WRAPPER)


def _photo_row(photos: Path, path: Path, setting: Setting) -> Row:
    from ffcv.fields.decoders import RandomResizedCropRGBImageDecoder

    files = open_source(photos)
    cycle = [index % len(files) for index in range(_PHOTOS)]
    repeated = FileSource(photos, [files.describe(i) for i in cycle], files.labels[cycle], files.classes)
    pack(repeated, path, encoding="jpeg")
    bare = ffcv_loader(path, 64, [RandomResizedCropRGBImageDecoder((224, 224))], setting.device)
    name = "ffcv pipeline, JPEG, resized crop to 224"
    return _race(name, path, "ffcv", fa.RandomResizedCrop(224), bare, setting, _WRAPPER)


def rows(setting: Setting) -> Iterator[Row]:
    if not is_installed("ffcv"):
        return
    import_ffcv()
    with tempfile.TemporaryDirectory() as folder:
        if (cifar := setting.data / "cifar10-jpeg").is_dir():
            yield from _small_rows(cifar, Path(folder, "small.beton"), setting)
        if (photos := setting.data / "photos").is_dir():
            yield _photo_row(photos, Path(folder, "photos.beton"), setting)
