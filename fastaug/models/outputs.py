"""Reading logits from whatever a model returns."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from fastaug.common.precision import widened

_SMALLEST_PROBABILITY = 1e-30  # the gradient of its logarithm is still far from overflow
NO_GRADIENT = (
    "the model's output has no gradient with respect to its input, so no attack can run; the usual causes "
    "are no_grad or detach inside it, quantisation, and torch.jit.optimize_for_inference"
)
SATURATED = (
    "the model returns probabilities, or their logarithms, that have rounded to 0 and 1, which hides their "
    "gradient from any attack; make it return the logits, from before its last softmax or sigmoid"
)
_SUM_ROUNDING = 1e-5
_WEIGHTED_LAYERS = ("Addmm", "Mm", "Bmm", "Mv", "Addmv", "Convolution", "Linear")
_SQUASHING_LAYERS = ("Sigmoid", "Softmax", "Hardsigmoid", "Exp", "Reciprocal")


def scores_of(output: Any) -> Tensor:
    """The one tensor of `output` that scores the classes, as (N, columns) and in its own dtype."""
    while not isinstance(output, Tensor):
        named = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", None)
        if named is not None:
            output = named
        elif isinstance(output, tuple | list) and len(output) == 1:
            (output,) = output
        else:
            raise ValueError(
                f"the model must return logits of shape (N, classes), not {_described(output)}; "
                "wrap it in a module that returns the logits alone"
            )
    if output.ndim == 0 or any(side != 1 for side in output.shape[2:]) or output.shape[1:2] == (0,):
        raise ValueError(f"the model must return logits of shape (N, classes), not {tuple(output.shape)}")
    if not output.is_floating_point():
        raise ValueError(f"the model must return logits, which are floats, not dtype {output.dtype}")
    return output[:, None] if output.ndim == 1 else output.flatten(1)


def _described(output: Any) -> str:
    if isinstance(output, Mapping):
        return f"a {type(output).__name__} with no 'logits' among {', '.join(map(repr, output))}"
    if isinstance(output, tuple | list):
        return f"a {type(output).__name__} of {len(output)} values, any of which might be the logits"
    return f"a {type(output).__name__}"


def logits_of(output: Any) -> Tensor:
    """(N, classes) and at least fp32. A single logit is that of class 1, beside 0 for class 0."""
    logits = widened(scores_of(output))
    return torch.cat([torch.zeros_like(logits), logits], 1) if logits.shape[1] == 1 else logits


def _fixed_batch_size(model: nn.Module) -> int | None:
    """torch.export fixes it, unless it is told otherwise."""
    if not isinstance(model, torch.fx.GraphModule):
        return None
    inputs = [node.meta.get("val") for node in model.graph.find_nodes(op="placeholder")]
    size = inputs[0].shape[0] if inputs and isinstance(inputs[0], Tensor) else None
    return size if isinstance(size, int) else None


def scores_for(model: nn.Module, images: Tensor) -> Tensor:
    """`scores_of` the model's output for a batch of any size."""
    count, size = len(images), _fixed_batch_size(model)
    if size is not None and size != count:
        padded = images[torch.arange(count + -count % size, device=images.device) % count]
        return torch.cat([scores_of(model(part)) for part in padded.split(size)])[:count]
    output = model(images)
    if count == 1 and isinstance(output, Tensor) and output.ndim < 2:
        output = output.reshape(1, -1)  # the model ends in squeeze()
    scores = scores_of(output)
    if len(scores) != count:
        raise ValueError(
            f"the model must return logits of shape ({count}, classes), not {tuple(scores.shape)}"
        )
    return scores


def _last_operations(scores: Tensor) -> set[str]:
    """The names of the operations that autograd recorded after the model's last weighted layers."""
    seen: set[Any] = set()
    waiting: list[Any] = [scores.grad_fn]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen and not node.name().startswith(_WEIGHTED_LAYERS):
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return {node.name() for node in seen}


def _distance_from_one(scores: Tensor) -> float:
    """How far the sum of a row is from 1, at most. A single column leaves the rest to class 0."""
    return 0 if scores.shape[1] == 1 else (widened(scores.detach()).sum(1) - 1).abs().max().item()


def may_be_probabilities(scores: Tensor) -> bool:
    """By the values of `scores_of` alone, even if they were rounded to 16 bits. This waits for the device."""
    low, high = scores.detach().aminmax()
    return bool(low >= 0 and high <= 1) and _distance_from_one(scores) <= torch.finfo(torch.bfloat16).eps


def are_probabilities(scores: Tensor) -> bool:
    """Logits may look so by chance. So the rows must sum to 1 closely, or autograd have seen a squashing."""
    if not may_be_probabilities(scores):
        return False
    if scores.shape[1] > 1 and _distance_from_one(scores) <= _SUM_ROUNDING:
        return True
    return any(name.startswith(_SQUASHING_LAYERS) for name in _last_operations(scores))


def log_probabilities(probabilities: Tensor) -> Tensor:
    """Logits with the same softmax. A single column is the probability of class 1."""
    probabilities = widened(probabilities)
    if probabilities.shape[1] == 1:
        probabilities = torch.cat([1 - probabilities, probabilities], 1)
    return probabilities.clamp_min(_SMALLEST_PROBABILITY).log()


def saturated(probabilities: Tensor) -> Tensor:
    """For each row, whether all but its top class have rounded to nothing."""
    runner_up = log_probabilities(probabilities.detach()).topk(2).values[:, 1].exp()
    return runner_up <= 2 * max(_SMALLEST_PROBABILITY, torch.finfo(probabilities.dtype).tiny)
