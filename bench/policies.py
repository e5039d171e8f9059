"""Policies and SimSiam's views on uint8 batches in memory, drawing included, beside per-image peers.

Every peer has one thread, nearest-neighbour warps, and its input ready in the form that it wants.
"""

import random
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

from PIL import Image, ImageFilter
from torch import Tensor
from torchvision import transforms as v1
from torchvision.transforms import v2

import fastaug as fa
from bench.augment import TIMM_OPS, batched, check_against_kornia, on_threads, per_image, real_batch
from bench.timing import Row, Setting, Work, race
from fastaug.pipelines.choosing import is_installed

# The folder, the side, the batch on a CPU and on a GPU, and the ratio to the fastest peer that is aimed at.
SIZES = [("cifar10-jpeg/test", 32, 256, 4096, 10.0), ("photos", 224, 64, 128, 2.0)]
SIMSIAM = "SimSiam's view"
NAMES = ("RandAugment", "AutoAugment", "TrivialAugmentWide", SIMSIAM)
_BLURRED_FROM = 224  # SimSiam does not blur small images
_TIME_SHARE = 0.35  # of `Setting.seconds`, since there are eight rows of up to five contenders


def _pillow_blur(picture: Image.Image) -> Image.Image:
    """What SimSiam's own code does, which is much faster than torchvision's blur."""
    return picture.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2.0)))


def _transform(library: Any, name: str, side: int, **options: Any) -> Any:
    """fastaug and both versions of torchvision take the same arguments."""
    if name != SIMSIAM:
        return getattr(library, name)(**options)
    members = [
        library.RandomResizedCrop(side, scale=(0.2, 1.0)),
        library.RandomHorizontalFlip(),
        library.RandomApply([library.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8),
        library.RandomGrayscale(0.2),
    ]
    if side >= _BLURRED_FROM:
        members.append(
            library.RandomApply([_pillow_blur if library is v1 else library.GaussianBlur(23)], 0.5)
        )
    return library.Compose(members, **options)


def _timm(name: str) -> Callable:
    """timm has no TrivialAugment, so that is its RandAugment with one op at a uniform level."""
    from timm.data import auto_augment as timm

    options = {"interpolation": Image.Resampling.NEAREST}
    if name == "AutoAugment":
        return timm.auto_augment_transform("original", options)
    names = [*TIMM_OPS, *(f"{op}Increasing" for op in ("Color", "Contrast", "Brightness", "Sharpness"))]
    trivial = name == "TrivialAugmentWide"
    level, options = (10, options | {"magnitude_std": float("inf")}) if trivial else (3, options)
    # Its ops are skipped at the rate at which the others draw the identity.
    return timm.RandAugment(timm.rand_augment_ops(level, 13 / 14, options, names), 1 if trivial else 2)


def _dali(name: str, images: Tensor) -> Work:
    """For SimSiam, DALI's `color_twist` is one matrix, which is less work than torchvision's jitter."""
    from nvidia.dali import fn, pipeline_def, types
    from nvidia.dali.auto_aug import auto_augment, rand_augment, trivial_augment

    arrays, side = images.permute(0, 2, 3, 1).numpy(), images.shape[2]
    options = {"fill_value": 0, "interp_type": types.INTERP_NN}

    def chance(probability: float) -> Any:
        return fn.random.coin_flip(probability=probability, dtype=types.BOOL)

    @pipeline_def(enable_conditionals=True, batch_size=len(arrays), num_threads=1, device_id=None)
    def graph() -> Any:
        pixels = fn.external_source(lambda: arrays, layout="HWC", no_copy=True)
        if name == "RandAugment":
            return rand_augment.rand_augment(pixels, 2, 9, shape=(side, side), **options)
        if name == "AutoAugment":
            return auto_augment.auto_augment(pixels, "image_net", shape=(side, side), **options)
        if name == "TrivialAugmentWide":
            return trivial_augment.trivial_augment_wide(pixels, **options)
        pixels = fn.random_resized_crop(pixels, size=[side, side], random_area=[0.2, 1.0])
        pixels = fn.flip(pixels, horizontal=fn.random.coin_flip())
        if chance(0.8):
            factors = {
                key: fn.random.uniform(range=[0.6, 1.4]) for key in ("brightness", "contrast", "saturation")
            }
            pixels = fn.color_twist(pixels, hue=fn.random.uniform(range=[-36, 36]), **factors)
        if chance(0.2):
            pixels = fn.hsv(pixels, saturation=0)
        if side >= _BLURRED_FROM and chance(0.5):
            pixels = fn.gaussian_blur(pixels, sigma=fn.random.uniform(range=[0.1, 2.0]))
        return pixels

    with warnings.catch_warnings(record=True):  # auto_aug calls operators that DALI has deprecated
        pipeline = graph(prefetch_queue_depth=1)

    def batch() -> int:
        pipeline.schedule_run()  # `run` would work ahead, in the next contender's time
        return len(pipeline.outputs()[0])

    return batch


def _peers(name: str, images: Tensor) -> dict[str, Work]:
    tensors, side = list(images.contiguous()), images.shape[2]
    pictures = [v2.functional.to_pil_image(image) for image in tensors]
    peers = {
        "torchvision, PIL": per_image(_transform(v1, name, side), pictures),
        "torchvision, tensors": per_image(_transform(v2, name, side), tensors),
    }
    if name != SIMSIAM and find_spec("timm"):
        peers["timm"] = per_image(_timm(name), pictures)
    if is_installed("dali"):
        peers["DALI"] = _dali(name, images)
    return peers


def _row(name: str, images: Tensor, target: float, setting: Setting) -> Row:
    count, _, side, _ = images.shape
    build, title = partial(_transform, fa, name, side), f"{name}, {side}x{side}, batch {count}"
    ours, check = batched(build(), images), partial(check_against_kornia, build, images[: 1024 // side])
    if images.is_cuda:
        kornia = {"our kornia back end": batched(build(backend="kornia"), images)}
        return race(title, ours, kornia, setting, check=check)
    with on_threads(1):
        return race(
            f"{title}, one thread each", ours, _peers(name, images), setting, check=check, target=target
        )


def rows(setting: Setting) -> Iterator[Row]:
    setting = replace(setting, seconds=_TIME_SHARE * setting.seconds)
    for folder, side, on_cpu, on_gpu, target in SIZES:
        if setting.data is not None and (setting.data / folder).is_dir():
            count = on_gpu if setting.device.type == "cuda" else on_cpu
            images = real_batch(setting.data / folder, side, count, setting.device)
            for name in NAMES:
                yield _row(name, images, target, setting)
