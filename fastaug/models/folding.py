"""Faster residual blocks for an attack, during which the weights are constant and BN is an affine map."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fastaug.common.precision import widened
from fastaug.models import onednn
from fastaug.models.builtin import PreActBlock
from fastaug.models.eval_mode import frozen, is_compiled

Layer = Callable[[Tensor], Tensor]
# By name, because importing torchvision takes a second.
_TORCHVISION_DEPTHS = {"torchvision.models.resnet.BasicBlock": 2, "torchvision.models.resnet.Bottleneck": 3}
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


class _Unusual(Exception):
    """A block is not as its class makes it, so it must run as it is."""


def _plain(layer: Any, kind: type) -> Any:
    """`layer`, if it does just what its weights and `kind` usually say."""
    plain = type(layer) is kind and "forward" not in vars(layer)
    if plain and kind is nn.Conv2d:
        plain = layer.bias is None and layer.padding_mode == "zeros" and not isinstance(layer.padding, str)
    if plain and kind is nn.BatchNorm2d:
        plain = all(part is not None for part in (layer.weight, layer.bias, layer.running_var))
    if not plain or any(getattr(layer, name) for name in _HOOKS):
        raise _Unusual
    return layer


def _scale_and_shift(norm: Any) -> tuple[Tensor, Tensor]:
    """For each channel: all that a BN does in eval mode."""
    scale = norm.weight.detach() * (widened(norm.running_var) + norm.eps).rsqrt()
    return scale, norm.bias.detach() - norm.running_mean * scale


def _autocast(x: Tensor) -> Tensor:
    kind = x.device.type
    casts = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    return x.to(torch.get_autocast_dtype(kind)) if casts and x.dtype != torch.float64 else x


class _Convolution:
    """A convolution with the BN after it folded in. The first call does that, when it knows the dtype."""

    def __init__(self, layer: nn.Module, norm: nn.Module | None = None, *, relu: bool = False) -> None:
        self._layer, self._relu = _plain(layer, nn.Conv2d), relu
        self._norm = None if norm is None else _plain(norm, nn.BatchNorm2d)
        self._ready: dict[tuple[torch.dtype, bool], Layer] = {}

    def __call__(self, x: Tensor) -> Tensor:
        x = _autocast(x)
        if (key := (x.dtype, onednn.serves(x))) not in self._ready:
            self._ready[key] = self._fold(*key)
        return self._ready[key](x)

    def _fold(self, dtype: torch.dtype, packed: bool) -> Layer:
        layer, relu, weight, bias = self._layer, self._relu, self._layer.weight.detach(), None
        if self._norm is not None:
            scale, shift = _scale_and_shift(self._norm)
            weight, bias = weight * scale[:, None, None, None], shift.to(dtype)
        weight = weight.to(dtype)
        if packed:
            return onednn.PackedConvolution(layer, weight, bias, relu)

        def run(x: Tensor) -> Tensor:
            y = F.conv2d(x, weight, bias, layer.stride, layer.padding, layer.dilation, layer.groups)
            return y.relu_() if relu else y

        return run


class _Activation:
    """A BN that follows no convolution, and its ReLU. Backward, that is only a mask and a scale."""

    def __init__(self, norm: nn.Module) -> None:
        self._norm = _plain(norm, nn.BatchNorm2d)
        self._scales: dict[torch.dtype, Tensor] = {}

    def __call__(self, x: Tensor) -> Tensor:
        if x.dtype not in self._scales:
            self._scales[x.dtype] = _scale_and_shift(self._norm)[0].to(x.dtype)[:, None, None]
        return _Activated.apply(x, self._norm, self._scales[x.dtype])


class _Activated(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, norm: nn.Module, scale: Tensor) -> Tensor:
        y = norm(x).relu_()
        context.save_for_backward(y, scale)
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        y, scale = context.saved_tensors
        return torch.ops.aten.threshold_backward(gradient, y, 0).mul_(scale), None, None


def _preact_block(block: Any) -> Layer:
    _plain(block.relu1, nn.ReLU)
    _plain(block.relu2, nn.ReLU)
    activation = _Activation(block.norm1)
    first, second = _Convolution(block.conv1, block.norm2, relu=True), _Convolution(block.conv2)
    shortcut = None if block.shortcut is None else _Convolution(block.shortcut)

    def forward(x: Tensor) -> Tensor:
        activated = activation(x)
        return second(first(activated)).add_(x if shortcut is None else shortcut(activated))

    return forward


def _torchvision_block(block: Any, depth: int) -> Layer:
    _plain(block.relu, nn.ReLU)
    layers = [
        _Convolution(getattr(block, f"conv{i}"), getattr(block, f"bn{i}"), relu=i < depth)
        for i in range(1, depth + 1)
    ]
    if block.downsample is not None and len(_plain(block.downsample, nn.Sequential)) != 2:
        raise _Unusual
    shortcut = None if block.downsample is None else _Convolution(*block.downsample)

    def forward(x: Tensor) -> Tensor:
        residual = x
        for layer in layers:
            residual = layer(residual)
        return residual.add_(x if shortcut is None else shortcut(x)).relu_()

    return forward


def _faster(block: nn.Module) -> Layer | None:
    kind = type(block)
    try:
        if kind is PreActBlock:
            return _preact_block(block)
        if depth := _TORCHVISION_DEPTHS.get(f"{kind.__module__}.{kind.__name__}"):
            return _torchvision_block(block, depth)
    except _Unusual:
        pass
    return None


def _all_modules_are_watched() -> bool:
    """torch has no public way to ask. If this one goes, nothing is folded, which is always right."""
    return bool(getattr(nn.modules.module, "_has_any_global_hook", lambda: True)())


@contextmanager
def folded(model: nn.Module) -> Iterator[nn.Module]:
    """The frozen model, for gradients of its input alone. The blocks that are known here run faster.

    A compiled model is left to its compiler, and DataParallel would send our weights to no other GPU.
    A hook on all modules must see every layer.
    """
    with frozen(model) as model:
        modules = list(model.modules())
        apart = (
            torch.compiler.is_compiling()
            or _all_modules_are_watched()
            or any(is_compiled(module) or isinstance(module, nn.DataParallel) for module in modules)
        )
        blocks = [] if apart else [module for module in modules if "forward" not in vars(module)]
        faster = {block: forward for block in blocks if (forward := _faster(block))}
        try:
            for block, forward in faster.items():
                vars(block)["forward"] = forward
            yield model
        finally:
            for block in faster:
                vars(block).pop("forward", None)
