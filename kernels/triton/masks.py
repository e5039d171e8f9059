"""A mixer's mask in one launch. The device picks the shape, since reading the choice would stall the host."""

import torch
from torch import Tensor

import triton
import triton.language as tl
from fastaug.kernels.masks import Recipe, Seeds, Shape
from fastaug.kernels.plan import Size
from fastaug.kernels.triton.draws import unit
from fastaug.kernels.triton.jit import entry, launch
from fastaug.kernels.triton.tiles import TILE
from triton.language import constexpr, tensor

_BLEND, _PATCH, _NOISE = (constexpr(shape.value) for shape in (Shape.BLEND, Shape.PATCH, Shape.NOISE))


@triton.jit
def _box_span(side: tensor, share: tensor, place: tensor) -> tuple:
    half = (side * tl.sqrt_rn(1 - share)).to(tl.int32) // 2
    return (side * place).to(tl.int32) - half, 2 * half


@triton.jit
def _patch_span(side: tensor, scale: tensor, place: tensor) -> tuple:
    length = tl.maximum((side * scale).to(tl.int32), 1)
    return ((side - length + 1) * place).to(tl.int32), length


@entry
def fill_mask(
    mask: tensor,
    patch: tensor,
    ids: tensor,
    shares: tensor,
    order: tensor,
    place_seed: tensor,
    shape_seed: tensor,
    applies_seed: tensor,
    first_shape: tensor,
    shapes: tensor,
    least_scale: tensor,
    scale_span: tensor,
    p: tensor,
    height: tensor,
    width: tensor,
) -> None:
    """`order` lists the pixels from the highest noise to the lowest, and is None where there is no noise."""
    sample, share, pixels = tl.load(ids), tl.load(shares), height * width
    shape = first_shape + (unit(shape_seed, sample, 0) * shapes).to(tl.int32)
    first, second = unit(place_seed, sample, 0), unit(place_seed, sample, 1)
    if shape == _PATCH:
        scale = least_scale + scale_span * first
        top, rows = _patch_span(height, scale, second)
        left, columns = _patch_span(width, scale, unit(place_seed, sample, 2))
    else:
        top, rows = _box_span(height, share, first)
        left, columns = _box_span(width, share, second)

    rank = tl.program_id(0) * TILE + tl.arange(0, TILE)
    pixel = rank
    if order is not None:
        pixel = tl.load(order + rank, rank < pixels, 0).to(tl.int32)
    y, x = pixel // width - top, pixel % width - left
    values = ((y < 0) | (y >= rows) | (x < 0) | (x >= columns)).to(tl.float32)
    kept = (share * pixels + (first > 0.5).to(tl.float32)).to(tl.int32)
    values = tl.where(shape == _BLEND, share, tl.where(shape == _NOISE, (rank < kept).to(tl.float32), values))
    tl.store(mask + pixel, tl.where(unit(applies_seed, sample, 0) < p, values, 1.0), rank < pixels)

    if patch is not None:
        writes, shrinks = tl.program_id(0) == 0, shape == _PATCH
        tl.store(patch, tl.where(shrinks, top, 0), writes)
        tl.store(patch + 1, tl.where(shrinks, left, 0), writes)
        tl.store(patch + 2, tl.where(shrinks, rows, height), writes)
        tl.store(patch + 3, tl.where(shrinks, columns, width), writes)


def draw_mask(
    recipe: Recipe, seeds: Seeds, ids: Tensor, size: Size, share: Tensor, order: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    mask = ids.new_empty(size, dtype=torch.float32)
    patch = ids.new_empty(4) if Shape.PATCH in recipe.shapes else None
    (low, high), programs = recipe.scale, -(-mask.numel() // TILE.value)
    numbers = (recipe.shapes.start, len(recipe.shapes), low, high - low, recipe.p, *size)
    launch(
        fill_mask, programs, mask, patch, ids, share, order, seeds.place, seeds.shape, seeds.applies, *numbers
    )
    return mask, patch
