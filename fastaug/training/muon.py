"""Muon (Jordan et al., 2024), for all the weights of an image model."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from fastaug.common import checks
from fastaug.common.precision import PRECISIONS, default_precision

_QUINTIC = 3.4445, -4.775, 2.0315  # its iterates take every singular value to about 1
_ITERATIONS = 5
_VECTOR_RATE = 0.5  # of the matrices' rate
_VECTOR_BETAS = 0.9, 0.99


def orthogonalised(matrices: Tensor) -> Tensor:
    """Each of a stack of matrices with its singular values set to about 1, in 16 bits where that is fast."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    first, second, third = _QUINTIC
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(1e-7)
    x = x.to(PRECISIONS[default_precision(x.device)])
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=second, alpha=third), x, beta=first)
    return x


def _is_matrix(weight: Tensor) -> bool:
    return weight.ndim > 1 and 1 < len(weight) < weight.numel()


class Muon(torch.optim.Optimizer):
    """Moves each matrix or convolution along its momentum, with all singular values made about equal.

    Biases, the scales of norms and other vectors are left to Adam, at half of `lr` and with no decay. A step
    never waits for the GPU, even under a `GradScaler`, and with a tensor as `lr` a graph can capture it.
    """

    _step_supports_amp_scaling = True  # GradScaler then sets grad_scale and found_inf, and does not wait

    def __init__(
        self,
        params: Iterable[Any],
        lr: float | Tensor = 0.03,
        momentum: float = 0.9,
        weight_decay: float = 0.05,
    ) -> None:
        defaults = {
            "lr": lr if isinstance(lr, Tensor) else checks.number("lr", lr, low=0),
            "momentum": checks.number("momentum", momentum, 0, 1),
            "weight_decay": checks.number("weight_decay", weight_decay, low=0),
        }
        super().__init__(params, defaults | {"fused": True, "capturable": True})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        scaling = {name: getattr(self, name, None) for name in ("grad_scale", "found_inf")}
        with torch.no_grad():
            for group in self.param_groups:
                alike = defaultdict(list)
                for weight in group["params"]:
                    if weight.grad is not None:
                        alike[weight.device, weight.shape if _is_matrix(weight) else None].append(weight)
                for (_, shape), weights in alike.items():
                    (self._move_matrices if shape else self._move_vectors)(weights, group, **scaling)
        return loss

    def _zeros(self, weights: list[Any], name: str, like: Callable[[Tensor], Tensor]) -> list[Tensor]:
        """This part of each weight's state, which starts as zeros."""
        for weight in weights:
            if name not in self.state[weight]:
                self.state[weight][name] = like(weight)
        return [self.state[weight][name] for weight in weights]

    def _move_matrices(
        self, weights: list[Any], group: dict[str, Any], grad_scale: Tensor | None, found_inf: Tensor | None
    ) -> None:
        """All of one shape, so that they share their matrix products."""
        momenta, rate = self._zeros(weights, "momentum_buffer", torch.zeros_like), group["lr"]
        gradients, before = torch.stack([weight.grad for weight in weights]), torch.stack(momenta)
        if grad_scale is not None:
            gradients /= grad_scale
        if found_inf is not None:  # such a step changes nothing
            gradients, rate = gradients.where(found_inf == 0, before), rate * (found_inf == 0)
        after = before.lerp(gradients, 1 - group["momentum"])
        directions = gradients.lerp(after, group["momentum"]).flatten(2)  # Nesterov's
        _, rows, columns = directions.shape
        changes = orthogonalised(directions).to(after.dtype) * (rate * max(1, rows / columns) ** 0.5)
        torch._foreach_copy_(momenta, [*after])
        torch._foreach_mul_(weights, 1 - rate * group["weight_decay"])
        torch._foreach_sub_(weights, [*changes.reshape(after.shape)])

    def _move_vectors(self, weights: list[Any], group: dict[str, Any], **scaling: Any) -> None:
        adamw(
            weights,
            [weight.grad for weight in weights],
            self._zeros(weights, "exp_avg", torch.zeros_like),
            self._zeros(weights, "exp_avg_sq", torch.zeros_like),
            [],
            self._zeros(weights, "step", lambda weight: weight.new_zeros((), dtype=torch.float32)),
            fused=True,
            amsgrad=False,
            beta1=_VECTOR_BETAS[0],
            beta2=_VECTOR_BETAS[1],
            lr=group["lr"] * _VECTOR_RATE,
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
            **scaling,
        )
