"""Projected gradient descent in an L-infinity ball."""

import torch
from torch import Tensor, nn

from fastaug.augment import image_checks
from fastaug.augment.image_checks import unit_floats
from fastaug.augment.seeding import Seeded
from fastaug.common import checks
from fastaug.common.precision import widened
from fastaug.kernels.draws import Draws
from fastaug.models.folding import folded

_KL_START_NOISE = 0.001
_CW_MARGIN = 50.0
# PGD uses only the sign of each image's gradient, so each may be scaled freely. Starting every backward
# pass at this size keeps fp16 from underflowing on a confident model, and leaves room below overflow.
_GRADIENT_SCALE = 32.0


def checked_logits(model: nn.Module, images: Tensor) -> Tensor:
    logits = model(images)
    if not isinstance(logits, Tensor) or logits.ndim != 2:
        found = f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else type(logits).__name__
        raise ValueError(f"the model must return logits of shape (N, classes), not {found}")
    return widened(logits)


# Each objective's gradient with respect to the logits, up to a positive factor per image.
# `own` marks the class to move away from, and the rows sum to 0.


def _ce_direction(logits: Tensor, own: Tensor) -> Tensor:
    """softmax - one-hot, divided by the other classes' probability, which may underflow."""
    return logits.masked_fill(own, -torch.inf).softmax(1).masked_fill(own, -1)


def _cw_direction(logits: Tensor, own: Tensor) -> Tensor:
    rival_logit, rival = logits.masked_fill(own, -torch.inf).max(1, keepdim=True)
    active = (logits * own).sum(1, keepdim=True) - rival_logit + _CW_MARGIN > 0
    return torch.zeros_like(logits).scatter_(1, rival, 1.0).masked_fill(own, -1) * active


def _kl_direction(logits: Tensor, own: Tensor, clean_probabilities: Tensor) -> Tensor:
    # The top class's entry is a difference of two numbers near 1, so it is taken from the others.
    others = (logits.softmax(1) - clean_probabilities).masked_fill(own, 0)
    difference = torch.where(own, -others.sum(1, keepdim=True), others)
    largest = difference.abs().amax(1, keepdim=True)
    # Where rounding has hidden the random start there is no gradient: leave the prediction instead.
    return torch.where(largest > 0, difference / largest, _ce_direction(logits, own))


class PGD(Seeded):
    """Find the worst image within `eps` of each pixel, for a model that takes pixels in [0, 1].

    `loss` is "kl" (from the clean prediction, as in TRADES; needs no labels), "ce" or "cw". The model runs
    in eval mode, under any autocast that is active, and is left as it was. The result is at least fp32.
    """

    def __init__(
        self,
        eps: float = 0.031,
        step_size: float = 0.007,
        steps: int = 10,
        loss: str = "kl",
        *,
        random_start: bool = True,
        seed: int | None = None,
    ) -> None:
        super().__init__(seed)
        self.eps = checks.pixel_distance("eps", eps)
        self.step_size = checks.pixel_distance("step_size", step_size)
        self.steps = checks.integer("steps", steps)
        self.loss = checks.choice("loss", loss, ("kl", "ce", "cw"))
        self.random_start = random_start

    def forward(
        self, model: nn.Module, images: Tensor, labels: Tensor | None = None, *, draws: Draws | None = None
    ) -> Tensor:
        images = unit_floats(images)
        with self._checking(images.device) as check_values:
            if check_values:
                image_checks.unit_range(images)
            if self.loss != "kl":
                labels = image_checks.class_ids(labels, images.shape[0]).to(images.device)
            if images.shape[0] == 0:
                return widened(images).clone()
            draws = self._draws(draws, images.shape[0], images.device).child("PGD")
            with torch.inference_mode(False), torch.no_grad(), folded(model) as network:
                return self._search(network, images, labels, draws, check_values)

    def _start(self, clean: Tensor, draws: Draws) -> Tensor:
        count, channels, height, width = clean.shape
        draw = draws.normal if self.loss == "kl" else draws.uniform
        noise = draw(height * width * channels).view(count, height, width, channels).permute(0, 3, 1, 2)
        if self.loss == "kl":
            return clean.add(noise, alpha=_KL_START_NOISE)
        return clean.add(2 * noise - 1, alpha=self.eps).clamp_(0, 1)

    def _search(
        self, model: nn.Module, images: Tensor, labels: Tensor | None, draws: Draws, check_labels: bool
    ) -> Tensor:
        clean = widened(images)
        lower, upper = (clean - self.eps).clamp_(0, 1), (clean + self.eps).clamp_(0, 1)
        if self.loss == "kl":
            clean_probabilities = checked_logits(model, images.clone()).softmax(1)
            labels = clean_probabilities.argmax(1)
        assert labels is not None
        adversarial = self._start(clean, draws) if self.random_start else clean.clone()

        for step in range(self.steps):
            with torch.enable_grad():
                # A copy, so that a model may work on its input in place.
                output = checked_logits(model, adversarial.requires_grad_().to(images.dtype, copy=True))
            logits = output.detach()
            if step == 0:
                if check_labels:
                    image_checks.class_range(labels, logits.shape[1])
                own = labels[:, None] == torch.arange(logits.shape[1], device=labels.device)
            if self.loss == "kl":
                direction = _kl_direction(logits, own, clean_probabilities)
            else:
                direction = (_ce_direction if self.loss == "ce" else _cw_direction)(logits, own)
            (gradient,) = torch.autograd.grad(output, adversarial, direction * _GRADIENT_SCALE)
            adversarial = adversarial.add(gradient.sign(), alpha=self.step_size).clamp_(lower, upper)
        return adversarial

    def extra_repr(self) -> str:
        return f"eps={self.eps}, step_size={self.step_size}, steps={self.steps}, loss={self.loss!r}"
