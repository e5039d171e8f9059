"""From a run's settings to its policy, and to the DualAug around it."""

import os
from collections.abc import Callable, Sequence

import fastaug as fa
from fastaug.augment.augmix import AUGRMIXAT_OPS
from fastaug.augment.base import Compose, Transform
from fastaug.methods.dualaug import DualAug
from fastaug.runs.folder import load_model
from fastaug.training.settings.options import RunSpec

_MORE_MAGNITUDE = 4  # the paper's ablation goes from 14 to 18
_GREY = 128  # what the built-in models normalise to 0
POLICIES: dict[str, Callable[[RunSpec], list[Transform]]] = {
    "none": lambda spec: [],
    "autoaugment": lambda spec: [fa.AutoAugment("cifar10")],
    "autoaugment-imagenet": lambda spec: [fa.AutoAugment("imagenet")],
    "autoaugment-svhn": lambda spec: [fa.AutoAugment("svhn")],
    "randaugment": lambda spec: [fa.RandAugment(spec.policy.num_ops, spec.policy.magnitude)],
    "trivialaugment": lambda spec: [fa.TrivialAugmentWide()],
    "augmix": lambda spec: [fa.AugMix(ops=AUGRMIXAT_OPS)],
    "fixmatch": lambda spec: [fa.FixMatchAugment()],
    "simsiam": lambda spec: [fa.RandomApply([fa.ColorJitter(0.4, 0.4, 0.4, 0.1)], p=0.8)],
}


def _policy(spec: RunSpec) -> list[Transform]:
    if spec.policy.policy in POLICIES:
        return POLICIES[spec.policy.policy](spec)
    if not os.path.isfile(spec.policy.policy):
        raise ValueError(
            f"the policy {spec.policy.policy!r} is neither a file nor one of {', '.join(POLICIES)}"
        )
    return [fa.load_policy(spec.policy.policy)]


def _heavier_policy(spec: RunSpec) -> Transform:
    if spec.policy.policy != "randaugment":
        raise ValueError(f"--heavy {spec.dualaug.heavy} varies RandAugment, so it needs --policy randaugment")
    if spec.dualaug.heavy == "types":
        return fa.RandAugment(spec.policy.num_ops, spec.policy.magnitude, more_types=True)
    return fa.RandAugment(spec.policy.num_ops, min(spec.policy.magnitude + _MORE_MAGNITUDE, 30))


def cutout(spec: RunSpec, sides: Sequence[int]) -> list[Transform]:
    sizes = [max(round(spec.policy.cutout * side), 1) for side in sides]
    return [fa.Cutout(sizes, fill=_GREY)] if spec.policy.cutout else []


def dualaug(spec: RunSpec, *, then: Sequence[Transform] = (), finish: Sequence[Transform] = ()) -> DualAug:
    """`then` follows the policy in the basic view. `finish` follows the extra ops."""

    def composed(transforms: Sequence[Transform]) -> Compose | None:
        return Compose(transforms, backend=spec.runtime.backend) if transforms else None

    by_ops = spec.dualaug.heavy == "ops"
    return DualAug(
        composed([*_policy(spec), *then]),
        extra=composed([fa.HeavyAugment((1, spec.dualaug.extra_ops))] if by_ops else []),
        heavy=composed([] if by_ops else [_heavier_policy(spec), *then]),
        finish=composed(finish),
        sigmas=spec.dualaug.sigmas,
        temperature=spec.dualaug.temperature,
        warm_up=spec.dualaug.warm_up,
        selection=spec.dualaug.selection,
        scorer=None if spec.dualaug.scorer is None else load_model(spec.dualaug.scorer),
    )
