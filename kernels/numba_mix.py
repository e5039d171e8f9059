"""Mixing on the CPU. A batch is (N, planes, H, W, C): one plane if interleaved, C = 1 if planar."""

import numpy as np
from numpy import float32, ndarray

from fastaug.kernels.numba_jit import entry
from fastaug.kernels.numba_resize import axis_taps, resample


@entry
def run_mix(
    images: ndarray, partner: ndarray, mask: ndarray, patch: tuple, out: ndarray, start: int, stop: int
) -> None:
    """`mask` is flat, with an entry for each value of a plane."""
    _, planes, height, width, channels = images.shape
    top, left, patch_height, patch_width = patch
    shrinks = patch_height < height or patch_width < width
    down = axis_taps(np.int64(0), height, 0.0, float(height), patch_height)
    across = axis_taps(np.int64(0), width, 0.0, float(width), patch_width)
    shrunk = np.zeros((height if shrinks else 0, width, channels), images.dtype)
    rounding = float32(0.5 if out.itemsize == 1 else 0)
    for n in range(start, stop):
        for plane in range(planes):
            own, target = images[n, plane].reshape(-1), out[n, plane].reshape(-1)
            other = images[partner[n], plane].reshape(-1)
            if shrinks:
                resample(images[partner[n], plane], down, across, shrunk, top, left)
                other = shrunk.reshape(-1)
            for i in range(len(target)):
                target[i] = mask[i] * float32(own[i]) + (float32(1) - mask[i]) * float32(other[i]) + rounding
