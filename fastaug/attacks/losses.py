"""What attacks raise, as functions of the logits, and the gradients of that."""

from collections.abc import Callable

import torch
from torch import Tensor

from fastaug.attacks.target import Target

_CW_MARGIN = 50.0
# Attacks use only the direction of each image's gradient, so each may be scaled freely. Starting every
# backward pass at this size keeps fp16 from underflowing on a confident model, with room below overflow.
_GRADIENT_SCALE = 32.0

# Each objective's gradient with respect to the logits, up to a positive factor per image.
# `own` marks the class to move away from, and the rows sum to 0.


def _ce_direction(logits: Tensor, own: Tensor) -> Tensor:
    """softmax - one-hot, divided by the other classes' probability, which may underflow."""
    return logits.masked_fill(own, -torch.inf).softmax(1).masked_fill(own, -1)


def _cw_direction(logits: Tensor, targets: Tensor) -> Tensor:
    """Each class's margin over its best rival counts with that class's weight in `targets`."""
    first_logit, first = logits.max(1, keepdim=True)
    is_first = marked(first[:, 0], logits)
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


def marked(labels: Tensor, logits: Tensor) -> Tensor:
    return labels[:, None] == torch.arange(logits.shape[1], device=labels.device)


def loss_direction(loss: str, labels: Tensor) -> Callable[[Tensor], Tensor]:
    """From class ids or soft targets. Cross-entropy with soft targets has the gradient of KL from them."""
    own = None

    def direction(logits: Tensor) -> Tensor:
        nonlocal own
        if own is None:
            own = marked(labels if labels.ndim == 1 else labels.argmax(1), logits)
        if loss == "cw":
            return _cw_direction(logits, own if labels.ndim == 1 else labels) * _GRADIENT_SCALE
        found = _ce_direction(logits, own) if labels.ndim == 1 else _kl_direction(logits, own, labels)
        return found * _GRADIENT_SCALE

    return direction


def rescaled(direction: Tensor) -> Tensor:
    largest = direction.abs().amax(1, keepdim=True)
    return direction / largest.clamp_min(torch.finfo(direction.dtype).tiny) * _GRADIENT_SCALE


def lead(logits: Tensor, labels: Tensor) -> Tensor:
    """How far the best other class is ahead of the label. Above 0, the model is wrong."""
    return logits.masked_fill(marked(labels, logits), -torch.inf).amax(1) - logit_of(labels, logits)


def logit_of(classes: Tensor, logits: Tensor) -> Tensor:
    return logits.gather(1, classes[:, None])[:, 0]


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """For class ids, the log-odds against the label: they rise with cross-entropy, but never round to 0."""
    if labels.ndim == 2:
        return -(labels * logits.log_softmax(1)).where(labels > 0, 0).sum(1)
    return logits.masked_fill(marked(labels, logits), -torch.inf).logsumexp(1) - logit_of(labels, logits)


def logit_ratio(logits: Tensor, labels: Tensor) -> Tensor:
    """Croce and Hein's DLR, which scaling the logits does not change. Two classes have only their lead."""
    if logits.shape[1] == 2:
        return lead(logits, labels)
    top = logits.topk(3).values
    return lead(logits, labels) / (top[:, 0] - top[:, 2] + 1e-12)


def aim(loss: str | None, model: Target, images: Tensor, labels: Tensor | None) -> tuple[str, Tensor]:
    """The loss that None stands for, and the class ids or soft targets that it moves away from."""
    chosen = loss or ("kl" if labels is None else "ce")
    if chosen == "kl":
        labels = model(images).softmax(1)
        # With two classes KL rises both ways, and the start would pick one by chance. It rises more
        # toward the other class. A two-logit model that asks for "kl" gets TRADES' published loop.
        if labels.shape[1] == 2 and (loss is None or model.has_one_logit):
            labels = labels.argmax(1)
    elif labels is None:
        raise TypeError(f'the loss {chosen!r} needs labels; without them, use loss="kl"')
    return chosen, labels
