"""What a mixer asks for. Each device draws a `MixPlan`'s mask from this, with the same result."""

from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from fastaug.kernels.draws import derive_seed


class Shape(IntEnum):
    BLEND = 0  # one share everywhere
    BOX = 1  # a hole of the partner's share, which the borders clip
    PATCH = 2  # a hole that the whole partner is shrunk into
    NOISE = 3  # ones where a smooth field is highest


class Recipe(NamedTuple):
    shapes: range  # of `Shape`s, of which each batch gets one
    alpha: float  # the own image's share is drawn from Beta(alpha, alpha)
    scale: tuple[float, float]  # of a patch's sides
    decay_power: float  # of the noise's spectrum
    p: float  # the other batches get a mask of ones


class Seeds(NamedTuple):
    """One for each thing that is drawn once for a batch, under the id of its first sample."""

    place: int
    shape: int
    applies: int
    share: int
    noise: int


@lru_cache(maxsize=64)
def seeds_for(seed: int) -> Seeds:
    shared = derive_seed(seed, "shared")
    return Seeds(shared, *(derive_seed(shared, name) for name in ("mixer", "apply", "share", "noise")))
