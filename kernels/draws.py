"""Counter-based random numbers: a pure function of (seed, sample id, slot), the same on every device."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastaug.kernels.backends import default_backend

MULTIPLIERS = (-0x61C8864680B583EB, -0x2E4AB5CD2E6D12FD, -0x40A7B892E31B1A47, -0x6B2FB644ECCEEE15)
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


def uniform_in_torch(seed: int, ids: Tensor, count: int) -> Tensor:
    """The definition of `Draws.uniform`, for any device."""
    return _unit(_hash(seed, ids[:, None], torch.arange(count, device=ids.device))).float()


def _fill_uniform(seed: int, ids: np.ndarray, out: np.ndarray) -> None:
    for row in range(out.shape[0]):
        sample = ids[row]
        for slot in range(out.shape[1]):
            out[row, slot] = _unit(_hash(seed, sample, slot))


@cache
def _compiled_fill() -> Callable[[int, np.ndarray, np.ndarray], None]:
    """On a CPU one compiled loop replaces 16 tensor operations, which would dominate small batches."""
    import numba
    from numba.extending import register_jitable

    register_jitable(_hash)
    register_jitable(_unit)
    return numba.njit(cache=True, nogil=True)(_fill_uniform)


@dataclass(frozen=True, slots=True)
class Draws:
    """The random numbers of a batch: row i depends only on `seed` and `ids[i]`.

    Asking twice gives the same numbers; `child` makes an independent set.
    """

    seed: int
    ids: Tensor  # (N,) int64, on the data's device

    def child(self, name: str) -> Draws:
        return Draws(derive_seed(self.seed, name), self.ids)

    def shared(self) -> Draws:
        """A single row, for what is drawn once per batch."""
        return Draws(derive_seed(self.seed, "shared"), self.ids[:1])

    def permutation(self) -> Tensor:
        return _hash(derive_seed(self.seed, "permutation"), self.ids, 0).argsort(stable=True)

    def uniform(self, count: int) -> Tensor:
        """(N, count) float32, strictly between 0 and 1."""
        if self.ids.is_cpu:
            out = np.empty((self.ids.shape[0], count), np.float32)
            _compiled_fill()(self.seed, np.ascontiguousarray(self.ids.numpy()), out)
            return torch.from_numpy(out)
        if default_backend(self.ids.device) == "triton":
            from fastaug.kernels.triton_draws import uniform

            return uniform(self.seed, self.ids, count)
        return uniform_in_torch(self.seed, self.ids, count)

    def normal(self, count: int) -> Tensor:
        return self.uniform(count).mul_(2).sub_(1).erfinv_().mul_(math.sqrt(2))

    def dirichlet(self, alpha: float, count: int) -> Tensor:
        """(N, count) rows that sum to 1. With a count of 2, each column is Beta(alpha, alpha)."""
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
