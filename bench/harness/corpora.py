"""Real images in each form that a loader reads, made on demand in a scratch folder."""

import io
import tarfile
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import fastaug as fa
from bench.peers.loaders import InMemory
from fastaug.pipelines.pack import pack
from fastaug.pipelines.sources.folders import images_under

_CLASSES = 10
_CUT_OUTS = 240  # different images of a size that neither data set has


def mosaic(photos: Path, size: tuple[int, int], seed: int = 0) -> Image.Image:
    """A large picture with real detail in every pixel, which an enlarged photograph would lack."""
    files = list(images_under(photos))
    np.random.default_rng(seed).shuffle(files)
    tiles, whole, top = map(Image.open, cycle(files)), Image.new("RGB", size[::-1]), 0
    while top < whole.height:
        left, lowest = 0, whole.height
        while left < whole.width:
            whole.paste(tile := next(tiles), (left, top))
            left, lowest = left + tile.width, min(lowest, tile.height)
        top += lowest
    return whole


@dataclass
class Corpus:
    """`count` samples that go round `originals`, in the same order in every form."""

    originals: list[str]  # JPEG files
    count: int
    root: Path

    def __post_init__(self) -> None:
        self.root.mkdir()
        self.paths = list(islice(cycle(self.originals), self.count))
        self.labels = [index * _CLASSES // self.count for index in range(self.count)]

    def picture(self, index: int) -> Image.Image:
        return Image.open(self.paths[index]).convert("RGB")

    @cached_property
    def folder(self) -> Path:
        for label in set(self.labels):
            (self.root / f"folder/{label}").mkdir(parents=True)
        for index, (path, label) in enumerate(zip(self.paths, self.labels, strict=True)):
            (self.root / f"folder/{label}/{index:06}.jpg").symlink_to(path)
        return self.root / "folder"

    @cached_property
    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        different = np.stack([self.picture(index) for index in range(min(self.count, len(self.originals)))])
        return different[np.arange(self.count) % len(different)], np.array(self.labels)

    @cached_property
    def dataset(self) -> InMemory:
        return InMemory(self.arrays[0], self.labels)

    @cached_property
    def shards(self) -> Path:
        with tarfile.open(self.root / "shard.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
            for index, (path, label) in enumerate(zip(self.paths, self.labels, strict=True)):
                for suffix, data in (("jpg", Path(path).read_bytes()), ("cls", b"%d" % label)):
                    member = tarfile.TarInfo(f"{index:06}.{suffix}")
                    member.size = len(data)
                    archive.addfile(member, io.BytesIO(data))
        return self.root / "shard.tar"

    @cached_property
    def raw_beton(self) -> Path:
        return pack(self.arrays, self.root / "raw.beton", encoding="raw")[0].path

    @cached_property
    def jpeg_beton(self) -> Path:
        return pack(self.folder, self.root / "jpeg.beton", encoding="jpeg")[0].path


class Corpora:
    """CIFAR-10 at 32 pixels, cut-outs of the photographs at other sides, and the photographs for None."""

    def __init__(self, data: Path, scratch: Path) -> None:
        self._data, self._scratch = data, scratch
        self._made: dict[tuple[int | None, int], Corpus] = {}

    def __call__(self, side: int | None, count: int) -> Corpus:
        if (side, count) not in self._made:
            originals = list(images_under(self._folder(side)))
            self._made[side, count] = Corpus(originals, count, self._scratch / f"{count}-of-{side}")
        return self._made[side, count]

    def _folder(self, side: int | None) -> Path:
        if side in (32, None):
            return self._data / ("cifar10-jpeg/test" if side else "photos")
        folder = self._scratch / f"cut-outs-{side}"
        if not folder.exists():
            folder.mkdir()
            crop = fa.RandomResizedCrop(side)
            loader = fa.Loader(
                self._folder(None), 64, transform=crop, seed=0, dtype=torch.uint8, device="cpu"
            )
            images = (image for _ in range(_CUT_OUTS) for batch, _ in loader for image in batch)
            for number, image in enumerate(islice(images, _CUT_OUTS)):
                Image.fromarray(image.permute(1, 2, 0).numpy()).save(folder / f"{number}.jpg", quality=90)
        return folder
