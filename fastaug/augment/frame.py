"""A frame in the making: crops and a resize, gathered so that the source is resampled only once."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from fastaug.kernels.device_tables import constant
from fastaug.kernels.plan import FramePlan, Size


def doubles(*values: float) -> Tensor:
    return torch.tensor(values, dtype=torch.float64)


def _row(*values: float) -> Tensor:
    return doubles(*values)[None]


def sizes_of(size: Size, device: torch.device) -> Tensor:
    """One size for all images, as a frame holds it."""
    return constant(device, _row, *size)


def box_at(corners: Tensor, sizes: Tensor) -> Tensor:
    return torch.cat(torch.broadcast_tensors(corners, sizes), dim=1)


class Frame(NamedTuple):
    """A `FramePlan` whose results may differ in size. A tensor has a row for each image, or one for all."""

    sizes: Tensor  # float64: the height and width of each result
    box: Tensor | None = None  # None for the whole source, which is then of `sizes`
    window: Tensor | None = None  # fixed by the resize; until then it is the box
    filter: Tensor | None = None  # as in the plan

    def _box(self) -> Tensor:
        return box_at(sizes_of((0, 0), self.sizes.device), self.sizes) if self.box is None else self.box

    def cropped(self, box: Tensor, sizes: Tensor) -> Frame:
        """`box` is (top, left, height, width) in the results so far, and `sizes` is what becomes of it."""
        if self.box is not None:
            scale = self.box[:, 2:] / self.sizes
            box = box_at(self.box[:, :2] + box[:, :2] * scale, box[:, 2:] * scale)
        # After a resize, the filter has already seen past the edges of this crop.
        return Frame(sizes, box, self.window, self.filter)

    def resized(self, sizes: Tensor, filter: Tensor | None) -> Frame:
        box = self._box()
        return Frame(sizes, box, box.long() if self.window is None else self.window, filter)

    def plan(self, size: Size, count: int, clip: bool = True) -> FramePlan:
        box = self._box()
        window = box.long() if self.window is None else self.window
        if window.shape[0] != count or box.shape[0] != count:
            window, box = window.expand(count, 4), box.expand(count, 4)
        return FramePlan(size, window, box, self.filter, clip)
