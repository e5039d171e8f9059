"""Policies and SimSiam's views on uint8 batches in memory, drawing included, beside their peers.

Every peer has as many threads, nearest-neighbour warps, and its input ready in the form that it wants.
"""

import random
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from PIL import Image, ImageFilter
from torch import Tensor
from torchvision import transforms as v1
from torchvision.transforms import v2

import fastaug as fa
from bench.harness.images import real_batch
from bench.harness.timing import Row, Setting, Work, on_threads, race
from bench.harness.transform_calls import (
    Inputs,
    Peers,
    check_against_kornia,
    on_pictures,
    on_tensors,
    repeated,
)
from bench.harness.transform_cases import GREY_ODDS, JITTER, SIGMAS
from fastaug.common.extras import is_installed

# The folder, the side, the batch on a CPU and on a GPU, and the ratios to the fastest peer that are aimed at
# on a CPU: by RandAugment, and by the others.
SIZES = [("cifar10-jpeg/test", 32, 256, 4096, (15.0, 10.0)), ("photos", 224, 64, 128, (3.0, 2.0))]
SIMSIAM = "SimSiam's view"
NAMES = ("RandAugment", "AutoAugment", "TrivialAugmentWide", SIMSIAM)
_BLURRED_FROM = 224  # SimSiam does not blur small images
_TIME_SHARE = 0.35  # of `Setting.seconds`, since there are eight rows of up to five contenders


def _pillow_blur(picture: Image.Image) -> Image.Image:
    """What SimSiam's own code does, which is much faster than torchvision's blur."""
    return picture.filter(ImageFilter.GaussianBlur(random.uniform(*SIGMAS)))


def _transform(library: Any, name: str, side: int, **options: Any) -> Any:
    """fastaug and both versions of torchvision take the same arguments."""
    if name != SIMSIAM:
        return getattr(library, name)(**options)
    members = [
        library.RandomResizedCrop(side, scale=(0.2, 1.0)),
        library.RandomHorizontalFlip(),
        library.RandomApply([library.ColorJitter(*JITTER)], 0.8),
        library.RandomGrayscale(GREY_ODDS),
    ]
    if side >= _BLURRED_FROM:
        members.append(
            library.RandomApply([_pillow_blur if library is v1 else library.GaussianBlur(23)], 0.5)
        )
    return library.Compose(members, **options)


def _simsiam_in_dali(images: Tensor) -> Work:
    from nvidia.dali import fn, types

    from bench.peers.dali import dali_work, jitter

    side = images.shape[2]

    def chance(probability: float) -> Any:
        return fn.random.coin_flip(probability=probability, dtype=types.BOOL)

    def view(pixels: Any) -> Any:
        pixels = fn.random_resized_crop(pixels, size=[side, side], random_area=[0.2, 1.0])
        pixels = fn.flip(pixels, horizontal=fn.random.coin_flip())
        if chance(0.8):
            pixels = jitter(pixels)
        if chance(GREY_ODDS):
            pixels = fn.hsv(pixels, saturation=0)
        if side >= _BLURRED_FROM and chance(0.5):
            pixels = fn.gaussian_blur(pixels, sigma=fn.random.uniform(range=SIGMAS))
        return pixels

    return dali_work(view, images, branches=True)


def _peers(name: str, images: Tensor) -> dict[str, Work]:
    inputs, side = Inputs(images.contiguous()), images.shape[2]
    if name == SIMSIAM:
        peers = {"torchvision, tensors": on_tensors(_transform(v2, name, side), inputs)}
        peers |= {"DALI": _simsiam_in_dali(images)} if is_installed("dali") else {}
    else:
        peers = {peer.name: peer.work(inputs) for peer in Peers(images).of(name)}
    if images.is_cpu:  # the first version is the quicker one on PIL images
        peers["torchvision, PIL"] = on_pictures(_transform(v1, name, side), inputs)
    return peers


def _row(name: str, images: Tensor, target: float, setting: Setting) -> Row:
    (count, _, side, _), on_cpu = images.shape, images.is_cpu
    build, title = partial(_transform, fa, name, side), f"{name}, {side}x{side}, batch {count}"
    ours, check = repeated(build(), images), partial(check_against_kornia, build, images[: 512 // side])
    with on_threads(1) if on_cpu else nullcontext():
        title, target = (f"{title}, one thread each", target) if on_cpu else (title, 1.0)
        return race(title, ours, _peers(name, images), setting, check=check, target=target)


def rows(setting: Setting) -> Iterator[Row]:
    setting = replace(setting, seconds=_TIME_SHARE * setting.seconds)
    for folder, side, on_cpu, on_gpu, targets in SIZES:
        if (setting.data / folder).is_dir():
            count = on_gpu if setting.device.type == "cuda" else on_cpu
            images = real_batch(setting.data / folder, side, count, setting.device)
            for name in NAMES:
                yield _row(name, images, targets[name != "RandAugment"], setting)
