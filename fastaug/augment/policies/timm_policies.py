"""timm's RandAugment and AutoAugment, whose ops each draw their own level."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import pairwise
from statistics import NormalDist
from typing import NamedTuple

from fastaug.augment.ops import ENHANCE_OPS
from fastaug.augment.pointwise import Fill
from fastaug.augment.policies.base import MAX_DEPTH, NOTHING, Choice, Menu, Menus, Policy
from fastaug.augment.settings import Interpolation
from fastaug.common import checks

_TOP = 10  # the level of full strength
# An op's strengths, up to full, fall into this many equal bins. Those that round change only between bins.
_BINS, _OWN_BINS = 1024, {"SolarizeAdd": 110}
_NEVER = 1e-9  # odds far below what a draw can tell apart


class TimmOp(NamedTuple):
    name: str  # timm's
    p: float = 0.5
    level: float = _TOP
    spread: float = 0  # the level's standard deviation; infinite for one that is uniform up to `level`
    highest: float = _TOP
    shift: float = 0.45  # at full strength: a share of the side, or pixels for the ops without "Rel"


_Choices = Callable[[float, float], list[Choice]]  # from the strength and `shift`


def _plain(op: str, magnitude: Callable[[float], float] = lambda strength: 0) -> _Choices:
    return lambda strength, shift: [Choice(op, magnitude(strength))]


def _signed(op: str, most: float) -> _Choices:
    return lambda strength, shift: Choice(op, most * strength).either_sign()


def _shifted(op: str, of_side: Callable[[float], float] | None) -> _Choices:
    return lambda strength, shift: Choice(op, shift * strength, of_side).either_sign()


def _either_way(op: str) -> _Choices:
    return lambda strength, shift: [Choice(op, max(0.1, 1 + sign * 0.9 * strength)) for sign in (1, -1)]


_OPS: dict[str, _Choices] = {
    "AutoContrast": _plain("autocontrast"),
    "Equalize": _plain("equalize"),
    "Invert": _plain("invert"),
    "Rotate": _signed("rotate", 30),
    "ShearX": _signed("shear_x", 0.3),
    "ShearY": _signed("shear_y", 0.3),
    "TranslateX": _shifted("translate_x", None),
    "TranslateY": _shifted("translate_y", None),
    "TranslateXRel": _shifted("translate_x", float),
    "TranslateYRel": _shifted("translate_y", float),
    "Posterize": _plain("posterize", lambda strength: min(int(4 * strength), 8)),
    "PosterizeIncreasing": _plain("posterize", lambda strength: max(4 - int(4 * strength), 0)),
    "PosterizeOriginal": _plain("posterize", lambda strength: min(4 + int(4 * strength), 8)),
    "Solarize": _plain("solarize", lambda strength: min(int(256 * strength), 256)),
    "SolarizeIncreasing": _plain("solarize", lambda strength: max(256 - int(256 * strength), 0)),
    "SolarizeAdd": _plain("solarize_add", lambda strength: min(int(110 * strength), 128)),
    "Desaturate": _plain("color", lambda strength: max(0.5 - 0.5 * strength, 0)),
    **{op.title(): _plain(op, lambda strength: 0.1 + 1.8 * strength) for op in ENHANCE_OPS},
    **{f"{op.title()}Increasing": _either_way(op) for op in ENHANCE_OPS},
}
_ALWAYS = ("AutoContrast", "Equalize", "Invert", "Rotate", "SolarizeAdd", "ShearX", "ShearY")
_SHIFTS = ("TranslateXRel", "TranslateYRel")
_MAY_INCREASE = ("Posterize", "Solarize", *map(str.title, ENHANCE_OPS))


def _strengths(op: TimmOp) -> Iterator[tuple[float, float]]:
    """Each with its odds. A level beyond either end counts as that end."""
    level, highest = op.level / _TOP, op.highest / _TOP
    if op.spread <= 0 or (op.spread == math.inf and level <= 0):
        yield min(max(level, 0), highest), 1
        return
    below = NormalDist(level, op.spread / _TOP).cdf if op.spread < math.inf else lambda at: min(at / level, 1)
    bins = _OWN_BINS.get(op.name, _BINS)
    yield 0, below(0)
    for low, high in pairwise([*(at / bins for at in range(math.ceil(highest * bins))), highest]):
        yield (low + high) / 2, below(high) - below(low)
    yield highest, 1 - below(highest)


def _menu(ops: tuple[TimmOp, ...]) -> Menu:
    odds: dict[Choice, float] = defaultdict(float)
    for op in ops:
        odds[NOTHING] += 1 - op.p
        for strength, share in _strengths(op):
            if share > _NEVER:
                for choice in (choices := _OPS[op.name](strength, op.shift)):
                    odds[choice] += op.p * share / len(choices)
    return tuple((choice, weight) for choice, weight in odds.items() if weight > 0)


Chains = tuple[tuple[tuple[TimmOp, ...], ...], ...]  # an image draws a chain, and an op from each of its sets


@lru_cache(maxsize=32)
def _menus(chains: Chains) -> Menus:
    menus = {ops: _menu(ops) for ops in {ops for chain in chains for ops in chain}}
    return Menus([[menus[ops] for ops in chain] for chain in chains])


class TimmPolicy(Policy):
    """A policy of timm's ops. `create_transform` and `convert` make these."""

    def __init__(self, chains: Chains, interpolation: Interpolation, fill: Fill) -> None:
        super().__init__(interpolation, fill, None, None)
        for chain in chains:
            checks.integer("the number of ops", len(chain), 0, MAX_DEPTH)
            for op in (op for ops in chain for op in ops):
                checks.choice("op", op.name, _OPS)
                checks.number("the probability of an op", op.p, 0, 1)
                checks.number("the highest magnitude", op.highest, 0, 10 * _TOP)
        self.chains = chains

    def menus(self) -> Menus:
        return _menus(self.chains)


def rand_chains(text: str) -> Chains:
    """For one of timm's strings, such as "rand-m9-mstd0.5-inc1"."""
    values: dict[str, float] = {"m": _TOP, "n": 2, "mstd": 0, "mmax": _TOP, "p": 0.5, "inc": 0}
    for section in text.split("-")[1:]:
        if not (found := re.fullmatch(r"(m|n|mmax|inc)(\d+)|(mstd|p)(\d+\.?\d*)", section)):
            raise ValueError(
                f"cannot read {section!r} in {text!r}: m, n, mmax and inc take a whole number, "
                "and mstd and p any number, as in rand-m9-mstd0.5-inc1"
            )
        values[found[1] or found[3]] = float(found[2] or found[4])
    names = (*_ALWAYS, *_SHIFTS, *(name + "Increasing" * bool(values["inc"]) for name in _MAY_INCREASE))
    spread = math.inf if values["mstd"] > 100 else values["mstd"]
    ops = (TimmOp(name, values["p"], values["m"], spread, values["mmax"] or _TOP) for name in sorted(names))
    return ((tuple(ops),) * checks.integer("n", int(values["n"]), 0, MAX_DEPTH),)
