"""An attribute that is changed after the first call acts as the argument of its name would have."""

import inspect

import pytest
import torch

import fastaug as fa
from tests.kernels.runners import draws_for
from tests.kernels.samples import noise

IMAGES, LABELS = noise(32, 3, 12, 16), torch.arange(32) % 4
WARPS = {"interpolation": "bilinear", "fill": 200}
# A class, the arguments that it is made with, and another value for each argument.
CHANGES = [
    (fa.Resize, {"size": 8}, {"size": (5, 6), "max_size": 9}),
    (fa.Resize, {"size": (5, 6)}, {"size": 8}),
    (fa.CenterCrop, {"size": 8}, {"size": 5}),
    (fa.RandomResizedCrop, {"size": 8}, {"size": 5, "scale": [0.1, 0.2], "ratio": 2}),
    (fa.RandomCrop, {"size": 8, "padding": 2}, {"size": 5, "padding": 1, "fill": 9, "padding_mode": "edge"}),
    (fa.RandomHorizontalFlip, {}, {"p": 1, "seed": 3}),
    (fa.RandomHorizontalFlip, {"seed": 3}, {"seed": None}),
    (fa.Cutout, {"size": 4}, {"size": 2, "fill": [1, 2, 3]}),
    (fa.Normalize, {"mean": 0.5, "std": 0.5}, {"mean": [0.1, 0.2, 0.3], "std": torch.tensor([1.0, 2, 3])}),
    (fa.Op, {"name": "rotate", "magnitude": 9}, {"name": "shear_x", "magnitude": 20, **WARPS}),
    (fa.ColorJitter, {}, {"brightness": 0.4, "contrast": [0.1, 0.2], "saturation": 0.9, "hue": 0.2}),
    (fa.Resize, {"size": 9}, {"interpolation": "bicubic"}),
    (fa.Pad, {"padding": 1}, {"padding": 2, "fill": 9, "padding_mode": "edge"}),
    (fa.Grayscale, {}, {"num_output_channels": 3}),
    (fa.RandomRotation, {"degrees": 9}, {"degrees": 40, "center": (0, 0), **WARPS}),
    (fa.RandomAffine, {"degrees": 9}, {"translate": (0.3, 0.3), "scale": (2, 3), "shear": 20}),
    (fa.RandomErasing, {}, {"p": 1, "scale": (0.5, 0.6), "value": 0.4, "mode": "pixel", "count": 2}),
    (fa.RandomChoice, {"transforms": [fa.Op("flip"), fa.Op("invert")]}, {"p": (1, 0)}),
    (fa.Mixup, {"num_classes": 4}, {"cutmix_alpha": 1, "mode": "elem", "label_smoothing": 0.1}),
    (fa.RandomGrayscale, {}, {"p": 1}),
    (fa.GaussianBlur, {"kernel_size": 3}, {"kernel_size": 7, "sigma": 3}),
    (fa.AugMix, {}, {"severity": 9, "mixture_width": 1, "chain_depth": 2, "alpha": 3, "all_ops": True}),
    (fa.AugMix, {}, {"ops": ["invert"], "interpolation": "nearest", "fill": 9}),
    (fa.AutoAugment, {}, {"policy": "svhn", **WARPS}),
    (fa.RandAugment, {}, {"num_ops": 1, "magnitude": 20, "num_magnitude_bins": 11, "more_types": True}),
    (fa.TrivialAugmentWide, {}, {"num_magnitude_bins": 3}),
    (fa.HeavyAugment, {}, {"num_ops": 2}),
    (fa.FixMatchAugment, {}, {"num_ops": 4, "magnitude": 3}),
    (fa.Compose, {"transforms": [fa.Op("flip")]}, {"transforms": [fa.Op("invert")]}),
    (fa.RandomApply, {"transforms": [fa.Op("flip")]}, {"transforms": [fa.Op("invert")], "p": 1}),
    (fa.FMix, {"num_classes": 4}, {"num_classes": 5, "alpha": 9, "decay_power": 0, "p": 0}),
    (fa.ResizeMix, {"num_classes": 4}, {"scale": 0.9}),
]
CASES = [
    pytest.param(kind, first, name, value, id=f"{kind.__name__}.{name}")
    for kind, first, changes in CHANGES
    for name, value in changes.items()
]


def result(module):
    if "labels" in inspect.signature(module.forward).parameters:
        return torch.cat(
            [each.flatten() for each in module(IMAGES, LABELS, draws=draws_for(IMAGES))]
        ).tolist()
    return module(IMAGES, draws=draws_for(IMAGES)).tolist()


@pytest.mark.parametrize(("kind", "first", "name", "value"), CASES)
def test_a_change_equals_a_new_module(kind, first, name, value):
    module, new = kind(**first), kind(**first | {name: value})
    holder = fa.Compose([module]) if isinstance(module, fa.Transform) else module
    before = result(module)
    assert result(holder) == before
    setattr(module, name, value)
    assert result(module) == result(holder) == result(new) != before
    assert module.state_dict().keys() == new.state_dict().keys()


@pytest.mark.parametrize(
    ("module", "name", "value"),
    [
        (fa.RandomHorizontalFlip(), "p", 50),
        (fa.Resize(8), "interpolation", "lanczos"),
        (fa.Resize((8, 8)), "max_size", 9),
        (fa.Op("posterize", 2), "magnitude", 9),
        (fa.RandAugment(), "magnitude", 31),
        (fa.Normalize(0, 1), "std", torch.nn.Parameter(torch.zeros(3))),
        (fa.Compose([]), "transforms", [fa.Mixup(2)]),
        (fa.Mixup(4), "backend", "cuda"),
    ],
)
def test_a_change_to_a_wrong_value_is_refused(module, name, value):
    with pytest.raises((TypeError, ValueError), match=f"{name}|mixer="):
        setattr(module, name, value)
        result(module)
