"""One update of any model, by any method and optimiser: AMP, CUDA graphs and several ranks."""

import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any, cast

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from fastaug.common.precision import autocast
from fastaug.common.ranks import rank
from fastaug.common.trees import mapped
from fastaug.kernels.draws import Draws, derive_seed
from fastaug.methods.base import Batch, Method, Prepared
from fastaug.models.parallel import share_from_first_rank
from fastaug.training.cuda_graphs import Graphed
from fastaug.training.optimizer import OptimizerFactory, Scheduled, sgd

Recorded = dict[str, Tensor]


class _Objective(nn.Module):
    """A method's loss as one forward pass, however often it calls the model. DDP allows no more."""

    def __init__(self, network: nn.Module, method: Method, own_weights: list[Tensor]) -> None:
        super().__init__()
        self.network, self.own_weights = network, nn.ParameterList(own_weights)
        self._methods = [method]  # not as a submodule, whose buffers DDP would overwrite

    def forward(self, prepared: Prepared) -> Tensor:
        return self._methods[0].loss(self.network, prepared)


class TrainStep:
    """Calling it trains `model` on one batch, and returns the loss without waiting for it.

    With `graphs` it replays two: the method's views, its attack included, and then the update. The update is
    not captured if the optimiser does not allow that, or with `data_parallel`, so that
    DistributedDataParallel overlaps its all-reduce. `unused_weights` lets that cope with weights that get no
    gradient, at a small cost. With `accumulate`, a batch passes through the model in that many equal parts.
    """

    def __init__(
        self,
        model: nn.Module,
        method: Method,
        optimizer: OptimizerFactory = sgd,
        *,
        precision: str,
        clip: float = 0.0,
        accumulate: int = 1,
        seed: int = 0,
        graphs: bool = True,
        compile: bool = False,
        data_parallel: bool = False,
        unused_weights: bool = False,
    ) -> None:
        self.device = device = next(model.parameters()).device
        self.model, self.method, self.precision, self._clip = model, method.to(device), precision, clip
        self._data_parallel, self._unused_weights = data_parallel, unused_weights
        self._seed, self._accumulate = derive_seed(seed, "method"), accumulate
        own = {f"method.{name}": each for name, each in method.state().items() if _learns(each)}
        self._own_weights = [*own.values()]
        self.weights = {name: weight for name, weight in model.named_parameters() if _learns(weight)} | own
        self._scheduled = Scheduled(optimizer, self.weights, method)
        self.scaler = torch.GradScaler(device.type, enabled=precision == "fp16")
        rows = max((len(method.get_buffer(name)) for name in method.per_sample), default=0)
        self._seen = torch.zeros(rows, dtype=torch.bool, device=device) if rows and data_parallel else None
        self.use(graphs=graphs, compile=compile)

    def use(self, *, graphs: bool, compile: bool, alone: bool = False) -> None:
        """Choose the fast paths, and free any graph. `alone` makes no collective call, for trials."""
        self.graphs, self.compile = graphs and self.device.type == "cuda", compile
        self.network = self._compiled if compile else self.model
        self._joins = self._data_parallel and not alone
        self._objective: nn.Module | None = None  # made at the first step, since DDP's is a collective
        self._halves: dict[Hashable, tuple[Callable[..., Any], Callable[..., Any]]] = {}

    @cached_property
    def _compiled(self) -> nn.Module:
        return cast(nn.Module, torch.compile(self.model, dynamic=False))

    def __call__(self, batch: Batch, rate: float) -> Tensor:
        """`rate` is the share of the highest learning rate. Of the batch's draws, only the ids count."""
        if (phase := self.method.phase) not in self._halves:
            self._halves = {phase: self._new_halves()}  # a phase does not come back, so its graphs may go
        prepare, update = self._halves[phase]
        self._scheduled.set_rate(rate)
        prepared, early = zip(*(prepare(*part) for part in self._parts(batch)), strict=True)
        loss, late = update(prepared)
        self.method.recorded = _joined(early) | late  # copies, where the method's own are a graph's buffers
        if self._joins:
            self._share_buffers(batch.indices)
        return loss

    def _parts(self, batch: Batch) -> Iterator[Any]:
        whole = batch.views, batch.labels, batch.draws.ids, batch.indices
        if self._accumulate == 1:
            yield whole
            return
        for number in range(self._accumulate):
            yield mapped(lambda tensor: tensor.chunk(self._accumulate)[number], whole)  # noqa: B023

    def _new_halves(self) -> tuple[Callable[..., Any], Callable[..., Any]]:
        step = cast(TrainStep, weakref.proxy(self))  # in a cycle, the graphs would outlive the run
        prepare, update = partial(TrainStep._prepare, step), partial(TrainStep._update, step)
        if not self.graphs:
            return prepare, update
        captures_update = self._scheduled.capturable and not self._data_parallel
        return Graphed(prepare, self.device), Graphed(update, self.device) if captures_update else update

    def prepare(self, batch: Batch) -> Prepared:
        """The first half of a step, without a graph, for the first part of the batch."""
        return self._prepare(*next(self._parts(batch)))[0]

    def own_draws(self, batch: Batch) -> Batch:
        """The batch as the method gets it."""
        return Batch(batch.views, batch.labels, Draws(self._seed, batch.draws.ids), batch.indices)

    def _prepare(
        self, views: Mapping[str, Tensor], labels: Tensor, ids: Tensor, indices: Tensor | None
    ) -> tuple[Prepared, Recorded]:
        self.method.recorded = {}
        with autocast(self.device, self.precision):
            prepared = self.method.prepare(
                self.network, Batch(views, labels, Draws(self._seed, ids), indices)
            )
        if not isinstance(prepared, Mapping) or not all(isinstance(v, Tensor) for v in prepared.values()):
            raise TypeError(f"{type(self.method).__name__}.prepare must return a dict of tensors")
        return {name: tensor.detach() for name, tensor in prepared.items()}, self.method.recorded

    def _update(self, parts: Sequence[Prepared]) -> tuple[Tensor, Recorded]:
        if self._objective is None:
            self._objective = _Objective(self.network, self.method, self._own_weights)
            if self._joins:
                self._objective = DistributedDataParallel(
                    self._objective, gradient_as_bucket_view=True, find_unused_parameters=self._unused_weights
                )
        optimizer, losses, recorded = self._scheduled.optimizer, [], []
        self._objective.zero_grad()
        for number, prepared in enumerate(parts, 1):
            self.method.recorded = {}
            with (
                cast(Any, self._objective).no_sync() if self._joins and number < len(parts) else nullcontext()
            ):
                with autocast(self.device, self.precision):
                    loss = self._objective(prepared)
                loss = loss / len(parts) if len(parts) > 1 else loss
                self.scaler.scale(loss).backward()
            losses.append(loss.detach().float())
            recorded.append(self.method.recorded)
        if self._clip:
            self.scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(self.weights.values(), self._clip)
        self.scaler.step(optimizer)  # a fused optimiser skips an overflow on the device
        self.scaler.update()
        return sum(losses[1:], losses[0]), _joined(recorded)

    def _share_buffers(self, indices: Tensor | None) -> None:
        """All ranks take the first one's BN statistics, so that its checkpoint serves them all."""
        method = self.method
        own = [each for name, each in method.state().items() if name not in method.per_sample]
        buffers = [
            each for each in (*self.model.buffers(), *own) if isinstance(each, Tensor) and not _learns(each)
        ]
        share_from_first_rank([each for each in buffers if each.is_floating_point()])
        if self._seen is not None and indices is not None:
            self._seen.index_fill_(0, indices, True)

    def merge_per_sample(self) -> None:
        """Give every rank the rows that others have changed since this was last called."""
        if (seen := self._seen) is None:
            return
        own_number = rank() + 1
        owner = seen.int() * own_number  # the last of the ranks that met a sample, or 0
        dist.all_reduce(owner, dist.ReduceOp.MAX)
        for name in sorted(self.method.per_sample):
            buffer = self.method.get_buffer(name)
            owners = owner.view(-1, *[1] * (buffer.ndim - 1))
            changed = buffer.masked_fill(owners != own_number, 0)
            dist.all_reduce(changed)
            buffer.copy_(torch.where(owners > 0, changed, buffer))
        seen.zero_()

    def state(self) -> dict[str, Any]:
        """All that a step changes. The tensors are the live ones."""
        return {
            "model": self.model.state_dict(),
            "method": self.method.state(),
            "optimizer": self._scheduled.state(),
            "scaler": self.scaler.state_dict(),
        }

    def load(self, state: Mapping[str, Any]) -> None:
        """Before the first step or just after `use`, since a graph would miss the optimiser's new tensors."""
        self.model.load_state_dict(state["model"])
        self.method.load_state_dict(state["method"], strict=False)  # `Method.state` may leave parts out
        self._scheduled.load(state["optimizer"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])


def _learns(value: Any) -> bool:
    return isinstance(value, nn.Parameter) and value.requires_grad


def _joined(parts: Sequence[Recorded]) -> Recorded:
    """What the parts of a batch recorded: the mean of each scalar, and the whole of each vector."""
    if len(parts) == 1:
        return parts[0]
    gathered = {name: [part[name] for part in parts if name in part] for each in parts for name in each}
    return {
        name: torch.cat(each) if each[0].ndim else torch.stack(each).mean() for name, each in gathered.items()
    }
