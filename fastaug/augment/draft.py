"""The plans of one call while they are being drawn."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from fastaug.augment import image_checks
from fastaug.augment.forms import Form, is_float
from fastaug.augment.frame import Frame, doubles
from fastaug.augment.ops import Magnitude, lower
from fastaug.kernels.device_tables import constant
from fastaug.kernels.draws import Draws
from fastaug.kernels.plan import STEP_WIDTH, CallPlan, Color, Erase, FramePlan, ImagePlan, Plan, Size, Step

if TYPE_CHECKING:
    from fastaug.augment.base import Framer


def _leaves_range(plan: Plan) -> bool:
    return plan.erase_mode != Erase.CONSTANT or min(plan.erase_fill) < 0 or max(plan.erase_fill) > 1


class Draft:
    """What a transform may know while it draws. One is passed through all members of a `Compose`."""

    def __init__(
        self, count: int, channels: int, size: Size, device: torch.device, form: Form = torch.uint8
    ) -> None:
        self.count, self.channels, self.size, self.device = count, channels, size, device
        self.form = form  # in which the caller would get the images if they were done now
        self.plans: list[ImagePlan] = []
        self.uses: list[str] = []  # the classes that have drawn
        self.normalized = False  # or erased with values that may lie outside [0, 1]
        # While the last plan is a frame: how it stands, and the transforms that made it.
        self.frame: Frame | None = None
        self.framers: list[Framer] = []

    def add(self, plan: ImagePlan) -> None:
        if isinstance(plan, Plan):
            if plan.steps is not None and self.normalized:
                raise ValueError(
                    "Normalize must come after the ops that need pixels in [0, 1], as must erasing noise"
                )
            if plan.mean is not None or (plan.erase is not None and _leaves_range(plan)):
                self.normalized, self.form = True, self.form if is_float(self.form) else torch.float32
        if plan.size[0] * plan.size[1] > image_checks.MAX_PIXELS:
            raise ValueError(
                f"a result of size {plan.size} is over the limit of {image_checks.MAX_PIXELS:,} pixels"
            )
        self.plans.append(plan)
        self.size, self.frame, self.framers = plan.size, None, []


@dataclass
class EachImage:
    """The function of a `CallPlan` that takes a seed for each image, and so can leave images out."""

    function: Callable[[Tensor, Tensor], Tensor]
    seeds: Tensor
    chosen: Tensor | None = None

    def __call__(self, images: Tensor) -> Tensor:
        if self.chosen is None:
            return self.function(images, self.seeds)
        return images.index_put((self.chosen,), self.function(images[self.chosen], self.seeds[self.chosen]))


def only_for(plan: ImagePlan, chosen: Tensor) -> ImagePlan:
    """A plan that leaves the images alone where the (N,) `chosen` is false."""
    if isinstance(plan, CallPlan) and isinstance(each := plan.function, EachImage):
        chosen = chosen if each.chosen is None else chosen & each.chosen
        return replace(plan, function=replace(each, chosen=chosen))
    if isinstance(plan, CallPlan):
        change, chosen = plan.function, chosen.view(-1, 1, 1, 1)
        return replace(plan, function=lambda images: torch.where(chosen, change(images.clone()), images))
    if isinstance(plan, FramePlan):
        whole = constant(chosen.device, torch.tensor, (0, 0, *plan.size))
        window, box = (each.where(chosen[:, None], whole) for each in (plan.window, plan.box))
        return replace(plan, window=window, box=box)
    blanked = {  # in each of these, zeros do nothing
        name: value * chosen.view(-1, *[1] * (value.ndim - 1))
        for name in ("offset", "mirror", "flip", "steps", "hole", "erase")
        if (value := getattr(plan, name)) is not None
    }
    if plan.weights is not None:
        unchanged = constant(chosen.device, torch.tensor, (1,) + (0,) * (plan.weights.shape[1] - 1))
        blanked["weights"] = plan.weights.where(chosen[:, None], unchanged)
    return replace(plan, **blanked)


def columns(batch: Draft, values: tuple[Magnitude, ...], like: Tensor) -> Tensor:
    """A row for each image, from (N,) tensors and numbers that all share."""
    rows = like.new_empty((batch.count, len(values)))
    for at, value in enumerate(values):
        rows[:, at] = value
    return rows


def with_drawn_filters(steps: Tensor, interpolation: str, draws: Draws) -> Tensor:
    """For "random", makes each bilinear warp among these new steps bicubic, at even odds."""
    if interpolation == "random":
        kinds = steps[..., 0]
        cubic = draws.child("filter").uniform(kinds.shape[1:].numel()).view_as(kinds) < 0.5
        kinds.masked_fill_(cubic & (kinds == Step.BILINEAR), Step.BICUBIC)
    return steps


def op_plan(batch: Draft, name: str, magnitude: Magnitude, interpolation: str, fill: Color) -> Plan | None:
    """One of `OP_LIMITS` on every image, or None if it changes nothing. The magnitude must be in range."""
    if name == "flip":
        return Plan(batch.size, mirror=torch.ones(batch.count, dtype=torch.bool, device=batch.device))
    if name == "cutout":
        top, left = (length // 2 - magnitude // 2 for length in batch.size)
        box = (top, left, top + magnitude, left + magnitude)
        if isinstance(magnitude, Tensor):
            return Plan(batch.size, hole=columns(batch, box, magnitude).long(), hole_fill=fill)
        hole = constant(batch.device, torch.tensor, tuple(map(int, box)))
        return Plan(batch.size, hole=hole.expand(batch.count, -1), hole_fill=fill)
    row = lower(name, magnitude, batch.size, interpolation, fill)
    if row[0] == Step.SKIP:
        return None
    if isinstance(magnitude, Tensor):
        steps = columns(batch, row, magnitude).view(batch.count, 1, 1, STEP_WIDTH)
    else:
        steps = constant(batch.device, doubles, *row).expand(batch.count, 1, 1, -1)
    return Plan(batch.size, steps=steps, kinds=frozenset({Step(int(row[0]))}))
