"""A mixer's mask and targets on the CPU, each in one call, since tensor operations would dominate a batch."""

import numpy as np
from numpy import float32, ndarray

import numba
from fastaug.kernels.masks import Shape
from fastaug.kernels.numba.draws import uniform_at
from fastaug.kernels.numba.runtime.jit import entry, inlined

_BLEND, _BOX, _PATCH, _NOISE = (int(shape) for shape in Shape)


@inlined
def _box_span(side: int, share: float32, place: float32) -> tuple[int, int]:
    half = int(float32(side) * np.sqrt(float32(1) - share)) // 2
    return int(float32(side) * place) - half, 2 * half


@inlined
def _patch_span(side: int, scale: float32, place: float32) -> tuple[int, int]:
    length = max(int(float32(side) * scale), 1)
    return int(float32(side - length + 1) * place), length


@entry
def fill_mask(
    sample: int, seeds: tuple, shapes: tuple, given_share: float, scale: tuple, p: float, mask: ndarray
) -> tuple:
    """Returns the patch or zeros, and the count of ones for a mask of noise, which the caller makes.

    A negative `given_share` asks for one from Beta(1, 1).
    """
    place_seed, shape_seed, applies_seed, share_seed, _ = seeds
    (height, width), values, nothing = mask.shape, mask.reshape(-1), (0, 0, 0, 0)
    shape = shapes[0] + int(uniform_at(shape_seed, sample, 0) * shapes[1])
    share = float32(given_share)
    if given_share < 0:
        own, other = np.log(uniform_at(share_seed, sample, 0)), np.log(uniform_at(share_seed, sample, 1))
        share = own / (own + other)
    if uniform_at(applies_seed, sample, 0) >= float32(p):
        shape, share = _BLEND, float32(1)
    first, second = uniform_at(place_seed, sample, 0), uniform_at(place_seed, sample, 1)
    values[:] = share if shape == _BLEND else float32(shape != _NOISE)
    if shape == _BLEND:
        return nothing, 0
    if shape == _NOISE:
        return nothing, min(int(share * float32(len(values)) + float32(first > 0.5)), len(values))
    if shape == _PATCH:
        shrunk = float32(scale[0]) + float32(scale[1] - scale[0]) * first
        top, rows = _patch_span(height, shrunk, second)
        left, columns = _patch_span(width, shrunk, uniform_at(place_seed, sample, 2))
    else:
        (top, rows), (left, columns) = _box_span(height, share, first), _box_span(width, share, second)
    for y in range(max(top, 0), min(top + rows, height)):
        mask[y][max(left, 0) : left + columns][:] = 0
    return (top, left, rows, columns) if shape == _PATCH else nothing, 0


@numba.njit(fastmath={"reassoc"})  # which lets the sum be vectorised
def _mean(values: ndarray) -> float32:
    total = 0.0
    for at in range(len(values)):
        total += values[at]
    return float32(total / len(values))


@entry
def fill_targets(labels: ndarray, partner: ndarray, mask: ndarray, targets: ndarray) -> bool:
    """`targets` holds zeros, and `mask` is flat. False if a label is out of range."""
    share = _mean(mask)
    for label in labels:
        if not 0 <= label < targets.shape[1]:
            return False
    for n in range(len(labels)):
        own, other = labels[n], labels[partner[n]]
        targets[n, other] = float32(1) - share
        targets[n, own] = float32(1) if own == other else share
    return True
