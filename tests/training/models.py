"""Small models, also for `--model tests.training.models:NAME`."""

import os
import signal

import torch
from torch import nn


def without_bn(num_classes=10):
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, stride=2),
        nn.Tanh(),
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
        nn.Linear(32, num_classes),
    )


def with_bn(num_classes=10):
    return nn.Sequential(
        nn.Conv2d(3, 3, 3, padding=1), nn.BatchNorm2d(3), nn.ReLU(), *without_bn(num_classes)
    )


class Viewing(nn.Module):
    """Cannot run channels-last, and has a tied weight."""

    def __init__(self, num_classes):
        super().__init__()
        self.conv = self.same_conv = nn.Conv2d(3, 4, 4, stride=4)
        self.head = nn.Linear(64, num_classes)

    def forward(self, images):
        return self.head(self.conv(images).view(len(images), -1))


def troubled(num_classes):
    """With BN and dropout. TROUBLE="SIGKILL 5 1", or "NaN 5 1", strikes the fifth pass of rank 1."""
    model = nn.Sequential(*with_bn(num_classes), nn.Dropout(0.2))
    passes = 0

    def make_trouble(module, inputs, logits):
        nonlocal passes
        passes += module.training
        trouble, when, rank = os.environ.get("TROUBLE", "none -1 0").split()
        if module.training and passes == int(when) and rank == os.environ.get("RANK", "0"):
            if trouble == "NaN":
                return logits * torch.nan
            os.kill(os.getpid(), getattr(signal, trouble))

    model.register_forward_hook(make_trouble)
    return model


def seeded(factory, *arguments):
    torch.manual_seed(0)
    return factory(*arguments)


def batch(count=8, side=12, device="cpu"):
    generator = torch.Generator().manual_seed(count)
    levels = torch.randint(256, (count, side, side, 3), generator=generator).permute(0, 3, 1, 2)
    return (levels / 255).to(device), torch.randint(10, (count,), generator=generator).to(device)
