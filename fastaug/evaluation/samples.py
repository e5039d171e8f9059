"""Passes over the images. Each rank takes its share, and all ranks get the result for every image."""

import copy
import hashlib
import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastaug.augment import image_checks
from fastaug.augment.image_checks import unit_floats
from fastaug.common.progress import counting
from fastaug.common.ranks import from_all_ranks
from fastaug.kernels.draws import Draws, derive_seed
from fastaug.pipelines import Loader
from fastaug.pipelines.presets import has_held_out_split, open_data
from fastaug.pipelines.sources.base import Source

_EXAMPLES = 8


class Chunk(NamedTuple):
    images: Tensor  # fp32 in [0, 1]
    labels: Tensor
    ids: Tensor  # indices into the source

    def draws(self, *purpose: int | str) -> Draws:
        """Numbers that are the same for an image in any batch, on any rank and for any model."""
        return Draws(derive_seed(*purpose), self.ids)

    def rows(self, chosen: Tensor | slice) -> "Chunk":
        return Chunk(*(part[chosen] for part in self))


def open_held_out(data: Any, classes: Sequence[str] | None) -> tuple[Source, bool]:
    """The held-out split, or else all of the data, and whether it is held out. None is the synthetic set."""
    held_out = has_held_out_split(data)
    return open_data(data, "test" if held_out else None, classes), held_out


def batches(loader: Loader) -> Iterator[Chunk]:
    loader = copy.copy(loader)  # so that the caller's keeps its epoch
    loader.set_epoch(0)  # in which the ids are the indices
    for images, labels, draws in loader.with_draws():
        yield Chunk(unit_floats(images).float(), image_checks.class_ids(labels, len(images)), draws.ids)


def refilled(parts: Iterable[Chunk], size: int) -> Iterator[Chunk]:
    """The same rows in full batches."""
    waiting = None
    for part in parts:
        waiting = part if waiting is None else Chunk(*map(torch.cat, zip(waiting, part, strict=True)))
        while len(waiting.ids) >= size:
            yield waiting.rows(slice(size))
            waiting = waiting.rows(slice(size, None))
    if waiting is not None and len(waiting.ids):
        yield waiting


def collect(
    share: Iterable[Chunk], test: Callable[[Chunk], Tensor], advance: Callable[[], None] = lambda: None
) -> np.ndarray:
    """The row that `test` gives for each image on any rank, once each and in the order of their ids."""
    parts = []
    for batch in share:
        parts.append((batch.ids.numpy(force=True), test(batch).numpy(force=True)))
        advance()
    everyones = [part for parts in from_all_ranks(parts) for part in parts]
    if not everyones:
        return np.zeros(0, bool)
    ids, rows = map(np.concatenate, zip(*everyones, strict=True))
    return rows[np.unique(ids, return_index=True)[1]]


def _identities(batch: Chunk) -> Tensor:
    image_checks.unit_range(batch.images)
    pixels = batch.images.permute(0, 2, 3, 1).contiguous().numpy(force=True)
    checksums = torch.tensor([zlib.crc32(image) for image in pixels])
    return torch.stack([batch.ids.cpu(), batch.labels.cpu(), checksums], 1)


class Samples:
    """The images under test. A mask or a result has an entry for each, in the order of `ids`."""

    def __init__(self, loader: Loader) -> None:
        self.loader = loader
        first: list[np.ndarray] = []

        def read(batch: Chunk) -> Tensor:
            if not first:
                first.append(batch.images[:_EXAMPLES].numpy(force=True).copy())
            return _identities(batch)

        identities = self.collect("Reading", read)
        everyones = from_all_ranks((first, loader.skipped))
        skipped = {index: line for _, lines in everyones for index, line in lines.items()}
        self.skipped = [skipped[index] for index in sorted(skipped)]
        if skipped and not len(identities):
            raise ValueError(f"no image of {loader.source.name} can be read; the first: {self.skipped[0]}")
        if len(identities) + len(skipped) != loader.num_samples:
            raise ValueError(
                f"the loader gives {len(identities):,} of its {loader.num_samples:,} images; "
                "it must not have drop_last, nor ranks outside a process group"
            )
        # A few images, the same on all ranks.
        self.examples = torch.from_numpy(next(kept[0] for kept, _ in everyones if kept)).to(loader.device)
        self.ids, self.labels = identities[:, 0], identities[:, 1]
        self.digest = hashlib.blake2b(identities.tobytes(), digest_size=16).hexdigest()

    def __len__(self) -> int:
        return len(self.ids)

    def members(self) -> dict[str, np.ndarray]:
        """The places of each class's images, by the class's name."""
        names, order = dict(enumerate(self.loader.source.names or ())), self.labels.argsort(kind="stable")
        labels, starts = np.unique(self.labels[order], return_index=True)
        return {
            str(names.get(label, label)): places
            for label, places in zip(labels.tolist(), np.split(order, starts[1:]), strict=True)
        }

    def share(self, among: np.ndarray | None) -> Iterator[Chunk]:
        """This rank's part of all the images, or of those that the mask or sorted indices `among` choose."""
        if among is None:
            return batches(self.loader)
        ids = torch.from_numpy(self.ids[among]).to(self.loader.device)
        chosen = (batch.rows(torch.isin(batch.ids, ids)) for batch in batches(self.loader))
        return refilled(chosen, self.loader.batch_size)

    def collect(
        self, title: str, test: Callable[[Chunk], Tensor], among: np.ndarray | None = None
    ) -> np.ndarray:
        part = 1 if among is None else len(self.ids[among]) / len(self)
        with counting(title, math.ceil(len(self.loader) * part)) as advance:
            return collect(self.share(among), test, advance)

    def gather(self, among: np.ndarray) -> Chunk:
        """Some of the images, on every rank and on the CPU."""
        images = self.collect("Reading", lambda batch: batch.images, among)
        return Chunk(*map(torch.from_numpy, (images, self.labels[among], self.ids[among])))
