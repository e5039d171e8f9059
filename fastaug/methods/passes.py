"""Passing several views through a model. BN makes the two ways differ."""

from typing import Any

import torch
from torch import Tensor, nn

from fastaug.models.outputs import logits_of
from fastaug.models.parallel import without_ddp


def together(model: nn.Module, *views: Tensor) -> tuple[Tensor, ...]:
    """The logits of each view, from one pass and so with one set of BN statistics."""
    return logits_of(model(torch.cat(views))).split([len(view) for view in views])


def apart(model: nn.Module, first: Tensor, second: Tensor, **options: Any) -> tuple[Any, Any]:
    """The model's outputs for two views, each with its own BN statistics.

    Only the first goes through DistributedDataParallel, whose next pass would overwrite buffers that the
    first one's backward needs. Its hooks still see the gradients of both.
    """
    return model(first, **options), without_ddp(model)(second, **options)
