"""The published policies. Those that torchvision has keep its arguments, odds and magnitudes."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import torch

from fastaug.augment.ops import ENHANCE_OPS, OPS, WARPS
from fastaug.augment.pointwise import Fill
from fastaug.augment.policies.base import MAX_DEPTH, NOTHING, Choice, Menus, Policy, maybe, one_of
from fastaug.augment.settings import Interpolation, Setting, counts
from fastaug.common import checks

COMMON_OPS = ("identity", "autocontrast", "equalize", "posterize", "solarize", *WARPS, *ENHANCE_OPS)
MORE_OPS = ("invert", "blur", "hue", "grayscale")
_AUTOAUGMENT_BINS = 10
_HEAVY_TOP = 29  # the highest level
_NUM_OPS, _BINS = Setting(checks.integer, 0, MAX_DEPTH), Setting(checks.integer, 2, 1000)


def plain_name(name: str) -> str:
    """What is left of a name however it is typed: `ShearX`, `shear_x` and `shear-x` are all `shearx`."""
    return "".join(filter(str.isalnum, name.lower()))


@cache
def _grid(start: float, end: float, bins: int) -> list[float]:
    """In torchvision's float32, whose last bit decides which way some pixels round."""
    return torch.linspace(start, end, bins, dtype=torch.float32, device="cpu").tolist()


class _Space(NamedTuple):
    """torchvision's magnitudes at the highest level."""

    shear: float
    pixels: float | None  # of a translation; None for 150 / 331 of the side
    degrees: float
    enhance: float
    bits_dropped: int

    def choices(self, op: str, level: int, bins: int) -> list[Choice]:
        def scaled(most: float) -> float:
            return _grid(0, most, bins)[level]

        share = level / (bins - 1)
        if op in ENHANCE_OPS:
            return [Choice(op, 1 + sign * scaled(self.enhance)) for sign in (1, -1)]
        if op.startswith("translate"):
            if self.pixels is None:
                return Choice(op, 150 / 331 * share, math.trunc).either_sign()
            return Choice(op, int(scaled(self.pixels))).either_sign()
        if op == "hue":
            return Choice(op, 0.5 * share).either_sign()
        signed = {"shear_x": self.shear, "shear_y": self.shear, "rotate": self.degrees}
        if op in signed:
            return Choice(op, scaled(signed[op])).either_sign()
        unsigned = {
            "posterize": round(8 - scaled(self.bits_dropped)),
            "solarize": _grid(255, 0, bins)[level],
            "blur": 0.1 + 1.9 * share,
        }
        return [Choice(op, unsigned.get(op, 0))]


_STANDARD, _WIDE = _Space(0.3, None, 30, 0.9, 4), _Space(0.99, 32, 135, 0.99, 6)


@cache
def _autoaugment(policy: str) -> Menus:
    from torchvision import transforms

    ops = {plain_name(op): op for op in OPS}
    chains = [
        [
            maybe(_STANDARD.choices(ops[plain_name(name)], level or 0, _AUTOAUGMENT_BINS), probability)
            for name, probability, level in sub_policy
        ]
        for sub_policy in transforms.AutoAugment(transforms.AutoAugmentPolicy(policy)).policies
    ]
    return Menus(chains)


