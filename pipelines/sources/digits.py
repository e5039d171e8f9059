"""MNIST and its kin, and SVHN, in the files that their makers publish."""

import gzip
import re
import shutil
import tempfile
from collections.abc import Collection
from functools import partial
from pathlib import Path

import numpy as np

from fastaug.common import extras
from fastaug.pipelines.decode.picture import naming
from fastaug.pipelines.sources.arrays import ArraySource
from fastaug.pipelines.sources.labels import few
from fastaug.pipelines.sources.overview import passed_over
from fastaug.pipelines.sources.splits import TRAIN, WHOLE, Split

_IDX = re.compile(
    r"(?P<kind>.*?)(?P<split>train|t10k|test)-(?P<role>images|labels)[-.]idx\d-(ubyte|int)(\.gz)?"
)
_SVHN = {"train_32x32.mat": TRAIN, "test_32x32.mat": "test"}
_SVHN_EXTRA = "extra_32x32.mat"


def _read_idx(path: Path) -> np.ndarray:
    from torchvision.datasets.mnist import read_sn3_pascalvincent_tensor

    with naming(str(path)), tempfile.NamedTemporaryFile() as plain:  # its reader takes only a path
        with gzip.open(path) if path.suffix == ".gz" else open(path, "rb") as file:
            shutil.copyfileobj(file, plain)
        plain.flush()
        try:
            return np.asarray(read_sn3_pascalvincent_tensor(plain.name, strict=False))
        except (AssertionError, RuntimeError, KeyError, ValueError) as error:
            raise EOFError from error


def _open_idx(folder: Path, kind: str, files: dict[str, str]) -> ArraySource:
    if len(files) < 2:
        lacking = "labels" if "images" in files else "images"
        raise FileNotFoundError(f"the file of {lacking} for {folder / next(iter(files.values()))} is missing")
    images, labels = (_read_idx(folder / files[role]) for role in ("images", "labels"))
    if kind.startswith("emnist"):  # stored column by column
        images = np.ascontiguousarray(images.swapaxes(1, 2))
    classes = labels[:, 0] if labels.ndim == 2 else labels  # QMNIST adds facts about each writer
    return ArraySource(images, classes, str(folder / files["images"]))


def _in_idx(folder: Path, files: Collection[str]) -> dict[str, Split]:
    kinds: dict[str, dict[str, dict[str, str]]] = {}
    for found in filter(None, map(_IDX.fullmatch, sorted(files, reverse=True))):  # an unpacked one comes last
        split = TRAIN if found["split"] == TRAIN else "test"
        kinds.setdefault(found["kind"], {}).setdefault(split, {})[found["role"]] = found[0]
    if len(kinds) > 1:
        patterns = [f'"{folder}/{kind or "t"}*"' for kind in sorted(kinds)]
        raise ValueError(f"{folder} holds several data sets, so name one: {few(patterns, 10)}")
    return {
        split: Split(partial(_open_idx, folder, kind, pair))
        for kind, splits in kinds.items()
        for split, pair in splits.items()
    }


def _open_svhn(path: Path, left: Path | None = None) -> ArraySource:
    extras.require("scipy")
    from scipy.io import loadmat

    with naming(str(path)), open(path, "rb") as file:
        stored = loadmat(file, variable_names=("X", "y"))
        if not {"X", "y"} <= set(stored) or stored["X"].ndim != 4:
            raise ValueError("it lacks SVHN's arrays X and y")
    labels = stored["y"].ravel()
    images = np.ascontiguousarray(stored["X"].transpose(3, 0, 1, 2))
    source = ArraySource(images, np.where(labels == 10, 0, labels), str(path))
    source.names = [str(digit) for digit in range(10)]
    if left:
        passed_over(source).leave(f"{left} (not a split in use)", warn=False)
    return source


def in_folder(folder: Path, files: Collection[str]) -> dict[str, Split]:
    """The splits among a folder's files; none if they are of neither kind."""
    left = folder / _SVHN_EXTRA if _SVHN_EXTRA in files else None
    svhn = {
        split: Split(partial(_open_svhn, folder / name, left))
        for name, split in _SVHN.items()
        if name in files
    }
    if left and not svhn:
        return {WHOLE: Split(partial(_open_svhn, left))}
    if (mnist := _in_idx(folder, files)) and svhn:
        raise ValueError(f'{folder} holds several data sets, so name one: "{folder}/*.mat", "{folder}/*idx*"')
    return mnist or svhn


def in_files(paths: Collection[Path]) -> dict[str, Split]:
    """As `in_folder`, for files that were named. One of images brings its labels along."""
    folder, *others = {path.parent for path in paths}
    names = {path.name for path in paths}
    if others or not all(_IDX.fullmatch(name) or name in (*_SVHN, _SVHN_EXTRA) for name in names):
        return {}
    named = {found.group("kind", "split") for found in map(_IDX.fullmatch, names) if found}
    beside = filter(None, (_IDX.fullmatch(path.name) for path in folder.iterdir() if path.is_file()))
    return in_folder(folder, names | {found[0] for found in beside if found.group("kind", "split") in named})
