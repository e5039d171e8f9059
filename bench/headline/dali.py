"""The `dali` pipeline beside DALI on its own, on photographs and as many threads.

Each piece of work is a whole epoch, so that neither side decodes ahead in the other's time.
"""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import torch
from PIL import Image

import fastaug as fa
from bench.harness.timing import Row, Setting, Work, race
from bench.peers.loaders import dali_epochs
from fastaug.common.extras import is_installed
from fastaug.pipelines.sources.folders import images_under

_BATCH = 60
_BATCHES = {"cpu": 10, "cuda": 100}  # in an epoch
_SIZE = 224
_COMMON_SIZE = (500, 375)
_WRAPPER = 1 / 1.1  # our loader may take a tenth longer than DALI alone
_NVJPEG_LEVELS = 1.0  # the mean difference from libjpeg that a GPU's decoder may make


def linked(paths: list[str], root: Path, setting: Setting) -> Path:
    (root / "photos").mkdir(parents=True)
    for number, path in enumerate(islice(cycle(paths), _BATCH * _BATCHES[setting.device.type])):
        (root / "photos" / f"{number}.jpg").symlink_to(Path(path).absolute())
    return root


def bare(root: Path, device: torch.device, resized_crop: bool) -> Work:
    """The operators of DALI's ImageNet example."""
    from nvidia.dali import fn

    def graph(place: str) -> tuple[Any, Any]:
        files, labels = fn.readers.file(file_root=str(root), shuffle_after_epoch=True)
        if resized_crop:
            return fn.resize(fn.decoders.image_random_crop(files, device=place), size=[_SIZE, _SIZE]), labels
        return fn.decoders.image(files, device=place), labels

    return dali_epochs(graph, _BATCH * _BATCHES[device.type], _BATCH, device)


def _row(name: str, root: Path, transform: Callable | None, setting: Setting, target: float | None) -> Row:
    build: Any = partial(
        fa.Loader, root, _BATCH, transform=transform, shuffle=True, seed=0, dtype=torch.uint8,
        device=setting.device, num_workers=torch.get_num_threads(),
    )  # fmt: skip
    ours = build(pipeline="dali")

    def check() -> None:
        mine, expected = (next(iter(build(pipeline=each)))[0].float() for each in ("dali", "stream"))
        error = (mine - expected).abs()
        assert error.mean() <= _NVJPEG_LEVELS if mine.is_cuda else error.max() <= 1, name

    peers = {"DALI": bare(root, setting.device, resized_crop=transform is not None)}
    return race(
        name, lambda: sum(len(images) for images, _ in ours), peers, setting,
        check=check, target=target, warm_up=0,
    )  # fmt: skip


def rows(setting: Setting) -> Iterator[Row]:
    if not (setting.data / "photos").is_dir() or not is_installed("dali"):
        return
    paths = list(images_under(setting.data / "photos"))
    alike = [path for path in paths if Image.open(path).size == _COMMON_SIZE]
    with tempfile.TemporaryDirectory() as folder:
        if alike:
            root = linked(alike, Path(folder, "alike"), setting)
            yield _row("dali pipeline: decode 500x375 photos", root, None, setting, _WRAPPER)
        root = linked(paths, Path(folder, "all"), setting)
        name = f"dali pipeline: decode and resized crop to {_SIZE}"
        yield _row(name, root, fa.RandomResizedCrop(_SIZE), setting, 1.0)
        crop = fa.RandomResizedCrop(_SIZE, backend="dali")
        # Not the same work: DALI's own resize is off Pillow's along the edges, and this one is not.
        yield _row(f'{name}, backend="dali"', root, crop, setting, None)