class AutoAugment(Policy):
    """One of the 25 sub-policies that Cubuk et al. (2019) found for "imagenet", "cifar10" or "svhn"."""

    policy = Setting(checks.choice, ("imagenet", "cifar10", "svhn"))

    def __init__(
        self,
        policy: str = "imagenet",
        interpolation: Interpolation = "nearest",
        fill: Fill = None,
        *,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(interpolation, fill, seed, backend)
        self.policy = policy

    def menus(self) -> Menus:
        return _autoaugment(self.policy)

    def extra_repr(self) -> str:
        return f"{self.policy!r}"


@cache
def _randaugment(num_ops: int, magnitude: int, bins: int, more_types: bool) -> Menus:
    level = checks.integer("magnitude", magnitude, 0, bins - 1)
    ops = COMMON_OPS + MORE_OPS if more_types else COMMON_OPS
    return Menus([[one_of((_STANDARD.choices(op, level, bins), 1) for op in ops)] * num_ops])


class RandAugment(Policy):
    """Apply `num_ops` ops to each image, drawn from 14, all with the strength `magnitude`.

    `more_types` adds invert, blur, hue and grayscale to the ops.
    """

    num_ops = _NUM_OPS
    magnitude = Setting(checks.integer, 0)
    num_magnitude_bins = _BINS

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: Interpolation = "nearest",
        fill: Fill = None,
        *,
        more_types: bool = False,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(interpolation, fill, seed, backend)
        self.num_ops = num_ops
        self.num_magnitude_bins = num_magnitude_bins
        self.magnitude = checks.integer("magnitude", magnitude, 0, num_magnitude_bins - 1)
        self.more_types = bool(more_types)

    def menus(self) -> Menus:
        return _randaugment(self.num_ops, self.magnitude, self.num_magnitude_bins, self.more_types)

    def extra_repr(self) -> str:
        return f"num_ops={self.num_ops}, magnitude={self.magnitude}" + ", more_types=True" * self.more_types


@cache
def _trivial(bins: int) -> Menus:
    return Menus(
        [[one_of((_WIDE.choices(op, level, bins), 1) for op in COMMON_OPS for level in range(bins))]]
    )


class TrivialAugmentWide(Policy):
    """One of 14 ops at a uniform level, with wide ranges (Müller and Hutter, 2021)."""

    num_magnitude_bins = _BINS

    def __init__(
        self,
        num_magnitude_bins: int = 31,
        interpolation: Interpolation = "nearest",
        fill: Fill = None,
        *,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(interpolation, fill, seed, backend)
        self.num_magnitude_bins = num_magnitude_bins

    def menus(self) -> Menus:
        return _trivial(self.num_magnitude_bins)


def _common_choices(op: str, level: int, top: int, own: list[Choice]) -> list[Choice]:
    """DualAug's and FixMatch's code agree on the ops that are not in `own`, and sign only the warps."""
    shared = {
        "rotate": 30 * level // top,
        "shear_x": 0.3 * level / top,
        "shear_y": 0.3 * level / top,
        "solarize": 256 - 256 * level // top,
    }
    choice = next((each for each in own if each.op == op), Choice(op, shared.get(op, 0)))
    return choice.either_sign() if op in WARPS else [choice]


@cache
def _heavy(fewest: int, most: int) -> Menus:
    groups = []
    for level in range(_HEAVY_TOP + 1):
        own = [
            Choice("posterize", 8 - 4 * level // _HEAVY_TOP),
            *(Choice(op, 10 * level // _HEAVY_TOP) for op in ("translate_x", "translate_y")),
            *(Choice(op, 0.1 + 1.8 * level / _HEAVY_TOP) for op in ENHANCE_OPS),
        ]
        groups += [(_common_choices(op, level, _HEAVY_TOP, own), 1) for op in COMMON_OPS]
    menu = one_of(groups)
    return Menus([[menu] * count for count in range(fewest, most + 1)])


class HeavyAugment(Policy):
    """DualAug's extra augmentation: a random number of ops, each at a random strength.

    `num_ops` gives the least and the greatest number.
    """

    num_ops = Setting(counts, 0, MAX_DEPTH)

    def __init__(
        self,
        num_ops: int | Sequence[int] = (1, 10),
        interpolation: Interpolation = "nearest",
        fill: Fill = None,
        *,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(interpolation, fill, seed, backend)
        self.num_ops = num_ops

    def menus(self) -> Menus:
        return _heavy(*self.num_ops)

    def extra_repr(self) -> str:
        return f"num_ops={self.num_ops}"


@cache
def _fixmatch(num_ops: int, magnitude: int) -> Menus:
    groups = []
    for level in range(1, magnitude):
        own = [
            Choice("posterize", 4 + 4 * level // 10),
            *(Choice(op, level * 0.3 / 10, math.trunc) for op in ("translate_x", "translate_y")),
            *(Choice(op, 0.05 + 0.09 * level) for op in ENHANCE_OPS),
        ]
        groups += [(_common_choices(op, level, 10, own), 1) for op in COMMON_OPS]
    return Menus([[one_of([*groups, ([NOTHING], len(groups))])] * num_ops])


class FixMatchAugment(Policy):
    """FixMatch's strong augmentation, without its cutout.

    It draws `num_ops` ops for each image, and applies each with probability 0.5, at a random strength below
    `magnitude`.
    """

    num_ops = _NUM_OPS
    magnitude = Setting(checks.integer, 2, 10)

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 10,
        interpolation: Interpolation = "nearest",
        fill: Fill = None,
        *,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(interpolation, fill, seed, backend)
        self.num_ops = num_ops
        self.magnitude = magnitude

    def menus(self) -> Menus:
        return _fixmatch(self.num_ops, self.magnitude)

    def extra_repr(self) -> str:
        return f"num_ops={self.num_ops}, magnitude={self.magnitude}"
