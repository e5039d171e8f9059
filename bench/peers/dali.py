"""Plain DALI for the lines of `transform_cases`, on (H, W, C) images that are already on the device.

Its hue, saturation and jitter are one matrix, and its contrast turns about mid-grey, which is all less work.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from nvidia.dali import fn, pipeline_def, types
from nvidia.dali.auto_aug import auto_augment, rand_augment, trivial_augment
from torch import Tensor

from bench.harness import transform_cases as cases
from bench.harness.timing import Work
from bench.harness.transform_cases import BILINEAR, COMPOSE, DEGREES, FACTOR, PADDING, SHEAR, SHIFT, Sizes

Operator = Callable[[Any], Any]


def jitter(pixels: Any) -> Any:
    brightness, contrast, saturation = (fn.random.uniform(range=[1 - by, 1 + by]) for by in cases.JITTER[:3])
    hue = fn.random.uniform(range=[-360 * cases.JITTER[3], 360 * cases.JITTER[3]])
    return fn.color_twist(pixels, brightness=brightness, contrast=contrast, saturation=saturation, hue=hue)


def _on_levels(sizes: Sizes) -> dict[str, Operator]:
    def table(level: Callable[[int], int]) -> Operator:
        return partial(
            fn.lookup_table, keys=[*range(256)], values=[*map(level, range(256))], dtype=types.UINT8
        )

    options = {"fill_value": 0, "interp_type": types.INTERP_NN}
    return {
        "invert": table(lambda level: 255 - level),
        "solarize": table(lambda level: 255 - level if level >= cases.THRESHOLD else level),
        "posterize": table(lambda level: level & -(256 >> cases.BITS)),
        "equalize": fn.equalize,
        "RandAugment": partial(rand_augment.rand_augment, n=2, m=9, shape=sizes.whole, **options),
        "AutoAugment": partial(
            auto_augment.auto_augment, policy_name="image_net", shape=sizes.whole, **options
        ),
        "TrivialAugmentWide": partial(trivial_augment.trivial_augment_wide, **options),
    }


def operators(sizes: Sizes, dtype: torch.dtype) -> dict[str, Operator]:
    white = 255 if dtype == torch.uint8 else 1
    mean, std = ([white * value for value in each] for each in (cases.MEAN, cases.STD))
    normalize = partial(fn.crop_mirror_normalize, mean=mean, std=std, output_layout="HWC")
    warp = partial(fn.warp_affine, interp_type=types.INTERP_NN, fill_value=0)
    rotate = partial(fn.rotate, angle=DEGREES, keep_size=True, fill_value=0)
    erase = partial(fn.erase, shape=[sizes.hole] * 2, axis_names="HW")

    def crop(pixels: Any) -> Any:
        corner = fn.random.uniform(values=[*range(-PADDING, PADDING + 1)], shape=[2], dtype=types.INT32)
        return fn.slice(pixels, start=corner, shape=sizes.whole, axis_names="HW", out_of_bounds_policy="pad")

    return {
        **(_on_levels(sizes) if dtype == torch.uint8 else {}),
        "identity": fn.copy,
        "flip": fn.flip,
        "grayscale": partial(fn.saturation, saturation=0),
        "hue": partial(fn.hue, hue=360 * cases.TURN),
        "blur": partial(fn.gaussian_blur, sigma=cases.SIGMA, window_size=cases.BLUR_SIDE),
        "brightness": partial(fn.brightness, brightness=FACTOR),
        "contrast": partial(fn.contrast, contrast=FACTOR),
        "color": partial(fn.saturation, saturation=FACTOR),
        "rotate": partial(rotate, interp_type=types.INTERP_NN),
        BILINEAR: rotate,
        "shear_x": partial(warp, matrix=[1, SHEAR, 0, 0, 1, 0]),
        "shear_y": partial(warp, matrix=[1, 0, 0, SHEAR, 1, 0]),
        "translate_x": partial(warp, matrix=[1, 0, SHIFT, 0, 1, 0]),
        "translate_y": partial(warp, matrix=[1, 0, 0, 0, 1, SHIFT]),
        "cutout": partial(erase, anchor=sizes.corner),
        "Normalize": normalize,
        "CenterCrop": partial(fn.crop, crop=sizes.centre),
        cases.SHRINK: partial(fn.resize, size=sizes.smaller),
        cases.ENLARGE: partial(fn.resize, size=sizes.larger),
        "RandomHorizontalFlip": lambda pixels: fn.flip(pixels, horizontal=fn.random.coin_flip()),
        "RandomCrop": crop,
        "RandomResizedCrop": partial(fn.random_resized_crop, size=sizes.whole),
        "Cutout": lambda pixels: erase(
            pixels,
            anchor=fn.random.uniform(range=[0, 1], shape=[2]),
            normalized_anchor=True,
            centered_anchor=True,
        ),
        "ColorJitter": jitter,
        "RandomGrayscale": lambda pixels: fn.saturation(
            pixels,
            saturation=fn.cast(fn.random.coin_flip(probability=1 - cases.GREY_ODDS), dtype=types.FLOAT),
        ),
        "GaussianBlur": lambda pixels: fn.gaussian_blur(
            pixels, sigma=fn.random.uniform(range=cases.SIGMAS), window_size=sizes.kernel
        ),
        COMPOSE: lambda pixels: normalize(crop(pixels), mirror=fn.random.coin_flip()),
    }


def dali_work(operator: Operator, images: Tensor, branches: bool) -> Work:
    """With `branches`, the operator may choose for each image with `if`."""
    stored, on_gpu = images.permute(0, 2, 3, 1).contiguous(), images.is_cuda
    given = stored if on_gpu else stored.numpy()

    def graph() -> Any:
        return operator(
            fn.external_source(lambda: given, device="gpu" if on_gpu else "cpu", layout="HWC", no_copy=True)
        )

    with warnings.catch_warnings(record=True):  # auto_aug calls operators that DALI has deprecated
        pipeline = pipeline_def(graph, enable_conditionals=branches)(
            batch_size=len(images),
            num_threads=torch.get_num_threads(),
            device_id=images.device.index if on_gpu else None,
            prefetch_queue_depth=1,
        )

    def batch() -> int:
        pipeline.schedule_run()  # `run` would work ahead, in the next contender's time
        return len(pipeline.outputs()[0])

    return batch
