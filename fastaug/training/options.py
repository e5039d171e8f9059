"""The options of a training run, which are also those of `fastaug train`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

# These say where and how a run is computed, so they may change when it resumes.
EXECUTION = ("out", "device", "pipeline", "backend", "precision", "graphs", "compile", "tensorboard")
Switch = Literal["auto", "on", "off"]


@dataclass(frozen=True)
class TrainConfig:
    """Train a classifier. What is not given comes from the recipe, by default that of the method's paper."""

    recipe: str | None = None
    """Named settings, such as cifar100, dualaug-cifar10, fixmatch-250 or simsiam-cifar10."""
    data: str | None = None
    """A path, cifar10, cifar100 or tiny-imagenet. Without it or a recipe, a small synthetic data set."""
    method: str | None = None
    """augrmixat (the default), standard, mixup, cutmix, resizemix, fmix, rmix, augmix, pgdat, trades, iat,
    dualaug, fixmatch, simsiam or linear."""
    model: str | None = None
    """wrn-D-K, preact-resnet18, resnet18, resnet18-cifar, resnet50, or your own as package.module:function,
    which is called with num_classes=. For AugRmixAT wrn-34-10; on synthetic data wrn-10-1."""
    epochs: int | None = None
    """For AugRmixAT 200; on synthetic data 6."""
    batch_size: int | None = None
    """Images in each step of each rank; usually 128. What is left over at the end of an epoch is skipped."""
    lr: float | None = None
    """SGD's highest learning rate; usually 0.1."""
    schedule: str | None = None
    """How that falls: cosine (usually), fixmatch, imagenet or probe."""
    momentum: float = 0.9
    """SGD's momentum."""
    nesterov: bool | None = None
    """Whether that is Nesterov's."""
    weight_decay: float | None = None
    """Usually 5e-4."""
    clip: float | None = None
    """The largest norm of the gradient, or 0 for no limit."""
    lambda1: float = 1.0
    """AugRmixAT's weight of the JS loss on the AugMix view."""
    lambda2: float = 1.0
    """AugRmixAT's weight of the JS loss on the adversarial view."""
    beta: float = 6.0
    """TRADES's weight of the KL loss, which its paper calls 1/lambda."""
    alpha: float = 1.0
    """Mixers draw their share from Beta(alpha, alpha)."""
    eps: float = 0.031
    """Radius of the attack, for pixels in [0, 1]."""
    step_size: float = 0.007
    """Size of each step of the training attack."""
    steps: int = 10
    """Number of steps of the training attack."""
    policy: str | None = None
    """The basic augmentation: autoaugment, autoaugment-imagenet, autoaugment-svhn, randaugment,
    trivialaugment, augmix, fixmatch, simsiam, none, or a JSON file."""
    num_ops: int = 2
    """RandAugment's number of ops."""
    magnitude: int = 9
    """RandAugment's magnitude, up to 30."""
    cutout: float | None = None
    """The side of the cutout, as a share of the image's; usually 0.5."""
    selection: str | None = None
    """Which view is trained on: detector, which is DualAug; basic, heavy or random. For augrmixat, fixmatch
    and simsiam the default is basic."""
    heavy: str = "ops"
    """What makes a view heavy: more ops, or RandAugment's larger magnitude or more types."""
    extra_ops: int = 10
    """A heavy view gets from 1 to this many more ops."""
    sigmas: float = 1.0
    """DualAug's lambda: how many standard deviations below the basic views' mean a score may lie."""
    temperature: float | None = None
    """Of the softmax that scores a view; 1000, and for simsiam 1."""
    warm_up: float = 0.2
    """The share of the training that sees only basic views."""
    scorer: str | None = None
    """A run whose model scores the views, in place of the one in training."""
    labels: int | None = None
    """Use the labels of only this many training images, balanced by class."""
    unlabelled: str | None = None
    """FixMatch's unlabelled images. By default all the training images."""
    probe_epochs: int | None = None
    """Of the linear probe that follows SimSiam."""
    probe_lr: float | None = None
    """That probe's learning rate; 30."""
    backbone: str | None = None
    """The run whose features the linear method probes. Without one they are random."""
    size: int | None = None
    """Train at this side length. Needed if the images differ in size."""
    flip: bool = True
    """Mirror half of the images. Switch it off for digits and text."""
    limit: int | None = None
    """Use a class-balanced subset of this many images from each split."""
    seed: int = 0
    """Fixes the first weights, the order and every draw."""
    out: Path | None = None
    """The run folder. By default one under runs/, named after these settings."""
    device: str | None = None
    """Such as cpu or cuda:1. By default a GPU if there is one."""
    pipeline: str = "auto"
    """auto, resident, stream, dali or ffcv."""
    backend: str = "auto"
    """What runs the augmentation: auto, triton, numba, kornia or dali."""
    precision: str = "auto"
    """auto, bf16, fp16 or fp32."""
    graphs: Switch = "auto"
    """On a GPU, replay the attack and the update as CUDA graphs. auto does so for the built-in models."""
    compile: Switch = "auto"
    """Use torch.compile. auto does so for long runs of the built-in models on sm_80 and newer."""
    tensorboard: bool = False
    """Also log each epoch to the run's tensorboard folder."""
