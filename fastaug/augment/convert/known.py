"""The steps of torchvision and timm for which fastaug has the same draws and the same pixels.

A function here gets a step and the form of image that the step would get, since torchvision's pixels depend
on that. It raises a ValueError or a TypeError for what it cannot match, as our own constructors do.
"""

import math
import sys
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn

from fastaug.augment import color, crops, geometry, image_checks
from fastaug.augment.base import Compose, Framer, Transform
from fastaug.augment.convert.torchvision_augmix import TorchvisionAugMix
from fastaug.augment.erasing import RandomErasing
from fastaug.augment.forms import PIL, Form, is_float
from fastaug.augment.pointwise import Normalize, Op
from fastaug.augment.policies import published
from fastaug.augment.policies.timm_policies import TimmOp, TimmPolicy
from fastaug.augment.random_apply import RandomApply, RandomChoice
from fastaug.augment.settings import interpolation_name

_LIBRARIES = {"torchvision.transforms.v2.": "v2", "torchvision.transforms.": "v1", "timm.data.": "timm"}
# What these make of a PIL image.
_TO_TENSOR = {
    "ToTensor": torch.float32,
    "timm.MaybeToTensor": torch.float32,
    "PILToTensor": torch.uint8,
    "timm.MaybePILToTensor": torch.uint8,
    "ToImage": torch.uint8,
}


def library_of(step: Any) -> str | None:
    """By the step's own class, so that a subclass has none."""
    module = str(type(step).__module__)  # a proxy's is a property
    return next((name for start, name in _LIBRARIES.items() if module.startswith(start)), None)


def _is_untouched(step: Any) -> bool:
    own = getattr(step, "__dict__", {})
    return not any(own.get(name) for name in ("forward", "transform", "_forward_hooks", "_forward_pre_hooks"))


def _kind(step: Any) -> str | None:
    if (library := library_of(step)) is None or not _is_untouched(step):
        return None
    return "timm." * (library == "timm") + type(step).__name__


def _preset_steps(preset: Any) -> list[Any]:
    """What `weights.transforms()` does for one of torchvision's classifiers."""
    from torchvision import transforms
    from torchvision.transforms.v2 import PILToTensor  # which lets a tensor pass

    return [
        transforms.Resize(preset.resize_size, preset.interpolation, antialias=preset.antialias),
        transforms.CenterCrop(preset.crop_size),
        PILToTensor(),
        transforms.ConvertImageDtype(torch.float32),
        transforms.Normalize(preset.mean, preset.std),
    ]


def flattened(steps: Iterable[Any]) -> list[Any]:
    """The steps, with those inside plain containers in their places."""
    flat = []
    for step in steps:
        if _kind(step) == "Compose":
            flat += flattened(step.transforms)
        elif type(step) is nn.Sequential and _is_untouched(step):
            flat += flattened(step)
        elif _kind(step) == "ImageClassification":
            flat += _preset_steps(step)
        elif _kind(step) != "Identity" and type(step) is not nn.Identity:
            flat.append(step)
    return flat


def starts_on_pil(steps: Iterable[Any]) -> bool:
    """Whether the steps say so, by making a tensor before they make a PIL image."""
    kinds = (kind for kind in map(_kind, steps) if kind in _TO_TENSOR or kind == "ToPILImage")
    return next(kinds, None) in _TO_TENSOR


def makes_pil(step: Any) -> bool:
    return _kind(step) == "ToPILImage"


def retyped(step: Any, form: Form) -> tuple[Form, ...]:
    """The new form, if the step changes no more than that, and otherwise nothing."""
    kind = _kind(step)
    if kind in _TO_TENSOR:
        return (_TO_TENSOR[kind],) if form is PIL else () if library_of(step) == "v1" else (form,)
    if kind == "ToPureTensor":
        return (form,)
    if kind == "ToPILImage" and form == torch.uint8 and step.mode is None:
        return (PIL,)
    if kind in ("ToDtype", "ConvertImageDtype") and form is not PIL and isinstance(step.dtype, torch.dtype):
        scales = getattr(step, "scale", True) or is_float(form)
        if step.dtype == form or (step.dtype.is_floating_point and scales):
            return (step.dtype,)
    return ()


def matching(step: Any, form: Form) -> Transform | None:
    """The fastaug transform that does to images of this form what the step does, if there is one."""
    if isinstance(step, Transform):
        return step if type(step).forward is Transform.forward else None
    match = _MATCHES.get(_kind(step) or "")
    try:
        return match(step, form) if match else None
    except (TypeError, ValueError):
        return None


