"""Keeping decoded samples of any sizes in host memory, for the `resident` pipeline."""

import logging
import threading
from collections.abc import Callable

import numpy as np

from fastaug.pipelines.decode.jpeg import Region
from fastaug.pipelines.decode.picture import Picture
from fastaug.pipelines.sources.base import Source

_reserving = threading.Lock()
logger = logging.getLogger("fastaug")


class _Photograph(Picture):
    """A `reducible` picture that keeps each scale once it is asked for, and so frames as its file does."""

    reducible = True

    def __init__(self, source: Source, index: int, first: Picture, has_room: Callable[[int], bool]) -> None:
        self.size, self.orientation = first.size, first.orientation
        self._source, self._index, self._has_room = source, index, has_room
        self._scales: dict[int, np.ndarray | None] = {}

    def pixels(self, region: Region | None = None) -> np.ndarray:
        if (pixels := self._scales.get(1)) is None:
            picture = self._source.picture(self._index)
            if not self._has_room(3 * self.size[0] * self.size[1]):
                return picture.pixels(region)
            pixels = self._scales[1] = picture.pixels()
        return pixels

    def reduced(self, scale: int, region: Region) -> np.ndarray | None:
        if scale not in self._scales:
            picture = self._source.picture(self._index)
            if not self._has_room(4 * self.size[0] * self.size[1] // scale**2):
                return picture.reduced(scale, region)
            self._scales[scale] = picture.reduced(scale, (0, 0, max(self.size), max(self.size)))
        return self._scales[scale]


class Decoded(Source):
    """The samples of another source in host memory, each at its own size.

    Those that exceed a `limit` of bytes are decoded at every read, or are an error if it `keeps_all`.
    """

    def __init__(self, source: Source, limit: float, keeps_all: bool) -> None:
        super().__init__(source.name)
        self._source, self.channels = source, source.channels
        self._images: dict[int, np.ndarray] = {}
        self._photographs: dict[int, Picture] = {}
        self._keeps_all, self._taken, self._overflows = keeps_all, 0, False
        self._limit = limit

    def _has_room(self, count: int) -> bool:
        """Whether `count` more bytes may be kept, in which case they are booked."""
        with _reserving:
            if self._taken + count <= self._limit:
                self._taken += count
                return True
            first, self._overflows = not self._overflows, True
        excess = f"{self.name} takes more than {self._limit / 2**20:,.0f} MiB decoded"
        if self._keeps_all:
            raise ValueError(f"{excess}, which is all that memory has room for; use the stream pipeline")
        if first:
            logger.info("%s, so the rest of it is streamed", excess)
        return False

    def picture(self, index: int) -> Picture:
        if index in self._photographs:
            return self._photographs[index]
        if index not in self._images:
            picture = self._source.picture(index)
            if picture.reducible:
                self._photographs[index] = _Photograph(self._source, index, picture, self._has_room)
                return self._photographs[index]
            if not self._has_room(picture.size[0] * picture.size[1] * self.channels):
                return picture
            self._images[index] = np.ascontiguousarray(picture.pixels())
        return Picture(self._images[index], lambda: self.describe(index))

    def read(self, index: int) -> np.ndarray:
        return self.pixels(index)

    def describe(self, index: int) -> str:
        return self._source.describe(index)

    def labels_of(self, indices: np.ndarray) -> np.ndarray:
        return self._source.labels_of(indices)
