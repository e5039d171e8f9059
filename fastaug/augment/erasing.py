"""`RandomErasing`, which torchvision and timm draw in the same way."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fastaug.augment.base import Transform
from fastaug.augment.draft import Draft
from fastaug.augment.forms import is_float
from fastaug.augment.frame import sizes_of
from fastaug.augment.settings import PROBABILITY, RATIO, Setting, counts
from fastaug.common import checks
from fastaug.kernels.draws import BOX_TRIES, Draws
from fastaug.kernels.plan import BLACK, Color, Erase, Plan

_MODES = {"const": Erase.CONSTANT, "rand": Erase.COLOR, "pixel": Erase.NOISE}
_MOST_BOXES = 64


def _value(name: str, value: Any) -> Color | str:
    if isinstance(value, str):
        return checks.choice(name, value, ["random"])
    red, green, blue = (checks.number(name, each) for each in checks.repeated(name, value, 3))
    return red, green, blue


class RandomErasing(Transform):
    """With probability `p`, fill a box whose share of the area is in `scale` and shape in `ratio`.

    `value` is one number or three, on the scale of float pixels (normalised ones after `Normalize`), or
    "random" for noise from N(0, 1). timm's `mode` is "const" for `value`, "pixel" for that noise, or "rand"
    for one such colour in each box. `count` is how many boxes share the area, or a range to draw that from.
    `inplace` allows overwriting the input, which is never needed.
    """

    p = PROBABILITY
    scale = Setting(checks.interval, 0, 1)
    ratio = RATIO
    value = Setting(_value)
    mode = Setting(checks.choice, _MODES)
    count = Setting(counts, 1, _MOST_BOXES)
    any_range = True
    gives_floats = False  # also for uint8 images, which then stand for floats

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: float | Sequence[float] | str = 0,
        inplace: bool = False,
        *,
        mode: str = "const",
        count: int | Sequence[int] = 1,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(seed=seed, backend=backend)
        self.p, self.scale, self.ratio = p, scale, ratio
        self.value, self.mode, self.count = value, mode, count
        self._filling()

    def _filling(self) -> tuple[Erase, Color]:
        if self.value == "random" and self.mode != "rand":
            return Erase.NOISE, BLACK
        if isinstance(self.value, str) or (self.mode != "const" and any(self.value)):
            raise ValueError(f"mode={self.mode!r} draws its own values, so leave value out")
        return _MODES[self.mode], self.value

    def _boxes(self, batch: Draft, draws: Draws) -> Tensor:
        """(N, most boxes, 4), with zeros for a box that is left out or that no try made fit."""
        sides, (fewest, most) = sizes_of(batch.size, batch.device), self.count
        uniform = draws.uniform(most * (2 * BOX_TRIES + 2)).to(sides.dtype)
        uniform = uniform.view(batch.count, most, BOX_TRIES + 1, 2)
        (smallest, largest), (lowest, highest) = self.scale, self.ratio
        area = (smallest + (largest - smallest) * uniform[:, :, 1:, 0]) * (batch.size[0] * batch.size[1])
        # exp, sqrt, max and gather would each wake a CPU's threads, whose spinning costs more than a decode.
        aspect = lowest * (math.log2(highest / lowest) * uniform[:, :, 1:, 1]).exp2()
        wanted = draws.child("applies").chance(self.p).view(-1, 1, 1, 1)
        if most > 1:
            count = (draws.child("count").uniform(1) * (most - fewest + 1)).floor().add(fewest)[:, :, None]
            area = area / count
            wanted = wanted & (torch.arange(most, device=batch.device)[:, None] < count)[..., None]
        tries = torch.stack([area * aspect, area / aspect], dim=3).rsqrt_().reciprocal_().round_()
        fits = (tries < sides).all(3, keepdim=True) & wanted
        order = (
            torch.arange(BOX_TRIES, 0, -1, device=batch.device)[:, None] * fits
        )  # the first is the largest
        best = order.amax(2, keepdim=True)
        box = (tries * (order == best)).sum(2)
        corner = ((sides - box + 1) * uniform[:, :, 0]).floor_()
        return torch.cat([corner, corner + box], dim=2).long() * (best[:, :, 0] > 0)

    def draw(self, batch: Draft, draws: Draws | None) -> None:
        draws, (mode, fill) = self._own_draws(batch, draws), self._filling()
        boxes, in_range = self._boxes(batch, draws), min(fill) >= 0 and max(fill) <= 1
        if mode != Erase.CONSTANT or is_float(batch.form) or self.gives_floats:
            keys = None if mode == Erase.CONSTANT else draws.child("noise").hashes()
            batch.add(Plan(batch.size, erase=boxes, erase_mode=mode, erase_fill=fill, erase_keys=keys))
        elif in_range:
            for hole in boxes.unbind(1):
                levels = round(255 * fill[0], 6), round(255 * fill[1], 6), round(255 * fill[2], 6)
                batch.add(Plan(batch.size, hole=hole.contiguous(), hole_fill=levels))
        else:
            raise ValueError(f"value is for pixels in [0, 1], also for uint8 images; divide {fill} by 255")

    def extra_repr(self) -> str:
        settings = ("p", "scale", "ratio", "value", "mode", "count")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in settings)