def _require(condition: object) -> None:
    if not condition:
        raise ValueError


def _filter(step: Any, form: Form) -> str:
    name = interpolation_name(step.interpolation)
    if form is not PIL:
        # torch's nearest takes other pixels, and its bicubic clips as Pillow's does only for v2's uint8.
        like_pillow = name == "bicubic" and form == torch.uint8 and library_of(step) == "v2"
        _require(getattr(step, "antialias", True) and (name == "bilinear" or like_pillow))
    return name


def _fill(step: Any, form: Form) -> Any:
    _require(not is_float(form) or not torch.tensor(step.fill or 0).any())  # ours is in levels
    return step.fill


def _warping(step: Any, form: Form) -> dict[str, Any]:
    name = interpolation_name(step.interpolation)
    # On a tensor, a bilinear warp fades into the fill at the edges.
    _require(form is PIL or (form == torch.uint8 and name == "nearest"))
    return {"interpolation": name, "fill": step.fill}


def _resized_crop(step: Any, form: Form) -> Transform:
    crop = crops.RandomResizedCrop(step.size, step.scale, step.ratio, _filter(step, form))
    crop.follows_resize = False  # resampling once would give other pixels than resampling twice
    return crop


def _random_crop(step: Any, form: Form) -> Transform:
    padding = step.padding
    if padding and library_of(step) == "v2":
        left, right, top, bottom = padding
        padding = left, top, right, bottom
    # v1 pads twice, and so mirrors what it has mirrored.
    _require(not (padding and step.pad_if_needed and step.padding_mode in ("reflect", "symmetric")))
    return crops.RandomCrop(step.size, padding, step.pad_if_needed, _fill(step, form), step.padding_mode)


def _normalize(step: Any, form: Form) -> Transform:
    _require(is_float(form))
    return Normalize(step.mean, step.std)


def _on_levels(make: Callable[[Any], Transform]) -> Callable[[Any, Form], Transform]:
    """Ours round to 8 bits, where torchvision leaves floats unrounded."""

    def match(step: Any, form: Form) -> Transform:
        _require(not is_float(form))
        return make(step)

    return match


def _color_jitter(step: Any, form: Form) -> Transform:
    _require(not is_float(form))
    kind = color.PillowColorJitter if form is PIL and step.hue else color.ColorJitter
    return kind(step.brightness, step.contrast, step.saturation, step.hue)


def _augmix(step: Any, form: Form) -> Transform:
    _require(
        not is_float(form) and interpolation_name(step.interpolation) == "bilinear" and step.fill is None
    )
    depth = step.chain_depth if step.chain_depth > 0 else -1
    return TorchvisionAugMix(step.severity, step.mixture_width, depth, step.alpha, step.all_ops)


def _by_chance(op: str, magnitude: str | None = None) -> Callable[[Any, Form], Transform]:
    return _on_levels(
        lambda step: RandomApply([Op(op, getattr(step, magnitude) if magnitude else None)], step.p)
    )


def _autoaugment(step: Any, form: Form) -> Transform:
    table = "_policies" if library_of(step) == "v2" else "policies"
    _require(getattr(step, table) == getattr(type(step)(step.policy), table))  # users put their own there
    return published.AutoAugment(step.policy, **_warping(step, form))


def _rotation(step: Any, form: Form) -> Transform:
    return geometry.RandomRotation(
        step.degrees, expand=step.expand, center=step.center, **_warping(step, form)
    )


def _affine(step: Any, form: Form) -> Transform:
    amounts = step.degrees, step.translate, step.scale, step.shear
    return geometry.RandomAffine(*amounts, center=step.center, **_warping(step, form))


def _erasing(step: Any, form: Form) -> Transform:
    _require(form is not PIL)
    value = "random" if step.value is None else step.value
    if form == torch.uint8:
        value = [level / 255 for level in image_checks.fill(value)]
    erasing = RandomErasing(step.p, step.scale, step.ratio, value)
    erasing.gives_floats = is_float(form) and any(erasing.value)  # which need not be a whole level
    return erasing


def _timm_erasing(step: Any, form: Form) -> Transform:
    mode = "pixel" if step.per_pixel else "rand" if step.rand_color else "const"
    _require(is_float(form) or (form == torch.uint8 and mode == "const"))
    ranges = (step.min_area, step.max_area), [math.exp(end) for end in step.log_aspect_ratio]
    return RandomErasing(step.probability, *ranges, mode=mode, count=(step.min_count, step.max_count))


