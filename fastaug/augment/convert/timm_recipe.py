"""timm's `create_transform`, made of fastaug's transforms."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from fastaug.augment import image_checks
from fastaug.augment.base import Compose, Transform
from fastaug.augment.color import ColorJitter, GaussianBlur, RandomGrayscale
from fastaug.augment.convert import known
from fastaug.augment.convert.foreign import Foreign, logger
from fastaug.augment.convert.reading import AsTensor
from fastaug.augment.crops import (
    CenterCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
)
from fastaug.augment.erasing import RandomErasing
from fastaug.augment.forms import PIL
from fastaug.augment.pointwise import Normalize
from fastaug.augment.policies.timm_policies import TimmPolicy, rand_chains
from fastaug.augment.random_apply import RandomApply
from fastaug.augment.settings import Interpolation, interpolation_name
from fastaug.common import checks, extras
from fastaug.kernels.plan import Size

_AUTOAUGMENT = ("original", "originalr", "v0", "v0r", "3a")
# timm's other arguments, which are accepted at the values that turn them off.
_OFF: dict[str, tuple[Any, ...]] = {
    "train_crop_mode": (None, "rrc"),
    "re_num_splits": (0, 1),
    "crop_border_pixels": (None, 0),
    **dict.fromkeys(("tf_preprocessing", "separate", "naflex", "patchify"), (False,)),
}


def _lacking(what: str) -> ValueError:
    return ValueError(
        f"create_transform lacks {what}; give timm's own transform to the Dataset, or to fastaug.convert"
    )


def _policy(text: str, size: Size, interpolation: Interpolation, mean: Sequence[float]) -> Transform:
    family, fill = text.split("-")[0], tuple(min(255, round(255 * value)) for value in mean)
    checks.choice("policy", family, ("rand", "augmix", *_AUTOAUGMENT))
    if family == "rand" and "-t" not in text:
        return TimmPolicy(rand_chains(text), interpolation, fill)
    timm = extras.require("timm").data  # which has the tables of the others
    settings = {"translate_const": int(0.45 * min(size)), "img_mean": fill}
    if (name := interpolation_name(interpolation)) != "random":
        settings["interpolation"] = timm.str_to_pil_interp(name)
    if family == "augmix":
        theirs = timm.auto_augment.augment_and_mix_transform(text, settings | {"translate_pct": 0.3})
    else:
        theirs = (timm.rand_augment_transform if family == "rand" else timm.auto_augment_transform)(
            text, settings
        )
    if (ours := known.matching(theirs, PIL)) is None:
        logger.warning("The policy %s is not fused: timm runs it on each image, which is slower", text)
    return ours or Foreign([theirs], [PIL])


def _jitter(amounts: float | Sequence[float], p: float | None) -> Transform:
    if isinstance(amounts, Sequence) and len(amounts) not in (3, 4):
        raise ValueError(f"color_jitter takes 1, 3 or 4 values, not {len(amounts)}")
    jitter = ColorJitter(*(amounts if isinstance(amounts, Sequence) else [amounts] * 3))
    return jitter if p is None else RandomApply([jitter], p)


def _centre(size: Size, share: float, mode: str | None, interpolation: Interpolation) -> list[Transform]:
    larger = [math.floor(side / checks.positive("crop_pct", share)) for side in size]
    if mode == "squash":
        return [Resize(larger, interpolation), CenterCrop(size)]
    if mode not in (None, "center"):
        raise _lacking(f"crop_mode={mode!r}")
    if larger[0] != larger[1]:
        raise _lacking("a centre crop that is not square")
    return [Resize(larger[0], interpolation), CenterCrop(size)]


def create_transform(
    input_size: int | Sequence[int] = 224,
    is_training: bool = False,
    no_aug: bool = False,
    *,
    scale: Sequence[float] | None = None,
    ratio: Sequence[float] | None = None,
    hflip: float = 0.5,
    vflip: float = 0.0,
    color_jitter: float | Sequence[float] | None = 0.4,
    color_jitter_prob: float | None = None,
    grayscale_prob: float = 0.0,
    gaussian_blur_prob: float = 0.0,
    auto_augment: str | None = None,
    interpolation: Interpolation = "bilinear",
    mean: Sequence[float] = (0.485, 0.456, 0.406),
    std: Sequence[float] = (0.229, 0.224, 0.225),
    re_prob: float = 0.0,
    re_mode: str = "const",
    re_count: int = 1,
    crop_pct: float | None = None,
    crop_mode: str | None = None,
    use_prefetcher: bool = False,
    normalize: bool = True,
    seed: int | None = None,
    backend: str | None = None,
    **others: Any,
) -> Compose:
    """timm's recipe for training or for evaluation, with timm's arguments, as one fused transform.

    Training crops at random, flips, applies the policy `auto_augment` (such as "rand-m9-mstd0.5-inc1") or
    else jitters the colours, normalises, and erases with probability `re_prob`. Evaluation resizes, cuts out
    the central share `crop_pct` of each side, and normalises. With `normalize=False`, the result is uint8.
    """
    for name, value in others.items():
        if name not in _OFF:
            raise TypeError(f"create_transform has no argument {name!r}")
        if value not in _OFF[name]:
            raise _lacking(f"{name}={value!r}")
    size = image_checks.size(
        "input_size", input_size[-2:] if isinstance(input_size, Sequence) else input_size
    )
    steps: list[Transform] = []
    if not (augments := is_training and not no_aug):
        fixed = "bilinear" if interpolation == "random" else interpolation
        if is_training:
            steps += [Resize(size if isinstance(input_size, Sequence) else size[0], fixed), CenterCrop(size)]
        else:
            steps += _centre(size, crop_pct or 0.875, crop_mode, fixed)
    else:
        steps += [RandomResizedCrop(size, scale or (0.08, 1), ratio or (3 / 4, 4 / 3), interpolation)]
        steps += [RandomHorizontalFlip(hflip)] if hflip else []
        steps += [RandomVerticalFlip(vflip)] if vflip else []
        steps += [_policy(auto_augment, size, interpolation, mean)] if auto_augment else []
        if color_jitter is not None and (not auto_augment or "3a" in auto_augment):
            steps += [_jitter(color_jitter, color_jitter_prob)]
        steps += [RandomGrayscale(grayscale_prob)] if grayscale_prob else []
        steps += [RandomApply([GaussianBlur(23)], gaussian_blur_prob)] if gaussian_blur_prob else []
    normalizes = normalize and not use_prefetcher
    steps += [Normalize(mean, std) if normalizes else AsTensor(torch.uint8)]
    if augments and re_prob:
        if not normalizes:
            raise ValueError("erasing follows normalisation, so re_prob needs a transform that normalises")
        steps += [RandomErasing(re_prob, (0.02, 1 / 3), (0.3, 1 / 0.3), mode=re_mode, count=(1, re_count))]
    return Compose(steps, seed=seed, backend=backend)
