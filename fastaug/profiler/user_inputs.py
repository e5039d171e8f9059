"""A user's own model and loader."""

import copy
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from itertools import count
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fastaug.augment.image_checks import unit_floats
from fastaug.kernels.draws import Draws
from fastaug.methods.base import Batch
from fastaug.models.eval_mode import frozen
from fastaug.models.outputs import logits_of
from fastaug.models.parallel import without_ddp


def copied(model: nn.Module) -> nn.Module:
    """Only copies are moved and trained."""
    try:
        return copy.deepcopy(without_ddp(model))
    except (RuntimeError, TypeError) as error:
        raise TypeError(
            f"the model cannot be copied, so give it as package.module:function: {error}"
        ) from error


def logit_count(model: nn.Module, image_shape: Sequence[int], device: torch.device) -> int:
    """0 for a model that gives no logits, which building its step will explain."""
    with suppress(RuntimeError, ValueError), torch.no_grad(), frozen(copied(model).to(device)) as network:
        return logits_of(network(torch.zeros(2, *image_shape, device=device))).shape[1]
    return 0


def _images_in(batch: Any) -> Tensor | None:
    if isinstance(batch, Tensor | np.ndarray):
        return torch.as_tensor(batch) if batch.ndim == 4 and len(batch) else None
    if isinstance(batch, Mapping | list | tuple):
        for part in batch.values() if isinstance(batch, Mapping) else batch:
            if (images := _images_in(part)) is not None:
                return images
    return None


def _unlabelled(images: Tensor, ids: Tensor) -> Batch:
    return Batch({"images": images}, torch.zeros_like(ids), Draws(0, ids))


class OwnLoader:
    """Any iterable of batches. Only their images are used, since labels do not change what a step costs."""

    def __init__(self, loader: Iterable[Any], device: torch.device) -> None:
        if isinstance(loader, str | bytes) or not isinstance(loader, Iterable):
            raise TypeError(f"loader must be an iterable of batches, not a {type(loader).__name__}")
        self._loader, self._device, self._numbers = loader, device, count()
        self.length: int | None = None
        with suppress(TypeError):  # a DataLoader has __len__ even if its Dataset has none
            self.length = len(loader)  # type: ignore[arg-type]
        start = perf_counter()
        with closing(self.epoch()) as batches:
            if (first := next(batches, None)) is None:
                raise ValueError("the loader gives no batches")
        self.first, self.start_up = first.images, perf_counter() - start

    def epoch(self) -> Generator[Batch]:
        """On the device, as a pipeline's batches are."""
        for batch in self._loader:
            if (images := _images_in(batch)) is None:
                raise TypeError(
                    "each batch of the loader must hold images of shape (N, C, H, W), "
                    f"but it gave a {type(batch).__name__} without any"
                )
            start = next(self._numbers) * len(images)
            ids = torch.arange(start, start + len(images), device=self._device)
            yield _unlabelled(images.to(self._device, non_blocking=True), ids)

    def for_step(self, most: int) -> Generator[Batch]:
        """As floats, in pieces of up to `most` images. BN may refuse a last piece of one."""
        with closing(self.epoch()) as batches:
            for batch in batches:
                for images, ids in zip(batch.images.split(most), batch.draws.ids.split(most), strict=True):
                    if len(ids) >= min(most, len(self.first), 2):
                        floats = unit_floats(images).float()
                        yield _unlabelled(floats.contiguous(memory_format=torch.channels_last), ids)
