"""`fa.evaluate` with one attack, beside plain loops. All are in fp32, and all also measure clean accuracy."""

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
from fastaug.evaluation.measures.adversarial import PAPER_ATTACKS
from fastaug.evaluation.network import true_fp32
from fastaug.evaluation.results import TITLES

_USUAL = {"cpu": ("wrn-10-1", 128), "cuda": ("wrn-34-10", 128)}  # for every attack
_OTHERS = {  # for PGD-20
    "cpu": [("preact-resnet18", 16, (32, 32)), ("wrn-10-1", 1, (32, 32)), ("resnet18", 2, (224, 224))],
    "cuda": [("preact-resnet18", 1024, (32, 32)), ("wrn-34-10", 1, (32, 32)), ("resnet50", 128, (224, 224))],
}
_LEAST_IMAGES = 16  # of an evaluation, in batches of any size


def _plain(name: str, model: nn.Module, batches: list[tuple[Tensor, Tensor]], style: training.Style) -> Work:
    network, (steps, loss) = style.network(model), PAPER_ATTACKS[name]
    step_size = 0.003 if steps > 1 else training.EPS

    def work() -> int:
        right = 0
        with true_fp32(batches[0][0].device):
            for images, labels in batches:
                torch.compiler.cudagraph_mark_step_begin()
                images = images.contiguous(memory_format=style.layout)
                found = training.attack(network, images, labels, loss, step_size=step_size, steps=steps)
                right += sum((network(each).argmax(1) == labels).sum() for each in (images, found))
        int(right)
        return sum(len(labels) for _, labels in batches)

    return work


def _row(name: str, case: Case) -> Row:
    device, size = case.setting.device, case.batch_size
    images, labels, _ = replace(case, batch_size=size if size > 1 else _LEAST_IMAGES).batch
    model = case.learner(compile="off").model.eval()
    loader = fa.Loader((images.cpu(), labels.cpu()), size, device=device)
    styles = training.styles(device, "fp32") | {training.PUBLISHED: training.Style()}
    peers = {peer: _plain(name, model, list(loader), style) for peer, style in styles.items()}

    def check() -> None:
        with true_fp32(device):
            ours = fa.PGD(training.EPS, training.EPS, 1, "ce", random_start=False)(model, images, labels)
            theirs = training.attack(model, images, labels, "ce", step_size=training.EPS, steps=1)
        assert torch.isclose(ours, theirs).float().mean() > 0.99

    row = race(
        f"{TITLES[name]}, {case.title}",
        lambda: fa.evaluate(model, loader, measures=[name]).scores[name].samples,
        peers,
        case.setting,
        check=check,
        target=1.0,
        warm_up=case.warm_up,
        rounds=3,
    )
    facts = {
        "Ratio to the published loop": row.ours.images_per_s / row.peers[training.PUBLISHED].images_per_s
    }
    return with_share(
        replace(row, facts=facts), share_of_ceiling(row.ours, peers["stock, eager"], device, "fp32")
    )


def rows(setting: Setting) -> Iterator[Row]:
    kind = setting.device.type
    for name in PAPER_ATTACKS:
        yield _row(name, Case(setting, "standard", *_USUAL[kind]))
    for other in _OTHERS[kind]:
        yield _row("pgd20", Case(setting, "standard", *other))
