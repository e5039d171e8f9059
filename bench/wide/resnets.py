"""`fa.PGD` on torchvision's and timm's ResNets as they come, beside the published loop and a tuned one."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torchvision
from torch import Tensor, nn

import fastaug as fa
from bench.harness.images import CLASSES
from bench.harness.step_cases import Case
from bench.harness.timing import Row, Setting, compared, speeds
from bench.peers import training
from fastaug.common.allocator import keep_freed_pages
from fastaug.common.extras import is_installed
from fastaug.common.precision import autocast

_CASES = {"cpu": ("resnet18", 8, (128, 128)), "cuda": ("resnet50", 128, (224, 224))}
_TARGET = 2.8  # where the hardware has 16-bit arithmetic


def _plain(model: nn.Module, images: Tensor, labels: Tensor, style: training.Style) -> Tensor:
    with autocast(images.device, style.precision):
        return training.attack(
            model, images.contiguous(memory_format=style.layout), labels, "kl", cached=style.cached
        )


def _row(library: str, model: nn.Module, case: Case) -> Row:
    device, (images, labels, _), attack = case.setting.device, case.batch, fa.PGD()
    model, images = model.to(device).eval(), images.contiguous()
    ours = partial(autocast(device, case.precision)(attack), model, images)
    published, tuned = (
        partial(_plain, style.network(model), images, labels, style)
        for style in (training.Style(), training.eager(device))
    )
    works = [lambda search=search: len(search()) for search in (ours, published, tuned)]
    mine, peer, stock = speeds(works, case.setting.seconds, device, warm_up=0, rounds=3)
    training.check_strength(model, images, ours(), published())
    name = f"PGD-10 with the KL loss, {library}'s {case.title}, {case.precision}"
    row = compared(name, mine, {training.PUBLISHED: peer}, None if case.precision == "fp32" else _TARGET)
    return replace(row, facts={"Ratio to stock, eager": mine.images_per_s / stock.images_per_s})


def rows(setting: Setting) -> Iterator[Row]:
    keep_freed_pages()
    case = Case(setting, "trades", *_CASES[setting.device.type])
    yield _row("torchvision", torchvision.models.get_model(case.model, num_classes=CLASSES), case)
    if is_installed("timm"):
        import timm

        # Its blocks start as the identity, which would leave the check little to see.
        yield _row("timm", timm.create_model(case.model, num_classes=CLASSES, zero_init_last=False), case)
