"""Check the evaluation's attacks on a trained run: python bench/attack_strength.py RUN

fastaug's PGD-20 must be within one point of a plain PyTorch loop and not below AutoAttack, and accuracy must
fall to 0 as epsilon grows. The exit status is 1 if one of these fails.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
import tyro
from torch import nn

import fastaug as fa
from fastaug.evaluation.network import true_fp32
from fastaug.evaluation.samples import open_held_out
from fastaug.pipelines.presets import evaluation_loader
from fastaug.runs.folder import Run

EPS, STEP_SIZE = 0.031, 0.003
RADII = (0.0, 0.008, 0.016, EPS, 0.063, 0.125, 0.25, 0.5, 1.0)
TOLERANCE = 0.01


def plain_pgd20(model: nn.Module, loader: fa.Loader) -> float:
    """The textbook loop. It shares neither code nor random starts with fastaug's attack."""
    generator, correct = torch.Generator().manual_seed(0), 0
    with true_fp32(loader.device):
        for images, labels in loader:
            images = images.contiguous()
            noise = torch.empty(images.shape).uniform_(-EPS, EPS, generator=generator)
            points = (images + noise.to(images.device)).clamp(0, 1)
            for _ in range(20):
                with torch.enable_grad():
                    loss = F.cross_entropy(model(points.requires_grad_()), labels, reduction="sum")
                    (gradient,) = torch.autograd.grad(loss, points)
                points = points + STEP_SIZE * gradient.sign()
                points = (images + (points - images).clamp(-EPS, EPS)).clamp(0, 1)
            correct += int((model(points).argmax(1) == labels).sum())
    return correct / loader.num_samples


def attack_strength(
    run: Path,
    /,
    data: str | None = None,
    limit: int = 1000,
    autoattack_limit: int = 64,
    radius_limit: int = 200,
    model: str | None = None,
    device: str | None = None,
    out: Path | None = None,
) -> dict[str, Any]:
    """Compare fastaug's PGD-20 with a plain loop and with AutoAttack.

    Args:
        run: A run folder. Nothing in it is changed.
        data: By default the run's.
        limit: Images for the comparison with the plain loop.
        autoattack_limit: Images on which every attack, AutoAttack included, is run.
        radius_limit: Images for each epsilon.
        model: For a run of your own model, its import path.
        device: By default a GPU if there is one.
        out: Where to write the JSON. By default bench/results/attack_strength.json.
    """
    settings = Run(run).settings()
    data = settings["data"] if data is None else data
    source, _ = open_held_out(data, settings["classes"])
    many, few, some = (
        evaluation_loader(source, size=settings["size"], limit=count, batch_size=64, device=device)
        for count in (limit, autoattack_limit, radius_limit)
    )
    network = fa.load_model(run, model).to(many.device)

    def compared(loader: fa.Loader, *others: str) -> dict[str, float]:
        figures = fa.evaluate(network, loader, measures=["pgd20", *others], eps=EPS).figures
        return {"samples": loader.num_samples, **figures, "plain_pgd20": plain_pgd20(network, loader)}

    against_plain = compared(many)
    # Apart from the others, so that the worst case is fastaug's own.
    autoattack = fa.evaluate(network, few, measures=["autoattack"], eps=EPS)["autoattack"]
    against_autoattack = compared(few, "fgsm", "pgd10", "cw20", "worst_case") | {"autoattack": autoattack}
    by_radius = {eps: fa.evaluate(network, some, measures=["pgd20"], eps=eps)["pgd20"] for eps in RADII}
    difference = round(abs(against_plain["pgd20"] - against_plain["plain_pgd20"]), 9)
    results = {
        "run": {"method": settings["method"], "model": settings["model"], "data": data and Path(data).name},
        "eps": EPS,
        "against_plain_loop": against_plain,
        "against_autoattack": against_autoattack,
        "by_eps": {"samples": some.num_samples, "pgd20": by_radius},
        "checks": {
            "within_one_point_of_plain_loop": difference <= TOLERANCE,
            "not_below_autoattack": against_autoattack["pgd20"] >= autoattack,
            "falls_to_zero": by_radius[RADII[-1]] == 0,
        },
    }
    text = json.dumps(results, indent=2)
    print(text)
    out = out or Path(__file__).parent / "results" / "attack_strength.json"
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(text + "\n")
    return results


if __name__ == "__main__":
    sys.exit(not all(tyro.cli(attack_strength)["checks"].values()))
