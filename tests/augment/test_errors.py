"""Wrong input gets one short line that names the cause."""

import numpy as np
import pytest
import torch
import torchvision.transforms.v2 as tv

import fastaug as fa
from fastaug.kernels.draws import Draws

IMAGES, LABELS = torch.full((2, 3, 8, 8), 0.5), torch.tensor([0, 1])
MISTAKES = {
    "not ndarray": lambda: fa.AugMix()(np.zeros((3, 8, 8))),
    "channels seem to come last": lambda: fa.AugMix()(torch.zeros(2, 8, 8, 3)),
    r"1 or 3 channels, not \(2, 4, 8, 8\)": lambda: fa.AugMix()(torch.zeros(2, 4, 8, 8)),
    r"shape \(N, C, H, W\) or \(C, H, W\)": lambda: fa.AugMix()(torch.zeros(8, 8)),
    "not 0x8": lambda: fa.AugMix()(torch.zeros(2, 3, 0, 8)),
    "not 20000x20000": lambda: fa.AugMix()(torch.zeros(1).expand(3, 20_000, 20_000)),
    "over the limit": lambda: fa.Resize(20_000)(IMAGES),
    "not torch.int64": lambda: fa.AugMix()(IMAGES.long()),
    "divide by 255": lambda: fa.AugMix()(IMAGES * 255),
    "normalise afterwards": lambda: fa.AugMix()(IMAGES - 1),
    "NaN": lambda: fa.AugMix()(IMAGES * torch.nan),
    "no gradient": lambda: fa.AugMix()(IMAGES.clone().requires_grad_()),
    "3 ids for 2 images": lambda: fa.AugMix()(IMAGES, draws=Draws(0, torch.arange(3))),
    "unknown backend 'cuda'; choose from": lambda: fa.AugMix(backend="cuda"),
    "numba backend runs on the CPU": lambda: fa.AugMix(backend="numba")(IMAGES.to("meta")),
    "seed must be an integer": lambda: fa.AugMix(seed=1.5),
    "severity must be between": lambda: fa.AugMix(severity=11),
    "chain_depth": lambda: fa.AugMix(chain_depth=0),
    "alpha must be above 0": lambda: fa.AugMix(alpha=0),
    "ops must be a list": lambda: fa.AugMix(ops="rotate"),
    "unknown op 'emboss'; choose from": lambda: fa.Op("emboss"),
    "unknown policy 'cifar100'; choose from": lambda: fa.AutoAugment("cifar100"),
    "magnitude must be between 0 and 30": lambda: fa.RandAugment(2, 31),
    "num_ops must be between 0 and 100": lambda: fa.RandAugment(10**9),
    "upper end of num_ops": lambda: fa.HeavyAugment((6, 1)),
    "magnitude must be between 2 and 10": lambda: fa.FixMatchAugment(magnitude=1),
    "hue must be between 0 and 0.5": lambda: fa.ColorJitter(hue=0.6),
    "upper end of contrast": lambda: fa.ColorJitter(contrast=(1.2, 0.8)),
    "kernel_size must be odd": lambda: fa.GaussianBlur(4),
    "sigma must be between": lambda: fa.GaussianBlur(3, 0),
    "RandomApply takes a list": lambda: fa.RandomApply(fa.AugMix()),
    "RandomApply must keep the size": lambda: fa.RandomApply([fa.CenterCrop(4)])(IMAGES),
    "put it after RandomApply": lambda: fa.RandomApply([fa.Normalize(0, 1)])(IMAGES),
    "magnitude of rotate must be a number": lambda: fa.Op("rotate"),
    "must be finite": lambda: fa.Op("rotate", float("nan")),
    "posterize must be a whole number": lambda: fa.Op("posterize", 2.5),
    "unknown interpolation 'lanczos'": lambda: fa.Op("rotate", 3, interpolation=tv.InterpolationMode.LANCZOS),
    "fill is in whole levels": lambda: fa.Cutout(fill=0.5),
    "p must be between 0 and 1": lambda: fa.RandomHorizontalFlip(50),
    "larger than the padded image": lambda: fa.RandomCrop(12, 1)(IMAGES),
    "too much to mirror": lambda: fa.RandomCrop(8, 8, padding_mode="reflect")(IMAGES),
    "padding must be at least 0": lambda: fa.RandomCrop(8, -1),
    "upper end of scale": lambda: fa.RandomResizedCrop(8, scale=(0.9, 0.1)),
    "always antialiased": lambda: fa.Resize(8, antialias=False),
    "std must be above 0": lambda: fa.Normalize(0.5, 0),
    "images have 1": lambda: fa.Normalize((0.1, 0.2, 0.3), 1)(IMAGES[:, :1]),
    "Normalize must come after": lambda: fa.Compose([fa.Normalize(0, 1), fa.AugMix()])(IMAGES),
    "or functions of one image, not None": lambda: fa.Compose([None]),
    "Compose takes a list": lambda: fa.Compose(fa.AugMix()),
    r"AugMix\(\), not the class": lambda: fa.Compose([fa.AugMix]),
    "Mixup needs labels": lambda: fa.Compose([fa.Mixup(2)]),
    "one backend": lambda: fa.Compose([fa.AugMix(backend="numba"), fa.Cutout(backend="kornia")]),
    "num_classes must be an integer": lambda: fa.Mixup(0.2),
    "needs a batch": lambda: fa.RMix(2)(IMAGES[0], LABELS),
    "one shape and device": lambda: fa.RMix(2)((IMAGES, IMAGES[:1]), LABELS),
    r"labels must have shape \(2,\)": lambda: fa.RMix(2)(IMAGES, LABELS[:1]),
    r"soft labels of shape \(2, 2\)": lambda: fa.RMix(2)(IMAGES, LABELS[:, None]),
    "integer class ids": lambda: fa.RMix(2)(IMAGES, LABELS.float()),
    "span 1 to 2": lambda: fa.RMix(2)(IMAGES, LABELS + 1),
    "labels must be a torch.Tensor": lambda: fa.RMix(2)(IMAGES, [0, 1]),
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_the_error_names_the_cause(cause):
    with pytest.raises((TypeError, ValueError), match=cause) as raised:
        MISTAKES[cause]()
    assert "\n" not in str(raised.value) and len(str(raised.value)) < 250


def test_a_wrong_range_is_refused_every_time(device):
    transform, mixer = fa.AugMix(), fa.Mixup(2)
    for _ in range(2):
        with pytest.raises(ValueError, match="range"):
            transform(IMAGES.to(device) * 255)
        with pytest.raises(ValueError, match="range"):
            mixer(IMAGES.to(device), LABELS.to(device) - 1)


@pytest.mark.parametrize("value", [-0.01, 1.01, torch.nan, torch.inf])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_one_stray_value_is_found_whichever_kernel_reads_it(layout, value):
    """The last pixel of a batch that is split over threads, which a crop would not even show."""
    images = torch.full((80, 3, 33, 35), 0.5).contiguous(memory_format=layout)
    images[-1, -1, -1, -1] = value
    crop, invert = fa.CenterCrop(4), fa.Op("invert")
    for transform in (
        crop,
        invert,
        fa.Compose([crop, invert]),
        fa.Normalize(0, 1),
        fa.Resize(9),
        fa.AugMix(),
    ):
        with pytest.raises(ValueError, match=r"range \[0, 1\]"):
            transform(images)


def test_rounding_error_and_negative_zero_are_in_range():
    images = torch.tensor([-0.0, -1e-6, 1 + 1e-6]).view(3, 1, 1)
    assert torch.equal(fa.Op("flip")(images), images)
