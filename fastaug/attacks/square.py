"""Square Attack (Andriushchenko et al., 2020): random search over square patches, with no gradient."""

import math
from bisect import bisect_left

import torch
from torch import Tensor

from fastaug.attacks import losses
from fastaug.attacks.ball import Ball, lengths, unit_length
from fastaug.attacks.base import Attack
from fastaug.attacks.search import Search, by_row
from fastaug.attacks.target import Target
from fastaug.augment.seeding import can_wait_for
from fastaug.common import checks
from fastaug.kernels.draws import Draws

_FIRST_AREA = 0.8  # of the image
_HALVINGS = (0.001, 0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8)  # the shares of the queries where it halves
_TILES = 5  # along the shorter side of the start in L2
_QUERIES_BETWEEN_DROPS = 20  # each drop waits for the device
_PLANE = (2, 3)


def _bump(down: Tensor, across: Tensor, side: int) -> Tensor:
    """At these places within a square: a peak in its upper half, and a trough in its lower one."""
    upper = 2 * down + 1 < side
    from_centre = (down + 0.5 - torch.where(upper, 0.25, 0.75) * side).abs()
    return torch.where(upper, 1, -1) / (1 + from_centre.maximum((across + 0.5 - side / 2).abs()))


def _signs(uniform: Tensor) -> Tensor:
    return torch.where(uniform < 0.5, -1.0, 1.0)


def _start(ball: Ball, draws: Draws) -> Tensor:
    """Vertical stripes in L-infinity, and a grid of bumps in L2."""
    images = ball.images
    count, channels, height, width = images.shape
    if ball.norm == "linf":
        change = _signs(draws.uniform(channels * width)).view(count, channels, 1, width)
    else:
        side = max(min(height, width) // _TILES, 1)
        down, across = (torch.arange(length, device=images.device) for length in (height, width))
        grid = math.ceil(height / side), math.ceil(width / side)
        signs = _signs(draws.uniform(channels * math.prod(grid))).view(count, channels, *grid)
        tiled = signs[:, :, down // side][..., across // side]
        change = unit_length((tiled * _bump(down[:, None] % side, across % side, side)).to(images.dtype))
    return images.add(change, alpha=ball.eps).clamp_(0, 1)


class SquareSearch(Search):
    """Each image has squares of its own, so what it finds does not depend on its batch."""

    def __init__(self, ball: Ball, draws: Draws, queries: int) -> None:
        super().__init__(ball, _start(ball, draws))
        self._draws, self._queries = draws, queries

    def _square(self, uniform: Tensor, side: int) -> tuple[Tensor, Tensor, Tensor]:
        """The mask of a random square, and each row's and each column's place within it."""
        down, across = (
            torch.arange(length, device=uniform.device) - (share[:, None] * (length - side + 1)).long()
            for length, share in zip(self.best.shape[2:], uniform.T, strict=True)
        )
        down, across = down[:, None, :, None], across[:, None, None, :]
        return ((down >= 0) & (down < side)) & ((across >= 0) & (across < side)), down, across

    def _repainted(self, uniform: Tensor, signs: Tensor, side: int) -> Tensor:
        """A square goes to a corner of the ball, or to the opposite corner if it is there already."""
        inside, (lower, upper) = self._square(uniform[:, :2], side)[0], self.ball.bounds
        is_new = ((torch.where(signs > 0, upper, lower) != self.best) & inside).flatten(1).any(1)
        corner = torch.where((signs > 0) == is_new[:, None, None, None], upper, lower)
        return self.best.where(~inside, corner)

    def _shifted(self, uniform: Tensor, signs: Tensor, side: int) -> Tensor:
        """A square gains a bump. It also takes the part of the radius that another square, or none, used."""
        ball, change = self.ball, self.best - self.ball.images
        (inside, down, across), giving = (self._square(uniform[:, i : i + 2], side) for i in (0, 2))
        both = inside | giving[0]
        turned = uniform[:, 4, None, None, None] < 0.5
        bump = torch.where(turned, _bump(across, down, side), _bump(down, across, side)) * inside
        shape = unit_length(change * inside, _PLANE) + signs * unit_length(bump, _PLANE)
        unused = (ball.eps**2 - lengths(change).square()).clamp_min(0) / change.shape[1]
        size = (lengths(change * both, _PLANE).square() + unused).sqrt()
        return ball.project(ball.images + change * ~both + size * unit_length(shape, _PLANE))

    def advance(self, loss: Tensor) -> None:
        self._remember(loss)
        _, channels, height, width = self.best.shape
        area = _FIRST_AREA / 2 ** bisect_left(_HALVINGS, self.step / self._queries)
        least, change = (1, self._repainted) if self.ball.norm == "linf" else (3, self._shifted)
        side = min(max(round(math.sqrt(area * height * width)), least), height, width)
        uniform = self._draws.child(str(self.step)).uniform(5 + channels)
        self.points = change(uniform, _signs(uniform[:, 5:, None, None]), side)


class Square(Attack):
    """A random search within `eps` in `norm` ("linf" or "l2") that reads only the model's outputs.

    It works where gradients mislead or are missing. Each of the `queries` is one forward pass, and the search
    for an image ends once it is misclassified. Without labels it leaves the clean prediction, and with soft
    labels it raises their cross-entropy until the last query.
    """

    def __init__(
        self, eps: float = 0.031, queries: int = 5000, *, norm: str = "linf", seed: int | None = None
    ) -> None:
        super().__init__(eps, norm, seed=seed)
        self.queries = checks.integer("queries", queries)

    def search(self, model: Target, images: Tensor, labels: Tensor | None, draws: Draws) -> Tensor:
        labels = model(images).argmax(1) if labels is None else labels
        search = SquareSearch(Ball(images, self.eps, self.norm), draws, self.queries)
        if labels.ndim == 2:
            for _ in range(self.queries):
                search.advance(losses.cross_entropy(model(search.points), labels))
            return search.best
        found, rows = images.clone(), torch.arange(len(images), device=images.device)
        for query in range(1, self.queries + 1):
            search.points = by_row(search.best_loss > 0, search.best, search.points)
            search.advance(losses.lead(model(search.points), labels[rows]))
            if query % _QUERIES_BETWEEN_DROPS == 0 and can_wait_for(images.device):
                found[rows], standing = search.best, search.best_loss <= 0
                search.keep(standing)
                if not len(rows := rows[standing]):
                    break
        found[rows] = search.best
        return found

    def extra_repr(self) -> str:
        return f"eps={self.eps}, queries={self.queries}, norm={self.norm!r}"
