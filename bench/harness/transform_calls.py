"""Calling transforms alike: each contender gets its input in the form that it wants, and gives new pixels.

The input handed back, a view of it or an expanded result is copied. In a batch, each array or tensor from a
per-image peer is copied to its place in a batch that already exists. PIL images are neither collated nor
converted.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from importlib.util import find_spec
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms import v2

from bench.harness.timing import Work
from bench.harness.transform_cases import FIXED, POLICIES, Sizes
from bench.peers import transforms as offers
from fastaug.augment.base import Transform
from fastaug.common.extras import is_installed
from fastaug.kernels.draws import Draws


class Inputs:
    """One batch in each form, made when first asked for."""

    def __init__(self, batch: Tensor) -> None:
        self.batch = batch

    @cached_property
    def floats(self) -> Tensor:
        return self.batch / 255 if self.batch.dtype == torch.uint8 else self.batch

    @cached_property
    def tensors(self) -> list[Tensor]:
        return list(self.batch)

    @cached_property
    def arrays(self) -> list[np.ndarray]:
        return list(self.batch.permute(0, 2, 3, 1).numpy().copy())

    @cached_property
    def pictures(self) -> list[Image.Image]:
        return [v2.functional.to_pil_image(image) for image in self.batch]


def repeated(transform: Callable[[Tensor], Tensor], images: Tensor) -> Work:
    """`transform` on a batch, or on its only image."""
    count, given = len(images), images if len(images) > 1 else images[0]

    def work() -> int:
        transform(given)
        return count

    return work


def _new_tensor(transform: Callable[[Tensor], Tensor], given: Tensor) -> Tensor:
    result = transform(given)
    base = result._base
    shares_input = result is given or (base is not None and (base is given or base is given._base))
    return result.clone() if shares_input or (base is not None and 0 in result.stride()) else result


def _on_batch(transform: Callable[[Tensor], Tensor], images: Tensor) -> Work:
    return repeated(partial(_new_tensor, transform), images)


def _collated(call: Callable[[Any], Any], images: list, new_batch: Callable, store: Callable) -> Work:
    places = cycle(zip(images, new_batch(call(images[0]), len(images)), strict=True))

    def work() -> int:
        image, place = next(places)
        store(place, call(image))
        return 1

    return work


def on_tensors(transform: Callable[[Tensor], Tensor], inputs: Inputs) -> Work:
    if len(inputs.batch) == 1:
        return _on_batch(transform, inputs.batch)
    return _collated(transform, inputs.tensors, lambda like, count: torch.stack([like] * count), Tensor.copy_)


def on_arrays(transform: Callable[..., dict], inputs: Inputs) -> Work:
    def call(image: np.ndarray) -> np.ndarray:
        return transform(image=image)["image"]

    def single(image: np.ndarray = inputs.arrays[0]) -> int:
        if (result := transform(image=image)["image"]).base is image.base:
            result.copy()
        return 1

    if len(inputs.batch) == 1:
        return single
    return _collated(call, inputs.arrays, lambda like, count: np.stack([like] * count), np.copyto)


def on_pictures(transform: Callable[[Image.Image], Any], inputs: Inputs) -> Work:
    pictures = cycle(inputs.pictures)

    def work() -> int:
        if transform(picture := next(pictures)) is picture:
            picture.copy()
        return 1

    return work


class Peer(NamedTuple):
    name: str
    work: Callable[[Inputs], Work]
    per_image: bool


class Peers:
    """The installed peers for one size, dtype and device."""

    def __init__(self, images: Tensor) -> None:
        sizes, dtype, on_cpu = Sizes(images.shape[2:]), images.dtype, images.is_cpu
        has_pictures = on_cpu and dtype == torch.uint8
        self._tensors, self._is_batch = offers.torchvision(sizes, dtype), len(images) > 1
        self._pictures = {
            "torchvision, PIL": offers.torchvision(sizes, None) if has_pictures else {},
            "timm": offers.timm() if has_pictures and find_spec("timm") else {},
        }
        self._arrays = offers.albumentations(sizes, dtype) if on_cpu and find_spec("albumentations") else {}
        self._kornia = offers.kornia(sizes) if not has_pictures and find_spec("kornia") else {}
        self._dali = {}
        if is_installed("dali"):
            from bench.peers.dali import operators

            self._dali = operators(sizes, dtype)

    def of(self, line: str) -> Iterator[Peer]:
        tensors = self._tensors[line]
        if line in FIXED and self._is_batch:
            yield Peer("torchvision, batched", lambda inputs: _on_batch(tensors, inputs.batch), False)
        yield Peer("torchvision, tensors", partial(on_tensors, tensors), True)
        for name, offer in self._pictures.items():
            if line in offer:
                yield Peer(name, partial(on_pictures, offer[line]), True)
        if line in self._arrays:
            yield Peer("albumentations", partial(on_arrays, self._arrays[line]), True)
        if line in self._kornia:
            yield Peer("Kornia", lambda inputs: _on_batch(self._kornia[line], inputs.floats), False)
        if line in self._dali:
            from bench.peers.dali import dali_work

            yield Peer(
                "DALI", lambda inputs: dali_work(self._dali[line], inputs.batch, line in POLICIES), False
            )


def check_against_kornia(build: Callable[..., Transform], images: Tensor) -> None:
    """Our own `kornia` back end, on the CPU, gives the same to within a level."""
    draws = Draws(0, torch.arange(len(images)))
    ours, expected = build()(images, draws=draws).cpu(), build(backend="kornia")(images.cpu(), draws=draws)
    level = 1 if ours.dtype == torch.uint8 else 1.001 / 255
    assert ((ours.float() - expected).abs() <= level).float().mean() >= 0.995
