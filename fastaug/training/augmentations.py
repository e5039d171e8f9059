"""From a run's settings to its policy, and to the DualAug around it."""

import os
from collections.abc import Callable, Sequence
from types import SimpleNamespace as Settings

import fastaug as fa
from fastaug.augment.augmix import AUGRMIXAT_OPS
from fastaug.augment.base import Compose, Transform
from fastaug.methods.dualaug import DualAug
from fastaug.runs.folder import load_model

HEAVY_KINDS = ("ops", "magnitude", "types")
_MORE_MAGNITUDE = 4  # the paper's ablation goes from 14 to 18
_GREY = 128  # what the built-in models normalise to 0
POLICIES: dict[str, Callable[[Settings], list[Transform]]] = {
    "none": lambda settings: [],
    "autoaugment": lambda settings: [fa.AutoAugment("cifar10")],
    "autoaugment-imagenet": lambda settings: [fa.AutoAugment("imagenet")],
    "autoaugment-svhn": lambda settings: [fa.AutoAugment("svhn")],
    "randaugment": lambda settings: [fa.RandAugment(settings.num_ops, settings.magnitude)],
    "trivialaugment": lambda settings: [fa.TrivialAugmentWide()],
    "augmix": lambda settings: [fa.AugMix(ops=AUGRMIXAT_OPS)],
    "fixmatch": lambda settings: [fa.FixMatchAugment()],
    "simsiam": lambda settings: [fa.RandomApply([fa.ColorJitter(0.4, 0.4, 0.4, 0.1)], p=0.8)],
}


def _policy(settings: Settings) -> list[Transform]:
    if settings.policy in POLICIES:
        return POLICIES[settings.policy](settings)
    if not os.path.isfile(settings.policy):
        raise ValueError(f"the policy {settings.policy!r} is neither a file nor one of {', '.join(POLICIES)}")
    return [fa.load_policy(settings.policy)]


def _heavier_policy(settings: Settings) -> Transform:
    if settings.policy != "randaugment":
        raise ValueError(f"--heavy {settings.heavy} varies RandAugment, so it needs --policy randaugment")
    if settings.heavy == "types":
        return fa.RandAugment(settings.num_ops, settings.magnitude, more_types=True)
    return fa.RandAugment(settings.num_ops, min(settings.magnitude + _MORE_MAGNITUDE, 30))


def cutout(settings: Settings, sides: Sequence[int]) -> list[Transform]:
    sizes = [max(round(settings.cutout * side), 1) for side in sides]
    return [fa.Cutout(sizes, fill=_GREY)] if settings.cutout else []


def dualaug(
    settings: Settings, *, then: Sequence[Transform] = (), finish: Sequence[Transform] = ()
) -> DualAug:
    """`then` follows the policy in the basic view. `finish` follows the extra ops."""

    def composed(transforms: Sequence[Transform]) -> Compose | None:
        return Compose(transforms, backend=settings.backend) if transforms else None

    by_ops = settings.heavy == "ops"
    return DualAug(
        composed([*_policy(settings), *then]),
        extra=composed([fa.HeavyAugment((1, settings.extra_ops))] if by_ops else []),
        heavy=composed([] if by_ops else [_heavier_policy(settings), *then]),
        finish=composed(finish),
        sigmas=settings.sigmas,
        temperature=settings.temperature,
        warm_up=settings.warm_up,
        selection=settings.selection,
        scorer=None if settings.scorer is None else load_model(settings.scorer),
    )
