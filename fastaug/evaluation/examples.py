"""Keeping the first adversarial example that is found for each image."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from fastaug.common.files import replacing
from fastaug.common.ranks import from_all_ranks, from_first_rank
from fastaug.evaluation.network import Network, within_top
from fastaug.evaluation.samples import Chunk

_ARRAYS = ("images", "originals", "labels", "guesses", "indices", "attacks")
logger = logging.getLogger("fastaug")


class Examples:
    """Each is kept just as it was when the network got it wrong."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._found: dict[int, tuple[Any, ...]] = {}  # by the image's index, a row of each array

    @contextmanager
    def made_by(self, attack: str) -> Iterator[None]:
        self._network.witness = partial(self._note, attack)
        try:
            yield
        finally:
            self._network.witness = None

    def _note(self, attack: str, images: Tensor, logits: Tensor, batch: Chunk) -> None:
        wrong = ~within_top(logits, batch.labels)
        columns = images, batch.images, batch.labels, logits.argmax(1), batch.ids
        for image, original, label, guess, index in zip(
            *(each[wrong].numpy(force=True) for each in columns), strict=True
        ):
            if index not in self._found:
                self._found[int(index)] = image.copy(), original.copy(), label, guess, index, attack

    def save(self, path: Path, right_when_clean: np.ndarray) -> None:
        """Of the images at these indices. All ranks call it."""
        own = {index: self._found[index] for index in right_when_clean.tolist() if index in self._found}
        found = {index: row for each in from_all_ranks(own) for index, row in each.items()}

        def write() -> None:
            arrays: Any = {
                name: np.array([found[index][at] for index in sorted(found)])
                for at, name in enumerate(_ARRAYS)
            }
            with replacing(path) as partial_file, partial_file.open("wb") as file:
                np.savez(file, **arrays)
            logger.info(f"Saved {len(found):,} adversarial examples to {path}")

        from_first_rank(write)
