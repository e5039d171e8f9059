"""From stored values of any depth to 8-bit levels, on one scale for a whole data set."""

import math
from numbers import Real
from typing import Any, NamedTuple, Protocol

import numpy as np

Range = tuple[float, float]  # the stored values that mean black and white
BYTE: Range = (0, 255)
WORD: Range = (0, 65535)
_UNIT: Range = (0, 1)
_SLACK = 1e-3  # rounding error in the user's own arithmetic, well under half a level
_PAST_14_BITS, _SATURATED = 1 << 14, 0xFF00
_ASK = "say which values mean black and white with pixel_range=(LOW, HIGH), or --pixel-range LOW HIGH"


class Refused(ValueError):
    """An image that is not damaged, but cannot be shown as things stand."""


class Values(NamedTuple):
    """An image's numbers as they are stored, and what its file says about them."""

    colors: np.ndarray  # (H, W, 1 or 3)
    alpha: np.ndarray | None = None  # (H, W, 1)
    declared: Range | None = None
    white_is_zero: bool = False
    coarse: bool = False  # whether the decoder kept only the upper 8 bits

    @classmethod
    def of(cls, array: np.ndarray, **facts: Any) -> "Values":
        """From (H, W) or (H, W, C), where a second or fourth channel is alpha."""
        array = array.reshape(*array.shape[:2], -1)
        if array.shape[2] in (1, 3):
            return cls(array, **facts)
        return cls(array[..., :-1], array[..., -1:], **facts)

    @classmethod
    def of_upper_bytes(cls, array: np.ndarray) -> "Values":
        """From what a decoder has kept of 16-bit numbers."""
        upper = cls.of(array)
        return cls(upper.colors.astype(np.uint16) << 8, upper.alpha, coarse=True)

    @property
    def in_words(self) -> bool:
        """Whether these are 16-bit numbers, of which nothing says how many bits are used."""
        return self.declared is None and self.colors.dtype.kind == "u" and self.colors.itemsize == 2


class Scale(Protocol):
    """What is known about all the images of a data set."""

    pixel_range: Range | None

    def fills_16_bits(self) -> bool: ...


def checked_range(given: Any) -> Range:
    pair = given.tolist() if hasattr(given, "tolist") else given
    if not isinstance(pair, tuple | list) or len(pair) != 2 or not all(isinstance(x, Real) for x in pair):
        raise TypeError(f"pixel_range must be two numbers, such as (0, 4095), not {given!r}")
    low, high = map(float, pair)
    if not -math.inf < low < high < math.inf:
        raise ValueError(f"pixel_range must be finite and go from low to high, not {given!r}")
    return low, high


def fits_bytes(span: Range) -> bool:
    return span[0] >= 0 and span[1] <= 255


def changes_bytes(scale: Scale | None) -> bool:
    """Whether 8-bit images are stretched. A range that 8 bits cannot hold is meant for the deeper ones."""
    given = scale.pixel_range if scale is not None else None
    return given is not None and given != BYTE and fits_bytes(given)


def shows_16_bits(colors: np.ndarray) -> bool | None:
    """Whether 16-bit values reach past what a 14-bit sensor gives. None if all are black or white.

    A few hot pixels, or a white mark for missing data, prove nothing.
    """
    lit = np.count_nonzero(colors)
    past, saturated = (np.count_nonzero(colors >= level) for level in (_PAST_14_BITS, _SATURATED))
    if lit == saturated:
        return None
    widened_bytes = colors.max() % 257 == 0 and not (colors % 257).any()
    return bool(100 * (past - saturated) >= lit - saturated or widened_bytes)


def _usual_range(values: Values, scale: Scale | None) -> Range:
    """The range that goes with the dtype. Values that speak against it are an error, never another range."""
    colors = values.colors
    if values.in_words:
        if shows_16_bits(colors) is not False or (scale is not None and scale.fills_16_bits()):
            return WORD
        raise Refused(
            f"its 16-bit pixels span [{colors.min()}, {colors.max()}] and most others are no brighter, so "
            f"they may be dark 16-bit data (0 to 65535), 12-bit data (0 to 4095) or the like; {_ASK}"
        )
    low, high = float(colors.min()), float(colors.max())
    usual = BYTE if colors.dtype.kind in "iu" else _UNIT
    if not -_SLACK <= low <= high <= usual[1] + _SLACK:
        normalised = usual == _UNIT and -16 < low < 0 and high < 16
        raise Refused(
            f"its {colors.dtype.name} pixels are not in the range [0, {usual[1]}], but span "
            f"[{low:.6g}, {high:.6g}]; "
            + ("normalise with Loader's transform= and not beforehand, or " if normalised else "")
            + _ASK
        )
    return usual


def _range(values: Values, scale: Scale | None) -> Range:
    given = scale.pixel_range if scale is not None else None
    if values.colors.dtype == np.uint8 and not (given and fits_bytes(given)):
        return values.declared or BYTE
    if given is None:
        return values.declared or _usual_range(values, scale)
    if values.coarse and given != WORD:
        raise Refused(
            "only the upper 8 bits of this kind of file can be read, which is too few for that pixel_range; "
            "convert it to a 16-bit PNG"
        )
    return given


def _scaled(array: np.ndarray, span: Range) -> np.ndarray:
    if span == BYTE and array.dtype == np.uint8:
        return array
    if span == WORD and array.dtype.kind == "u" and array.itemsize == 2:
        return (array >> 8).astype(np.uint8)
    low, high = span
    levels = array.astype(np.result_type(array.dtype, np.float32))
    if low:
        levels -= low
    levels *= 255 / (high - low)
    return np.rint(levels.clip(0, 255, out=levels), out=levels).astype(np.uint8)


def to_levels(values: Values, scale: Scale | None) -> np.ndarray:
    """(H, W, 1 or 3) uint8, with transparency laid over white. Without a `scale`, the image stands alone."""
    colors, alpha = values.colors, values.alpha
    if colors.dtype.kind not in "biuf":
        raise Refused(f"pixels must be numbers, not {colors.dtype}")
    if colors.dtype.kind == "f" and np.isnan(colors.min()):
        raise Refused("some of its pixels are NaN; replace those with a value")
    span = _range(values, scale)
    levels = _scaled(colors, span)
    if values.white_is_zero:
        levels = 255 - levels
    if alpha is None:
        return levels
    if alpha.dtype != np.uint8:  # an array's alpha is on the scale of its colours, unless it is a share
        is_share = alpha.dtype.kind == "f" and alpha.max() <= 1 + _SLACK
        alpha = _scaled(alpha, _UNIT if is_share else (0, span[1]))
    return (255 - ((255 - levels).astype(np.uint16) * alpha + 127) // 255).astype(np.uint8)
