"""A moving average of a model's weights."""

import copy

import torch
from torch import nn

from fastaug.common import checks


class WeightAverage:
    """Its `model` is a copy whose weights are an exponential moving average of the given model's.

    Call `update(step)` after each step, counting from 0. It never waits for the GPU. The state to save is
    `model.state_dict()`.
    """

    def __init__(self, model: nn.Module, decay: float = 0.995) -> None:
        self._followed, self._decay = model, checks.number("decay", decay, 0, 1)
        self.model = copy.deepcopy(model).requires_grad_(False)

    @torch.no_grad()
    def update(self, step: int) -> None:
        """The decay starts low, or a short run would end with mostly its random first weights."""
        decay = min(self._decay, (1 + step) / (10 + step))
        torch._foreach_lerp_(list(self.model.parameters()), list(self._followed.parameters()), 1 - decay)
        if buffers := list(self.model.buffers()):  # BN statistics are averages already
            torch._foreach_copy_(buffers, list(self._followed.buffers()))
