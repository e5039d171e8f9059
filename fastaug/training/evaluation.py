"""Clean and PGD-20 accuracy."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from fastaug.pipelines import Loader
from fastaug.training.attacks import PGD
from fastaug.training.data import evaluation_loader, has_held_out_split, open_data, stored_name
from fastaug.training.frozen import frozen
from fastaug.training.precision import autocast
from fastaug.training.progress import progress, time_left
from fastaug.training.runs import Run, load_model

_STEP_SHARE = 0.003 / 0.031  # the paper's step for its radius; a fixed step could not cross a larger one


def accuracy(
    model: nn.Module, loader: Loader, attack: PGD | None = None, *, title: str = "Evaluating"
) -> float:
    """The share of the loader's images that the model gets right, after the attack if there is one."""
    correct, start = 0, time.perf_counter()
    loader.set_epoch(0)  # so that the attack starts from the same points every time
    with frozen(model) as network, torch.no_grad(), progress(title, len(loader)) as show:
        for done, (images, labels, draws) in enumerate(loader.with_draws(), 1):
            if attack is not None:
                images = attack(network, images, labels, draws=draws)
            logits = network(images)
            correct += int(((logits.argmax(1) == labels) & logits.isfinite().all(1)).sum())
            show(done, time_left((time.perf_counter() - start) * (len(loader) / done - 1)))
    return correct / loader.num_samples


@contextmanager
def _true_fp32(device: torch.device) -> Iterator[None]:
    """Neither autocast nor TF32, which cuDNN uses by default."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False), autocast(device, "fp32"):
        yield


def evaluate_run(
    run: str | os.PathLike[str],
    data: str | None = None,
    *,
    limit: int | None = None,
    eps: float | None = None,
    batch_size: int = 128,
    device: str | None = None,
    pipeline: str = "auto",
) -> dict[str, Any]:
    """Evaluate on the held-out split of `data`, or on all of it if it has none. By default, the run's own."""
    settings, model = Run(run).settings(), load_model(run)
    data = settings["data"] if data is None else stored_name(data)
    radius = settings["eps"] if eps is None else eps
    attack = PGD(radius, radius * _STEP_SHARE, steps=20, loss="ce")
    held_out = has_held_out_split(data)
    source = open_data(data, "test" if held_out else None, settings["classes"])
    loader = evaluation_loader(
        source, size=settings["size"], batch_size=batch_size, limit=limit, device=device, pipeline=pipeline
    )
    model.to(loader.device)
    with _true_fp32(loader.device):
        clean = accuracy(model, loader, title="Clean")
        pgd20 = accuracy(model, loader, attack, title="PGD-20")
    return {
        "clean": clean,
        "pgd20": pgd20,
        "eps": radius,
        "samples": loader.num_samples,
        "data": data,
        "split": "test" if held_out else "train" if data == settings["data"] else "all",
    }


def describe(results: Mapping[str, Any]) -> str:
    kind = {"test": "held-out images", "train": "training images (none are held out)", "all": "images"}
    return (
        f"On {results['samples']:,} {kind[results['split']]} of {results['data'] or 'synthetic data'}:\n"
        f"  clean accuracy   {results['clean']:6.1%}\n"
        f"  PGD-20 accuracy  {results['pgd20']:6.1%}  (eps {results['eps']:g}; an upper bound on robustness)"
    )
