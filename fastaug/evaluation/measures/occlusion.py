"""Hiding a block of half the height and width, at a uniform position wholly inside the image."""

import torch
from torch import Tensor

from fastaug.evaluation.samples import Chunk, Samples
from fastaug.pipelines.order import balanced_subset

_DONORS = 256


def _block(batch: Chunk, seed: int) -> Tensor:
    """An (N, 1, H, W) mask."""
    draws, inside = batch.draws(seed, "block").uniform(2), []
    for axis, side in enumerate(batch.images.shape[2:]):
        first = (draws[:, axis, None] * (side - side // 2 + 1)).long()
        offset = torch.arange(side, device=draws.device) - first
        inside.append((offset >= 0) & (offset < side // 2))
    return inside[0][:, None, :, None] & inside[1][:, None, None, :]


def blanked(batch: Chunk, seed: int) -> Tensor:
    return batch.images.masked_fill(_block(batch, seed), 0)


def choose_donors(samples: Samples) -> Chunk:
    """A class-balanced pool that all ranks hold, so that a donor does not depend on the batch."""
    return Chunk(
        *(part.to(samples.loader.device) for part in samples.gather(balanced_subset(samples.labels, _DONORS)))
    )


def covered(batch: Chunk, donors: Chunk, seed: int) -> Tensor:
    """The block shows the same part of a random donor of another class."""
    lots = batch.draws(seed, "donor").uniform(len(donors.ids))
    chosen = (lots * (batch.labels[:, None] != donors.labels)).argmax(1)
    return torch.where(_block(batch, seed), donors.images[chosen], batch.images)
