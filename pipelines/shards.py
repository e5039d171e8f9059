"""Uncompressed WebDataset shards: tar files in which KEY.jpg goes with KEY.cls, or with KEY.json."""

import json
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from fastaug.pipelines.decoding import naming
from fastaug.pipelines.folders import is_clutter, is_image
from fastaug.pipelines.progress import progress
from fastaug.pipelines.source import Source, class_ids

_Sample = tuple[
    int, int, int, int | str
]  # where its header and its image start, the image's length, its label


def _members(archive: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    while member := archive.next():
        archive.members.clear()  # type: ignore[attr-defined]  # or it keeps them all
        if member.isfile() and not any(
            is_clutter(part) for part in member.name.split("/") if part.strip(".")
        ):
            yield member


def _key(member: tarfile.TarInfo) -> str:
    folder, slash, name = member.name.rpartition("/")
    return folder + slash + name.partition(".")[0]


def _label(text: bytes, name: str) -> int | str:
    if name.lower().endswith(".json"):
        label = json.loads(text).get("label")
    else:
        label = text.decode("utf-8-sig").strip()
        label = int(label) if label.lstrip("-").isdigit() else label
    if not isinstance(label, int | str) or label == "":
        raise ValueError(f"{name} holds no label")
    return label


def _index(path: Path) -> list[_Sample]:
    images: dict[str, tarfile.TarInfo] = {}
    labels: dict[str, dict[str, tarfile.TarInfo]] = {}
    with naming(str(path)), open(path, "rb") as file, tarfile.open(fileobj=file, mode="r:") as archive:
        for member in _members(archive):
            key, suffix = _key(member), member.name.rpartition(".")[2].lower()
            if is_image(member.name):
                if key in images:
                    raise ValueError(f"{images[key].name} and {member.name} are two images for one sample")
                images[key] = member
            elif suffix in ("cls", "json"):
                labels.setdefault(key, {})[suffix] = member
        # tarfile takes a cut or damaged header for the end, which a whole archive marks with zeros.
        file.seek(archive.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise ValueError("it is truncated or damaged")
        samples = []
        for key, image in images.items():
            if key not in labels:
                raise ValueError(
                    f"{image.name} has no .cls or .json with its label; unpack a tar of class folders"
                )
            member = labels[key].get("cls") or labels[key]["json"]
            file.seek(member.offset_data)
            samples.append(
                (image.offset, image.offset_data, image.size, _label(file.read(member.size), member.name))
            )
        if not samples:
            raise ValueError("it holds no images")
        return samples


class ShardSource(Source):
    """Indexes the shards once, so that a shuffle can be a full permutation."""

    encoded = True

    def __init__(self, paths: Sequence[Path]) -> None:
        super().__init__(str(paths[0]) + (f" and {len(paths) - 1} more shards" if len(paths) > 1 else ""))
        self._paths = [path.absolute() for path in paths]
        places, labels = [], []
        for shard, path in enumerate(progress(paths, "Indexing shards")):
            samples = _index(path)
            places.append(np.array([(shard, *sample[:3]) for sample in samples], np.int64))
            labels += [sample[3] for sample in samples]
        self._places = np.concatenate(places)
        self.labels, self.names = class_ids(labels, self.name)

    def read(self, index: int) -> bytes:
        shard, _, start, length = self._places[index].tolist()
        with open(self._paths[shard], "rb", buffering=0) as file:
            file.seek(start)
            return file.read(length)

    def describe(self, index: int) -> str:
        shard, header, _, _ = self._places[index].tolist()
        with open(self._paths[shard], "rb") as file:
            file.seek(header)
            with tarfile.open(fileobj=file, mode="r:") as archive:
                return f"{next(iter(archive)).name} in {self._paths[shard]}"
