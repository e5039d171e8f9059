"""One optimiser step of any method: AMP, fused SGD, and CUDA graphs."""

from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from fastaug.kernels.draws import Draws, derive_seed
from fastaug.training.distributed import share_statistics
from fastaug.training.graphs import Graphed, Tensors
from fastaug.training.methods import Method
from fastaug.training.precision import autocast


class TrainStep:
    """Calling it trains `model` on one batch, and returns the loss without waiting for it.

    On a GPU it replays two graphs: the method's views, its attack included, and then the update. With
    `data_parallel` the update is not captured, so that DistributedDataParallel overlaps its all-reduce.
    """

    def __init__(
        self,
        model: nn.Module,
        method: Method,
        *,
        precision: str,
        momentum: float = 0.9,
        weight_decay: float = 5e-4,
        seed: int = 0,
        graphs: bool = True,
        compile: bool = False,
        data_parallel: bool = False,
    ) -> None:
        self._model, self._method, self._precision = model, method, precision
        self._network = cast(nn.Module, torch.compile(model, dynamic=False)) if compile else model
        self._learner = self._network
        if data_parallel:
            self._learner = DistributedDataParallel(self._network, gradient_as_bucket_view=True)
        self._seed = derive_seed(seed, "method")
        self._device = device = next(model.parameters()).device
        self._lr = torch.zeros((), device=device)  # a graph would keep a Python number for good
        self._optimizer = torch.optim.SGD(
            model.parameters(), momentum=momentum, weight_decay=weight_decay, fused=True
        )
        self._optimizer.param_groups[0]["lr"] = self._lr
        # Made now: a first step that loss scaling skips would leave them uninitialised.
        self._velocities = {name: torch.zeros_like(weight) for name, weight in model.named_parameters()}
        for name, weight in model.named_parameters():
            self._optimizer.state[weight]["momentum_buffer"] = self._velocities[name]
        self.scaler = torch.GradScaler(device.type, enabled=precision == "fp16")
        self.graphs = graphs and device.type == "cuda"
        self._halves: tuple[Callable[..., Tensors], ...] = (
            Graphed(self._prepare, device) if self.graphs else self._prepare,
            Graphed(self._update, device) if self.graphs and not data_parallel else self._update,
        )

    def __call__(self, images: Tensor, labels: Tensor, ids: Tensor, lr: float) -> Tensor:
        """`ids` are the samples' ids from the loader, which decide what the method draws."""
        self._lr.fill_(lr)
        prepare, update = self._halves
        return update(*prepare(images, labels, ids))[0]

    def state(self) -> dict[str, Tensor]:
        """The live tensors that a checkpoint needs. Restore them in place, where the graphs look."""
        groups = {"model": self._model.state_dict(), "momentum": self._velocities}
        return {
            f"{group}.{name}": value for group, values in groups.items() for name, value in values.items()
        }

    def _prepare(self, images: Tensor, labels: Tensor, ids: Tensor) -> Tensors:
        with autocast(self._device, self._precision):
            return self._method.prepare(self._network, images, labels, Draws(self._seed, ids))

    def _update(self, inputs: Tensor, targets: Tensor) -> Tensors:
        self._optimizer.zero_grad()
        with autocast(self._device, self._precision):
            loss = self._method.loss(self._learner, inputs, targets)
        self.scaler.scale(loss).backward()
        self.scaler.step(self._optimizer)  # a fused optimiser skips an overflow on the device
        self.scaler.update()
        if self._learner is not self._network:
            share_statistics(self._model)
        return (loss.detach(),)