def _timm_op(op: Any) -> TimmOp:
    _require(_kind(op) == "timm.AugmentOp")
    timm = sys.modules[type(op).__module__]
    # Users can put functions of their own into timm's tables.
    _require(op.aug_fn is timm.NAME_TO_OP.get(op.name) and op.level_fn is timm.LEVEL_TO_ARG.get(op.name))
    functions = (getattr(each, "func", each) for each in (op.aug_fn, op.level_fn) if each)
    _require(all(each.__module__ == timm.__name__ for each in functions))
    in_pixels = op.name in ("TranslateX", "TranslateY")
    shift = op.hparams.get("translate_const") if in_pixels else op.hparams.get("translate_pct", 0.45)
    _require(shift is not None)
    return TimmOp(op.name, op.prob, op.magnitude, op.magnitude_std, op.magnitude_max or 10, shift)


def _timm_policy(chains: list[list[list[Any]]]) -> Transform:
    """timm's policies take only PIL images, so their pixels are the same for every form."""
    read = tuple(tuple(tuple(sorted(map(_timm_op, ops))) for ops in chain) for chain in chains)
    settings = [op.kwargs for chain in chains for ops in chain for op in ops]
    _require(settings and all(each == settings[0] for each in settings))
    _require(isinstance(settings[0]["fillcolor"], tuple))  # to Pillow, one number is a packed colour
    return TimmPolicy(read, settings[0]["resample"], settings[0]["fillcolor"])


def _timm_randaugment(step: Any, form: Form) -> Transform:
    _require(step.choice_weights is None)  # with weights, it draws without replacement
    return _timm_policy([[step.ops] * step.num_layers])


def _optional(steps: Iterable[Any], form: Form) -> list[Transform]:
    """For steps that only some images get, which must leave size and range as they are."""
    members = [matching(step, form) for step in flattened(steps)]
    _require(None not in members)
    found = [member for member in members if member is not None]
    reshaping = Framer | Normalize | crops.Pad | color.Grayscale
    _require(not any(isinstance(each, reshaping) for each in Compose(found).members()))
    return found


_MATCHES: dict[str, Callable[[Any, Form], Transform]] = {
    "Resize": lambda step, form: crops.Resize(step.size, _filter(step, form), step.max_size),
    "CenterCrop": lambda step, form: crops.CenterCrop(step.size),
    "RandomCrop": _random_crop,
    "RandomResizedCrop": _resized_crop,
    "timm.RandomResizedCropAndInterpolation": _resized_crop,
    "RandomHorizontalFlip": lambda step, form: crops.RandomHorizontalFlip(step.p),
    "RandomVerticalFlip": lambda step, form: crops.RandomVerticalFlip(step.p),
    "Pad": lambda step, form: crops.Pad(step.padding, _fill(step, form), step.padding_mode),
    "RandomRotation": _rotation,
    "RandomAffine": _affine,
    "RandomErasing": _erasing,
    "timm.RandomErasing": _timm_erasing,
    "Grayscale": _on_levels(lambda step: color.Grayscale(step.num_output_channels)),
    "Normalize": _normalize,
    "ColorJitter": _color_jitter,
    "RandomGrayscale": _on_levels(lambda step: color.RandomGrayscale(step.p)),
    "GaussianBlur": _on_levels(lambda step: color.GaussianBlur(step.kernel_size, step.sigma)),
    "RandomInvert": _by_chance("invert"),
    "RandomEqualize": _by_chance("equalize"),
    "RandomAutocontrast": _by_chance("autocontrast"),
    "RandomPosterize": _by_chance("posterize", "bits"),
    "RandomSolarize": _by_chance("solarize", "threshold"),
    "RandomAdjustSharpness": _by_chance("sharpness", "sharpness_factor"),
    "AugMix": _augmix,
    "AutoAugment": _autoaugment,
    "RandAugment": lambda step, form: published.RandAugment(
        step.num_ops, step.magnitude, step.num_magnitude_bins, **_warping(step, form)
    ),
    "TrivialAugmentWide": lambda step, form: published.TrivialAugmentWide(
        step.num_magnitude_bins, **_warping(step, form)
    ),
    "timm.RandAugment": _timm_randaugment,
    "timm.AutoAugment": lambda step, form: _timm_policy([[[op] for op in chain] for chain in step.policy]),
    "RandomChoice": lambda step, form: RandomChoice(
        [Compose(_optional([each], form)) for each in step.transforms], step.p
    ),
    "RandomApply": lambda step, form: RandomApply(_optional(step.transforms, form), step.p),
}
