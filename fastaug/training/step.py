"""One optimiser step of any method: AMP, fused SGD, and CUDA graphs."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from fastaug.common.allocator import keep_freed_pages
from fastaug.common.precision import autocast
from fastaug.kernels.draws import Draws, derive_seed
from fastaug.methods.augrmixat import Method
from fastaug.models.parallel import share_statistics
from fastaug.training.cuda_graphs import Graphed, Tensors


class TrainStep:
    """Calling it trains `model` on one batch, and returns the loss without waiting for it.

    On a GPU it replays two graphs: the method's views, its attack included, and then the update. With
    `data_parallel` the update is not captured, so that DistributedDataParallel overlaps its all-reduce.
    `lr` serves the weights that do not follow the schedule.
    """

    def __init__(
        self,
        model: nn.Module,
        method: Method,
        *,
        precision: str,
        lr: float = 0.1,
        momentum: float = 0.9,
        nesterov: bool = False,
        weight_decay: float = 5e-4,
        clip: float = 0.0,
        seed: int = 0,
        graphs: bool = True,
        compile: bool = False,
        data_parallel: bool = False,
    ) -> None:
        keep_freed_pages()
        self._device = device = next(model.parameters()).device
        self._model, self._method, self._precision, self._clip = model, method.to(device), precision, clip
        self._network = cast(nn.Module, torch.compile(model, dynamic=False)) if compile else model
        self._learner = self._network
        if data_parallel:
            self._learner = DistributedDataParallel(self._network, gradient_as_bucket_view=True)
        self._seed = derive_seed(seed, "method")
        self._lr = torch.zeros((), device=device)  # a graph would keep a Python number for good
        self._weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        groups = defaultdict(list)
        for name, weight in self._weights.items():
            groups[method.decays(weight), method.follows_schedule(name)].append(weight)
        self._optimizer = torch.optim.SGD(
            [
                {"params": weights, "weight_decay": weight_decay * decays, "lr": self._lr if follows else lr}
                for (decays, follows), weights in groups.items()
            ],
            momentum=momentum,
            nesterov=nesterov,
            fused=True,
        )
        # Made now: a first step that loss scaling skips would leave them uninitialised.
        self._velocities = {name: torch.zeros_like(weight) for name, weight in self._weights.items()}
        for name, weight in self._weights.items():
            self._optimizer.state[weight]["momentum_buffer"] = self._velocities[name]
        self.scaler = torch.GradScaler(device.type, enabled=precision == "fp16")
        self.graphs = graphs and device.type == "cuda"
        self._preparers: dict[bool, Callable[..., Tensors]] = defaultdict(
            lambda: self._replayed(self._prepare)
        )
        self._updater = self._update if data_parallel else self._replayed(self._update)

    def __call__(self, images: Tensor, labels: Tensor, ids: Tensor, lr: float) -> Tensor:
        """`ids` are the samples' ids from the loader, which decide what the method draws."""
        self._lr.fill_(lr)
        return self._updater(*self._preparers[self._method.phase](images, labels, ids))[0]

    def draws(self, ids: Tensor) -> Draws:
        return Draws(self._seed, ids)

    def state(self) -> dict[str, Tensor]:
        """The live tensors that a checkpoint needs. Restore them in place, where the graphs look."""
        return prefixed("model", self._model.state_dict()) | prefixed("momentum", self._velocities)

    def _replayed(self, half: Callable[..., Tensors]) -> Callable[..., Tensors]:
        return Graphed(half, self._device) if self.graphs else half

    def _prepare(self, images: Tensor, labels: Tensor, ids: Tensor) -> Tensors:
        with autocast(self._device, self._precision):
            return self._method.prepare(self._network, images, labels, self.draws(ids))

    def _update(self, inputs: Tensor, targets: Tensor) -> Tensors:
        self._optimizer.zero_grad()
        with autocast(self._device, self._precision):
            loss = self._method.loss(self._learner, inputs, targets)
        self.scaler.scale(loss).backward()
        if self._clip:
            self.scaler.unscale_(self._optimizer)
            nn.utils.clip_grad_norm_(self._weights.values(), self._clip)
        self.scaler.step(self._optimizer)  # a fused optimiser skips an overflow on the device
        self.scaler.update()
        if self._learner is not self._network:
            share_statistics(self._model)
        return (loss.detach(),)


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}
