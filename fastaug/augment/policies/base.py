"""What all policies share: each image draws a chain of menus, and then one op from each menu."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastaug.augment.base import Transform
from fastaug.augment.draft import Draft, with_drawn_filters
from fastaug.augment.ops import OPS, SIZED_OPS, Row, kinds_of, lower, nearest_warp, packed, step_row
from fastaug.augment.pointwise import Fill
from fastaug.augment.settings import FILL, INTERPOLATION, Interpolation
from fastaug.kernels.device_tables import constant
from fastaug.kernels.draws import Draws
from fastaug.kernels.plan import STEP_WIDTH, Color, Plan, Size, Step

MAX_DEPTH = 100  # ops in a chain
_MEAN_GREY: Color = (125, 123, 114)  # what Fast and Deep AutoAugment fill a cutout and a padded crop with
_OTHER_KINDS = {"flip": Step.NEAREST, "crop": Step.NEAREST, "cutout": Step.HOLE}


class Choice(NamedTuple):
    """An op of `OPS`, "flip", or at a random place "cutout" with its side or "crop" with its padding."""

    op: str
    magnitude: float = 0
    # If given, the magnitude is a share of the image's side, and this rounds the pixels that it comes to.
    of_side: Callable[[float], float] | None = None

    def either_sign(self) -> list["Choice"]:
        return [self, self._replace(magnitude=-self.magnitude)]


NOTHING = Choice("identity")
Menu = tuple[tuple[Choice, float], ...]  # choices with their weights


def one_of(groups: Iterable[tuple[Sequence[Choice], float]]) -> Menu:
    """The choices of each group share its weight equally."""
    return tuple((choice, weight / len(group)) for group, weight in groups if weight for choice in group)


def maybe(choices: Sequence[Choice], probability: float) -> Menu:
    return one_of([(choices, probability), ([NOTHING], 1 - probability)])


class Menus:
    """Equally likely chains of menus, laid out so that a single search draws every op of a batch."""

    def __init__(self, chains: Sequence[Sequence[Menu]]) -> None:
        self.depth, numbers = max(map(len, chains)), dict[Menu, int]()
        padded = [[*chain, *[maybe([], 0)] * (self.depth - len(chain))] for chain in chains]
        self.chains = [[numbers.setdefault(menu, len(numbers)) for menu in chain] for chain in padded]
        self.choices = [choice for menu in numbers for choice, _ in menu]
        # Menu number m owns the span from m to m + 1, and each of its choices a part that ends at an edge.
        sums = [np.cumsum([weight for _, weight in menu]) for menu in numbers]
        self.edges = [edge for number, own in enumerate(sums) for edge in number + own / own[-1]]
        names = sorted({choice.op for choice in self.choices})
        self.named_ops = tuple(name for name in names if name in OPS)
        self.other_kinds = frozenset(_OTHER_KINDS[name] for name in names if name not in OPS)
        self.has_places = "crop" in names or "cutout" in names


def _row(choice: Choice, size: Size, interpolation: str, fill: Color) -> Row:
    """A crop or a cutout stands at the first of its `_places`."""
    op, magnitude, of_side = choice
    if of_side:
        magnitude = of_side(magnitude * size[0 if op == "translate_y" else 1])
    if op == "flip":
        return nearest_warp((-1, 0, size[1], 0, 1, 0), fill)
    if op == "crop":
        return nearest_warp((1, 0, -magnitude, 0, 1, -magnitude), _MEAN_GREY)
    if op == "cutout":
        corner = -(magnitude // 2)
        return step_row(Step.HOLE, magnitude, 0, corner, 0, magnitude, corner, packed(_MEAN_GREY))
    return lower(op, magnitude, size, interpolation, fill)


@lru_cache(maxsize=32)
def _rows_for_one_pixel(menus: Menus, interpolation: str, fill: Color) -> np.ndarray:
    return np.array([_row(choice, (1, 1), interpolation, fill) for choice in menus.choices], np.float64)


def _table(menus: Menus, size: Size, interpolation: str, fill: Color) -> Tensor:
    table = _rows_for_one_pixel(menus, interpolation, fill).copy()
    for at, choice in enumerate(menus.choices):
        if choice.op in SIZED_OPS or choice.op in _OTHER_KINDS:
            table[at] = _row(choice, size, interpolation, fill)
    return torch.from_numpy(table)


def _places(menus: Menus, size: Size) -> Tensor:
    """For each choice, how many places it may have from left to right and from top to bottom."""
    counts = [
        {"crop": (2 * magnitude + 1,) * 2, "cutout": size[::-1]}.get(op, (1, 1))
        for op, magnitude, _ in menus.choices
    ]
    return torch.tensor(counts, dtype=torch.float64)


def _listed(menus: Menus, name: str) -> Tensor:
    return torch.tensor(getattr(menus, name), dtype=torch.float64)


class Policy(Transform, ABC):
    """A transform that gives each image its own chain of ops."""

    interpolation = INTERPOLATION
    fill = FILL

    def __init__(
        self, interpolation: Interpolation, fill: Fill, seed: int | None, backend: str | None
    ) -> None:
        super().__init__(seed=seed, backend=backend)
        self.interpolation, self.fill = interpolation, fill

    @abstractmethod
    def menus(self) -> Menus:
        """The same object while the settings stay, since its tables are kept on the device."""

    def draw(self, batch: Draft, draws: Draws | None) -> None:
        menus, device, draws = self.menus(), batch.device, self._own_draws(batch, draws)
        if not menus.depth:
            return
        chains, uniform = constant(device, _listed, menus, "chains"), draws.uniform(menus.depth)
        if len(menus.chains) > 1:
            drawn = draws.child("chain").uniform(1).view(-1).mul_(len(menus.chains)).long()
            chains = chains.index_select(0, drawn)
        rows = torch.searchsorted(constant(device, _listed, menus, "edges"), chains + uniform).view(-1)
        steps = constant(device, _table, menus, batch.size, self.interpolation, self.fill).index_select(
            0, rows
        )
        if menus.has_places:
            counts = constant(device, _places, menus, batch.size).index_select(0, rows)
            steps[:, 3::3] += (counts * draws.child("place").uniform(2 * menus.depth).view(-1, 2)).floor()
        kinds = kinds_of(menus.named_ops, self.interpolation) | menus.other_kinds
        steps = with_drawn_filters(
            steps.view(batch.count, 1, menus.depth, STEP_WIDTH), self.interpolation, draws
        )
        batch.add(Plan(batch.size, steps=steps, kinds=kinds))
