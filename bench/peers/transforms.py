"""What each library offers for the lines of `transform_cases`. A line that it lacks is left out."""

import math
import os
import random
from collections.abc import Callable
from functools import partial

import torch
from PIL import Image
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

from bench.harness.transform_cases import (
    BILINEAR,
    BITS,
    BLUR_SIDE,
    COMPOSE,
    DEGREES,
    ENLARGE,
    FACTOR,
    GREY_ODDS,
    JITTER,
    MEAN,
    PADDING,
    SHEAR,
    SHIFT,
    SHRINK,
    SIGMA,
    SIGMAS,
    STD,
    THRESHOLD,
    TURN,
    Sizes,
)

Offer = dict[str, Callable]
_SHEAR_DEGREES = math.degrees(math.atan(SHEAR))
_MOST_HEAVY_OPS = 10


def torchvision(sizes: Sizes, dtype: torch.dtype | None) -> Offer:
    """Its class where one has a fixed magnitude, and otherwise its function. A dtype of None is for PIL."""
    affine = partial(F.affine, angle=0, translate=[0, 0], scale=1, shear=[0, 0])
    to_tensor = {None: [v2.ToImage(), v2.ToDtype(torch.float32, True)], torch.float32: []}
    normalize = [*to_tensor.get(dtype, [v2.ToDtype(torch.float32, True)]), v2.Normalize(MEAN, STD)]
    crop, flip = v2.RandomCrop(sizes.whole, PADDING), v2.RandomHorizontalFlip()
    top, left = sizes.corner
    return {
        "identity": v2.Identity(),
        "flip": v2.RandomHorizontalFlip(1),
        "invert": v2.RandomInvert(1),
        "autocontrast": v2.RandomAutocontrast(1),
        "equalize": v2.RandomEqualize(1),
        "grayscale": v2.Grayscale(3),
        "solarize": v2.RandomSolarize(THRESHOLD / 255 if dtype == torch.float32 else THRESHOLD, 1),
        "posterize": v2.RandomPosterize(BITS, 1),
        "hue": partial(F.adjust_hue, hue_factor=TURN),
        "blur": partial(F.gaussian_blur, kernel_size=[BLUR_SIDE] * 2, sigma=[SIGMA] * 2),
        "brightness": partial(F.adjust_brightness, brightness_factor=FACTOR),
        "contrast": partial(F.adjust_contrast, contrast_factor=FACTOR),
        "color": partial(F.adjust_saturation, saturation_factor=FACTOR),
        "sharpness": v2.RandomAdjustSharpness(FACTOR, 1),
        "rotate": partial(F.rotate, angle=DEGREES, interpolation=v2.InterpolationMode.NEAREST),
        BILINEAR: partial(F.rotate, angle=DEGREES, interpolation=v2.InterpolationMode.BILINEAR),
        "shear_x": partial(affine, shear=[_SHEAR_DEGREES, 0], center=[0, 0]),
        "shear_y": partial(affine, shear=[0, _SHEAR_DEGREES], center=[0, 0]),
        "translate_x": partial(affine, translate=[-SHIFT, 0]),
        "translate_y": partial(affine, translate=[0, -SHIFT]),
        "cutout": partial(F.erase, i=top, j=left, h=sizes.hole, w=sizes.hole, v=torch.tensor(0)),
        "Normalize": v2.Compose(normalize) if len(normalize) > 1 else normalize[0],
        "CenterCrop": v2.CenterCrop(sizes.centre),
        SHRINK: v2.Resize(sizes.smaller),
        ENLARGE: v2.Resize(sizes.larger),
        "RandomHorizontalFlip": flip,
        "RandomCrop": crop,
        "RandomResizedCrop": v2.RandomResizedCrop(sizes.whole),
        "Cutout": v2.RandomErasing(1, (sizes.hole_share,) * 2, (1, 1)),
        "ColorJitter": v2.ColorJitter(*JITTER),
        "RandomGrayscale": v2.RandomGrayscale(GREY_ODDS),
        "GaussianBlur": v2.GaussianBlur(sizes.kernel, SIGMAS),
        "RandomApply": v2.RandomApply([v2.ColorJitter(*JITTER)]),
        COMPOSE: v2.Compose([crop, flip, *normalize]),
        "AugMix": v2.AugMix(all_ops=False),
        "RandAugment": v2.RandAugment(),
        "AutoAugment": v2.AutoAugment(),
        "TrivialAugmentWide": v2.TrivialAugmentWide(),
        "HeavyAugment": v2.RandomChoice([v2.RandAugment(1 + count) for count in range(_MOST_HEAVY_OPS)]),
        "FixMatchAugment": v2.Compose([v2.RandomApply([v2.RandAugment(1)])] * 2),
    }


