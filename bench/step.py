"""Whole steps: AugRmixAT beside the loop as TRADES publishes it, and DualAug beside a plain step."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.transforms import v2

import fastaug as fa
from bench.augment import CLASSES, plain_rmix, real_batch
from bench.timing import Row, Setting, Work, race
from fastaug.training.baselines import Standard
from fastaug.training.graphs import WARM_UP_CALLS
from fastaug.training.methods import Method
from fastaug.training.parity import graph_disagreement
from fastaug.training.precision import default_precision
from fastaug.training.step import TrainStep

# The model, the batch, and the ratio that is aimed at. A CPU's holds where it has bf16.
CASES = {
    "cpu": [("preact-resnet18", 32, 2.5), ("wrn-10-1", 128, 2.5)],
    "cuda": [("preact-resnet18", 128, 4.0), ("wrn-34-10", 128, 4.0)],
}
LR, EPS, STEP_SIZE, STEPS = 0.01, 0.031, 0.007, 10


def _published_attack(model: nn.Module, images: Tensor) -> Tensor:
    model.eval()
    adversarial = images + 0.001 * torch.randn_like(images)
    for _ in range(STEPS):
        logits = model(adversarial.requires_grad_())
        divergence = F.kl_div(logits.log_softmax(1), model(images).softmax(1), reduction="sum")
        (gradient,) = torch.autograd.grad(divergence, adversarial)
        adversarial = adversarial.detach() + STEP_SIZE * gradient.sign()
        adversarial = torch.min(torch.max(adversarial, images - EPS), images + EPS).clamp(0, 1)
    model.train()
    return adversarial


def _js(logits: Tensor, other_logits: Tensor) -> Tensor:
    p, q = logits.softmax(1), other_logits.softmax(1)
    middle = ((p + q) / 2).clamp(1e-7, 1).log()
    return (F.kl_div(middle, p, reduction="batchmean") + F.kl_div(middle, q, reduction="batchmean")) / 2


def _published(model: nn.Module, levels: Tensor, labels: Tensor) -> Work:
    """fp32, eager and NCHW. On a GPU its AugMix is made beforehand, as if its workers always kept up."""
    model = copy.deepcopy(model).to(memory_format=torch.contiguous_format)
    optimizer = torch.optim.SGD(model.parameters(), LR, momentum=0.9, weight_decay=5e-4)
    images = (levels / 255).contiguous()
    pictures, augmix = [v2.functional.to_pil_image(image) for image in levels.cpu()], v2.AugMix(all_ops=False)

    def augmented() -> Tensor:
        return (
            torch.stack([v2.functional.to_image(augmix(each)) for each in pictures]).to(images.device) / 255
        )

    ready = augmented() if images.is_cuda else None

    def work() -> int:
        views = [images, augmented() if ready is None else ready, _published_attack(model, images)]
        mixed, targets = plain_rmix(torch.cat(views, dim=1), labels)  # as channels, to share one mask
        clean, *others = model(torch.cat(mixed.chunk(3, dim=1))).chunk(3)
        optimizer.zero_grad()
        (F.cross_entropy(clean, targets) + sum(_js(clean, other) for other in others)).backward()
        optimizer.step()
        return len(images)

    return work


def _stepping(model: nn.Module, method: Method, levels: Tensor, precision: str) -> Callable[[], Tensor]:
    step = TrainStep(copy.deepcopy(model), method, precision=precision)
    images, ids, numbers = levels / 255, torch.arange(len(levels), device=levels.device), count()
    return lambda: step(images, ids % CLASSES, ids + len(ids) * next(numbers), LR)


def _row(
    name: str,
    method: Callable[[], Method],
    model: nn.Module,
    levels: Tensor,
    peers: dict[str, Work],
    target: float | None,
    setting: Setting,
) -> Row:
    precision = default_precision(setting.device)

    def check() -> None:
        losses = [_stepping(model, method(), levels[:8], each)() for each in (precision, "fp32")]
        torch.testing.assert_close(*losses, rtol=0.02, atol=0)
        assert not levels.is_cuda or graph_disagreement(setting.device) is None

    ours, warm_up = _work(model, method(), levels), WARM_UP_CALLS + 1 if levels.is_cuda else 0
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        title = f"{name}, batch {len(levels)}, {precision}"
        return race(title, ours, peers, setting, check=check, target=target, warm_up=warm_up, rounds=3)


def _work(model: nn.Module, method: Method, levels: Tensor) -> Work:
    step = _stepping(model, method, levels, default_precision(levels.device))
    return lambda: len(levels) * step().numel()


def _dualaug(selection: str) -> Method:
    return Standard(fa.DualAug(fa.AutoAugment("cifar10"), finish=fa.Cutout(16), selection=selection))


def rows(setting: Setting) -> Iterator[Row]:
    if setting.data is None or not (folder := setting.data / "cifar10-jpeg" / "test").is_dir():
        return
    device = setting.device
    for name, size, target in CASES[device.type]:
        model, levels = fa.create_model(name, CLASSES).to(device), real_batch(folder, 32, size, device)
        published = {
            "the published loop, fp32": _published(model, levels, torch.arange(size, device=device) % CLASSES)
        }
        aim = None if default_precision(device) == "fp32" else target
        yield _row(
            f"AugRmixAT step, {name}", partial(fa.AugRmixAT, CLASSES), model, levels, published, aim, setting
        )
        plain = {"our step without DualAug": _work(model, _dualaug("basic"), levels)}
        yield _row(
            f"DualAug step, {name}", partial(_dualaug, "detector"), model, levels, plain, 1 / 1.8, setting
        )
