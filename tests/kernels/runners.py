"""The back ends and devices that the tests run on. Without a GPU, Triton runs in its interpreter."""

from dataclasses import dataclass

import pytest
import torch

from fastaug.kernels import dispatch
from fastaug.kernels.draws import Draws
from fastaug.kernels.plan import moved


@dataclass(frozen=True)
class Runner:
    """One back end on one device. It takes plans and images on the CPU, and returns results there."""

    backend: str
    device: torch.device | str

    def place(self, tensor):
        """A copy with the same strides, which `Tensor.to` keeps only if there are no gaps."""
        if torch.device(self.device).type == "cpu":
            return tensor
        storage = tensor.new_empty(0).set_(tensor.untyped_storage()).to(self.device)
        return storage.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def execute(self, plans, images, index=None, **options):
        plans = [moved(plan, self.device) for plan in plans]
        index = None if index is None else self.place(index)
        return dispatch.execute(plans, self.place(images), index=index, backend=self.backend, **options).cpu()

    def mix(self, plan, images):
        return dispatch.mix(moved(plan, self.device), self.place(images), backend=self.backend).cpu()

    def transform(self, transform, images, seed=0):
        """Call `transform` as users do, so that it draws on this device. `draws_for` gives the same draws."""
        transform.backend = self.backend
        return transform(self.place(images), draws=draws_for(images, seed)).cpu()


def draws_for(images, seed=0):
    return Draws(seed, torch.arange(len(images)))


def _case(backend, device):
    marks = [pytest.mark.gpu] if device == "cuda" else []
    return pytest.param(Runner(backend, torch.device(device)), marks=marks, id=f"{backend}-{device}")


RUNNERS = [
    _case("numba", "cpu"),
    _case("kornia", "cpu"),
    _case("kornia", "cuda"),
    _case("triton", "cuda"),
    *([] if torch.cuda.is_available() else [_case("triton", "cpu")]),
]
