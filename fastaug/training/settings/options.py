"""Every option of a training run, in groups. A field is a flag of `fastaug train`, and a key of its files.

A new option also needs the value that earlier runs behaved as, in `runs/upgrade.py`.
"""

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import Field, dataclass, field, fields
from functools import partial
from typing import Any, get_type_hints

import torch

from fastaug.attacks.ball import NORMS
from fastaug.common import checks
from fastaug.common.precision import PRECISIONS
from fastaug.common.ranks import resolve_device
from fastaug.kernels.dispatch import check_backend
from fastaug.methods.dualaug import SELECTIONS
from fastaug.pipelines.engines.select import PIPELINES
from fastaug.pipelines.presets import Preprocessing
from fastaug.training.optimizer import OPTIMIZERS, SCHEDULES

_FILTERS = ("bilinear", "bicubic", "nearest")
Options = Mapping[str, Any]  # by the names of the fields below, without their groups
Check = Callable[[str, Any], Any]  # of an option's name and value; returns the value in its one spelling


def option[T](default: T, check: Check, meaning: str) -> T:
    return field(default=default, metadata={"check": check, "help": meaning})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _text(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"{name} must be a name or a path, not {value!r}")
    return os.fspath(value)


def _yes_or_no(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be true or false, not {value!r}")
    return value


def _one_of(choices: Collection[str]) -> Check:
    return partial(checks.choice, options=choices)


def _share_of(whole: str) -> Check:
    return lambda name, value: checks.number(f"{name}, a share of the {whole},", value, 0, 1)


def radius(name: str, value: Any) -> float:
    """Its upper limit depends on the norm, and is checked once that is known."""
    return checks.number(name, checks.fraction(name, value), low=0)


def _device(name: str, value: Any) -> str:
    return f"cuda:{value}" if isinstance(value, int) else str(value)


_count, _weight, _switch = checks.integer, partial(checks.number, low=0), _one_of(("auto", "on", "off"))


@dataclass(frozen=True)
class Task:
    """What is trained, and by which method."""

    method: str = option(
        "augrmixat",
        _text,
        "augrmixat, standard, mixup, cutmix, resizemix, fmix, rmix, augmix, pgdat, trades, iat, dualaug, "
        "fixmatch, simsiam or linear.",
    )
    fast: bool = option(
        False,
        _yes_or_no,
        "For augrmixat, trades and pgdat: a tuned attack, optimiser, curriculum and length in place of the "
        "paper's, which need far fewer passes through the network. Other flags still take precedence.",
    )
    model: str = option(
        "wrn-34-10",
        _text,
        "wrn-D-K or preact-resnet18, which may end in -silu; resnet18, resnet18-cifar, resnet50, timm:NAME, "
        "or your own as package.module:function, which is called with num_classes=.",
    )
    pretrained: bool = option(
        False, _yes_or_no, "Fine-tune timm's weights for the model, from the model hub."
    )
    weights: str | None = option(None, _text, "Fine-tune the weights in this file instead.")
    init: str | None = option(None, _text, "Start from this run's weights, and by default with its options.")
    seed: int = option(0, partial(checks.integer, low=-(2**63)), "Fixes the first weights and every draw.")


@dataclass(frozen=True)
class Data:
    """The images, and how they are read."""

    data: str | None = option(
        None, _text, "A path, cifar10, cifar100 or tiny-imagenet. Without it, a small synthetic data set."
    )
    size: int | None = option(None, _count, "Train at this side length. Needed if the images differ in size.")
    resize: int | None = option(
        None, _count, "For evaluation, the shorter side before the middle is cropped."
    )
    squash: bool = option(False, _yes_or_no, "Resize both sides to that, and not only the shorter.")
    interpolation: str = option("bilinear", _one_of(_FILTERS), f"Of every resizing: {', '.join(_FILTERS)}.")
    least_area: float | None = option(
        None, _share_of("image"), "The smallest random crop of a photograph, as a share of it; usually 0.08."
    )
    hold_out: float | None = option(
        None,
        lambda name, value: checks.number(f"{name}, a share of each class,", value, 0, 0.9),
        "The share of each class that measures accuracy and is not trained on. Without it, the data's own "
        "held-out split does that or, if it has none, a tenth.",
    )
    choose_on: int = option(
        0,
        partial(checks.integer, low=0),
        "Set aside about this many training images, at most a tenth, to measure each epoch on and to choose "
        "the best by. The final evaluation never sees them.",
    )
    extra_data: str | None = option(None, _text, "More images of the same classes, such as generated ones.")
    extra_share: float = option(0.5, _share_of("batch"), "The share of each batch that comes from those.")
    balance: bool = option(False, _yes_or_no, "Train on every class equally often, whatever its size.")
    padding: int = option(
        4,
        partial(checks.integer, low=0),
        "The pixels by which a small image may be shifted, but never more than an eighth of its side.",
    )
    flip: bool = option(True, _yes_or_no, "Mirror half of the images. Switch it off for digits and text.")
    limit: int | None = option(None, _count, "Use a class-balanced subset of this many images of each split.")
    labels: int | None = option(None, _count, "Use the labels of only this many images, balanced by class.")
    unlabelled: str | None = option(None, _text, "FixMatch's unlabelled images, if not the training images.")
    pixel_range: tuple[float, float] | None = option(
        None,
        partial(checks.interval, low=-float("inf")),
        "The stored values that mean black and white, for images that do not say.",
    )
    skip_unreadable: bool = option(False, _yes_or_no, "Skip and count damaged files, instead of stopping.")

    @property
    def preprocessing(self) -> Preprocessing | None:
        return Preprocessing.of(vars(self))

    @property
    def is_photographic(self) -> bool:
        return self.preprocessing is not None and self.preprocessing.is_photographic


@dataclass(frozen=True)
class Optimizer:
    """The length of the training, and its updates."""

    epochs: int = option(200, _count, "Passes over the training images.")
    batch_size: int = option(
        128, _count, "Images in each pass of each rank. An epoch's remainder is skipped."
    )
    accumulate: int = option(1, _count, "The passes whose gradients add up to one update.")
    optimizer: str = option("sgd", _one_of(OPTIMIZERS), f"One of {', '.join(OPTIMIZERS)}.")
    lr: float = option(0.1, checks.positive, "The highest learning rate.")
    lr_warm_up: float = option(0.0, _share_of("training"), "The share of the training over which that rises.")
    schedule: str = option("cosine", _one_of(SCHEDULES), f"How that falls: {', '.join(SCHEDULES)}.")
    momentum: float = option(
        0.9, lambda name, value: checks.number(name, checks.positive(name, value), 0, 1), "Of SGD and Muon."
    )
    nesterov: bool = option(False, _yes_or_no, "Whether SGD's is Nesterov's.")
    weight_decay: float = option(5e-4, _weight, "The pull of the weights towards zero.")
    clip: float = option(0.0, _weight, "The largest norm of the gradient, or 0 for no limit.")
    average: float | None = option(
        None,
        partial(checks.number, low=0, high=1),
        "Keep a moving average of the weights with this decay, such as 0.995, or 0 for none. Without it, "
        "only fixmatch does.",
    )


@dataclass(frozen=True)
class Attack:
    """The attack of augrmixat, pgdat, trades and iat. Distances are for pixels in [0, 1], such as 8/255."""

    eps: float = option(0.031, radius, "The radius, which evaluation uses for every method.")
    norm: str = option(
        "linf", _one_of(NORMS), "What the radius is measured in: linf, or l2, which needs --eps."
    )
    steps: int = option(10, _count, "The number of steps.")
    step_size: float | None = option(
        None, radius, "The size of a step. It follows from --eps and --steps if left out."
    )
    attack_loss: str | None = option(
        None,
        _one_of(("ce", "kl", "cw")),
        "What the attack raises: ce, kl or cw. Without it, as in the paper.",
    )
    recover: bool = option(
        True, _yes_or_no, "If an attack of under 10 steps collapses, repeat the epoch with twice as many."
    )


@dataclass(frozen=True)
class Lessons:
    """The curriculum of the methods with an attack. Each number is a share of the whole training."""

    clean_until: float = option(0.0, _share_of("training"), "Up to here there is no attack.")
    grow_until: float = option(
        0.0, _share_of("training"), "From there to here, the attack grows from nothing."
    )
    small_until: float = option(
        0.0, _share_of("training"), "Up to here, images have half their side and then three quarters."
    )


@dataclass(frozen=True)
class Loss:
    """The weights of a loss's terms, and the mixing of images."""

    lambda1: float = option(1.0, _weight, "AugRmixAT's weight of the JS loss on the AugMix view.")
    lambda2: float = option(1.0, _weight, "AugRmixAT's weight of the JS loss on the adversarial view.")
    beta: float = option(6.0, _weight, "TRADES's weight of the KL loss, which its paper calls 1/lambda.")
    alpha: float = option(1.0, checks.positive, "Mixers draw their share from Beta(alpha, alpha).")
    augmix_every: int = option(1, _count, "AugRmixAT trains on the AugMix view of one image in this many.")
    label_smoothing: float = option(
        0.0, _share_of("label"), "The share of a label that all classes get alike."
    )


@dataclass(frozen=True)
class Policy:
    """The basic augmentation of augrmixat, dualaug, fixmatch and simsiam."""

    policy: str = option(
        "augmix",
        _text,
        "autoaugment, autoaugment-imagenet, autoaugment-svhn, randaugment, trivialaugment, augmix, fixmatch, "
        "simsiam, none, or a JSON file.",
    )
    num_ops: int = option(2, partial(checks.integer, low=0), "RandAugment's number of ops.")
    magnitude: int = option(9, partial(checks.integer, low=0), "RandAugment's magnitude, up to 30.")
    cutout: float = option(0.5, _share_of("side"), "The side of dualaug's and fixmatch's cutout, as a share.")


@dataclass(frozen=True)
class DualAug:
    """Heavy views, for the methods that have a policy."""

    selection: str = option(
        "basic",
        _one_of(SELECTIONS),
        "The view to train on: detector, which is DualAug; basic, heavy or random.",
    )
    heavy: str = option(
        "ops",
        _one_of(("ops", "magnitude", "types")),
        "What makes a view heavy: more ops, or RandAugment's larger magnitude or more types.",
    )
    extra_ops: int = option(10, _count, "A heavy view gets from 1 to this many more ops.")
    warm_up: float = option(0.2, _share_of("training"), "The share of the training that has no heavy views.")
    sigmas: float = option(1.0, checks.number, "How many deviations below the basic mean a score may lie.")
    temperature: float = option(1000.0, checks.positive, "Of the softmax that scores a view.")
    scorer: str | None = option(
        None, _text, "A run whose model scores the views, and not the one in training."
    )


@dataclass(frozen=True)
class Probe:
    """The linear probe that follows simsiam, and the linear method."""

    probe_epochs: int = option(100, _count, "The epochs of the probe that follows SimSiam.")
    probe_lr: float = option(30.0, checks.positive, "That probe's learning rate.")
    backbone: str | None = option(
        None, _text, "The run whose features linear probes. Random ones without it."
    )


@dataclass(frozen=True)
class Runtime:
    """Where and how a run is computed. These may change when it resumes."""

    out: str | None = option(None, _text, "The run folder. Without it, one under runs/.")
    device: str | None = option(None, _device, "Such as cpu or cuda:1. Without it, a GPU if there is one.")
    pipeline: str = option("auto", _one_of(PIPELINES), "auto, resident, stream, dali or ffcv.")
    backend: str = option(
        "auto",
        lambda name, value: check_backend(value) or "auto",
        "What runs the augmentation: auto, triton, numba, kornia or dali.",
    )
    precision: str = option("auto", _one_of(("auto", *PRECISIONS)), "auto, bf16, fp16 or fp32.")
    graphs: str = option(
        "auto",
        _switch,
        "on or off: replay steps as CUDA graphs. auto does so for built-in models and methods.",
    )
    compile: str = option(
        "auto", _switch, "on or off: torch.compile. auto times it in long runs of those, on sm_80 and newer."
    )
    tensorboard: bool = option(False, _yes_or_no, "Also log each epoch to the run's tensorboard folder.")


@dataclass(frozen=True)
class RunSpec:
    """A value for every option."""

    task: Task
    data: Data
    optimizer: Optimizer
    attack: Attack
    lessons: Lessons
    loss: Loss
    policy: Policy
    dualaug: DualAug
    probe: Probe
    runtime: Runtime

    @classmethod
    def of(cls, options: Options) -> "RunSpec":
        """What is absent or None takes its default, and keys that are no options are passed over."""
        return cls(
            **{
                title: group(
                    **{name: options[name] for name in names(group) if options.get(name) is not None}
                )
                for title, group in GROUPS.items()
            }
        )

    def options(self) -> dict[str, Any]:
        return {name: value for group in vars(self).values() for name, value in vars(group).items()}

    def changed(self, **options: Any) -> "RunSpec":
        return RunSpec.of(self.options() | options)

    @property
    def device(self) -> torch.device:
        return resolve_device(self.runtime.device)


def names(*groups: Any) -> tuple[str, ...]:
    return tuple(each.name for group in groups for each in fields(group))


GROUPS: dict[str, Any] = get_type_hints(RunSpec)
FIELDS: dict[str, Field] = {each.name: each for group in GROUPS.values() for each in fields(group)}


def checked(options: Options) -> dict[str, Any]:
    """The options that are not None, each in its one spelling."""
    if unknown := [name for name in options if name not in FIELDS]:
        raise TypeError(f"there is no option {unknown[0]!r}; fastaug train --help lists them")
    return {
        name: FIELDS[name].metadata["check"](name, value)
        for name, value in options.items()
        if value is not None
    }
