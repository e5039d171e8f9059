"""Images that are already pixels: arrays and tensors."""

from typing import Any, cast

import numpy as np
import torch

from fastaug.pipelines.decode.picture import check_size, naming
from fastaug.pipelines.decode.stored_arrays import Rows, watched
from fastaug.pipelines.decode.user_images import as_array, channels_last
from fastaug.pipelines.sources.base import Source
from fastaug.pipelines.sources.labels import class_ids


class _ChannelsLast:
    """Stands for the (N, H, W, C) view of images that are read from a file when they are indexed."""

    def __init__(self, rows: Rows) -> None:
        self._rows, self.dtype = rows, rows.dtype
        self.shape = channels_last(np.broadcast_to(np.uint8(0), rows.shape), prefer_first=False).shape
        self._planar = len(rows.shape) == 4 and self.shape != rows.shape

    def __getitem__(self, indices: int | np.ndarray) -> np.ndarray:
        images = self._rows[indices]
        if len(self._rows.shape) == 3:
            return images[..., None]
        return np.moveaxis(images, -3, -1) if self._planar else images


class ArraySource(Source):
    """One block of images, which may lie in a file and is never copied as a whole."""

    def __init__(self, images: Any, labels: Any, name: str = "the arrays") -> None:
        super().__init__(name)
        self.labels, self.names = class_ids(as_array(labels), name)
        with naming(name):
            if isinstance(rows := watched(images), Rows):
                self._images = cast(np.ndarray, _ChannelsLast(rows))
            else:
                self._images = channels_last(as_array(images), prefer_first=isinstance(images, torch.Tensor))
            count, height, width, channels = self._images.shape
            check_size(height, width)
        if count != len(self.labels):
            raise ValueError(f"there are {count} images but {len(self.labels)} labels in {name}")
        self.channels = min(channels, 3)
        if self._images.dtype == np.uint8 and channels == self.channels:
            self.array = self._images

    def read(self, index: int) -> np.ndarray:
        return self._images[index]
