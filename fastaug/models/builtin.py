"""Classifiers that take pixels in [0, 1]."""

import re
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from fastaug.common import checks
from fastaug.common.precision import autocast

MODEL_NAMES = (
    "wrn-D-K (such as wrn-34-10), preact-resnet18, either with -silu, resnet18, resnet18-cifar, resnet50"
)
TORCHVISION_MODELS = ("resnet18", "resnet18-cifar", "resnet50")
_PREACT_RESNETS = ("preact-resnet18", "preact-resnet18-silu")
_MAX_WRN_SIZE = 60_000  # blocks per stage times widening squared
_RELU = partial(nn.ReLU, inplace=True)


class Classifier(nn.Module):
    """Normalisation, `features`, a global average and a linear head."""

    mean: Tensor
    std: Tensor

    def __init__(self, features: nn.Module, width: int, num_classes: int, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.full((channels, 1, 1), 0.5))
        self.register_buffer("std", torch.full((channels, 1, 1), 0.25))
        self.features = features
        self.head = nn.Linear(width, num_classes)
        nn.init.zeros_(self.head.bias)

    def _normalised(self, images: Tensor) -> Tensor:
        mean, std = self.mean, self.std
        if images.is_cpu and images.stride(1) == 1 and not torch.compiler.is_compiling():
            # A whole row of each, or torch's inner loop would cover only one pixel's channels.
            mean = mean.flatten().repeat(1, images.shape[3], 1).permute(2, 0, 1)
            std = std.flatten().repeat(1, images.shape[3], 1).permute(2, 0, 1)
        return (images - mean) / std

    def embed(self, images: Tensor) -> Tensor:
        if images.dtype == torch.uint8:
            images = (images / 255).to(self.mean.dtype)
        if images.ndim != 4 or images.shape[1] != self.mean.shape[0]:
            raise ValueError(f"images must have shape (N, {len(self.mean)}, H, W), not {tuple(images.shape)}")
        # Pooled channels-last, so that the gradient comes back in that layout. BN is far slower on another.
        features = self.features(self._normalised(images)).permute(0, 2, 3, 1)
        return features.mean((1, 2), dtype=self.head.weight.dtype)

    def classify(self, embedding: Tensor) -> Tensor:
        # The KL attack and the JS loss live on differences between logits, which 16 bits would round away.
        with autocast(embedding.device, "fp32"):
            return self.head(embedding)

    def forward(self, images: Tensor) -> Tensor:
        return self.classify(self.embed(images))


def _convolution(inputs: int, outputs: int, side: int, stride: int = 1) -> nn.Conv2d:
    convolution = nn.Conv2d(inputs, outputs, side, stride, padding=side // 2, bias=False)
    nn.init.kaiming_normal_(convolution.weight, mode="fan_out", nonlinearity="relu")
    return convolution


class PreActBlock(nn.Module):
    def __init__(
        self, inputs: int, outputs: int, stride: int, activation: Callable[[], nn.Module] = _RELU
    ) -> None:
        super().__init__()
        self.norm1 = nn.BatchNorm2d(inputs)
        self.relu1 = activation()
        self.conv1 = _convolution(inputs, outputs, 3, stride)
        self.norm2 = nn.BatchNorm2d(outputs)
        self.relu2 = activation()
        self.conv2 = _convolution(outputs, outputs, 3)
        self.shortcut = _convolution(inputs, outputs, 1, stride) if inputs != outputs else None

    def forward(self, x: Tensor) -> Tensor:
        activated = self.relu1(self.norm1(x))
        residual = self.conv2(self.relu2(self.norm2(self.conv1(activated))))
        return residual.add_(x if self.shortcut is None else self.shortcut(activated))


def _preact(
    channels: int, stem: int, widths: Sequence[int], blocks: int, silu: bool
) -> tuple[nn.Module, int]:
    activation: Callable[[], nn.Module] = nn.SiLU if silu else _RELU
    layers: list[nn.Module] = [_convolution(channels, stem, 3)]
    inputs = stem
    for stage, width in enumerate(widths):
        for block in range(blocks):
            layers.append(PreActBlock(inputs, width, 2 if stage and not block else 1, activation))
            inputs = width
    return nn.Sequential(*layers, nn.BatchNorm2d(inputs), activation()), inputs


def _wrn_shape(name: str) -> tuple[int, int]:
    """Blocks in each stage, and the widening factor."""
    if not (match := re.fullmatch(r"wrn-(\d+)-(\d+)(-silu)?", str(name))):
        raise ValueError(f"unknown model {name!r}; choose from {MODEL_NAMES}")
    blocks, remainder = divmod(int(match[1]) - 4, 6)
    widening = int(match[2])
    if blocks < 1 or remainder or widening < 1:
        raise ValueError(f"model {name!r} needs a depth of 10, 16, 22, 28, 34, ... and a width of 1 or more")
    if blocks * widening**2 > _MAX_WRN_SIZE:
        raise ValueError(f"model {name!r} would have over 4 billion parameters")
    return blocks, widening


def check_model_name(name: str) -> str:
    if name not in (*_PREACT_RESNETS, *TORCHVISION_MODELS):
        _wrn_shape(name)
    return name


def _features(name: str, channels: int) -> tuple[nn.Module, int]:
    """The convolutional part, and how many channels it ends with."""
    silu = str(name).endswith("-silu")
    if name in _PREACT_RESNETS:
        return _preact(channels, 64, (64, 128, 256, 512), 2, silu)
    if name in TORCHVISION_MODELS:
        from torchvision.models import get_model

        _, norm, relu, pool, *stages, _, head = get_model(name.removesuffix("-cifar")).children()
        if name.endswith("-cifar"):
            return nn.Sequential(_convolution(channels, 64, 3), norm, relu, *stages), head.in_features
        return nn.Sequential(_convolution(channels, 64, 7, 2), norm, relu, pool, *stages), head.in_features
    blocks, widening = _wrn_shape(name)
    return _preact(channels, 16, (16 * widening, 32 * widening, 64 * widening), blocks, silu)


def create_model(name: str, num_classes: int = 10, *, channels: int = 3) -> Classifier:
    """A new, channels-last model that takes pixels in [0, 1], at any image size.

    `name` is "wrn-D-K" (such as "wrn-34-10"), "preact-resnet18", "resnet18", "resnet18-cifar" or "resnet50".
    The first two kinds take the ending "-silu", for SiLU in place of ReLU.
    """
    num_classes, channels = checks.integer("num_classes", num_classes), checks.integer("channels", channels)
    model = Classifier(*_features(name, channels), num_classes, channels)
    return model.to(memory_format=torch.channels_last)


def as_torchvision(model: Classifier, name: str) -> nn.Module:
    """torchvision's own class around the layers of a ResNet. It leaves normalising to its caller."""
    from torchvision.models import get_model

    with torch.device("meta"):
        network = get_model(name.removesuffix("-cifar"))
    stem = ["conv1", "bn1", "relu", *["maxpool"] * (not name.endswith("-cifar"))]
    network.maxpool, network.fc = nn.Identity(), model.head
    layers = [*stem, *(f"layer{number}" for number in range(1, 5))]
    for attribute, layer in zip(layers, model.features.children(), strict=True):
        setattr(network, attribute, layer)
    return network.eval()
