"""Counter-based random numbers: a pure function of (seed, sample id, slot), the same on every device."""

from __future__ import annotations

import hashlib
import importlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache, wraps
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from fastaug.kernels.device_tables import constant
from fastaug.kernels.dispatch import default_backend

Range = tuple[float, float]
MULTIPLIERS = (-0x61C8864680B583EB, -0x2E4AB5CD2E6D12FD, -0x40A7B892E31B1A47, -0x6B2FB644ECCEEE15)
BOX_TRIES = 10  # at a random box that fits, as in torchvision
QUANTILE_BITS = 14  # erasing draws among 2 ** this quantiles of N(0, 1), which reach to four sigmas
_FEW_KEYS = 512
_GAMMA_TRIES = 6  # each is accepted over 95% of the time


def sample_ids(indices: Tensor, epoch: int) -> Tensor:
    """The ids under which these samples of a data set draw in an epoch."""
    return indices + (epoch << 32)


@lru_cache(maxsize=1024)
def derive_seed(*parts: int | str) -> int:
    """A 63-bit seed from any mix of numbers and names."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest(), "little") >> 1


def _hash(seed: int, sample: Any, slot: Any) -> Any:
    """SplitMix64's finaliser in wrapping int64, for tensors and for Numba; masks make the shifts logical."""
    x = (sample * MULTIPLIERS[0] + seed) + slot * MULTIPLIERS[1]
    x = (x ^ ((x >> 30) & 0x3FFFFFFFF)) * MULTIPLIERS[2]
    return (x ^ ((x >> 27) & 0x1FFFFFFFFF)) * MULTIPLIERS[3]


def _unit(bits: Any) -> Any:
    """The top 23 bits as the middle of their interval: exact in float32, and never 0 or 1."""
    return (((bits >> 40) & 0xFFFFFF) | 1) * 2.0**-24


def quantile(bits: Any) -> Any:
    return (bits >> (64 - QUANTILE_BITS)) & ((1 << QUANTILE_BITS) - 1)


def quantile_at(keys: Tensor, slots: Tensor) -> Tensor:
    return quantile(_hash(0, keys, slots))


def uniform_in_torch(seed: int, ids: Tensor, count: int) -> Tensor:
    """The definition of `Draws.uniform`, for any device."""
    return _unit(_hash(seed, ids[:, None], torch.arange(count, device=ids.device))).float()


def _stable_order(keys: np.ndarray) -> np.ndarray:
    """Many keys sort much faster unstably, which gives the same order unless two of them tie."""
    if len(keys) > _FEW_KEYS and np.diff(keys[order := keys.argsort()]).all():
        return order
    return keys.argsort(kind="stable")


@cache
def _kernels(module: str) -> Any:
    return importlib.import_module(f"fastaug.kernels.{module}")


def _compiled_on_cpu[Method: Callable[..., Tensor]](method: Method) -> Method:
    """On a CPU, the function of this name in `numba/draws.py` stands in for the method, which defines it."""
    name = method.__name__

    @wraps(method)
    def either(draws: Draws, *arguments: Any) -> Tensor:
        if not draws.ids.is_cpu:
            return method(draws, *arguments)
        if arguments and type(arguments[0]) is Tensor:
            arguments = (np.ascontiguousarray(arguments[0].numpy()), *arguments[1:])
        ids = np.ascontiguousarray(draws.ids.numpy())
        return torch.from_numpy(getattr(_kernels("numba.draws"), name)(draws.seed, ids, *arguments))

    return cast(Method, either)


