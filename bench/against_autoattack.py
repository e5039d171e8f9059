"""The worst case and AutoAttack, in accuracy, passes and time: python -m bench.against_autoattack RUN"""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
import tyro
from torch import Tensor, nn

import fastaug as fa
from bench.harness.passes import counted_passes
from bench.published_models import RADII, mnist, published_model
from fastaug.common.extras import require
from fastaug.evaluation.api import BATCH_SIZE
from fastaug.evaluation.network import true_fp32
from fastaug.evaluation.samples import batches, open_held_out
from fastaug.pipelines.presets import evaluation_loader
from fastaug.runs.folder import Run


def stock_autoattack(model: nn.Module, loader: fa.Loader, eps: float, norm: str) -> np.ndarray:
    """Which images survive the standard version, run on the model as it comes."""
    images, labels, _ = map(torch.cat, zip(*batches(loader), strict=True))

    def logits(points: Tensor) -> Tensor:
        points = points.view_as(points)
        if points.requires_grad and torch.is_grad_enabled():
            points.register_hook(Tensor.contiguous)  # it calls .view on gradients
        return model(points)

    with true_fp32(loader.device), torch.enable_grad():
        attack = require("autoattack").AutoAttack(
            logits, device=loader.device, eps=eps, norm=norm.capitalize(), seed=0
        )
        for targeted in (attack.apgd_targeted, attack.fab):
            targeted.n_target_classes = min(
                targeted.n_target_classes, model(images[:1].contiguous()).shape[1] - 1
            )
        _, guesses = attack.run_standard_evaluation(images.contiguous(), labels, batch_size=BATCH_SIZE)
    return (guesses == labels).numpy(force=True)


def measured(model: nn.Module, attack: Callable[[], np.ndarray]) -> tuple[np.ndarray, dict[str, float]]:
    clock, processor = time.perf_counter(), time.process_time()
    with counted_passes(model) as passes:
        survivors = attack()
    seconds = {"seconds": time.perf_counter() - clock, "cpu_seconds": time.process_time() - processor}
    return survivors, {"accuracy": float(survivors.mean()), "passes": sum(passes), **seconds}


def compare(model: nn.Module, loader: fa.Loader, eps: float, norm: str) -> dict[str, Any]:
    model = model.to(loader.device).eval().requires_grad_(False)
    signs: list[str] = []

    def worst_case() -> np.ndarray:
        result = fa.evaluate(model, loader, measures=["worst_case"], eps=eps, norm=norm)
        signs.extend(result.masking)
        return result.outcomes["strong"]

    fa.evaluate(model, loader, measures=["fgsm"], eps=eps, norm=norm)  # so that neither pays for start-up
    ours, our_figures = measured(model, worst_case)
    theirs, their_figures = measured(model, lambda: stock_autoattack(model, loader, eps, norm))
    return {
        "samples": len(ours),
        "eps": eps,
        "norm": norm,
        "worst_case": our_figures | {"masking": signs, "alone_broke": int((theirs & ~ours).sum())},
        "autoattack": their_figures | {"alone_broke": int((ours & ~theirs).sum())},
        "saving": {
            key: their_figures[key] / our_figures[key] for key in ("passes", "seconds", "cpu_seconds")
        },
    }


def against_autoattack(
    subject: str,
    /,
    limit: int = 1000,
    eps: float | None = None,
    norm: Literal["linf", "l2"] | None = None,
    data: str | None = None,
    model: str | None = None,
    device: str | None = None,
    out: Path | None = None,
) -> dict[str, Any]:
    """Run fastaug's worst case and standard AutoAttack on the same images.

    Args:
        subject: A run folder, or mnist-trades or mnist-certified from the folder $FASTAUG_TEST_SUBJECTS.
        limit: How many images to attack.
        eps: By default the subject's.
        norm: By default the subject's.
        data: For a run, other images than its own.
        model: For a run of your own model, its import path.
        device: By default a GPU if there is one.
        out: Where to write the JSON that is printed.
    """
    if subject in RADII:
        if data or model:
            raise ValueError(f"--data and --model are for a run folder, not for {subject}")
        network: nn.Module = published_model(subject)
        settings: dict[str, Any] = {"eps": RADII[subject], "norm": "linf"}
        loader = fa.Loader(mnist(limit), BATCH_SIZE, device=device)
    else:
        network, settings = fa.load_model(subject, model), Run(subject).settings()
        source, _ = open_held_out(settings["data"] if data is None else data, settings["classes"])
        size = getattr(network, "preprocessing", settings["size"])
        loader = evaluation_loader(source, size=size, limit=limit, batch_size=BATCH_SIZE, device=device)
    if eps is None and norm not in (None, settings["norm"]):
        raise ValueError(f"the subject's radius is one of {settings['norm']}, so give --eps")
    figures = compare(network, loader, settings["eps"] if eps is None else eps, norm or settings["norm"])
    results = {"subject": Path(subject).name, **figures}
    print(text := json.dumps(results, indent=2))
    if out is not None:
        out.write_text(text + "\n")
    return results


if __name__ == "__main__":
    tyro.cli(against_autoattack)
