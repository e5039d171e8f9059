"""The state of an iterative attack, which the attacks and the evaluation drive in their own ways."""

import torch
from torch import Tensor

from fastaug.attacks.ball import Ball
from fastaug.kernels.draws import Draws


def by_row(chosen: Tensor, these: Tensor, others: Tensor) -> Tensor:
    """Whole images, in the layout of `others`."""
    return torch.where(chosen[:, None, None, None], these, others, out=torch.empty_like(others))


class Search:
    """Score `points`, call `advance` with their losses, and repeat. Each tensor here has a row per image."""

    def __init__(self, ball: Ball, start: Tensor) -> None:
        self.ball, self.points, self.step = ball, start, 0
        self.best, self.best_loss = start, start.new_full((len(start),), -torch.inf)

    def _remember(self, loss: Tensor) -> Tensor:
        """Which of the points are the best so far."""
        better = loss > self.best_loss
        self.best, self.best_loss = by_row(better, self.points, self.best), loss.where(better, self.best_loss)
        self.step += 1
        return better

    def keep(self, rows: Tensor) -> None:
        """Go on with these images alone."""
        for name, value in vars(self).items():
            if isinstance(value, Tensor | Ball):
                setattr(self, name, value[rows])
            elif isinstance(value, Draws):
                setattr(self, name, Draws(value.seed, value.ids[rows]))