@dataclass(slots=True)
class Draws:
    """The random numbers of a batch: row i depends only on `seed` and `ids[i]`.

    Asking twice gives the same numbers; `child` makes an independent set.
    """

    seed: int
    ids: Tensor  # (N,) int64, on the data's device

    def child(self, name: str) -> Draws:
        return Draws(derive_seed(self.seed, name), self.ids)

    def _has_triton(self) -> bool:
        return default_backend(self.ids.device) == "triton"

    @_compiled_on_cpu
    def hashes(self) -> Tensor:
        """(N,) int64"""
        if self._has_triton():
            return _kernels("triton.draws").hashes(self.seed, self.ids)
        return _hash(self.seed, self.ids, 0)

    def permutation(self) -> Tensor:
        keys = self.child("permutation").hashes()
        return torch.from_numpy(_stable_order(keys.numpy())) if keys.is_cpu else keys.argsort(stable=True)

    @_compiled_on_cpu
    def uniform(self, count: int) -> Tensor:
        """(N, count) float32, strictly between 0 and 1."""
        return (_kernels("triton.draws").uniform if self._has_triton() else uniform_in_torch)(
            self.seed, self.ids, count
        )

    @_compiled_on_cpu
    def chance(self, p: float) -> Tensor:
        """(N,) bool, true with probability `p`."""
        return self.uniform(1).view(-1) < p

    @_compiled_on_cpu
    def places(self, counts: tuple[int, int], first: tuple[int, ...]) -> Tensor:
        """(N, len(first)) int64: the (y, x) points in `first`, moved by one uniform step below `counts`."""
        steps = (self.uniform(2) * constant(self.ids.device, torch.tensor, counts)).long()
        return (steps[:, None] + constant(self.ids.device, torch.tensor, first).view(-1, 2)).flatten(1)

    @_compiled_on_cpu
    def chains(self, table: Tensor) -> Tensor:
        """A plan's steps: one of the chains in `table` for each image.

        A step there has one number more, and its first parameter rises by a uniform share of that.
        """
        uniform = self.uniform(1 + table.shape[1])
        chosen = table.index_select(0, (uniform[:, 0] * table.shape[0]).long())
        chosen[:, :, 1].add_(chosen[:, :, -1] * uniform[:, 1:])
        return chosen[:, None, :, :-1].contiguous()

    @_compiled_on_cpu
    def boxes(self, sizes: Tensor, scale: Range, ratio: Range) -> Tensor:
        """(N, 4) float64 top, left, height and width, drawn as torchvision's `RandomResizedCrop` draws them.

        `sizes` is float64, with a row for each image or one for all.
        """
        if self._has_triton():
            return _kernels("triton.draws").boxes(self.seed, self.ids, sizes, scale, ratio)
        uniform = self.uniform(2 * BOX_TRIES + 2).to(sizes.dtype)
        (smallest, largest), (narrowest, widest) = scale, ratio
        area = sizes[:, :1] * sizes[:, 1:] * (smallest + (largest - smallest) * uniform[:, :BOX_TRIES])
        aspect = narrowest * (math.log(widest / narrowest) * uniform[:, BOX_TRIES:-2]).exp()
        tries = torch.stack([area / aspect, area * aspect]).sqrt_().round_()
        inside = (tries > 0) & (tries <= sizes.T[:, :, None])
        found, first = (inside[0] & inside[1]).to(torch.uint8).max(1, keepdim=True)
        # Without a try that fits: the largest central box.
        allowed = torch.stack([sizes[:, 1] / narrowest, sizes[:, 0] * widest], dim=1).round().clamp_min(1)
        crop = tries.gather(2, first.expand(2, -1, -1))[:, :, 0].T.where(found > 0, sizes.minimum(allowed))
        corners = torch.where(found > 0, (sizes - crop + 1) * uniform[:, -2:], (sizes - crop) / 2)
        return torch.cat([corners.floor_(), crop], dim=1)

    def normal(self, count: int) -> Tensor:
        return self.uniform(count).mul_(2).sub_(1).erfinv_().mul_(math.sqrt(2))

    def dirichlet(self, alpha: float, count: int) -> Tensor:
        """(N, count) rows that sum to 1. With a count of 2, each column is Beta(alpha, alpha)."""
        if alpha == 1 and self._has_triton():
            return _kernels("triton.draws").flat_dirichlet(self.seed, self.ids, count)
        if alpha == 1:
            exponential = self.uniform(count).log_()
            return exponential / exponential.sum(1, keepdim=True)
        return self._log_gamma(alpha, count).softmax(1)

    def _log_gamma(self, alpha: float, count: int) -> Tensor:
        """Marsaglia and Tsang's sampler with a fixed number of tries, so that nothing waits on the host.

        It draws Gamma(alpha + 1) and steps down in logarithms, where a small alpha cannot underflow.
        The common factor `d` is left out, since a Dirichlet divides by it.
        """
        d = alpha + 2 / 3
        shape = (self.ids.shape[0], count, _GAMMA_TRIES)
        normal = self.child("candidate").normal(count * _GAMMA_TRIES).view(shape)
        test = self.child("test").uniform(count * _GAMMA_TRIES).view(shape)
        log_cube = 3 * (normal / math.sqrt(9 * d)).clamp_min(-0.999999).log1p()
        accepted = test.log() < normal.square() / 2 + d * (log_cube - log_cube.expm1())
        first = accepted.to(torch.uint8).argmax(2, keepdim=True)
        return log_cube.gather(2, first).squeeze(2) + self.uniform(count).log() / alpha
