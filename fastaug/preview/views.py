"""The rows of a preview: what AugRmixAT and DualAug make of a few images."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from fastaug.attacks.pgd import PGD
from fastaug.augment.augmix import AUGRMIXAT_OPS, AugMix
from fastaug.augment.mixers import CutMix, FMix, Mixup, ResizeMix
from fastaug.common import checks
from fastaug.kernels import dispatch
from fastaug.kernels.draws import Draws, derive_seed
from fastaug.models.builtin import create_model
from fastaug.models.by_name import is_import_path
from fastaug.models.custom import choose_layout
from fastaug.models.outputs import logits_of
from fastaug.pipelines import Loader
from fastaug.pipelines.presets import open_data
from fastaug.preview.dualaug import columns_to_show, dualaug_rows, dualaug_settings
from fastaug.preview.grid import Row
from fastaug.runs.folder import Run, load_model

_MOST_IMAGES, _LARGEST_SIZE, _USUAL_SIZE = 64, 1024, 224
_EPS, _STEPS = 0.031, 10
_MOST_PIXELS = 2**23  # in the batch that gives DualAug's threshold


def _mixed(images: Tensor, names: Sequence[str], seed: int) -> Iterator[Row]:
    """Each image with the next. In training one mask serves a batch; here each column draws its own."""
    partner = torch.tensor([1, 0], device=images.device)
    for mixer in (Mixup(1), CutMix(1), ResizeMix(1), FMix(1)):
        results, captions = [], []
        for column, name in enumerate(names):
            other = (column + 1) % len(names)
            pair = images[[column, other]]
            plan = replace(mixer.plan(pair, Draws(derive_seed(seed, column), partner)), partner=partner)
            results.append(dispatch.mix(plan, pair)[0])
            share = round(100 * plan.mask.mean().item())
            captions.append(f"{share}% {name}\n{100 - share}% {names[other]}")
        yield Row(type(mixer).__name__, torch.stack(results), captions)


@torch.no_grad()
def _with_guesses(row: Row, model: nn.Module, classes: Sequence[str]) -> Row:
    odds, guesses = (values.tolist() for values in logits_of(model(row.images)).softmax(1).max(1))
    captions = [
        f"{caption}\nmodel: {odd:.0%} {classes[guess]}"
        for caption, odd, guess in zip(row.captions, odds, guesses, strict=True)
    ]
    return replace(row, captions=captions)


def _untrained(classes: int, channels: int, seed: int) -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return create_model("wrn-10-1", max(classes, 2), channels=channels).eval()


def views(
    data: str | None,
    run: Path | None,
    *,
    model: str | None,
    split: str | None,
    count: int,
    size: int | None,
    eps: float | None,
    seed: int,
    device: str | None,
) -> list[Row]:
    checks.integer("count", count, 1, _MOST_IMAGES)
    if model is not None and run is None:
        raise ValueError("--model names the code of a run's model, so it needs --run")
    settings = {} if run is None else Run(run).settings()
    trained = None if run is None else load_model(run, model)
    eps = checks.number("eps", settings.get("eps", _EPS) if eps is None else eps, 0, 1)
    source = open_data(settings.get("data") if data is None else data, split, settings.get("classes"))
    if size is not None:
        checks.integer("size", size, 1, _LARGEST_SIZE)
    else:
        size = settings["size"] if settings else min(*source.pixels(0).shape[:2], _USUAL_SIZE)
    dual = dualaug_settings(settings, size)
    height, width = source.pixels(0).shape[:2] if size is None else (size, size)
    scored = max(count, min(dual.optimizer.batch_size, _MOST_PIXELS // (height * width)))
    loader = Loader(
        source, scored, shuffle=True, seed=seed, size=size, device=device, pipeline="stream", num_workers=0
    )
    images, labels, draws = next(loader.with_draws())
    names = [loader.classes[label] for label in labels.tolist()]
    network = _untrained(len(loader.classes), source.channels, seed) if trained is None else trained
    network.to(images.device)
    if is_import_path(model or ""):
        choose_layout(network, images[:count], len(loader.classes))
    whose = "untrained model" if run is None else "the run's model"
    basic, heavy = dualaug_rows(dual, network, whose, images, draws.child("DualAug"), names)

    shown = columns_to_show(heavy.kept, count)
    images, labels, draws = images[shown], labels[shown], replace(draws, ids=draws.ids[shown])
    names = [names[column] for column in shown]
    adversarial = PGD(eps, eps / 4, _STEPS, "ce")(network, images, labels, draws=draws)
    rows = [
        Row("Clean", images, names),
        Row("AugMix", AugMix(ops=AUGRMIXAT_OPS)(images, draws=draws), names),
        Row(f"Adversarial\nPGD-{_STEPS} on\n{whose}", adversarial, names),
    ]
    if run is not None:
        rows = [_with_guesses(row, network, loader.classes) for row in rows]
    change = (0.5 + (adversarial - images) / (2 * eps or 1)).clamp(0, 1)
    perturbation = Row(f"Perturbation\namplified\neps {eps:.3g}", change, [""] * len(names))
    return [
        *rows[:2],
        *_mixed(images, names, seed),
        rows[2],
        perturbation,
        basic.only(shown),
        heavy.only(shown),
    ]