def timm() -> Offer:
    """On PIL images. Its single ops are bare calls to Pillow, and its policies have our ops and odds."""
    from timm.data import auto_augment as ops

    nearest, bilinear = ({"resample": way} for way in (Image.Resampling.NEAREST, Image.Resampling.BILINEAR))
    augmix = [
        *("AutoContrast", "Equalize", "PosterizeIncreasing", "SolarizeIncreasing", "Rotate"),
        *("ShearX", "ShearY", "TranslateXRel", "TranslateYRel"),
    ]
    common = [*augmix, *(f"{op}Increasing" for op in ("Color", "Contrast", "Brightness", "Sharpness"))]
    fixed_level = {"interpolation": Image.Resampling.NEAREST}
    any_level = fixed_level | {"magnitude_std": math.inf}

    def random_ops(count: int, level: int = 10, options: dict = any_level, odds: float = 1) -> Callable:
        # Its ops are skipped at the rate at which the others draw the identity.
        return ops.RandAugment(ops.rand_augment_ops(level, odds * 13 / 14, options, common), count)

    heavy = [random_ops(1 + count) for count in range(_MOST_HEAVY_OPS)]
    return {
        "invert": ops.invert,
        "autocontrast": ops.auto_contrast,
        "equalize": ops.equalize,
        "solarize": partial(ops.solarize, thresh=THRESHOLD),
        "posterize": partial(ops.posterize, bits_to_keep=BITS),
        **{
            op: partial(getattr(ops, op), factor=FACTOR)
            for op in ("brightness", "contrast", "color", "sharpness")
        },
        "rotate": partial(ops.rotate, degrees=DEGREES, **nearest),
        BILINEAR: partial(ops.rotate, degrees=DEGREES, **bilinear),
        "shear_x": partial(ops.shear_x, factor=SHEAR, **nearest),
        "shear_y": partial(ops.shear_y, factor=SHEAR, **nearest),
        "translate_x": partial(ops.translate_x_abs, pixels=SHIFT, **nearest),
        "translate_y": partial(ops.translate_y_abs, pixels=SHIFT, **nearest),
        "AugMix": ops.AugMixAugment(
            ops.augmix_ops(3, any_level | {"interpolation": bilinear["resample"]}, augmix)
        ),
        "RandAugment": random_ops(2, 3, fixed_level),
        "AutoAugment": ops.auto_augment_transform("original", fixed_level),
        "TrivialAugmentWide": random_ops(1),
        "HeavyAugment": lambda picture: random.choice(heavy)(picture),
        "FixMatchAugment": random_ops(2, odds=0.5),
    }


def albumentations(sizes: Sizes, dtype: torch.dtype) -> Offer:
    """On (H, W, C) arrays, with as many threads as torch has now. It antialiases by `INTER_AREA`."""
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it asks the network for a newer version
    import albumentations as A
    import cv2

    cv2.setNumThreads(torch.get_num_threads())
    normalize = A.Normalize(MEAN, STD, 255 if dtype == torch.uint8 else 1)
    crop = [A.Pad(PADDING), A.RandomCrop(*sizes.whole)]
    affine, neutral = partial(A.Affine, interpolation=cv2.INTER_NEAREST, p=1), (1, 1)
    jitter = partial(A.ColorJitter, brightness=neutral, contrast=neutral, saturation=neutral, hue=(0, 0), p=1)
    return {
        "identity": A.NoOp(p=1),
        "flip": A.HorizontalFlip(p=1),
        "invert": A.InvertImg(p=1),
        "autocontrast": A.AutoContrast(method="pil", p=1),
        "equalize": A.Equalize(p=1),
        "grayscale": A.ToGray(p=1),
        "solarize": A.Solarize((THRESHOLD / 255,) * 2, p=1),
        "posterize": A.Posterize(BITS, p=1),
        "hue": jitter(hue=(TURN, TURN)),
        "blur": A.GaussianBlur((BLUR_SIDE,) * 2, (SIGMA, SIGMA), p=1),
        "brightness": A.RandomBrightnessContrast((0, 0), (FACTOR - 1,) * 2, p=1),
        "contrast": jitter(contrast=(FACTOR, FACTOR)),
        "color": jitter(saturation=(FACTOR, FACTOR)),
        "sharpness": A.Sharpen(p=1),
        "rotate": A.Rotate((DEGREES, DEGREES), cv2.INTER_NEAREST, p=1),
        BILINEAR: A.Rotate((DEGREES, DEGREES), p=1),
        "shear_x": affine(shear={"x": _SHEAR_DEGREES, "y": 0}),
        "shear_y": affine(shear={"x": 0, "y": _SHEAR_DEGREES}),
        "translate_x": affine(translate_px={"x": -SHIFT, "y": 0}),
        "translate_y": affine(translate_px={"x": 0, "y": -SHIFT}),
        "Normalize": normalize,
        "CenterCrop": A.CenterCrop(*sizes.centre),
        SHRINK: A.Resize(*sizes.smaller, cv2.INTER_AREA),
        ENLARGE: A.Resize(*sizes.larger),
        "RandomHorizontalFlip": A.HorizontalFlip(),
        "RandomCrop": A.Compose(crop),
        "RandomResizedCrop": A.RandomResizedCrop(sizes.whole),
        "Cutout": A.CoarseDropout((1, 1), (sizes.hole,) * 2, (sizes.hole,) * 2, p=1),
        "ColorJitter": A.ColorJitter(*JITTER, p=1),
        "RandomGrayscale": A.ToGray(p=GREY_ODDS),
        "GaussianBlur": A.GaussianBlur((sizes.kernel,) * 2, SIGMAS, p=1),
        "RandomApply": A.ColorJitter(*JITTER, p=0.5),
        COMPOSE: A.Compose([*crop, A.HorizontalFlip(), normalize]),
    }


