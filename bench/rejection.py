"""What DualAug's detector rejects on trained runs: python bench/rejection.py RUN..."""

import json
from pathlib import Path

import torch
import tyro

import fastaug as fa
from fastaug.kernels.draws import Draws
from fastaug.pipelines.presets import open_data
from fastaug.runs.folder import Run

IMAGES = 1024
OUT = Path(__file__).parent / "results" / "rejection.json"


def rejected(run: Path) -> dict[str, float]:
    """The share of each kind of view that falls below the threshold of the held-out AutoAugment views."""
    settings, model = Run(run).settings(), fa.load_model(run)
    source = open_data(settings["data"], "test", settings["classes"])
    images, _ = next(iter(fa.Loader(source, IMAGES, limit=IMAGES, size=settings["size"], device="cpu")))
    basic, draws = fa.AutoAugment("cifar10", seed=0)(images), Draws(0, torch.arange(len(images)))
    views = {
        "mild": fa.RandAugment(1, 3, seed=0)(images),
        "heavy": fa.HeavyAugment(seed=0)(basic),
        "black": torch.zeros_like(images),
        "noise": draws.uniform(images[0].numel()).view(images.shape),
    }
    return {
        kind: 1 - fa.DualAug().choose(model, basic, view, draws).kept.float().mean().item()
        for kind, view in views.items()
    }


def main(runs: list[Path], /) -> None:
    text = json.dumps({run.name: rejected(run) for run in runs}, indent=2)
    print(text)
    OUT.write_text(text + "\n")


if __name__ == "__main__":
    tyro.cli(main)
