"""Small models, also for `--model tests.training.models:NAME`."""

import os
import signal

import torch
from torch import nn

import fastaug as fa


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


def mistaken(num_classes):
    model = with_bn(num_classes)
    model.register_forward_hook(lambda module, inputs, logits: logits if not module.training else len(5))
    return model


def with_a_spare_layer(num_classes):
    model = with_bn(num_classes)
    model[-1].spare = nn.Linear(2, 2)
    return model


class Remembering(fa.Method):
    """Has a weight, a counter and state for each sample, and calls the model twice."""

    def __init__(self, at_step=lambda step: None):
        super().__init__()
        self.temperature, self._at_step = nn.Parameter(torch.ones(())), at_step
        self.register_buffer("steps", torch.zeros(()))

    def setup(self, data):
        self.register_per_sample("visits", torch.zeros(data.samples, dtype=torch.int64))
        self.register_per_sample("logits", torch.zeros(data.samples, data.classes))

    def loss(self, model, prepared):
        images, rows = prepared["images"], prepared["indices"]
        logits = (model(images) + model(images.flip(3))).float() / self.temperature
        loss = nn.functional.cross_entropy(logits + self.logits[rows] / (1 + self.steps), prepared["labels"])
        self.logits[rows] = logits.detach()
        self.visits[rows] += 1
        self._at_step(self.steps.add_(1))
        return loss
