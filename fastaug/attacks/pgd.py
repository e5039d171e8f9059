"""Projected gradient descent."""

from torch import Tensor

from fastaug.attacks.ball import Ball, checked_radius
from fastaug.attacks.base import Attack
from fastaug.attacks.losses import aim, loss_direction
from fastaug.attacks.target import Target
from fastaug.common import checks
from fastaug.kernels.draws import Draws

_PAPER_EPS, _PAPER_STEP_SIZE, _PAPER_STEPS = 0.031, 0.007, 10
_KL_START_NOISE = 0.001


def default_step_size(eps: float, steps: int, norm: str = "linf") -> float:
    """The paper's step, scaled so that all the steps together cross the ball, with an eighth to spare."""
    size = min(_PAPER_STEP_SIZE * (eps / _PAPER_EPS) * (_PAPER_STEPS / steps), 2 * eps)
    return min(size, 1.0) if norm == "linf" else size


class PGD(Attack):
    """Find the worst image within `eps`, in `norm` ("linf" or "l2"), for a model that takes pixels in [0, 1].

    `loss` is "ce" or "cw", which attack the labels, or "kl", which leaves the clean prediction as in TRADES.
    By default it is "ce" when labels are given, and "kl" otherwise. Without a `step_size`, all the steps
    together go a little further than across the ball.
    """

    def __init__(
        self,
        eps: float = 0.031,
        step_size: float | None = None,
        steps: int = 10,
        loss: str | None = None,
        *,
        norm: str = "linf",
        random_start: bool = True,
        seed: int | None = None,
    ) -> None:
        super().__init__(eps, norm, seed=seed)
        self._step_size = None if step_size is None else checked_radius("step_size", step_size, norm)
        self.steps = checks.integer("steps", steps)
        self.loss = None if loss is None else checks.choice("loss", loss, ("kl", "ce", "cw"))
        self.random_start = random_start

    @property
    def step_size(self) -> float:
        """Unless it was given, it follows a schedule that changes `eps` or `steps`."""
        given = self._step_size
        return default_step_size(self.eps, self.steps, self.norm) if given is None else given

    @step_size.setter
    def step_size(self, value: float) -> None:
        self._step_size = checked_radius("step_size", value, self.norm)

    def _start(self, clean: Tensor, draws: Draws, loss: str) -> Tensor:
        ball = Ball(clean, self.eps, self.norm)
        if loss == "kl":
            return clean.add(ball.noise(draws.normal), alpha=_KL_START_NOISE)
        return ball.random_points(draws)

    def search(self, model: Target, images: Tensor, labels: Tensor | None, draws: Draws) -> Tensor:
        loss, labels = aim(self.loss, model, images, labels)
        direction, step_size = loss_direction(loss, labels), self.step_size
        ball = Ball(images, self.eps, self.norm)
        adversarial = self._start(images, draws, loss) if self.random_start else images
        for _ in range(self.steps):
            gradient = model.pull_back(adversarial, direction)
            adversarial = ball.project(adversarial.add(ball.steepest(gradient), alpha=step_size))
        return adversarial

    def extra_repr(self) -> str:
        own = f"eps={self.eps}, step_size={self.step_size}, steps={self.steps}, loss={self.loss!r}"
        return own if self.norm == "linf" else f"{own}, norm={self.norm!r}"
