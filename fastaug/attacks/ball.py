"""The images that an attack may choose from."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from fastaug.common import checks
from fastaug.kernels.draws import Draws

NORMS = ("linf", "l2")


def checked_radius(name: str, value: Any, norm: str) -> float:
    return (
        checks.pixel_distance(name, value)
        if norm == "linf"
        else checks.number(name, checks.fraction(name, value), 0)
    )


def lengths(changes: Tensor, over: tuple[int, ...] = (1, 2, 3)) -> Tensor:
    return torch.linalg.vector_norm(changes, dim=over, keepdim=True)


def unit_length(changes: Tensor, over: tuple[int, ...] = (1, 2, 3)) -> Tensor:
    """Zeros stay zeros. The first division keeps the squares of a faint gradient from underflowing."""
    changes = changes / changes.abs().amax(over, keepdim=True).clamp_min(torch.finfo(changes.dtype).tiny)
    return changes / lengths(changes, over).clamp_min(1e-12)


@dataclass(frozen=True)
class Ball:
    """For each image, all that lies within `eps` of it and in [0, 1]."""

    images: Tensor
    eps: float
    norm: str

    def __getitem__(self, rows: Tensor) -> "Ball":
        return replace(self, images=self.images[rows])

    @cached_property
    def bounds(self) -> tuple[Tensor, Tensor]:
        return (self.images - self.eps).clamp_(0, 1), (self.images + self.eps).clamp_(0, 1)

    def project(self, points: Tensor) -> Tensor:
        if self.norm == "linf":
            return points.clamp(*self.bounds)
        change = points - self.images
        length = lengths(change)
        return torch.where(length > self.eps, self.images + change * (self.eps / length), points).clamp_(0, 1)

    def steepest(self, gradient: Tensor) -> Tensor:
        """The step of size 1, in this norm, that gains most."""
        return gradient.sign() if self.norm == "linf" else unit_length(gradient.nan_to_num(0))

    def noise(self, draw: Callable[[int], Tensor]) -> Tensor:
        count, channels, height, width = self.images.shape
        return draw(height * width * channels).view(count, height, width, channels).permute(0, 3, 1, 2)

    def random_points(self, draws: Draws) -> Tensor:
        """Uniform in an L-infinity ball. An L2 ball has nearly all its volume at its surface, so on that."""
        if self.norm == "linf":
            change = 2 * self.noise(draws.uniform) - 1
        else:
            change = unit_length(self.noise(draws.normal).to(self.images.dtype))
        return self.images.add(change, alpha=self.eps).clamp_(0, 1)
