"""Projected gradient descent in an L-infinity ball."""

from collections.abc import Callable

import torch
from torch import Tensor

from fastaug.attacks.base import Attack
from fastaug.attacks.target import Target
from fastaug.common import checks
from fastaug.kernels.draws import Draws

_PAPER_EPS, _PAPER_STEP_SIZE, _PAPER_STEPS = 0.031, 0.007, 10
_KL_START_NOISE = 0.001
_CW_MARGIN = 50.0
# PGD uses only the sign of each image's gradient, so each may be scaled freely. Starting every backward
# pass at this size keeps fp16 from underflowing on a confident model, and leaves room below overflow.
_GRADIENT_SCALE = 32.0


def default_step_size(eps: float, steps: int) -> float:
    """The paper's step, scaled so that all the steps together cross the ball, with an eighth to spare."""
    return min(_PAPER_STEP_SIZE * (eps / _PAPER_EPS) * (_PAPER_STEPS / steps), 2 * eps, 1.0)


# Each objective's gradient with respect to the logits, up to a positive factor per image.
# `own` marks the class to move away from, and the rows sum to 0.


def _ce_direction(logits: Tensor, own: Tensor) -> Tensor:
    """softmax - one-hot, divided by the other classes' probability, which may underflow."""
    return logits.masked_fill(own, -torch.inf).softmax(1).masked_fill(own, -1)


def _cw_direction(logits: Tensor, targets: Tensor) -> Tensor:
    """Each class's margin over its best rival counts with that class's weight in `targets`."""
    first_logit, first = logits.max(1, keepdim=True)
    is_first = _marked(first[:, 0], logits)
    second_logit, second = logits.masked_fill(is_first, -torch.inf).max(1, keepdim=True)
    weights = targets * (logits - torch.where(is_first, second_logit, first_logit) + _CW_MARGIN > 0)
    weights = weights.to(logits.dtype)
    return (-weights).scatter_add_(1, torch.where(is_first, second, first), weights)


def _kl_direction(logits: Tensor, own: Tensor, clean_probabilities: Tensor) -> Tensor:
    # The top class's entry is a difference of two numbers near 1, so it is taken from the others.
    others = (logits.softmax(1) - clean_probabilities).masked_fill(own, 0)
    difference = torch.where(own, -others.sum(1, keepdim=True), others)
    largest = difference.abs().amax(1, keepdim=True)
    # Where rounding has hidden the random start there is no gradient: leave the prediction instead.
    return torch.where(largest > 0, difference / largest, _ce_direction(logits, own))


def _marked(labels: Tensor, logits: Tensor) -> Tensor:
    return labels[:, None] == torch.arange(logits.shape[1], device=labels.device)


def _direction(loss: str, labels: Tensor) -> Callable[[Tensor], Tensor]:
    """From class ids or soft targets. Cross-entropy with soft targets has the gradient of KL from them."""
    own = None

    def direction(logits: Tensor) -> Tensor:
        nonlocal own
        if own is None:
            own = _marked(labels if labels.ndim == 1 else labels.argmax(1), logits)
        if loss == "cw":
            return _cw_direction(logits, own if labels.ndim == 1 else labels) * _GRADIENT_SCALE
        found = _ce_direction(logits, own) if labels.ndim == 1 else _kl_direction(logits, own, labels)
        return found * _GRADIENT_SCALE

    return direction


class PGD(Attack):
    """Find the worst image within `eps` of each pixel, for a model that takes pixels in [0, 1].

    `loss` is "ce" or "cw", which attack the labels, or "kl", which leaves the clean prediction as in TRADES.
    By default it is "ce" when labels are given, and "kl" otherwise. `step_size` follows `eps` and `steps`.
    """

    def __init__(
        self,
        eps: float = 0.031,
        step_size: float | None = None,
        steps: int = 10,
        loss: str | None = None,
        *,
        random_start: bool = True,
        seed: int | None = None,
    ) -> None:
        super().__init__(eps, "linf", seed=seed)
        self._step_size = None if step_size is None else checks.pixel_distance("step_size", step_size)
        self.steps = checks.integer("steps", steps)
        self.loss = None if loss is None else checks.choice("loss", loss, ("kl", "ce", "cw"))
        self.random_start = random_start

    @property
    def step_size(self) -> float:
        """Unless it was given, it follows a schedule that changes `eps` or `steps`."""
        return default_step_size(self.eps, self.steps) if self._step_size is None else self._step_size

    @step_size.setter
    def step_size(self, value: float) -> None:
        self._step_size = checks.pixel_distance("step_size", value)

    def _start(self, clean: Tensor, draws: Draws, loss: str) -> Tensor:
        count, channels, height, width = clean.shape
        draw = draws.normal if loss == "kl" else draws.uniform
        noise = draw(height * width * channels).view(count, height, width, channels).permute(0, 3, 1, 2)
        if loss == "kl":
            return clean.add(noise, alpha=_KL_START_NOISE)
        return clean.add(2 * noise - 1, alpha=self.eps).clamp_(0, 1)

    def search(self, model: Target, images: Tensor, labels: Tensor | None, draws: Draws) -> Tensor:
        loss = self.loss or ("kl" if labels is None else "ce")
        if loss == "kl":
            labels = model(images).softmax(1)
            # With two classes KL rises both ways, and the start would pick one by chance. It rises more
            # toward the other class. A two-logit model that asks for "kl" gets TRADES' published loop.
            if labels.shape[1] == 2 and (self.loss is None or model.has_one_logit):
                labels = labels.argmax(1)
        elif labels is None:
            raise TypeError(f'the loss {loss!r} needs labels; without them, use loss="kl"')
        direction, step_size = _direction(loss, labels), self.step_size
        lower, upper = self.bounds(images)
        adversarial = self._start(images, draws, loss) if self.random_start else images
        for _ in range(self.steps):
            gradient = model.pull_back(adversarial, direction)
            adversarial = adversarial.add(gradient.sign(), alpha=step_size).clamp_(lower, upper)
        return adversarial

    def extra_repr(self) -> str:
        return f"eps={self.eps}, step_size={self.step_size}, steps={self.steps}, loss={self.loss!r}"
