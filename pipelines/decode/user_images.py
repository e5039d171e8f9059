"""Images as a user's code gives them: arrays and tensors of any layout, PIL images, or files' bytes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image

from fastaug.pipelines.decode.deep import file_of
from fastaug.pipelines.decode.picture import Stored, check_size

_CHANNELS = (1, 3, 4)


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


def _as_stored(image: Any) -> Stored:
    """One image that a user's code gave, in the form that `Picture` takes."""
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if isinstance(image, Image.Image):
        return file_of(image) or image
    if not isinstance(image, np.ndarray | torch.Tensor):
        raise TypeError(
            f"its image is a {type(image).__name__}, not a PIL image, an array, a tensor or a file's bytes"
        )
    pixels = channels_last(as_array(image)[None], prefer_first=isinstance(image, torch.Tensor))[0]
    check_size(*pixels.shape[:2])
    return pixels


def channels_of(stored: Stored) -> int:
    return 1 if isinstance(stored, np.ndarray) and stored.shape[2] == 1 else 3


def as_stored(image: Any, name: Callable[[], str], channels: int | None = None) -> Stored:
    """Checked, and with that many channels. Grey is repeated if need be, but colour is never dropped."""
    try:
        stored = _as_stored(image)
        if channels == 1 and channels_of(stored) > 1:
            raise ValueError(
                "it is in colour or is no array, but the data set has one channel; convert all to RGB"
            )
    except (TypeError, ValueError) as error:
        raise ValueError(f"cannot read {name()}: {error}") from None
    if channels == 3 and isinstance(stored, np.ndarray) and stored.shape[2] == 1:
        return stored.repeat(3, axis=2)
    return stored
