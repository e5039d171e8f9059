"""Losses on logits: at least fp32 whatever the logits' dtype, and averaged over the batch."""

import math

import torch
from torch import Tensor


def widened(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


def soft_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy against rows of class probabilities."""
    if logits.shape != targets.shape:
        raise ValueError(
            f"the logits have shape {tuple(logits.shape)} but the targets {tuple(targets.shape)}; "
            "num_classes must be the model's number of outputs"
        )
    return -(targets * widened(logits).log_softmax(1)).sum(1).mean()


def js_divergence(logits: Tensor, other_logits: Tensor) -> Tensor:
    """(KL(p || m) + KL(q || m)) / 2, where m is the mean of the two predictions. Both get gradients."""
    log_p, log_q = widened(logits).log_softmax(1), widened(other_logits).log_softmax(1)
    log_m = torch.logaddexp(log_p, log_q) - math.log(2)
    return (log_p.exp() * (log_p - log_m) + log_q.exp() * (log_q - log_m)).sum(1).mean() / 2
