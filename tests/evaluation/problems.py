"""Small problems whose answers can be worked out without fastaug."""

import numpy as np
import torch
from PIL import Image
from torch import nn

from fastaug.runs.folder import Run

CLASSES = 4
EPS = 0.031


def problem(count=200, side=8, classes=CLASSES, channels=3):
    """(N, C, H, W) uint8 images and labels: a faint pattern for each class under noise. And the patterns."""
    generator = torch.Generator().manual_seed(0)
    patterns = torch.randn(classes, channels, side, side, generator=generator)
    labels = torch.arange(count) % classes
    strength = 0.08 * torch.rand(count, 1, 1, 1, generator=generator)
    noise = 0.08 * torch.randn(count, channels, side, side, generator=generator)
    images = ((0.5 + strength * patterns[labels] + noise).clamp(0, 1) * 255).round().byte()
    return images, labels, patterns


class Linear(nn.Module):
    """Its .view fails on a channels-last batch."""

    def __init__(self, patterns=None, num_classes=CLASSES):
        super().__init__()
        weight = (problem(classes=num_classes)[2] if patterns is None else patterns).flatten(1)
        self.weight, self.bias = nn.Parameter(weight.clone()), nn.Parameter(-0.5 * weight.sum(1))

    def forward(self, images):
        return images.view(images.shape[0], -1) @ self.weight.T + self.bias


def truly_robust(model, images, labels, eps):
    """For a linear model the worst image against each class is a corner of the ball."""
    pixels = images.flatten(1).double()[:, None] / 255
    weight, bias = model.weight.detach().double(), model.bias.detach().double()
    lead = weight[labels, None] - weight
    worst = (pixels - eps * lead.sign()).clamp(0, 1)
    margins = (lead * worst).sum(2) + bias[labels, None] - bias
    return (margins.scatter(1, labels[:, None], 1.0) > 0).all(1).numpy()


def convnet(images, labels, seed=0):
    """Briefly trained, with BN and dropout, and left in training mode."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = nn.Sequential(
            nn.Conv2d(3, 6, 3, padding=1),
            nn.BatchNorm2d(6, momentum=0.5),
            nn.ReLU(inplace=True),
            nn.Dropout(0.1),
            nn.Flatten(),
            nn.Linear(6 * images[0, 0].numel(), CLASSES),
        )
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        for _ in range(40):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images / 255), labels).backward()
            optimizer.step()
    return model


def save_folders(root, images, labels, names):
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (root / names[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.permute(1, 2, 0).numpy()).save(root / names[label] / f"{number:03}.png")


def save_arrays(path, images, labels):
    np.savez(path, x_train=images[:4], y_train=labels[:4], x_test=images, y_test=labels)
    return path


def linear_run(folder, data, patterns, **settings):
    """A run folder of `Linear`, which opens with model=LINEAR."""
    run, classes = Run(folder), [str(label) for label in range(len(patterns))]
    identity = {"method": "standard", "model": LINEAR, "classes": classes, "channels": 3, "data": str(data)}
    with run.locked(resuming=False):
        run.save_settings(identity | {"size": None, "eps": EPS} | settings, "")
        run.save_results(Linear(patterns), [])
    return run


LINEAR = "tests.evaluation.problems:Linear"
