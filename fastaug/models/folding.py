"""A faster model for an attack, during which the weights are constant and BN is an affine map."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fastaug.common.precision import widened
from fastaug.models import onednn
from fastaug.models.builtin import PreActBlock
from fastaug.models.eval_mode import frozen, is_compiled
from fastaug.models.layout import in_channels_last

Layer = Callable[[Tensor], Tensor]
# The layers of these packages take any layout. A user's own may call .view.
_LAYOUT_FREE = ("torch.nn.modules.", "torchvision.models.", "torchvision.ops.", "timm.", "fastaug.models.")
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


class _Unusual(Exception):
    """A block is not as its class makes it, so it must run as it is."""


def _is_altered(layer: Any) -> bool:
    return "forward" in vars(layer) or any(getattr(layer, name) for name in _HOOKS)


def _plain(layer: Any, kind: type) -> Any:
    """`layer`, if it does just what its weights and `kind` usually say."""
    plain = type(layer) is kind and not _is_altered(layer)
    if plain and kind is nn.Conv2d:
        plain = layer.padding_mode == "zeros" and not isinstance(layer.padding, str)
    if plain and kind is nn.BatchNorm2d:
        plain = all(part is not None for part in (layer.weight, layer.bias, layer.running_var))
    if not plain:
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
        layer, relu, weight = self._layer, self._relu, self._layer.weight.detach()
        bias = None if layer.bias is None else layer.bias.detach()
        if self._norm is not None:
            scale, shift = _scale_and_shift(self._norm)
            weight, bias = (
                weight * scale[:, None, None, None],
                shift if bias is None else shift + bias * scale,
            )
        weight, bias = weight.to(dtype), None if bias is None else bias.to(dtype)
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
    kind = nn.ReLU if type(block.relu1) is nn.ReLU else nn.SiLU
    _plain(block.relu1, kind)
    _plain(block.relu2, kind)
    activation = _Activation(block.norm1) if kind is nn.ReLU else lambda x: F.silu(block.norm1(x))
    first, second = _chain((block.conv1, block.norm2, block.relu2)), _Convolution(block.conv2)
    shortcut = None if block.shortcut is None else _Convolution(block.shortcut)

    def forward(x: Tensor) -> Tensor:
        activated = activation(x)
        return second(first(activated)).add_(x if shortcut is None else shortcut(activated))

    return forward


def _chain(modules: Iterable[Any]) -> Layer:
    """The modules in turn, with each BN that follows a convolution folded into it. There must be one."""
    waiting = [module for module in modules if type(module) is not nn.Identity or _is_altered(module)]
    layers: list[Layer] = []
    while waiting:
        layer, taken = waiting[0], 1
        if type(layer) is nn.Conv2d and len(waiting) > 1:
            relu = len(waiting) > 2 and type(waiting[2]) is nn.ReLU and not _is_altered(waiting[2])
            with suppress(_Unusual):
                layer, taken = _Convolution(layer, waiting[1], relu=relu), 2 + relu
        layers.append(layer)
        del waiting[:taken]
    if not any(isinstance(layer, _Convolution) for layer in layers):
        raise _Unusual

    def forward(x: Tensor) -> Tensor:
        for layer in layers:
            x = layer(x)
        return x

    return forward


def _parts(module: nn.Module, names: str) -> list[Any]:
    """Another release of its library may have other parts, and so another order."""
    if not module._modules.keys() <= set(names.split()) or not all(hasattr(module, n) for n in names.split()):
        raise _Unusual
    return [getattr(module, name) for name in names.split()]


def _residual_block(names: str, block: nn.Module) -> Layer:
    """`names` are the parts of its branch, then its shortcut, and last its activation."""
    *parts, shortcut, activation = _parts(block, names)
    branch = _chain(part for part in parts if part is not None)
    return lambda x: activation(branch(x).add_(x if shortcut is None else shortcut(x)))


def _torchvision_resnet(model: nn.Module) -> Layer:
    *parts, head = _parts(model, "conv1 bn1 relu maxpool layer1 layer2 layer3 layer4 avgpool fc")
    if "_forward_impl" in vars(model):
        raise _Unusual
    features = _chain(parts)
    return lambda x: head(features(x).flatten(1))


def _timm_resnet(model: Any) -> Layer:
    *parts, _, _ = _parts(model, "conv1 bn1 act1 maxpool layer1 layer2 layer3 layer4 global_pool fc")
    if model.grad_checkpointing or "forward_features" in vars(model):
        raise _Unusual
    features = _chain(parts)
    return lambda x: model.forward_head(features(x))


# By name, because importing these libraries takes seconds.
_KNOWN: dict[str, Callable[[Any], Layer]] = {
    "torchvision.models.resnet.BasicBlock": partial(
        _residual_block, "conv1 bn1 relu conv2 bn2 downsample relu"
    ),
    "torchvision.models.resnet.Bottleneck": partial(
        _residual_block, "conv1 bn1 relu conv2 bn2 relu conv3 bn3 downsample relu"
    ),
    "torchvision.models.resnet.ResNet": _torchvision_resnet,
    "timm.models.resnet.BasicBlock": partial(
        _residual_block, "conv1 bn1 drop_block act1 aa conv2 bn2 se drop_path downsample act2"
    ),
    "timm.models.resnet.Bottleneck": partial(
        _residual_block, "conv1 bn1 act1 conv2 bn2 drop_block act2 aa conv3 bn3 se drop_path downsample act3"
    ),
    "timm.models.resnet.ResNet": _timm_resnet,
}


def _is_sequence(module: nn.Module) -> bool:
    return isinstance(module, nn.Sequential) and type(module).forward is nn.Sequential.forward


def _faster(block: Any) -> Layer | None:
    kind = type(block)
    make = _preact_block if kind is PreActBlock else _KNOWN.get(f"{kind.__module__}.{kind.__name__}")
    try:
        return _chain(block) if _is_sequence(block) else make(block) if make else None
    except _Unusual:
        return None


def _takes_any_layout(module: nn.Module) -> bool:
    """A hook on the module itself runs outside its forward, and so sees the caller's layout."""
    inner = list(module.modules())[1:]
    return any(type(each) is nn.Conv2d for each in inner) and all(
        type(each).__module__.startswith(_LAYOUT_FREE) and not _is_altered(each) for each in inner
    )


def _relay(module: nn.Module, faster: dict[nn.Module, Layer]) -> None:
    """Have the largest parts that allow it run channels-last."""
    if (
        (module in faster or _is_sequence(module))
        and "forward" not in vars(module)
        and _takes_any_layout(module)
    ):
        faster[module] = in_channels_last(faster.get(module, module.forward))
    else:
        for child in module.children():
            _relay(child, faster)


def _all_modules_are_watched() -> bool:
    """torch has no public way to ask. If this one goes, nothing is folded, which is always right."""
    return bool(getattr(nn.modules.module, "_has_any_global_hook", lambda: True)())


@contextmanager
def folded(model: nn.Module) -> Iterator[nn.Module]:
    """The frozen model, for gradients of its input alone. The parts that are known here run faster.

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
        if not apart:
            _relay(model, faster)
        try:
            for block, forward in faster.items():
                vars(block)["forward"] = forward
            yield model
        finally:
            for block in faster:
                vars(block).pop("forward", None)
