"""The peers of a training step and of an attack: the loops as published, and the best of stock PyTorch."""

import copy
from dataclasses import dataclass, replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bench.peers.mixers import plain
from fastaug.common.precision import autocast, default_precision
from fastaug.methods.base import Method, Prepared
from fastaug.models.eval_mode import frozen

PUBLISHED = "the published loop"
LR, EPS, STEP_SIZE, STEPS = 0.01, 0.031, 0.007, 10
COMPILE_MODES = {"cpu": ["default"], "cuda": ["default", "reduce-overhead", "max-autotune"]}
_MIXERS = {"mixup": "Mixup", "cutmix": "CutMix", "resizemix": "ResizeMix", "fmix": "FMix", "rmix": "RMix"}


@dataclass(frozen=True)
class Style:
    """The defaults are those of TRADES's code."""

    cached: bool = False  # the KL attack computes the clean output once
    layout: torch.memory_format = torch.contiguous_format
    precision: str = "fp32"
    compile: str | None = None

    def network(self, model: nn.Module) -> nn.Module:
        model = copy.deepcopy(model).to(memory_format=self.layout)
        return torch.compile(model, mode=self.compile, dynamic=False) if self.compile else model


def eager(device: torch.device, precision: str | None = None) -> Style:
    return Style(True, torch.channels_last, precision or default_precision(device))


def styles(device: torch.device, precision: str | None = None) -> dict[str, Style]:
    """Of stock PyTorch. What earlier calls compiled is dropped, or Dynamo would reach its limit."""
    torch.compiler.reset()
    style = eager(device, precision)
    compiled = {f"stock, {mode}": replace(style, compile=mode) for mode in COMPILE_MODES[device.type]}
    return {"stock, eager": style} | {
        name.replace("default", "compiled"): each for name, each in compiled.items()
    }


def _objective(loss: str, logits: Tensor, labels: Tensor) -> Tensor:
    """For "kl", `labels` are the clean probabilities."""
    if loss == "kl":
        return F.kl_div(logits.log_softmax(1), labels, reduction="sum")
    if loss == "ce":
        return F.cross_entropy(logits, labels, reduction="sum")
    rival = logits.scatter(1, labels[:, None], -torch.inf).amax(1)
    return -(logits.gather(1, labels[:, None])[:, 0] - rival + 50).relu().sum()


def attack(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    loss: str,
    *,
    cached: bool = True,
    eps: float = EPS,
    step_size: float = STEP_SIZE,
    steps: int = STEPS,
) -> Tensor:
    """One step is FGSM, which has no random start."""
    noise = 0.001 * torch.randn_like(images) if loss == "kl" else torch.empty_like(images).uniform_(-eps, eps)
    adversarial = (images + noise * (steps > 1)).clamp(0, 1)
    with frozen(model):
        for step in range(steps):
            if loss == "kl" and (step == 0 or not cached):
                with torch.set_grad_enabled(not cached):
                    labels = model(images).softmax(1)
            with torch.enable_grad():
                objective = _objective(loss, model(adversarial.requires_grad_()), labels)
            (gradient,) = torch.autograd.grad(objective, adversarial)
            adversarial = adversarial.detach() + step_size * gradient.sign()
            adversarial = torch.min(torch.max(adversarial, images - eps), images + eps).clamp(0, 1)
    return adversarial


@torch.no_grad()
def check_strength(model: nn.Module, images: Tensor, ours: Tensor, plain: Tensor) -> None:
    """Of our adversarial images, against those of a plain attack in fp32."""
    clean = model(images)
    moved, expected = ((model(each) - clean).norm() for each in (ours, plain))
    assert moved > 0.8 * expected, "the attack moves the logits less than a plain one in fp32"


def _detected(model: nn.Module, basic: Tensor, heavy: Tensor) -> Tensor:
    with torch.no_grad(), frozen(model):
        usual, scores = ((model(view) / 1000).softmax(1).amax(1) for view in (basic, heavy))
    return torch.where((scores >= usual.mean() - usual.std()).view(-1, 1, 1, 1), heavy, basic)


class Loop:
    """A call is a step of the method of this name. Of `method` it uses only the loss, plain torch."""

    def __init__(self, name: str, method: Method, network: nn.Module, style: Style) -> None:
        self._name, self._method, self.model, self._style = name, method, style.network(network), style
        weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        self._optimizer = torch.optim.SGD(weights, LR, 0.9, weight_decay=5e-4, fused=style.cached or None)
        self._scaler = torch.GradScaler(weights[0].device.type, enabled=style.precision == "fp16")

    def __call__(self, views: Prepared, labels: Tensor) -> None:
        """Without a view called "augmented", the images stand in for it."""
        torch.compiler.cudagraph_mark_step_begin()
        self._optimizer.zero_grad()
        with autocast(labels.device, self._style.precision):
            loss = self._method.loss(self.model, self._prepared(views, labels))
        self._scaler.scale(loss).backward()
        self._scaler.step(self._optimizer)
        self._scaler.update()

    def _prepared(self, views: Prepared, labels: Tensor) -> Prepared:
        if "images" not in views:
            return views | {"labels": labels}
        images, augmented = views["images"], views.get("augmented", views["images"])
        attacked = partial(attack, self.model, images, labels, cached=self._style.cached)
        match self._name:
            case "augrmixat":
                mixed, labels = plain("RMix", [images, augmented, attacked("kl")], labels)
                views = dict(zip(("clean", "augmented", "adversarial"), mixed, strict=True))
            case "trades":
                views = {"clean": images, "adversarial": attacked("kl")}
            case "pgdat":
                views = {"images": attacked("ce")}
            case "iat":
                views = {}
                for name, view in (("clean", images), ("adversarial", attacked("ce"))):
                    (views[name],), views[f"{name} labels"] = plain("Mixup", [view], labels)
                return views
            case "augmix":
                views = {"clean": images, "first": augmented, "second": augmented}
            case "dualaug":
                views = {"images": _detected(self.model, images, augmented)}
            case name if name in _MIXERS:
                (view,), labels = plain(_MIXERS[name], [images], labels)
                views = {"images": view}
        return views | {"labels": labels}
