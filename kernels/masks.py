"""A mixer's mask and patch. Each device draws the same from a recipe, in compiled code if it has some."""

from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastaug.kernels import dispatch
from fastaug.kernels.device_tables import CPU, constant
from fastaug.kernels.draws import Draws, derive_seed
from fastaug.kernels.plan import Size

Masked = tuple[Tensor, Tensor | None]  # a `MixPlan`'s mask and patch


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


def draw_mask(recipe: Recipe, draws: Draws, size: Size) -> Masked:
    ids, seeds = draws.ids, seeds_for(draws.seed)
    if ids.is_cpu:
        return _on_cpu(recipe, seeds, ids, size)
    if dispatch.default_backend(ids.device) == "triton":
        return in_triton(recipe, seeds, ids[:1], size)
    return in_torch(recipe, seeds, ids[:1], size)


def _amplitudes(size: Size, decay_power: float) -> Tensor:
    frequency = torch.hypot(torch.fft.fftfreq(size[0])[:, None], torch.fft.rfftfreq(size[1]))
    return (frequency * max(size)).clamp_min(1).pow(-decay_power).float()[..., None].repeat(1, 1, 2)


def _field_on_cpu(recipe: Recipe, seeds: Seeds, ids: np.ndarray, size: Size) -> np.ndarray:
    from fastaug.kernels.numba.draws import uniform

    amplitudes = constant(CPU, _amplitudes, size, recipe.decay_power).numpy()
    # `Draws.normal` but for a factor, which cannot change the order of the pixels. NumPy's calls are cheaper.
    noise = uniform(seeds.noise, ids, amplitudes.size).reshape(size[0], -1)
    noise *= 2
    noise -= 1
    torch.from_numpy(noise).erfinv_()
    noise *= amplitudes.reshape(noise.shape)
    return np.fft.irfft(np.fft.ifft(noise.view(np.complex64), axis=0), size[1])


def _on_cpu(recipe: Recipe, seeds: Seeds, ids: Tensor, size: Size) -> Masked:
    from fastaug.kernels.numba.masks import fill_mask

    mask, first = np.empty(size, np.float32), ids.numpy()[:1]
    shapes = recipe.shapes.start, len(recipe.shapes)
    share = -1.0 if recipe.alpha == 1 else _share(recipe, seeds, ids[:1]).item()
    patch, ones = fill_mask(first.item(), seeds[:], shapes, share, recipe.scale, recipe.p, mask)
    if ones:
        field = _field_on_cpu(recipe, seeds, first, size)
        np.greater_equal(field, np.partition(field.ravel(), -ones)[-ones], out=mask)
    return torch.from_numpy(mask), torch.from_numpy(np.array(patch)) if patch[2] else None


def _share(recipe: Recipe, seeds: Seeds, ids: Tensor) -> Tensor:
    return Draws(seeds.share, ids).dirichlet(recipe.alpha, 2)[0, 0]


def _folded_amplitudes(size: Size, decay_power: float) -> Tensor:
    """Doubled for the columns that also stand for their mirror images."""
    amplitudes = _amplitudes(size, decay_power)
    amplitudes[:, 1 : (size[1] + 1) // 2] *= 2
    return amplitudes


def _noise_order(recipe: Recipe, seeds: Seeds, ids: Tensor, size: Size) -> Tensor:
    """The pixels from the highest noise to the lowest."""
    amplitudes = constant(ids.device, _folded_amplitudes, size, recipe.decay_power)
    spectrum = Draws(seeds.noise, ids).normal(amplitudes.numel()).view_as(amplitudes).mul_(amplitudes)
    # Not irfft2, which on a GPU is undefined for a spectrum that is not Hermitian.
    field = torch.fft.ifft2(torch.view_as_complex(spectrum), size, norm="forward").real
    return field.flatten().argsort(descending=True)


def in_triton(recipe: Recipe, seeds: Seeds, ids: Tensor, size: Size) -> Masked:
    from fastaug.kernels.triton.masks import draw_mask

    order = _noise_order(recipe, seeds, ids, size) if Shape.NOISE in recipe.shapes else None
    return draw_mask(recipe, seeds, ids, size, _share(recipe, seeds, ids), order)


def _outside(start: Tensor, stop: Tensor, size: Size) -> Tensor:
    """A mask of ones, with zeros from corner `start` up to corner `stop`."""
    at = torch.arange(max(size), device=start.device)
    inside = (at >= start[:, None]) & (at < stop[:, None])
    return (~(inside[0, : size[0], None] & inside[1, : size[1]])).float()


def in_torch(recipe: Recipe, seeds: Seeds, ids: Tensor, size: Size) -> Masked:
    """The definition, for any device. Reading the choice would stall the host, so all shapes are drawn."""
    whole = constant(ids.device, torch.tensor, (0, 0, *size))
    sides, share, place = whole[2:], _share(recipe, seeds, ids), Draws(seeds.place, ids).uniform(3)[0]
    masks, patch = [], None
    if Shape.BLEND in recipe.shapes:
        masks.append(share.expand(size))
    if Shape.BOX in recipe.shapes:
        half, centre = (sides * (1 - share).sqrt()).long() // 2, (sides * place[:2]).long()
        masks.append(_outside(centre - half, centre + half, size))
    chosen = (Draws(seeds.shape, ids).uniform(1)[0] * len(recipe.shapes)).long()
    if Shape.PATCH in recipe.shapes:
        low, high = recipe.scale
        shrunk = (sides * (low + (high - low) * place[0])).long().clamp_min(1)
        corner = ((sides - shrunk + 1) * place[1:]).long()
        patch = torch.where(chosen == len(masks), torch.cat([corner, shrunk]), whole)
        masks.append(_outside(corner, corner + shrunk, size))
    if Shape.NOISE in recipe.shapes:
        order = _noise_order(recipe, seeds, ids, size)
        ones = (share * len(order) + place[0].round()).floor()
        highest = (torch.arange(len(order), device=ids.device) < ones).float()
        masks.append(torch.empty_like(highest).scatter_(0, order, highest).view(size))
    mask = torch.stack(masks).index_select(0, chosen)[0]
    return torch.where(Draws(seeds.applies, ids).uniform(1) < recipe.p, mask, 1), patch
