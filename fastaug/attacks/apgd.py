"""Auto-PGD (Croce and Hein, 2020): ascent with momentum, whose step halves for each image that stalls."""

from collections.abc import Callable

import torch
from torch import Tensor

from fastaug.attacks import losses
from fastaug.attacks.ball import Ball
from fastaug.attacks.base import Attack
from fastaug.attacks.search import Search, by_row
from fastaug.attacks.target import Target, logit_gradient
from fastaug.common import checks
from fastaug.kernels.draws import Draws

_MOMENTUM = 0.25
_RISING_SHARE = 0.75  # of a window's steps must raise the loss, or the step halves
_FIRST_WINDOW, _SHORTENING, _LAST_WINDOW = 0.22, 0.03, 0.06  # shares of all the steps


class AdaptiveAscent(Search):
    """Every choice is made by `where`, so the host never waits."""

    def __init__(self, ball: Ball, start: Tensor, steps: int) -> None:
        super().__init__(ball, start)
        self._window, self._shortening, self._last_window = (
            max(int(share * steps), 1) for share in (_FIRST_WINDOW, _SHORTENING, _LAST_WINDOW)
        )
        self._review_at, self._previous, self._best_gradient = self._window, start, start
        self._size = torch.full_like(self.best_loss, 2 * ball.eps)
        self._rises = torch.zeros_like(self.best_loss)
        self._halved = torch.ones_like(self.best_loss, dtype=torch.bool)
        self._last_loss = self._reviewed_loss = self.best_loss

    def _review(self) -> Tensor:
        """At the end of a window: the images that halve their step, and go back to their best point."""
        stalled = ~self._halved & (self.best_loss <= self._reviewed_loss)
        self._halved = stalled | (self._rises <= _RISING_SHARE * self._window)
        self._size = torch.where(self._halved, self._size / 2, self._size)
        self._rises, self._reviewed_loss = torch.zeros_like(self._rises), self.best_loss
        self._window = max(self._window - self._shortening, self._last_window)
        self._review_at += self._window
        return self._halved

    def advance(self, loss: Tensor, gradient: Tensor) -> None:
        step, points, ball = self.step, self.points, self.ball
        self._best_gradient = by_row(self._remember(loss), gradient, self._best_gradient)
        if step:
            self._rises = self._rises + (loss > self._last_loss)
        self._last_loss = loss
        if step == self._review_at:
            back = self._review()
            points, gradient = by_row(back, self.best, points), by_row(back, self._best_gradient, gradient)
        moved = ball.project(points.addcmul(self._size[:, None, None, None], ball.steepest(gradient)))
        if step:
            moved = ball.project(moved.lerp(2 * points - self._previous, _MOMENTUM))
        self._previous, self.points = points, moved


def _objective(loss: str, labels: Tensor) -> tuple[Callable[[Tensor], Tensor], Callable[[Tensor], Tensor]]:
    """Each image's loss, and its direction in the logits."""
    if loss != "dlr":
        return lambda logits: losses.cross_entropy(logits, labels), losses.loss_direction(loss, labels)
    if labels.ndim == 2:
        raise ValueError('the loss "dlr" needs class ids; with soft labels, use loss="ce"')

    def value(logits: Tensor) -> Tensor:
        return losses.logit_ratio(logits, labels)

    return value, lambda logits: losses.rescaled(logit_gradient(value, logits))


class APGD(Attack):
    """Auto-PGD, which needs no step size, within `eps` in `norm` ("linf" or "l2").

    `loss` is "ce" or "dlr", which attack the labels, or "kl", which leaves the clean prediction. By default
    it is "ce" when labels are given, and "kl" otherwise. Of all its iterates it returns the one with the
    highest loss, and one that is misclassified before any that is not. It never waits for the device.
    """

    def __init__(
        self,
        eps: float = 0.031,
        steps: int = 100,
        loss: str | None = None,
        *,
        norm: str = "linf",
        seed: int | None = None,
    ) -> None:
        super().__init__(eps, norm, seed=seed)
        self.steps = checks.integer("steps", steps)
        self.loss = None if loss is None else checks.choice("loss", loss, ("kl", "ce", "dlr"))

    def search(self, model: Target, images: Tensor, labels: Tensor | None, draws: Draws) -> Tensor:
        loss, labels = losses.aim(self.loss, model, images, labels)
        value, direction = _objective(loss, labels)
        ball = Ball(images, self.eps, self.norm)
        ascent = AdaptiveAscent(ball, ball.random_points(draws), self.steps)
        found, found_loss, fools = ascent.points, ascent.best_loss, ascent.best_loss > 0
        for step in range(self.steps + 1):
            points = ascent.points
            if step < self.steps:
                logits, gradient = model.logits_and_pull_back(points, direction)
                ascent.advance(current := value(logits), gradient)
            else:
                current = value(logits := model(points))
            wrong = logits.argmax(1) != labels if labels.ndim == 1 else fools
            better = torch.where(wrong == fools, current > found_loss, wrong)
            found, found_loss = by_row(better, points, found), current.where(better, found_loss)
            fools = fools | wrong
        return found

    def extra_repr(self) -> str:
        return f"eps={self.eps}, steps={self.steps}, loss={self.loss!r}, norm={self.norm!r}"
