"""A model as an attack sees it: logits and their gradients, whatever the model returns."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from fastaug.augment.seeding import can_wait_for
from fastaug.common.randomness import differ, generator_states
from fastaug.models import outputs

RANDOM_PASSES = 10  # over which the gradient of a randomised model is averaged


class Habits(NamedTuple):
    gives_probabilities: bool = False
    is_random: bool = False


# Looking waits for a GPU and cannot be captured in a graph, so there each model is looked at once.
_HABITS: WeakKeyDictionary[nn.Module, Habits] = WeakKeyDictionary()


def logit_gradient(loss: Callable[[Tensor], Tensor], logits: Tensor) -> Tensor:
    with torch.enable_grad():
        logits = logits.detach().requires_grad_()
        return torch.autograd.grad(loss(logits).sum(), logits)[0]


class Target:
    """Call it for logits of shape (N, classes), in fp32 or wider. Its first pass shows the model's habits."""

    def __init__(self, model: nn.Module, dtype: torch.dtype, check_classes: Callable[[int], None]) -> None:
        self.module, self.habits, self.has_one_logit = model, Habits(), False
        self._dtype, self._check_classes = dtype, check_classes
        self._is_new, self._may_lack_gradient = True, False

    def _scores(self, images: Tensor) -> Tensor:
        # A copy, so that a model may work on its input in place.
        return outputs.scores_for(self.module, images.to(self._dtype, copy=True))

    def _first_scores(self, images: Tensor) -> Tensor:
        device = images.device
        if device.type != "cpu" and (self.module in _HABITS or not can_wait_for(device)):
            self.habits = _HABITS.get(self.module, Habits())
            return self._scores(images)
        before = generator_states(device)
        scores = traced = self._scores(images)
        # Another thread may have drawn the numbers, so a second pass decides.
        is_random = generator_states(device) != before and differ(scores, self._scores(images))
        if not scores.requires_grad and outputs.may_be_probabilities(scores):
            with torch.enable_grad():
                traced = self._scores(images.detach().requires_grad_())
        self.habits = Habits(outputs.are_probabilities(traced), is_random)
        if self.habits.gives_probabilities and outputs.saturated(scores).any():
            raise ValueError(outputs.SATURATED)
        self._may_lack_gradient = bool(scores.isneginf().any())  # as the logarithm of 0 does
        if device.type != "cpu":
            _HABITS[self.module] = self.habits
        return scores

    def __call__(self, images: Tensor) -> Tensor:
        if self._is_new:
            scores, self._is_new = self._first_scores(images), False
            self.has_one_logit = scores.shape[1] == 1
            self._check_classes(max(scores.shape[1], 2))
        else:
            scores = self._scores(images)
        return (outputs.log_probabilities if self.habits.gives_probabilities else outputs.logits_of)(scores)

    def pull_back(self, images: Tensor, direction: Callable[[Tensor], Tensor]) -> Tensor:
        """The images' gradient, given `direction(logits)` as that of the logits."""
        return self.logits_and_pull_back(images, direction)[1]

    def logits_and_pull_back(
        self, images: Tensor, direction: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Both from the same pass. A randomised model's are means of several."""
        logits, gradient = self._one_gradient(images, direction)
        if not self.habits.is_random:
            return logits, gradient
        for _ in range(RANDOM_PASSES - 1):
            other_logits, other_gradient = self._one_gradient(images, direction)
            logits, gradient = logits + other_logits, gradient + other_gradient
        return logits / RANDOM_PASSES, gradient / RANDOM_PASSES

    def _one_gradient(self, images: Tensor, direction: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        images = images.detach().requires_grad_()
        with torch.enable_grad():
            logits = self(images)
        gradient = None
        if logits.requires_grad:
            (gradient,) = torch.autograd.grad(logits, images, direction(logits.detach()), allow_unused=True)
        if gradient is None:
            raise ValueError(outputs.NO_GRADIENT)
        if self._may_lack_gradient and gradient.isnan().any():
            raise ValueError(outputs.SATURATED)
        return logits.detach(), gradient

    def gradient(self, images: Tensor, loss: Callable[[Tensor], Tensor]) -> Tensor:
        """The gradient of `loss(logits).sum()` for the images. A randomised model's is a mean of several."""
        return self.pull_back(images, partial(logit_gradient, loss))