def kornia(sizes: Sizes) -> Offer:
    """On batches of floats. Its policies draw one list of ops for a whole batch, which is less work."""
    from kornia import augmentation as K

    (height, width), factor = sizes.whole, (FACTOR, FACTOR)
    affine = partial(K.RandomAffine, 0, resample="nearest", p=1)
    crop, flip, normalize = (
        K.RandomCrop(sizes.whole, PADDING),
        K.RandomHorizontalFlip(),
        K.Normalize(MEAN, STD),
    )
    return {
        "flip": K.RandomHorizontalFlip(p=1),
        "invert": K.RandomInvert(p=1),
        "autocontrast": K.RandomAutoContrast(p=1),
        "equalize": K.RandomEqualize(p=1),
        "grayscale": K.RandomGrayscale(p=1),
        "solarize": K.RandomSolarize((THRESHOLD / 255,) * 2, 0, p=1),
        "posterize": K.RandomPosterize((BITS, BITS), p=1),
        "hue": K.RandomHue((TURN, TURN)),
        "blur": K.RandomGaussianBlur(BLUR_SIDE, (SIGMA, SIGMA), p=1),
        "brightness": K.RandomBrightness(factor),
        "contrast": K.RandomContrast(factor),
        "color": K.RandomSaturation(factor),
        "sharpness": K.RandomSharpness(factor, p=1),
        "rotate": K.RandomRotation((DEGREES, DEGREES), "nearest", p=1),
        BILINEAR: K.RandomRotation((DEGREES, DEGREES), p=1),
        "shear_x": affine(shear=(_SHEAR_DEGREES, _SHEAR_DEGREES, 0, 0)),
        "shear_y": affine(shear=(0, 0, _SHEAR_DEGREES, _SHEAR_DEGREES)),
        "translate_x": affine(translate=(SHIFT / width, 0)),
        "translate_y": affine(translate=(0, SHIFT / height)),
        "Normalize": normalize,
        "CenterCrop": K.CenterCrop(sizes.centre),
        SHRINK: K.Resize(sizes.smaller, antialias=True),
        ENLARGE: K.Resize(sizes.larger),
        "RandomHorizontalFlip": flip,
        "RandomCrop": crop,
        "RandomResizedCrop": K.RandomResizedCrop(sizes.whole),
        "Cutout": K.RandomErasing((sizes.hole_share,) * 2, (1, 1), p=1),
        "ColorJitter": K.ColorJitter(*JITTER),
        "RandomGrayscale": K.RandomGrayscale(p=GREY_ODDS),
        "GaussianBlur": K.RandomGaussianBlur(sizes.kernel, SIGMAS, p=1),
        "RandomApply": K.ColorJitter(*JITTER, p=0.5),
        COMPOSE: torch.nn.Sequential(crop, flip, normalize),
        "RandAugment": K.auto.RandAugment(2, 9),
        "AutoAugment": K.auto.AutoAugment(),
        "TrivialAugmentWide": K.auto.TrivialAugment(),
    }
