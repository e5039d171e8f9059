"""Plans: small tensors that say, per image, what a back end is to do."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, fields
from enum import IntEnum
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

Color = tuple[float, float, float]
Size = tuple[int, int]
BLACK: Color = (0.0, 0.0, 0.0)
STEP_WIDTH = 8
MAX_BLUR_RADIUS = 127
BLUR_SIGMAS = 4  # a blur may leave out the taps past this many sigmas, which weigh under 0.02 levels


class Step(IntEnum):
    """The primitives on 8-bit pixels. A step is `STEP_WIDTH` numbers: one of these, then its parameters."""

    SKIP = 0
    # Pillow's six affine numbers (output pixel centre to source position), then the fill as 0xBBGGRR.
    NEAREST = 1
    BILINEAR = 2
    # threshold, mask: invert the levels from the threshold up, then keep the bits of the mask.
    BITS = 3
    # offset: it is added before the result is truncated.
    AUTOCONTRAST = 4
    # No parameters.
    EQUALIZE = 5
    # factor: 1 is the image, 0 is (in this order) black, its mean grey, its grey, its smoothed copy.
    # Then an offset, as above.
    BRIGHTNESS = 6
    CONTRAST = 7
    COLOR = 8
    SHARPNESS = 9
    # turn: the share of the colour circle, -0.5 to 0.5, by which HSV's hue moves.
    HUE = 10
    # sigma, then the Gaussian's radius in rows and in columns, each less than that side. Edges reflect.
    BLUR = 11
    # width, 0, left, 0, height, top, fill: a box to fill, which may lie outside. It is placed as a warp is.
    HOLE = 12
    # As BILINEAR, with the cubic of Pillow's `Image.transform`, which is sharper than that of its `resize`.
    BICUBIC = 13
    # amount, threshold, both whole levels: add the amount to the levels below the threshold, within 0-255.
    ADD = 14
    # As HUE, but through Pillow's HSV, which has a byte for each. The turn is truncated to 255ths.
    BYTE_HUE = 15
    # As BILINEAR, as torch warps a tensor: it rounds, and the edges fade into the fill, which must be black.
    FADING = 16


class Filter(IntEnum):
    """How a frame resamples, as in Pillow's `resize`. All but NEAREST antialias."""

    BILINEAR = 0
    NEAREST = 1
    BICUBIC = 2


# How far each `Filter` reads from a centre, in the pixels of the source or the result, whichever are larger.
FILTER_REACH = (1.0, 0.5, 2.0)


class Erase(IntEnum):
    """What fills an erased box. `erasing.py` defines the draws."""

    CONSTANT = 0  # `Plan.erase_fill`
    COLOR = 1  # one draw from N(0, 1) for each box and channel
    NOISE = 2  # one for each value


class Border(IntEnum):
    """What a crop sees outside the image; named after torchvision's padding modes."""

    CONSTANT = 0
    EDGE = 1
    REFLECT = 2
    SYMMETRIC = 3


@dataclass(slots=True, eq=False)
class Plan:
    """One pass over N images: crop, flips, chains of steps, their blend, a hole, normalisation, erasing.

    A stage that is None is left out. Only `steps` rounds float pixels to 8 bits. Fills are levels, 0-255,
    but for `erase_fill`, which is written as it is. Normalising and erasing both give floats.
    """

    size: Size  # height and width of the result
    offset: Tensor | None = None  # (N, 2) int64: top and left of the crop, which may lie outside
    border: Border = Border.CONSTANT
    border_fill: Color = BLACK
    mirror: Tensor | None = None  # (N,) bool: left to right
    flip: Tensor | None = None  # (N,) bool: top to bottom
    steps: Tensor | None = None  # (N, chains, depth, STEP_WIDTH) float64
    kinds: frozenset[Step] = frozenset()  # all that `steps` may hold, known without reading the device
    weights: Tensor | None = None  # (N, 1 + chains) float32, the unchanged image first; None for one chain
    hole: Tensor | None = None  # (N, 4) int64: top, left, bottom, right; ends excluded, may lie outside
    hole_fill: Color = BLACK
    mean: Color | None = None  # for pixels in [0, 1]
    std: Color | None = None
    erase: Tensor | None = None  # (N, boxes, 4) int64, each as `hole`; a later box covers an earlier one
    erase_mode: Erase = Erase.CONSTANT
    erase_fill: Color = BLACK
    erase_keys: Tensor | None = None  # (N,) int64 from `Draws.hashes`, for the modes that draw

    def colors(self) -> tuple[Color, Color, Color, Color]:
        """The per-channel constants, in the order that the kernels read them."""
        return self.border_fill, self.hole_fill, self.mean or BLACK, self.std or (1.0, 1.0, 1.0)

    def fuse(self, later: Plan) -> Plan | None:
        """One plan that does this and then `later`, or None where that takes two passes."""
        mine, theirs = _values(self), _values(later)
        before = [at for at in _STAGES if mine[at] is not None]
        after = [at for at in _STAGES if theirs[at] is not None]
        if not before or not after:
            return self if before else later
        both = Plan(*mine[: after[0]], *theirs[after[0] :])
        if before[-1] == after[0] == _STEPS and self.weights is None and later.weights is None:
            assert self.steps is not None and later.steps is not None
            both.steps, both.kinds = torch.cat([self.steps, later.steps], dim=2), self.kinds | later.kinds
            return both
        return both if before[-1] < after[0] else None


