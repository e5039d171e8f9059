"""A faster model for an attack, during which the weights are constant and BN is an affine map."""

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fastaug.models.builtin import PreActBlock
from fastaug.models.eval_mode import frozen, is_compiled
from fastaug.models.frozen_layers import Activation, Convolution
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


def _is_plain_relu(layer: Any) -> bool:
    return type(layer) is nn.ReLU and not _is_altered(layer)


def _preact_block(block: Any) -> Layer:
    kind = nn.ReLU if type(block.relu1) is nn.ReLU else nn.SiLU
    _plain(block.relu1, kind)
    _plain(block.relu2, kind)
    first = _chain((_plain(block.conv1, nn.Conv2d), block.norm2, block.relu2))
    second, projection = Convolution(_plain(block.conv2, nn.Conv2d)), block.shortcut
    if projection is not None and (*_plain(projection, nn.Conv2d).kernel_size, *projection.padding) != (
        1,
        1,
        0,
        0,
    ):
        raise _Unusual
    activation = None
    if kind is nn.ReLU:
        activation = Activation(_plain(block.norm1, nn.BatchNorm2d), projection and projection.stride)
        if projection is not None:
            projection = copy.copy(projection)
            projection.stride = 1, 1  # the activation has taken its strides
    shortcut = (lambda x: x) if projection is None else Convolution(projection)

    def forward(x: Tensor) -> Tensor:
        if activation:
            activated, start = activation(x)
        else:
            activated = F.silu(block.norm1(x))
            start = x if projection is None else activated
        return second(first(activated), shortcut(start))

    return forward


def _folded_layers(modules: Iterable[Any]) -> list[Layer]:
    """The modules, with each BN that follows a convolution folded into it. There must be one."""
    waiting = [module for module in modules if type(module) is not nn.Identity or _is_altered(module)]
    layers: list[Layer] = []
    while waiting:
        layer, taken = waiting[0], 1
        if type(layer) is nn.Conv2d and len(waiting) > 1:
            relu = len(waiting) > 2 and _is_plain_relu(waiting[2])
            with suppress(_Unusual):
                pair = _plain(layer, nn.Conv2d), _plain(waiting[1], nn.BatchNorm2d)
                layer, taken = Convolution(*pair, relu=relu), 2 + relu
        layers.append(layer)
        del waiting[:taken]
    if not any(isinstance(layer, Convolution) for layer in layers):
        raise _Unusual
    return layers


def _in_turn(layers: list[Layer], x: Tensor) -> Tensor:
    for layer in layers:
        x = layer(x)
    return x


def _chain(modules: Iterable[Any]) -> Layer:
    return partial(_in_turn, _folded_layers(modules))


def _parts(module: nn.Module, names: str) -> list[Any]:
    """Another release of its library may have other parts, and so another order."""
    if not module._modules.keys() <= set(names.split()) or not all(hasattr(module, n) for n in names.split()):
        raise _Unusual
    return [getattr(module, name) for name in names.split()]


def _residual_block(names: str, block: nn.Module) -> Layer:
    """`names` are the parts of its branch, then its shortcut, and last its activation."""
    *parts, shortcut, activation = _parts(block, names)
    *layers, last = _folded_layers(part for part in parts if part is not None)
    if isinstance(last, Convolution) and not last.relu and _is_plain_relu(activation):
        last.relu = True
        return lambda x: last(_in_turn(layers, x), x if shortcut is None else shortcut(x))
    return lambda x: activation(last(_in_turn(layers, x)).add_(x if shortcut is None else shortcut(x)))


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
