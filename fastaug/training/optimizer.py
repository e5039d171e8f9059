"""What changes the weights: the optimiser and its schedule."""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from fastaug.methods.base import Method
from fastaug.training.muon import Muon

OptimizerFactory = Callable[[list[Any]], Optimizer]  # of the parameters, or of groups of them


def _drops(done: float, *milestones: float) -> float:
    return 0.1 ** sum(done >= milestone for milestone in milestones)


# The share of the highest learning rate, by the share of the training that is done.
SCHEDULES: dict[str, Callable[[float], float]] = {
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "plateau": lambda done: min(2 * (1 - done), 1),  # level for half of the training, then straight down
    "fixmatch": lambda done: math.cos(7 * math.pi * done / 16),
    # Of 270 epochs, 5 rise from an eighth, and the drops come at 90, 180 and 240.
    "imagenet": lambda done: min((1 + 7 * done * 270 / 5) / 8, 1) * _drops(done, 1 / 3, 2 / 3, 8 / 9),
    "probe": lambda done: _drops(done, 0.6, 0.8),
}


def sgd(
    parameters: list[Any],
    lr: float = 0.1,
    momentum: float = 0.9,
    nesterov: bool = False,
    weight_decay: float = 5e-4,
) -> Optimizer:
    optimizer = torch.optim.SGD(parameters, lr, momentum, 0, weight_decay, nesterov, fused=True)
    for group in optimizer.param_groups:
        for weight in group["params"]:  # now: a first step that loss scaling skips would leave them unset
            optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
    return optimizer


def adamw(parameters: list[Any], lr: float = 1e-3, weight_decay: float = 0.05) -> Optimizer:
    """Biases and the scales of norms do not decay."""
    groups: list[dict[str, Any]] = [
        group | {"params": members} | ({} if decays else {"weight_decay": 0.0})
        for group in (parameters if isinstance(parameters[0], dict) else [{"params": parameters}])
        for decays in (True, False)
        if (members := [weight for weight in group["params"] if (weight.ndim > 1) == decays])
    ]
    on_gpu = groups[0]["params"][0].is_cuda
    return torch.optim.AdamW(groups, lr, weight_decay=weight_decay, fused=True, capturable=on_gpu)


# By name: each one's function, and the options that it reads.
OPTIMIZERS: dict[str, tuple[Callable[..., Optimizer], tuple[str, ...]]] = {
    "sgd": (sgd, ("lr", "momentum", "nesterov", "weight_decay")),
    "adamw": (adamw, ("lr", "weight_decay")),
    "muon": (Muon, ("lr", "momentum", "weight_decay")),
}


class Scheduled:
    """An optimiser of these weights, whose rates follow a schedule where the method wants them to."""

    def __init__(self, factory: OptimizerFactory, weights: Mapping[str, Tensor], method: Method) -> None:
        alike = defaultdict(list)
        for name, weight in weights.items():
            alike[method.decays(weight), method.follows_schedule(name)].append(weight)
        groups: list[dict[str, Any]] = [
            {"params": members, "scheduled": follows} | ({} if decays else {"weight_decay": 0.0})
            for (decays, follows), members in alike.items()
        ]
        self.optimizer = factory([*weights.values()] if [*alike] == [(True, True)] else groups)
        if not isinstance(self.optimizer, Optimizer):
            raise TypeError(f"optimizer must return a torch Optimizer, not {type(self.optimizer).__name__}")
        groups, names = self.optimizer.param_groups, {weight: name for name, weight in weights.items()}
        if any(
            weight.requires_grad and weight not in names for group in groups for weight in group["params"]
        ):
            raise ValueError("the optimizer holds parameters that are not the model's or the method's")
        self._weights = [weight for group in groups for weight in group["params"]]
        self._names = [names.get(weight, f"frozen {at}") for at, weight in enumerate(self._weights)]
        self._highest = [float(group["lr"]) for group in groups]
        # Others read a step count or a rate on the host, where a graph would keep it for good.
        is_sgd = isinstance(self.optimizer, torch.optim.SGD)
        self.capturable = all(group.get("fused") and (is_sgd or group.get("capturable")) for group in groups)
        self._rates = [torch.zeros((), device=self._weights[0].device) for _ in groups]

    def set_rate(self, share: float) -> None:
        for group, highest, rate in zip(self.optimizer.param_groups, self._highest, self._rates, strict=True):
            value = highest * (share if group.get("scheduled", True) else 1)
            group["lr"] = rate.fill_(value) if self.capturable else value

    def state(self) -> dict[str, Any]:
        """By the weights' names, so that it does not depend on their order."""
        saved = self.optimizer.state_dict()
        groups = [
            {k: v for k, v in group.items() if k not in ("params", "lr")} for group in saved["param_groups"]
        ]
        return {"groups": groups, "state": {self._names[at]: each for at, each in saved["state"].items()}}

    def load(self, state: Mapping[str, Any]) -> None:
        """Without "groups", they stay as they are."""
        groups = self.optimizer.state_dict()["param_groups"]
        for group, saved in zip(groups, state.get("groups", groups), strict=True):
            group.update(saved)
        by_place = {
            at: {key: _laid_out_as(weight, value) for key, value in state["state"][name].items()}
            for at, (name, weight) in enumerate(zip(self._names, self._weights, strict=True))
            if name in state["state"]
        }
        self.optimizer.load_state_dict({"state": by_place, "param_groups": groups})


def _laid_out_as(weight: Tensor, value: Any) -> Any:
    """A copy. A fused optimiser walks through a weight and its state in memory order."""
    if isinstance(value, Tensor) and value.ndim and value.shape == weight.shape:
        return torch.empty_like(weight, dtype=value.dtype).copy_(value)
    return copy.deepcopy(value)
