"""From pictures to their frames, decoding no more of each than its frame shows."""

import math
from collections.abc import Sequence

import numpy as np

from fastaug.kernels.numba.resize import resize_image
from fastaug.kernels.plan import FILTER_REACH, Filter, FramePlan
from fastaug.pipelines.decode.picture import Picture

# A picture is reduced only so far that the filter still shrinks it by this factor, and only if it is mild
# enough. The result then stays within half a level on average of the full picture's.
_LEFT_TO_THE_FILTER = 4.0
# Measured limits for the steps between neighbouring reduced pixels: their root mean square, and the mean of
# those that end at black or white. Finely detailed photographs come to 25 and 0.5, and print to 45 and 6.
_ROUGHEST, _MOST_CLIPPED = 26.0, 2.0
_PROBED_ROWS = np.arange(48) * 0.618034 % 1  # as shares of the height, in step with no pattern
_SCALES = (4, 2)
_REACH = np.array(FILTER_REACH)
# By EXIF orientation: whether the upright picture is the stored one transposed, and the axes then reversed.
_TURNS = {
    1: (False, ()), 2: (False, (1,)), 3: (False, (0, 1)), 4: (False, (0,)),
    5: (True, ()), 6: (True, (1,)), 7: (True, (0, 1)), 8: (True, (0,)),
}  # fmt: skip


def filters_of(plan: FramePlan) -> np.ndarray:
    """(N,) int64 of `Filter`."""
    if plan.filter is None:
        return np.full(len(plan.box), Filter.BILINEAR)
    return plan.filter.contiguous().numpy()


def tight_windows(plan: FramePlan) -> np.ndarray:
    """The plan's windows, cut to what its filters read."""
    window, box, filters = plan.window.numpy(), plan.box.numpy(), filters_of(plan)
    reach = np.maximum(box[:, 2:] / plan.size, 1) * _REACH[filters, None]
    start = np.maximum(np.floor(box[:, :2] - reach), window[:, :2])
    start = np.where(filters[:, None] == Filter.NEAREST, window[:, :2], start)  # or a tie might tip over
    stop = np.minimum(np.ceil(box[:, :2] + box[:, 2:] + reach), window[:, :2] + window[:, 2:])
    return np.hstack([start, stop - start]).astype(np.int64)


def _as_stored(rectangle: Sequence[float], picture: Picture) -> list[float]:
    """Where the upright picture's (top, left, height, width) lies in the file's."""
    transposed, reversed_axes = _TURNS[picture.orientation]
    moved = list(rectangle)
    for axis in reversed_axes:
        moved[axis] = picture.size[axis] - moved[axis] - moved[axis + 2]
    return [moved[at] for at in (1, 0, 3, 2)] if transposed else moved


def _is_mild(pixels: np.ndarray, shrinkage: float) -> bool:
    """Whether these reduced pixels can stand for the full ones under a filter that shrinks them so much."""
    rows = (_PROBED_ROWS * (len(pixels) - 1)).astype(int)
    upper, lower = pixels[rows], pixels[rows + 1]
    squares = clipped = 0.0
    for first, second in ((upper, lower), (upper[:, 1:], upper[:, :-1])):
        low, high = np.minimum(first, second), np.maximum(first, second)
        steps = high - low
        squares += np.square(steps, dtype=np.float32).mean() / 2
        clipped += steps[(low == 0) | (high == 255)].sum() / steps.size / 2
    return squares**0.5 <= _ROUGHEST * (shrinkage / _LEFT_TO_THE_FILTER) ** 1.5 and clipped <= _MOST_CLIPPED


def _framed_from_reduced(
    picture: Picture, window: Sequence[int], box: Sequence[float], filter: int, out: np.ndarray
) -> bool:
    shrinkage = min(box[2] / out.shape[0], box[3] / out.shape[1])
    scale = next((scale for scale in _SCALES if shrinkage >= scale * _LEFT_TO_THE_FILTER), None)
    if scale is None or filter == Filter.NEAREST:  # which picks single pixels
        return False
    y, x, height, width = (each / scale for each in _as_stored(window, picture))
    top, left, bottom, right = math.floor(y), math.floor(x), math.ceil(y + height), math.ceil(x + width)
    pixels = picture.reduced(scale, (top, left, bottom, right))
    if pixels is None or not _is_mild(pixels[top:bottom, left:right], shrinkage / scale):
        return False
    transposed, reversed_axes = _TURNS[picture.orientation]
    target = np.flip(out, reversed_axes).swapaxes(0, int(transposed))
    framed = np.empty(target.shape, np.uint8)
    box = [each / scale for each in _as_stored(box, picture)]
    resize_image(pixels, (top, left, bottom - top, right - left), box, framed, filter)
    target[:] = framed
    return True


def frame_all(pictures: Sequence[Picture], plan: FramePlan, out: np.ndarray) -> None:
    """Fill (N, H, W, C) `out`."""
    rows = plan.window.tolist(), tight_windows(plan).tolist(), plan.box.tolist(), filters_of(plan).tolist()
    for picture, window, tight, box, filter, target in zip(pictures, *rows, out, strict=True):
        if not (picture.reducible and _framed_from_reduced(picture, tight, box, filter, target)):
            top, left, height, width = tight
            pixels = picture.pixels((top, left, top + height, left + width))
            window[2] = min(window[2], len(pixels) - window[0])  # the filter reads no further
            resize_image(pixels, window, box, target, filter)
