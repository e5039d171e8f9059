"""What the methods of a user's own `Transform` are handed."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fastaug.augment import image_checks, settings
from fastaug.augment.draft import Draft, only_for, op_plan
from fastaug.augment.frame import doubles
from fastaug.augment.ops import OP_LIMITS, checked_magnitude
from fastaug.common import checks
from fastaug.kernels.device_tables import constant
from fastaug.kernels.draws import Draws

_MOST_INTEGERS = 1 << 16  # a uniform number has 23 bits, so more would not be equally likely


class SampleDraws:
    """Random numbers with a row for each image. Each call gives new ones.

    A row depends on the seed, the sample and the count of earlier calls, and never on the rest of the batch.
    """

    def __init__(self, draws: Draws) -> None:
        self._draws, self._calls = draws, 0

    def _next(self) -> Draws:
        self._calls += 1
        return self._draws.child(f"call {self._calls}")

    def _shaped(self, method: Any, shape: tuple[int, ...]) -> Tensor:
        sides = torch.Size(checks.integer("each side of a draw's shape", side, low=0) for side in shape)
        return method(self._next(), sides.numel()).view(len(self._draws.ids), *sides)

    def uniform(self, *shape: int) -> Tensor:
        """(N, *shape) float32, strictly between 0 and 1."""
        return self._shaped(Draws.uniform, shape)

    def normal(self, *shape: int) -> Tensor:
        """(N, *shape) float32, with mean 0 and variance 1."""
        return self._shaped(Draws.normal, shape)

    def integers(self, count: int, *shape: int) -> Tensor:
        """(N, *shape) int64 from 0 to `count` - 1."""
        return (self.uniform(*shape) * checks.integer("count", count, 1, _MOST_INTEGERS)).long()

    def chance(self, p: float) -> Tensor:
        """(N,) bool, true with probability `p`."""
        return self._next().chance(checks.number("p", p, 0, 1))


class Ops:
    """The built-in ops that a batch of images of `size`, a height and a width, is to get."""

    def __init__(self, batch: Draft, can_check: bool) -> None:
        self._batch, self._can_check, self.size = batch, can_check, batch.size

    def add(
        self,
        name: str,
        magnitude: float | Tensor | None = None,
        *,
        where: Tensor | None = None,
        interpolation: str = "nearest",
        fill: float | Sequence[float] | None = None,
    ) -> None:
        """As `Op`, but `magnitude` may be (N,), and only images for which the (N,) `where` is true get it."""
        amount = self._magnitude(checks.choice("op", name, OP_LIMITS), magnitude)
        interpolation = settings.interpolation("interpolation", interpolation)
        if where is not None and (where := self._for_each("where", where)).dtype != torch.bool:
            raise TypeError(f"where must have dtype bool, not {where.dtype}")
        if plan := op_plan(self._batch, name, amount, interpolation, image_checks.fill(fill)):
            self._batch.add(plan if where is None else only_for(plan, where))

    def _for_each(self, name: str, values: Any) -> Tensor:
        if not isinstance(values, Tensor) or values.shape != (self._batch.count,):
            found = tuple(values.shape) if isinstance(values, Tensor) else type(values).__name__
            raise ValueError(f"{name} must be a tensor of shape ({self._batch.count},), not {found}")
        return values.detach().to(self._batch.device)

    def _magnitude(self, name: str, value: Any) -> float | Tensor:
        if (limits := OP_LIMITS[name]) is None and value is not None:
            raise ValueError(f"{name} has no magnitude; choose the images that get it with where=")
        if limits is None or not isinstance(value, Tensor):
            return checked_magnitude(name, value)
        values = self._for_each(f"the magnitude of {name}", value)
        values = values.to(constant(values.device, doubles, 0).dtype)  # the widest that the device has
        if self._can_check and len(values):
            for extreme in (*values.aminmax(), values[values.frac().abs().argmax()]):
                checked_magnitude(name, extreme.item())
        return values.nan_to_num().clamp(*limits)  # unchecked, they must still keep a kernel in its memory
