"""Training steps and the PGD loop, not compiled."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from torch import Tensor

import fastaug as fa
from bench.harness.costs import share_of_ceiling
from bench.harness.images import CLASSES
from bench.harness.step_cases import Case
from bench.harness.timing import Row, Setting, Speed, percent, race, race_apart, speeds
from bench.peers import training
from fastaug.common.precision import autocast
from fastaug.kernels.draws import Draws
from fastaug.training.cuda_graphs import Graphed
from fastaug.training.learner import training_on
from fastaug.training.selfcheck import graph_disagreement

# The model, the batch, and the ratio to the published loop that is aimed at. A CPU's holds where it has bf16.
CASES = {
    "cpu": [("preact-resnet18", 32, 2.5), ("wrn-10-1", 128, 2.5)],
    "cuda": [("preact-resnet18", 128, 4.0), ("wrn-34-10", 128, 4.0)],
}
SHARE = "Share of the matrix-product ceiling"
_MOST_FOR_VIEWS = 0.02  # of a step on a GPU
_LEAST_SHARES = {("cpu", "preact-resnet18"): 1 / 1.25, ("cuda", "wrn-34-10"): 0.6}


def with_share(row: Row, share: float, least: float | None = None) -> Row:
    return replace(row, facts=row.facts | {SHARE: percent(share, least=least)})


def _views_share(case: Case, step: Speed) -> str:
    """AugMix and RMix alone, replayed as a graph where the step is."""
    device, method, (images, labels, ids) = case.setting.device, fa.AugRmixAT(CLASSES), case.batch

    def views(images: Tensor, ids: Tensor) -> tuple[Tensor, ...]:
        draws = Draws(0, ids)
        return method.mixer((images, method.augment(images, draws=draws), images), labels, draws=draws)[0]

    replayed = Graphed(views, device) if images.is_cuda else views
    (speed,) = speeds(
        [lambda: len(replayed(images, ids.add_(len(ids)))[0])],
        case.setting.seconds / 5,
        device,
        warm_up=case.warm_up,
    )
    return percent(step.images_per_s / speed.images_per_s, most=_MOST_FOR_VIEWS if images.is_cuda else None)


def _step_row(case: Case, target: float) -> Row:
    device = case.setting.device
    row = race_apart(
        f"AugRmixAT step, {case.title}, {case.precision}",
        partial(case.ours, compile="off"),
        {training.PUBLISHED: partial(case.peer, training.Style())},
        case.setting,
        check=case.check,
        target=None if case.precision == "fp32" else target,
        warm_up=case.warm_up,
        rounds=3,
    )
    row = replace(row, facts={"AugMix and RMix in the step": _views_share(case, row.ours)})
    share = share_of_ceiling(row.ours, case.peer(training.eager(device)), device, case.precision)
    return with_share(row, share, _LEAST_SHARES.get(("cuda", case.model)) if device.type == "cuda" else None)


def _attack_row(case: Case) -> Row:
    device, (images, labels, _), attack = case.setting.device, case.batch, fa.PGD()
    model = fa.create_model(case.model, CLASSES).to(device).eval()

    @autocast(device, case.precision)
    def ours(images: Tensor) -> tuple[Tensor]:
        return (attack(model, images),)

    @autocast(device, case.precision)
    def theirs() -> int:
        return len(training.attack(model, images, labels, "kl"))

    def check() -> None:
        training.check_strength(model, images, ours(images)[0], training.attack(model, images, labels, "kl"))

    replayed = Graphed(ours, device) if images.is_cuda else ours
    row = race(
        f"PGD-10 with the KL loss, {case.title}, {case.precision}",
        lambda: len(replayed(images)[0]),
        {"stock, eager": theirs},
        case.setting,
        check=check,
        warm_up=case.warm_up,
    )
    share = share_of_ceiling(row.ours, theirs, device, case.precision)
    return with_share(row, share, _LEAST_SHARES.get((device.type, case.model)))


def _dualaug_row(case: Case) -> Row:
    return race_apart(
        f"DualAug step, {case.title}, {case.precision}",
        partial(case.ours, compile="off"),
        {"our step without DualAug": partial(case.ours, compile="off", selection="basic")},
        case.setting,
        check=case.check,
        target=1 / 1.8,
        warm_up=case.warm_up,
    )


def rows(setting: Setting) -> Iterator[Row]:
    assert setting.device.type != "cuda" or graph_disagreement(setting.device) is None
    with training_on(setting.device):
        for model, batch_size, target in CASES[setting.device.type]:
            case = Case(setting, "augrmixat", model, batch_size)
            yield _step_row(case, target)
            yield _attack_row(case)
            yield _dualaug_row(replace(case, method="dualaug"))
