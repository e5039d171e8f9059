"""A frame in the making: crops and a resize, gathered so that the source is resampled only once."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fastaug.kernels.constants import constant


def doubles(*values: float) -> Tensor:
    return torch.tensor(values, dtype=torch.float64)


@dataclass(frozen=True, slots=True)
class Frame:
    """A `FramePlan` whose results may still differ in size."""

    window: Tensor
    box: Tensor
    sizes: Tensor  # (N, 2) float64: the height and width of each result
    resampled: bool = False

    @staticmethod
    def whole(sizes: Tensor) -> Frame:
        window = torch.cat([torch.zeros_like(sizes), sizes], dim=1)
        box = window * constant(sizes.device, doubles, 1)
        return Frame(window, box, box[:, 2:])

    def cropped(self, corners: Tensor, sizes: Tensor) -> Frame:
        scale = self.box[:, 2:] / self.sizes
        box = torch.cat([self.box[:, :2] + corners * scale, sizes * scale], dim=1)
        # After a resize, the filter has already seen past the edges of this crop.
        window = self.window if self.resampled else box.long()
        return Frame(window, box, sizes.expand_as(self.sizes), self.resampled)

    def resized(self, sizes: Tensor) -> Frame:
        return replace(self, sizes=sizes.expand_as(self.sizes), resampled=True)
