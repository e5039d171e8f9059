"""Ordinary JPEG files with Pillow's pixels, but without its copies or the GIL."""

from typing import Any, NamedTuple

import numpy as np
import simplejpeg  # type: ignore[import-untyped]
from numba.extending import register_jitable

from fastaug.kernels.numba.runtime.jit import entry, inlined
from fastaug.kernels.plan import Size

Region = tuple[int, int, int, int]  # top, left, bottom, right
_START, _END = 0xFFD8, 0xFFD9
_FRAMES = (0xC0, 0xC1, 0xC2)  # baseline, extended and progressive
_METADATA, _SCAN = 0xE1, 0xDA
_ROWS_OF_CONTEXT = 4  # below a row, which upsampling its colours may read


class Header(NamedTuple):
    height: int
    width: int
    has_metadata: bool  # EXIF or XMP, either of which may turn the image
    frame: int  # where the segment with the size starts


_NOT_PLAIN = (0, 0, False, 0)


@register_jitable(_nrt=False)
def _word(data: Any, at: int) -> int:
    return data[at] * 256 + data[at + 1]


def _header_fields(data: Any) -> tuple[int, int, bool, int]:
    """For bytes in Python, and for an array in Numba."""
    if len(data) < 4 or _word(data, 0) != _START or _word(data, len(data) - 2) != _END:
        return _NOT_PLAIN
    at, frame, has_metadata, last = 2, 0, False, len(data) - 10
    while at < last and data[at] == 0xFF:
        marker = data[at + 1]
        if marker == _SCAN and frame:
            if data[frame + 4] != 8 or data[frame + 9] not in (1, 3):  # bits and channels
                return _NOT_PLAIN
            return _word(data, frame + 5), _word(data, frame + 7), has_metadata, frame
        if marker in _FRAMES and not frame:
            frame = at
        has_metadata |= marker == _METADATA
        at += 2 + _word(data, at + 2)
    return _NOT_PLAIN


_compiled_header_fields = inlined(_header_fields)


def header(data: bytes) -> Header | None:
    """None for all but an 8-bit grey or colour JPEG that is there to its last byte."""
    found = Header(*_header_fields(data))
    return found if found.height else None


@entry
def common_size(files: np.ndarray, ends: np.ndarray) -> tuple[int, int]:
    """Of files that lie back to back; (0, 0) unless each has a `header` with that size and no metadata."""
    size, start = (0, 0), 0
    for end in ends:
        height, width, has_metadata, _ = _compiled_header_fields(files[start:end])
        if has_metadata or (start and (height, width) != size) or not height:
            return 0, 0
        size, start = (height, width), end
    return size


def decode_all(files: list[memoryview], out: np.ndarray) -> bool:
    """Fill contiguous (N, H, W, 3) `out` from files of that size. False if the decoder refuses one."""
    try:
        for file, image in zip(files, out, strict=True):
            simplejpeg.decode_jpeg(file, buffer=image, strict=False)
    except ValueError:
        return False
    return True


def decode(data: bytes) -> np.ndarray | None:
    """(H, W, 3) uint8, or None if the decoder refuses the file."""
    try:
        return simplejpeg.decode_jpeg(data, strict=False)
    except ValueError:
        return None


def decode_part(data: bytes, size: Size, scale: int, region: Region) -> np.ndarray | None:
    """(H, W, 3) uint8 at 1 / `scale` of the stored `size`, which may end at the bottom of `region`.

    `scale` is 1, which gives the pixels of `decode`, or 2 or 4. None if the decoder refuses the file.
    """
    (height, width), whole = size, header(data)
    if (
        whole
        and data[whole.frame + 1] == _FRAMES[0]
        and (rows := (region[2] + _ROWS_OF_CONTEXT) * scale) < height
    ):
        # libjpeg cannot skip rows above a crop, but it stops early for a file that claims to be shorter.
        view, height = memoryview(data), rows
        data = b"".join((view[: whole.frame + 5], rows.to_bytes(2), view[whole.frame + 7 :]))
    wanted = -(-height // scale), -(-width // scale)
    try:
        if not whole and simplejpeg.decode_jpeg_header(data)[2] in ("CMYK", "YCCK"):
            return None  # Pillow converts these in another way
        # A file with more after its end, such as a phone's video, is known to be whole only by being strict.
        pixels = simplejpeg.decode_jpeg(data, min_height=wanted[0], min_width=wanted[1], strict=whole is None)
    except ValueError:
        return None
    return pixels if pixels.shape[:2] == wanted else None
