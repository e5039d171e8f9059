"""Counting passes through a network, which cost the same share of a job on any hardware."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn


@contextmanager
def counted_passes(model: nn.Module, pixels: int | None = None) -> Iterator[list[float]]:
    """A list to sum. A pass is one image going forward or backward, and with `pixels` counts by its area."""
    passes: list[float] = []

    def watch(module: nn.Module, images: tuple[Tensor], logits: Tensor) -> None:
        count = len(logits) * (images[0][0, 0].numel() / pixels if pixels else 1)
        passes.append(count)
        if logits.requires_grad:
            logits.register_hook(lambda gradient: passes.append(count))

    with model.register_forward_hook(watch):
        yield passes
