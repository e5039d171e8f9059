"""Pillow's resize on the CPU, as `FramePlan` describes it."""

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from fastaug.kernels.numba.bands import RUN, filter_both, only_down
from fastaug.kernels.numba.pixels import strays
from fastaug.kernels.numba.runtime.jit import allocating_kernel, entry, inlined
from fastaug.kernels.numba.runtime.openmp import forked, run_forked
from fastaug.kernels.numba.runtime.simd import holds_bytes, pasted
from fastaug.kernels.numba.taps import axis_taps as axis_taps
from fastaug.kernels.numba.taps import filter_taps, nearest_taps
from fastaug.kernels.plan import Filter, goes_down_first

_goes_down_first = inlined(goes_down_first)


@pasted
def resample(image: ndarray, down: tuple, across: tuple, out: ndarray, top: int, left: int) -> None:
    """Filter an (H, W, C) image with two `axis_taps`, into `out` (1 or 3 channels) from (top, left) on."""
    filter_both(image, down, across, 0.0, out, top, left)


@pasted
def _taps(window: ndarray, box: ndarray, filter: int, size: tuple) -> tuple:
    down = filter_taps(filter, window[0], window[2], box[0], box[2], size[0])
    return down, filter_taps(filter, window[1], window[3], box[1], box[3], size[1])


@allocating_kernel
def _across_first(image: ndarray, down: tuple, across: tuple, white: float, out: ndarray) -> None:
    (_, width, channels), first = out.shape, down[0][0]
    rows = down[0][-1] - first + down[1].shape[1]
    between = np.empty((rows + RUN // (width * channels) + 1, width, channels), out.dtype)
    unchanged = nearest_taps(first, rows, float(first), float(rows), rows)
    filter_both(image, unchanged, across, white, between, 0, 0)
    only_down(between.reshape(-1), first, down, white, out.reshape(-1))


@pasted
def _frame(image: ndarray, taps: tuple, box: ndarray, filter: int, clip: bool, out: ndarray) -> None:
    cubic = filter == Filter.BICUBIC.value
    white = (255.0 if holds_bytes(out) else 1.0 * clip) if cubic else 0.0
    if not cubic or _goes_down_first(box[2] - out.shape[0], box[3] - out.shape[1]):
        filter_both(image, taps[0], taps[1], white, out, 0, 0)
    else:
        _across_first(image, taps[0], taps[1], white, out)


@pasted
def frame_image(image: ndarray, window: ndarray, box: ndarray, filter: int, clip: bool, out: ndarray) -> None:
    """For compiled code: frame an (H, W, C) image into `out`, as one row of a `FramePlan` says."""
    _frame(image, _taps(window, box, filter, out.shape[:2]), box, filter, clip, out)


@inlined
def _repeats(rows: ndarray, n: int) -> bool:
    now, last = rows[n], rows[n - 1]
    return now[0] == last[0] and now[1] == last[1] and now[2] == last[2] and now[3] == last[3]


@allocating_kernel
def _run_frame(
    images: ndarray,
    index: ndarray,
    out: ndarray,
    scan: bool,
    window: ndarray,
    box: ndarray,
    filters: ndarray,
    clip: bool,
    start: int,
    stop: int,
) -> bool:
    """Both batches are (N, planes, H, W, C). With `scan`, returns whether a float may lie outside [0, 1].

    No `filters` stand for bilinear ones.
    """
    filter = filters[start] if len(filters) else Filter.BILINEAR.value
    strayed, taps = False, _taps(window[start], box[start], filter, out.shape[2:4])
    for n in range(start, stop):
        strayed |= scan and strays(images[index[n]].reshape(-1))
        last, filter = filter, filters[n] if len(filters) else filter
        if n > start and not (filter == last and _repeats(window, n) and _repeats(box, n)):
            taps = _taps(window[n], box[n], filter, out.shape[2:4])
        for plane in range(images.shape[1]):
            _frame(images[index[n], plane], taps, box[n], filter, clip, out[n, plane])
    return strayed


_frame_in_parts = forked(_run_frame)
NO_FILTERS = np.empty(0, np.int64)


@entry
def fork_frame(arguments: tuple, team: tuple) -> int:
    return _frame_in_parts(arguments, team)


def run_frame(
    images: ndarray,
    index: ndarray,
    window: ndarray,
    box: ndarray,
    out: ndarray,
    start: int,
    stop: int,
    filters: ndarray | None = None,
) -> None:
    """Frame `images[index]` from `start` to `stop`, on the calling thread. Releases the GIL."""
    source = images.view()
    source.setflags(write=False)  # as Pillow's arrays are; a writable one would compile a second time
    part = slice(start, stop)
    frames = window[part], box[part], NO_FILTERS if filters is None else filters[part], True
    run_forked(fork_frame, (source, index[part], out[part], False, *frames), stop - start, 0)


_FIRST = np.zeros(1, np.int64)


def resize_image(
    image: ndarray, window: ArrayLike, box: ArrayLike, out: ndarray, filter: int = Filter.BILINEAR
) -> None:
    """Frame one (H, W, C) uint8 array into another, as a row of a `FramePlan` says. Releases the GIL.

    `out` may have fewer channels than `image`, which drops the last: RGBX gives RGB.
    """
    windows, boxes = np.array([window], np.int64), np.array([box], np.float64)
    top, left, height, width = windows[0].tolist()
    if not (0 <= top < top + height <= image.shape[0] and 0 <= left < left + width <= image.shape[1]):
        raise ValueError(
            f"the window {(top, left, height, width)} is not inside an image of shape {image.shape}"
        )
    has_channels = out.shape[2] in (1, 3) and out.shape[2] <= image.shape[2]
    if not (has_channels and out.flags.c_contiguous and out.size):
        raise ValueError(f"out must be contiguous and have the channels of {image.shape}, but is {out.shape}")
    filters = np.array([filter], np.int64)
    run_frame(np.ascontiguousarray(image)[None, None], _FIRST, windows, boxes, out[None, None], 0, 1, filters)