# A plan's fields lie in the order in which they act. Each stage starts at one of these places.
_FIELDS = [field.name for field in fields(Plan)]
_STAGES = [_FIELDS.index(name) for name in ("offset", "mirror", "flip", "steps", "hole", "mean", "erase")]
_STEPS, _values = _FIELDS.index("steps"), attrgetter(*_FIELDS)


@dataclass(slots=True, eq=False)
class FramePlan:
    """Pillow's `image.crop(window).resize(size, filter, box)` for each of N images.

    Both rectangles are (top, left, height, width) in the source. The window lies inside the image, and
    the box inside the window. Bilinear rounds 8-bit pixels once, at the end. Bicubic overshoots, so as in
    Pillow it rounds and clips them after each axis, in the order of `goes_down_first`.
    """

    size: Size  # height and width of the result
    window: Tensor  # (N, 4) int64: all that the filter may read
    box: Tensor  # (N, 4) float64: what the result shows
    filter: Tensor | None = None  # (N,) int64 of `Filter`; None for bilinear throughout
    clip: bool = True  # whether bicubic keeps floats in [0, 1]; False for those that may be normalised


def goes_down_first(rows_lost: Any, columns_lost: Any) -> Any:
    """The order of axes that Pillow 13 takes for an image the size of the box. For numbers or tensors.

    The arguments say by how much the box is larger than the result.
    """
    return (rows_lost > 0) & (rows_lost > 2 * columns_lost)


@dataclass(slots=True, eq=False)
class CallPlan:
    """A function in plain torch, which runs between two passes and which no back end sees.

    It takes (N, C, H, W) float32 images, which it may overwrite, and returns such images.
    """

    size: Size  # height and width of the result
    function: Callable[[Tensor], Tensor]
    check: Callable[[Tensor], None]  # that the result lies in [0, 1], if it is to be rounded to levels


ImagePlan = Plan | FramePlan | CallPlan  # what a transform draws


class FixedPlans(tuple[ImagePlan, ...]):
    """Plans that are run again and again, unchanged, so a back end may keep what it derives from them."""


@dataclass(slots=True)
class MixPlan:
    """result[i] = mask * images[i] + (1 - mask) * images[partner[i]], the partner shrunk into `patch`.

    With `boxes`, each image has a mask of its own, which is mask[i] in its box and 1 outside.
    """

    partner: Tensor  # (N,) int64
    mask: Tensor  # (H, W) float32; 1 outside the patch. With `boxes` it is (N,).
    patch: Tensor | None = None  # (4,) int64: top, left, height, width; None for the whole image
    boxes: Tensor | None = (
        None  # (N, 4) int64: top, left, bottom, right, inside the image; never with a patch
    )
    shares: Tensor | None = None  # (N,) float32, with `boxes`: the mean of each image's mask, for its target


def moved[AnyPlan: Plan | FramePlan | MixPlan](plan: AnyPlan, device: torch.device) -> AnyPlan:
    """A copy of `plan` with its tensors on `device`."""
    result = copy(plan)
    for field in fields(plan):
        if isinstance(value := getattr(plan, field.name), Tensor):
            setattr(result, field.name, value.to(device))
    return result
