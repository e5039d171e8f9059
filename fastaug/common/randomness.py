"""The global generators, and noticing that someone else's model or Dataset draws from them."""

import pickle
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

_ROUNDING = 1e-4  # of the largest score: what kernels that add in any order may change


def _generators(device: torch.device) -> list[torch.Generator]:
    if device.type != "cuda":
        return [torch.default_generator]
    current = torch.cuda.current_device()  # which also makes the generators
    return [
        torch.default_generator,
        torch.cuda.default_generators[current if device.index is None else device.index],
    ]


def generator_states(device: torch.device) -> tuple[Any, ...]:
    """Something that changes whenever torch, NumPy or Python draws from a global generator."""
    states = [generator.get_state().numpy().tobytes() for generator in _generators(device)]
    return states, random.getstate(), pickle.dumps(np.random.get_state(legacy=False))


@contextmanager
def seeded_generators(seed: int, device: torch.device) -> Iterator[None]:
    """The global generators start from `seed` inside, and afterwards go on as if nothing had been drawn."""
    states = {generator: generator.get_state() for generator in _generators(device)}
    python_state, numpy_state = random.getstate(), np.random.get_state(legacy=False)
    try:
        for generator in states:
            generator.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed % 2**32)
        yield
    finally:
        for generator, state in states.items():
            generator.set_state(state)
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def differ(first: Tensor, second: Tensor) -> bool:
    """Whether two passes over the same images gave other scores."""
    first, second = (each.detach().float().nan_to_num(0, 0, 0) for each in (first, second))
    return bool((first - second).abs().max() > _ROUNDING * first.abs().max())
