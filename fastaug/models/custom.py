"""Users' own models, named by import path."""

import os
import pkgutil
import sys
from typing import Any

import torch
from torch import Tensor, nn

from fastaug.models.eval_mode import frozen
from fastaug.models.outputs import are_probabilities, logits_of, scores_of


def imported(path: str, kind: str) -> Any:
    """What `package.module:name` names. The working directory is searched last."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise ImportError(
            f"cannot import the {kind} {path!r}, as package.module:function: {error}"
        ) from error


def import_model(path: str, num_classes: int) -> nn.Module:
    model = imported(path, "model")(num_classes=num_classes)
    if not isinstance(model, nn.Module):
        raise TypeError(f"{path} must return a torch.nn.Module, not {type(model).__name__}")
    return model


def _contiguous(model: nn.Module, arguments: tuple[Tensor]) -> tuple[Tensor]:
    return (arguments[0].contiguous(),)


def _try_out(model: nn.Module, images: Tensor, num_classes: int) -> None:
    with frozen(model):
        scores = scores_of(model(images))
    if are_probabilities(scores):
        raise ValueError("the model returns probabilities, but training needs the logits before its softmax")
    found, wanted = tuple(logits_of(scores).shape), (len(images), num_classes)
    if found != wanted:
        raise ValueError(f"the model must return logits of shape {wanted}, not {found}")


def choose_layout(model: nn.Module, images: Tensor, num_classes: int) -> None:
    """Make the model channels-last, unless it cannot run so (as one that calls `view` cannot)."""
    try:
        _try_out(model.to(memory_format=torch.channels_last), images, num_classes)
    except RuntimeError:
        model.to(memory_format=torch.contiguous_format)
        model.register_forward_pre_hook(_contiguous)
        try:
            _try_out(model, images, num_classes)
        except RuntimeError as error:
            raise ValueError(f"the model fails on images of shape {tuple(images.shape)}: {error}") from error
