"""Checking each path before it is timed, so that no wrong result can win."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from fastaug.methods.base import Batch, Prepared
from fastaug.pipelines import Loader
from fastaug.training import pixel_check
from fastaug.training.learner import Learner, seed_torch
from fastaug.training.selfcheck import Disagreement

_LOSS_SLACK = 0.1  # an attack's signs, and so its loss, change with the precision


def reference_for(backend: str) -> str:
    return "kornia" if backend == "numba" else "numba"


@contextmanager
def _as_parity_check() -> Iterator[None]:
    try:
        yield
    except Disagreement as error:
        raise ValueError(f"parity check failed: {error}") from None


@_as_parity_check()
def check_loader(loader: Loader, backend: str) -> None:
    pixel_check.check_loader(loader, reference_for(backend))


@_as_parity_check()
def check_views(found: Prepared, expected: Prepared) -> None:
    for name, tensor in expected.items():
        pixel_check.compare("views" if tensor.ndim == 4 else "targets", found[name], tensor)


@_as_parity_check()
def check_step(learner: Learner, batch: Batch) -> None:
    """Against the method's loss on the same weights, in eager fp32."""
    method, network = learner.method, copy.deepcopy(learner.network)
    seed_torch(0, learner.device)
    with torch.no_grad():
        expected = method.loss(network, method.prepare(network, learner.step.own_draws(batch))).item()
    seed_torch(0, learner.device)
    found = learner.step(batch, 0.0).item()
    if not abs(found - expected) <= _LOSS_SLACK * max(abs(expected), 1):
        raise Disagreement(
            f"the step's loss is {found:.4g}, but {expected:.4g} in eager fp32; "
            "try --precision fp32, --graphs off or --compile off"
        )
