"""`fa.evaluate` with one attack, beside plain loops that also measure clean accuracy.

All judge in fp32, and search in TF32 on a card that has it.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor, nn

import fastaug as fa
from bench.harness.costs import share_of_ceiling
from bench.harness.step_cases import Case
from bench.harness.timing import Row, Setting, Work, race
from bench.headline.step import with_share
from bench.peers import training
from fastaug.common.precision import has_tf32, in_tf32
from fastaug.evaluation.measures.adversarial import PAPER_ATTACKS
from fastaug.evaluation.network import true_fp32
from fastaug.evaluation.results import TITLES

_USUAL = {"cpu": ("wrn-10-1", 128), "cuda": ("preact-resnet18", 128)}  # for every attack
_OTHERS = {  # for PGD-20
    "cpu": [("preact-resnet18", 16, (32, 32)), ("wrn-10-1", 1, (32, 32)), ("resnet18", 2, (224, 224))],
    "cuda": [("wrn-34-10", 128, (32, 32)), ("resnet50", 64, (224, 224)), ("preact-resnet18", 1, (32, 32))],
}
_LEAST_IMAGES = 16  # of an evaluation, in batches of any size
_LEAST_STEPS = {"cpu": 1, "cuda": 80}  # of an evaluation, over all its batches


def _plain(name: str, model: nn.Module, batches: list[tuple[Tensor, Tensor]], style: training.Style) -> Work:
    network, (steps, loss) = style.network(model), PAPER_ATTACKS[name]
    step_size = 0.003 if steps > 1 else training.EPS

    def work() -> int:
        right, device = 0, batches[0][0].device
        with true_fp32(device):
            for images, labels in batches:
                torch.compiler.cudagraph_mark_step_begin()
                images = images.contiguous(memory_format=style.layout)
                with in_tf32(device):
                    found = training.attack(network, images, labels, loss, step_size=step_size, steps=steps)
                right += sum((network(each).argmax(1) == labels).sum() for each in (images, found))
        int(right)
        return sum(len(labels) for _, labels in batches)

    return work


def _row(name: str, case: Case) -> Row:
    device, size = case.setting.device, case.batch_size
    count = max(size * math.ceil(_LEAST_STEPS[device.type] / PAPER_ATTACKS[name][0]), _LEAST_IMAGES)
    images, labels, _ = replace(case, batch_size=count).batch
    model = case.learner(compile="off").model.eval()
    loader = fa.Loader((images.cpu(), labels.cpu()), size, device=device)
    styles = training.styles(device, "fp32") | {training.PUBLISHED: training.Style()}
    peers = {peer: _plain(name, model, list(loader), style) for peer, style in styles.items()}

    def check() -> None:
        first = images[:size], labels[:size]
        with true_fp32(device):
            ours = fa.PGD(training.EPS, training.EPS, 1, "ce", random_start=False)(model, *first)
            theirs = training.attack(model, *first, "ce", step_size=training.EPS, steps=1)
        assert torch.isclose(ours, theirs).float().mean() > 0.99

    row = race(
        f"{TITLES[name]}, {case.title}",
        lambda: fa.evaluate(model, loader, measures=[name]).scores[name].samples,
        peers,
        case.setting,
        check=check,
        target=1.0,
        warm_up=0,
        rounds=3,
    )
    facts = {
        "Ratio to the published loop": row.ours.images_per_s / row.peers[training.PUBLISHED].images_per_s
    }
    row = replace(row, facts=facts)
    if has_tf32(device):  # no one ceiling holds for two precisions
        return row
    return with_share(row, share_of_ceiling(row.ours, peers["stock, eager"], device, "fp32"))


def rows(setting: Setting) -> Iterator[Row]:
    kind = setting.device.type
    for name in PAPER_ATTACKS:
        yield _row(name, Case(setting, "standard", *_USUAL[kind]))
    for other in _OTHERS[kind]:
        yield _row("pgd20", Case(setting, "standard", *other))
