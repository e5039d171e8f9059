"""A short cut for the usual small data set: plain JPEG files of one size, where Python would cost the most.

It reports no errors. Whatever is out of the ordinary is left to `Picture`, one sample at a time.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastaug.kernels.plan import Size
from fastaug.pipelines.decode import jpeg
from fastaug.pipelines.sources.base import Source

_MAX_PIXELS = 1 << 16
_HEADER_BYTES, _BYTES_PER_PIXEL = 4096, 2  # room for a file, on average


class SmallJpegs(NamedTuple):
    files: list[memoryview]
    size: Size


def read(source: Source, indices: np.ndarray, pixels: float) -> SmallJpegs | None:
    """These samples if they are all such files. `pixels` is what a sample of the source usually has."""
    if not source.encoded or pixels > _MAX_PIXELS:
        return None
    stored = np.empty(len(indices) * (_HEADER_BYTES + _BYTES_PER_PIXEL * int(pixels)), np.uint8)
    if (ends := source.read_together(indices, stored)) is None:
        return None
    height, width = jpeg.common_size(stored, ends)
    if not 0 < height * width <= _MAX_PIXELS:
        return None
    view = stored.data
    return SmallJpegs([view[start:end] for start, end in pairwise([0, *ends.tolist()])], (height, width))
