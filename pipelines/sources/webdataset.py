"""Uncompressed WebDataset shards: tar files in which KEY.jpg goes with KEY.cls, or with KEY.json."""

import json
import os
import tarfile
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from fastaug.common.progress import tracked
from fastaug.pipelines.decode.bulk_read import read_spans
from fastaug.pipelines.decode.picture import check_length, naming
from fastaug.pipelines.sources.base import Source
from fastaug.pipelines.sources.folders import is_image
from fastaug.pipelines.sources.labels import class_ids
from fastaug.pipelines.sources.tars import files_in

_MAX_LABEL_BYTES = 1 << 20


def _key(member: tarfile.TarInfo) -> str:
    folder, slash, name = member.name.rpartition("/")
    return folder + slash + name.partition(".")[0]


def _label(data: bytes, name: str) -> int | str:
    try:
        text = data.decode("utf-8-sig").strip()
        if name.lower().endswith(".json"):
            label = json.loads(text)["label"]
        else:
            label = int(text) if text.lstrip("-").isdigit() else text
    except (ValueError, KeyError, TypeError):
        label = None
    if not isinstance(label, int | str) or label == "":
        raise ValueError(f"{name} holds no label")
    return label


@lru_cache(maxsize=4096)  # a held-out split takes its class map from the training shards
def _index(path: str, version: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """For each sample: where its header and its image start and the image's length; and its label."""
    images: dict[str, tarfile.TarInfo] = {}
    labels: dict[str, dict[str, tarfile.TarInfo]] = {}
    with naming(path), open(path, "rb") as file:
        for member, stream in files_in(file):
            if stream is not file:
                raise ValueError("it is compressed; unpack it first")
            key, suffix = _key(member), member.name.rpartition(".")[2].lower()
            if is_image(member.name):
                if key in images:
                    raise ValueError(f"{images[key].name} and {member.name} are two images for one sample")
                images[key] = member
            elif suffix in ("cls", "json"):
                labels.setdefault(key, {})[suffix] = member
        if not images:
            raise ValueError("it holds no images")
        found = []
        for key, image in images.items():
            if key not in labels:
                raise ValueError(
                    f"{image.name} has no .cls or .json with its label; unpack a tar of class folders"
                )
            member = labels[key].get("cls") or labels[key]["json"]
            file.seek(member.offset_data)
            found.append(_label(file.read(min(member.size, _MAX_LABEL_BYTES)), member.name))
    places = [(image.offset, image.offset_data, image.size) for image in images.values()]
    return np.array(places, np.int64), np.array(found)


class ShardSource(Source):
    """Indexes the shards once, so that a shuffle can be a full permutation."""

    encoded = True

    def __init__(self, paths: Sequence[Path]) -> None:
        super().__init__(str(paths[0]) + (f" and {len(paths) - 1} more shards" if len(paths) > 1 else ""))
        self._paths = [str(path.absolute()) for path in paths]
        places, labels = [], []
        for shard, path in enumerate(tracked(self._paths, "Indexing shards")):
            status = os.stat(path)
            within, its_labels = _index(path, (status.st_size, status.st_mtime_ns))
            places.append(np.insert(within, 0, shard, axis=1))
            labels.append(its_labels)
        self._places = np.concatenate(places)
        self.labels, self.names = class_ids(np.concatenate(labels), self.name)

    def read(self, index: int) -> bytes:
        shard, _, start, length = self._places[index].tolist()
        check_length(length, lambda: self.describe(index))
        with open(self._paths[shard], "rb", buffering=0) as file:
            file.seek(start)
            return file.read(length)

    def read_together(self, indices: np.ndarray, out: np.ndarray) -> np.ndarray | None:
        places = self._places[indices]
        return read_spans([self._paths[shard] for shard in places[:, 0].tolist()], places[:, 2:], out)

    def describe(self, index: int) -> str:
        shard, header, _, _ = self._places[index].tolist()
        with open(self._paths[shard], "rb") as file:
            file.seek(header)
            with tarfile.open(fileobj=file, mode="r:") as archive:
                return f"{next(iter(archive)).name} in {self._paths[shard]}"
