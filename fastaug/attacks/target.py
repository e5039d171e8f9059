"""A model as an attack sees it: logits and their gradients, whatever the model returns."""

import random
from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from fastaug.augment.seeding import can_wait_for
from fastaug.models import outputs

RANDOM_PASSES = 10  # over which the gradient of a randomised model is averaged
_ROUNDING = 1e-4  # of the largest score: what kernels that add in any order may change


class Habits(NamedTuple):
    gives_probabilities: bool = False
    is_random: bool = False


# Looking waits for a GPU and cannot be captured in a graph, so there each model is looked at once.
_HABITS: WeakKeyDictionary[nn.Module, Habits] = WeakKeyDictionary()


def _generator_states(device: torch.device) -> tuple[Any, ...]:
    states = [torch.get_rng_state()] + ([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])
    _, keys, *position = np.random.get_state()
    return [state.numpy().tobytes() for state in states], random.getstate(), bytes(keys), position  # type: ignore[arg-type]


def differ(first: Tensor, second: Tensor) -> bool:
    """Whether two passes over the same images gave other scores."""
    first, second = (each.detach().float().nan_to_num(0, 0, 0) for each in (first, second))
    return bool((first - second).abs().max() > _ROUNDING * first.abs().max())


class Target:
    """Call it for logits of shape (N, classes), in fp32 or wider. It learns the model's habits as it goes."""

    def __init__(
        self,
        model: nn.Module,
        dtype: torch.dtype,
        check_classes: Callable[[int], None] = lambda classes: None,
        habits: Habits | None = None,
    ) -> None:
        self.module, self.habits = model, habits
        self._dtype, self._check_classes, self._is_new = dtype, check_classes, True

    def _scores(self, images: Tensor) -> Tensor:
        output = self.module(images.to(self._dtype, copy=True))  # a copy, which it may work on in place
        if isinstance(output, Tensor) and len(images) == 1 and output.ndim < 2:
            output = output.reshape(1, -1)  # it ends in squeeze()
        scores = outputs.scores_of(output)
        if len(scores) != len(images):
            raise ValueError(
                f"the model must return logits for each of {len(images)} images, not {tuple(scores.shape)}"
            )
        return scores

    def _first_scores(self, images: Tensor) -> tuple[Tensor, Habits]:
        device = images.device
        if device.type != "cpu" and (self.module in _HABITS or not can_wait_for(device)):
            return self._scores(images), _HABITS.get(self.module, Habits())
        before = _generator_states(device)
        scores = traced = self._scores(images)
        # Another thread may have drawn the numbers, so a second pass decides.
        is_random = _generator_states(device) != before and differ(scores, self._scores(images))
        if not scores.requires_grad and outputs.may_be_probabilities(scores):
            with torch.enable_grad():
                traced = self._scores(images.detach().requires_grad_())
        habits = _HABITS[self.module] = Habits(outputs.are_probabilities(traced), is_random)
        return scores, habits

    def __call__(self, images: Tensor) -> Tensor:
        if self.habits is None:
            scores, self.habits = self._first_scores(images)
        else:
            scores = self._scores(images)
        if images.requires_grad and torch.is_grad_enabled() and not scores.requires_grad:
            raise _no_gradient()
        if self._is_new:
            self._is_new = False
            self._check_classes(max(scores.shape[1], 2))
            if self.habits.gives_probabilities and can_wait_for(images.device):
                outputs.check_unsaturated(scores)
        return (outputs.log_probabilities if self.habits.gives_probabilities else outputs.logits_of)(scores)

    def pull_back(self, images: Tensor, direction: Callable[[Tensor], Tensor]) -> Tensor:
        """The images' gradient, given `direction(logits)` as that of the logits."""
        gradient = self._one_gradient(images, direction)
        if self.habits and self.habits.is_random:
            others = (self._one_gradient(images, direction) for _ in range(RANDOM_PASSES - 1))
            return sum(others, gradient) / RANDOM_PASSES
        return gradient

    def _one_gradient(self, images: Tensor, direction: Callable[[Tensor], Tensor]) -> Tensor:
        images = images.detach().requires_grad_()
        with torch.enable_grad():
            logits = self(images)
        (gradient,) = torch.autograd.grad(logits, images, direction(logits.detach()), allow_unused=True)
        if gradient is None:
            raise _no_gradient()
        return gradient

    def gradient(self, images: Tensor, loss: Callable[[Tensor], Tensor]) -> Tensor:
        """The gradient of `loss(logits).sum()` for the images. A randomised model's is a mean of several."""

        def direction(logits: Tensor) -> Tensor:
            with torch.enable_grad():
                return torch.autograd.grad(loss(logits.requires_grad_()).sum(), logits)[0]

        return self.pull_back(images, direction)


def _no_gradient() -> ValueError:
    return ValueError("the model's output has no gradient with respect to its input, so no attack can run")
