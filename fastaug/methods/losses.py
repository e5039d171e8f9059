"""Losses on logits: at least fp32 whatever the logits' dtype, and averaged over the batch."""

import math

import torch
from torch import Tensor, nn

from fastaug.common.precision import widened


def cross_entropy(logits: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
    """Against class ids or soft labels, of whose weight the share `smoothing` is spread over all classes."""
    if labels.ndim == 1:
        return nn.functional.cross_entropy(widened(logits), labels, label_smoothing=smoothing)
    smoothed = labels * (1 - smoothing) + smoothing / labels.shape[1] if smoothing else labels
    return soft_cross_entropy(logits, smoothed)


def soft_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy against rows of class probabilities."""
    if logits.shape != targets.shape:
        raise ValueError(
            f"the logits have shape {tuple(logits.shape)} but the targets {tuple(targets.shape)}; "
            "num_classes must be the model's number of outputs"
        )
    return -(targets * widened(logits).log_softmax(1)).sum(1).mean()


def _mean_kl(log_p: Tensor, log_q: Tensor) -> Tensor:
    return (log_p.exp() * (log_p - log_q)).sum(-1).mean()


def kl_divergence(logits: Tensor, other_logits: Tensor) -> Tensor:
    """KL(p || q). Both predictions get gradients."""
    return _mean_kl(widened(logits).log_softmax(1), widened(other_logits).log_softmax(1))


def js_divergence(logits: Tensor, *other_logits: Tensor) -> Tensor:
    """The Jensen-Shannon divergence of two or more batches of logits, averaged over the batch.

    It is the mean KL divergence of each prediction from their average. All of them get gradients.
    """
    log_p = widened(torch.stack([logits, *other_logits])).log_softmax(2)
    return _mean_kl(log_p, log_p.logsumexp(0) - math.log(len(log_p)))
