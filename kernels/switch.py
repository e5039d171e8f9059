"""The switch between Mixup and CutMix, drawn for a batch or for each image, on any device."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

from fastaug.kernels.device_tables import constant
from fastaug.kernels.draws import Draws, Range
from fastaug.kernels.plan import MixPlan, Size


class Switch(NamedTuple):
    mixup_alpha: float  # a blend's share is drawn from Beta(alpha, alpha)
    cutmix_alpha: float  # and so is that which a box leaves, before the borders clip it
    cutmix_p: float  # the odds of a box. An alpha that these odds never call for may be 0.
    p: float = 1.0  # the odds of mixing at all
    # Who shares a draw: the batch, nobody, or two images that are each other's partners.
    mode: Literal["batch", "elem", "pair"] = "batch"
    sides: Range | None = None  # if given, a box lies inside the image, with these shares of its sides


def _share(draws: Draws, name: str, alpha: float) -> Tensor:
    return draws.child(name).dirichlet(alpha, 2)[:, :1]


def _cut(switch: Switch, draws: Draws, sides: Tensor) -> Tensor:
    place = draws.child("place").uniform(4)
    if switch.sides is None:
        half = (sides * (1 - _share(draws, "cutmix", switch.cutmix_alpha)).sqrt()).long() // 2
        centre = (sides * place[:, :2]).long()
        return torch.cat([(centre - half).clamp_min(0), (centre + half).minimum(sides)], 1)
    low, high = ((sides * share).long() for share in switch.sides)
    lengths = low + ((high - low) * place[:, 2:]).long()
    corner = ((sides - lengths + 1) * place[:, :2]).long()
    return torch.cat([corner, corner + lengths], 1)


def _pairs(order: Tensor) -> Tensor:
    """Partners that choose each other. In a batch of odd length, one image is its own."""
    return torch.empty_like(order).scatter_(0, order, order.flip(0))


def draw_switch(switch: Switch, draws: Draws, size: Size) -> MixPlan:
    """A plan with `boxes` and `shares`, for a batch that is not empty."""
    partner, count = draws.permutation(), draws.ids.shape[0]
    if switch.mode == "batch":
        draws = Draws(draws.seed, draws.ids[:1])
    elif switch.mode == "pair":
        partner = _pairs(partner)
        draws = Draws(draws.seed, draws.ids.minimum(draws.ids.index_select(0, partner)))
    whole, odds = constant(partner.device, torch.tensor, (0, 0, *size)), draws.child("odds").uniform(2)
    cuts = odds[:, :1] < switch.cutmix_p
    boxes = torch.where(cuts, _cut(switch, draws, whole[2:]) if switch.cutmix_p > 0 else whole, whole)
    boxes *= odds[:, 1:] < switch.p
    blend = _share(draws, "mixup", switch.mixup_alpha) if switch.cutmix_p < 1 else odds[:, :1]
    mask = blend.masked_fill(cuts, 0)[:, 0]
    covered = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
    shares = 1 - (1 - mask) * (covered.float() / (size[0] * size[1]))
    return MixPlan(partner, mask.expand(count), None, boxes.expand(count, 4), shares.expand(count))
