"""Two published MNIST models that test an evaluator, and MNIST's test set. The files lie elsewhere."""

import os
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

# Zhang et al.'s TRADES model, whose gradients mislead, and Wong and Kolter's, which has a certificate.
RADII = {"mnist-trades": 0.3, "mnist-certified": 0.1}


def folder() -> Path:
    return Path(os.environ.get("FASTAUG_TEST_SUBJECTS") or Path(__file__).parents[2] / "shared" / "subjects")


def _layers(name: str) -> list[nn.Module]:
    if name == "mnist-certified":
        return [
            *(nn.Conv2d(1, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(1568, 100), nn.ReLU(), nn.Linear(100, 10)),
        ]
    return [
        *(nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 3), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(1024, 200), nn.ReLU(), nn.Linear(200, 200), nn.ReLU(), nn.Linear(200, 10)),
    ]


def published_model(name: str) -> nn.Sequential:
    model = nn.Sequential(*_layers(name))
    model.load_state_dict(load_file(folder() / f"{name}.safetensors"))
    return model.eval()


def mnist(count: int | None = None) -> tuple[Tensor, Tensor]:
    """The first test images, as (N, 1, 28, 28) uint8, and their labels."""
    with np.load(folder() / "mnist-test.npz") as stored:
        images, labels = (torch.from_numpy(stored[name][:count]) for name in ("images", "labels"))
    return images.view(-1, 1, 28, 28), labels.long()
