"""Corruption sets in their published layouts: CIFAR-C's arrays and Tiny-ImageNet-C's folders."""

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.lib.format import open_memmap

from fastaug.common.ranks import own_share
from fastaug.evaluation.network import Network, pass_table
from fastaug.evaluation.results import CORRUPTIONS, SEVERITIES
from fastaug.evaluation.samples import batches, collect
from fastaug.pipelines import Loader, open_source
from fastaug.pipelines.decode.picture import naming
from fastaug.pipelines.presets import Preprocessing, evaluation_loader
from fastaug.pipelines.sources.arrays import ArraySource
from fastaug.pipelines.sources.base import Source
from fastaug.pipelines.sources.folders import subfolders
from fastaug.pipelines.sources.labels import class_ids, few

_LABELS = "labels.npy"
# CIFAR-C has only ids, and a run may have numbered the classes in another order.
_CIFAR_CLASSES = {
    10: "airplane automobile bird cat deer dog frog horse ship truck",
    100: """apple aquarium_fish baby bear beaver bed bee beetle bicycle bottle bowl boy bridge bus butterfly
    camel can castle caterpillar cattle chair chimpanzee clock cloud cockroach couch crab crocodile cup
    dinosaur dolphin elephant flatfish forest fox girl hamster house kangaroo keyboard lamp lawn_mower leopard
    lion lizard lobster man maple_tree motorcycle mountain mouse mushroom oak_tree orange orchid otter
    palm_tree pear pickup_truck pine_tree plain plate poppy porcupine possum rabbit raccoon ray road rocket
    rose sea seal shark shrew skunk skyscraper snail snake spider squirrel streetcar sunflower sweet_pepper
    table tank telephone television tiger tractor train trout tulip turtle wardrobe whale willow_tree wolf
    woman worm""",
}
logger = logging.getLogger("fastaug")


def _types_in(folder: Path) -> tuple[str, ...]:
    pattern = "{}.npy" if (folder / _LABELS).is_file() else "{}"
    return tuple(name for name in CORRUPTIONS if (folder / pattern.format(name)).exists())


def _find(path: Path) -> Path:
    if not path.exists():
        raise FileNotFoundError(f'{path} does not exist; corruptions must be a folder or "generated"')
    if not path.is_dir():
        raise ValueError(f"{path} is not a folder; if it is an archive of corruptions, unpack it first")
    found = [path] if _types_in(path) else [folder for folder in subfolders(path) if _types_in(folder)]
    if len(found) > 1:
        raise ValueError(f"{path} holds several sets of corruptions, so name one: {few(found)}")
    if not found:
        raise ValueError(
            f"found no corruptions in {path}; expected {_LABELS} beside arrays such as fog.npy, "
            "or folders such as fog/1/CLASS"
        )
    return found[0]


def _renumbering(count: int, classes: Sequence[str], where: Path) -> np.ndarray:
    """The model's id for each of the set's."""
    if count != len(classes):
        raise ValueError(f"{where} has {count} classes, but the model's data has {len(classes)}")
    ids = {re.sub(r"[\s-]", "_", name.lower()): label for label, name in enumerate(classes)}
    if all(name.isdecimal() for name in ids):  # folders named 0, 1, 10, 11, ... sort as text
        return np.argsort([int(name) for name in classes])
    names = _CIFAR_CLASSES.get(count, "").split()
    missing = [name for name in names if name not in ids]
    if missing == names:
        logger.warning("The classes are not CIFAR's, so the ids in %s are taken as the model's own", where)
        return np.arange(count)
    if missing:
        raise ValueError(f"{where} has CIFAR's classes, but the model's data has none called {few(missing)}")
    return np.array([ids[name] for name in names])


def _mapped(path: Path) -> np.ndarray:
    with naming(str(path)):
        return open_memmap(path, mode="r")


class PublishedSet:
    """All that can be checked quickly is checked on opening, before any costly work."""

    def __init__(
        self, path: str | os.PathLike[str], clean: Loader, size: int | Preprocessing | None, limit: int | None
    ) -> None:
        self._folder = folder = _find(Path(os.path.abspath(Path(path).expanduser())))
        self.source, self.path, self.types = folder.name, str(folder), _types_in(folder)
        self._clean, self._size, self._limit = clean, size, limit
        self._labels = None
        if (folder / _LABELS).is_file():
            labels, _ = class_ids(_mapped(folder / _LABELS), str(folder / _LABELS))
            self._labels = _renumbering(labels.max(initial=0) + 1, clean.classes, folder / _LABELS)[labels]
        for name in self.types:
            for severity in SEVERITIES:
                if self._labels is not None:
                    self._source(name, severity)
                elif not (folder / name / str(severity)).is_dir():
                    raise FileNotFoundError(f"{folder / name} has no folder for severity {severity}")
        self.images = self._loader(self.types[0], SEVERITIES[0]).num_samples

    def _source(self, name: str, severity: int) -> Source:
        if self._labels is None:
            return open_source(self._folder / name / str(severity), classes=self._clean.classes)
        path = self._folder / f"{name}.npy"
        images = _mapped(path)
        count, left_over = divmod(len(self._labels), len(SEVERITIES))
        if images.shape[:1] != self._labels.shape or left_over:
            raise ValueError(
                f"{path} has shape {images.shape} and {_LABELS} has {len(self._labels)} entries, "
                f"but both must hold the same images at {len(SEVERITIES)} severities"
            )
        rows = slice((severity - 1) * count, severity * count)
        return ArraySource(images[rows], self._labels[rows], str(path))

    def _loader(self, name: str, severity: int) -> Loader:
        source, clean = self._source(name, severity), self._clean
        already_framed = tuple(source.picture(0).size) == clean.image_shape[1:]
        loader = evaluation_loader(
            source,
            size=None if already_framed else self._size,
            batch_size=clean.batch_size,
            limit=self._limit,
            device=clean.device,
            pipeline="stream",
            skip_unreadable=clean.skip_unreadable,
            **own_share(),
        )
        if loader.image_shape != clean.image_shape:
            raise ValueError(
                f"the images of {source.name} have shape {loader.image_shape}, "
                f"but the clean ones {clean.image_shape}"
            )
        return loader

    def accuracies(self, name: str, networks: Sequence[Network]) -> np.ndarray:
        tables = (
            collect(batches(self._loader(name, severity)), lambda b: pass_table(networks, b.images, b))
            for severity in SEVERITIES
        )
        return np.mean([table.mean(0) for table in tables], axis=0)
