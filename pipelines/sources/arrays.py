"""Images that are already pixels: arrays and tensors."""

from typing import Any

import numpy as np
import torch
from PIL import Image

from fastaug.pipelines.decode.picture import as_viewed, check_size, naming
from fastaug.pipelines.sources.base import Source
from fastaug.pipelines.sources.labels import class_ids

_CHANNELS = (1, 3, 4)
_RANGE_SLACK = 1e-3  # rounding error in the user's own arithmetic, well under half a level


def as_array(values: Any) -> np.ndarray:
    if not isinstance(values, torch.Tensor):
        return np.asarray(values)
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)


def channels_last(images: np.ndarray, *, prefer_first: bool) -> np.ndarray:
    """A view of a batch as (N, H, W, C). `prefer_first` decides for shapes such as (N, 3, 3, 3)."""
    if images.ndim == 3:
        return images[..., None]
    first, last = (images.ndim == 4 and images.shape[axis] in _CHANNELS for axis in (1, -1))
    if not first and not last:
        shape = images.shape[1:]
        raise ValueError(
            f"an image's shape must be (H, W), (H, W, C) or (C, H, W) with 1, 3 or 4 channels, not {shape}"
        )
    if first and last and (images.shape[1] == 3) != (images.shape[-1] == 3):
        prefer_first = images.shape[1] == 3
    return images.transpose(0, 2, 3, 1) if first and (prefer_first or not last) else images


def levels(image: np.ndarray) -> np.ndarray:
    """One (H, W, C) image of any usual dtype as uint8 with 1 or 3 channels."""
    if image.dtype.kind == "u" and image.dtype.itemsize == 2:
        image = (image >> 8).astype(np.uint8)
    elif image.dtype != np.uint8:
        if image.dtype.kind not in "biuf":
            raise TypeError(f"pixels must be numbers, not {image.dtype}")
        low, high = float(image.min()), float(image.max())
        top = 255 if image.dtype.kind in "iu" else 1
        if not -_RANGE_SLACK <= low <= high <= top + _RANGE_SLACK:
            advice = "normalise with Loader's transform=" if low < 0 or high < 16 else "pass them as uint8"
            raise ValueError(
                f"{image.dtype} pixels must be in the range [0, {top}], "
                f"but span [{low:.4g}, {high:.4g}]; {advice}"
            )
        image = np.rint(image * np.float32(255 / top)).astype(np.uint8)
    return as_viewed(Image.fromarray(image)) if image.shape[2] == 4 else image


class ArraySource(Source):
    """One block of images, which may be memory-mapped and is never copied as a whole."""

    def __init__(self, images: Any, labels: Any, name: str = "the arrays") -> None:
        super().__init__(name)
        self.labels, self.names = class_ids(as_array(labels), name)
        with naming(name):
            self._images = channels_last(as_array(images), prefer_first=isinstance(images, torch.Tensor))
            check_size(*self._images.shape[1:3])
        if len(self._images) != len(self.labels):
            raise ValueError(f"there are {len(self._images)} images but {len(self.labels)} labels in {name}")
        self.channels = min(self._images.shape[3], 3)
        if self._images.dtype == np.uint8 and self._images.shape[3] == self.channels:
            self.array = self._images

    def read(self, index: int) -> np.ndarray:
        if self.array is not None:
            return self.array[index]
        with naming(self.describe(index)):
            return levels(self._images[index])
