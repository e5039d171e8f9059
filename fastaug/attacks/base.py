"""What all attacks share: the checks, the ball, and borrowing the model."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from fastaug.attacks.ball import NORMS, Ball, checked_radius
from fastaug.attacks.target import Target
from fastaug.augment import image_checks
from fastaug.augment.seeding import Seeded
from fastaug.common import checks
from fastaug.common.precision import widened
from fastaug.kernels.draws import Draws
from fastaug.models.folding import folded

_SUM_SLACK = 0.02  # soft targets may have been rounded to 16 bits


def _ids_or_targets(labels: Any, count: int) -> Tensor:
    if not (isinstance(labels, Tensor) and labels.is_floating_point() and labels.ndim == 2):
        return image_checks.class_ids(labels, count)
    if len(labels) != count:
        raise ValueError(f"soft labels must have a row for each of {count} images, not {len(labels)}")
    targets = widened(labels.detach())
    return torch.cat([1 - targets, targets], 1) if targets.shape[1] == 1 else targets


def _check_labels(labels: Tensor | None, check_values: bool, classes: int) -> None:
    if labels is None:
        return
    if labels.ndim == 1:
        if check_values:
            image_checks.class_range(labels, classes)
    elif labels.shape[1] != classes:
        raise ValueError(f"the soft labels have {labels.shape[1]} classes, but the model has {classes}")
    elif check_values and not (labels.min() >= 0 and (labels.sum(1) - 1).abs().max() <= _SUM_SLACK):
        raise ValueError("soft labels must be probabilities, of which each row sums to 1")


class Attack(Seeded):
    """Looks within `eps` of each image, in `norm`, for one that fools a model. A subclass writes `search`.

    The model takes pixels in [0, 1]. It runs in eval mode, under any autocast that is active, and is left as
    it was. Labels are class ids (N,) or soft targets (N, classes). The result is at least fp32.
    """

    def __init__(self, eps: float = 0.031, norm: str = "linf", *, seed: int | None = None) -> None:
        super().__init__(seed)
        self.norm = checks.choice("norm", norm, NORMS)
        self.eps = checked_radius("eps", eps, norm)

    def search(self, model: Target, images: Tensor, labels: Tensor | None, draws: Draws) -> Tensor:
        """The adversarial images, which are then projected into the ball. Leave the arguments unchanged.

        Gradients are off here. `model(images)` gives logits, and `model.gradient(images, loss)` a gradient.
        """
        raise NotImplementedError(f"{type(self).__name__} must define search(model, images, labels, draws)")

    def bounds(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The least and the most that each pixel may become."""
        return Ball(images, self.eps, self.norm).bounds

    def project(self, points: Tensor, images: Tensor) -> Tensor:
        """`points`, brought within `eps` of `images` and into [0, 1]."""
        return Ball(images, self.eps, self.norm).project(points)

    def forward(
        self, model: nn.Module, images: Tensor, labels: Tensor | None = None, *, draws: Draws | None = None
    ) -> Tensor:
        images = image_checks.unit_floats(images)
        count, device, clean = len(images), images.device, widened(images)
        with self._checking(device) as check_values:
            if check_values:
                image_checks.unit_range(images)
            if labels is not None:
                labels = _ids_or_targets(labels, count).to(device)
            if count == 0:
                return clean.clone()
            draws = self._draws(draws, count, device).child(type(self).__name__)
            with torch.inference_mode(False), torch.no_grad(), folded(model) as network:
                # Autograd can keep nothing that was made in inference mode.
                clean = clean.clone() if clean.is_inference() else clean
                labels = labels.clone() if labels is not None and labels.is_inference() else labels
                target = Target(network, images.dtype, partial(_check_labels, labels, check_values))
                found = self.search(target, clean, labels, draws)
                if not isinstance(found, Tensor) or found.shape != clean.shape:
                    raise TypeError(
                        f"{type(self).__name__}.search must return images of shape {tuple(clean.shape)}"
                    )
                return self.project(found.to(clean.dtype), clean)

    def extra_repr(self) -> str:
        return f"eps={self.eps}, norm={self.norm!r}"
