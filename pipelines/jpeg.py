"""Ordinary JPEG files through libjpeg-turbo directly: Pillow's pixels, without its copies or the GIL."""

import struct
from typing import NamedTuple

import numpy as np
import simplejpeg  # type: ignore[import-untyped]

_START, _END = b"\xff\xd8", b"\xff\xd9"
_FRAMES = (0xC0, 0xC1, 0xC2)  # baseline, extended and progressive
_METADATA, _SCAN = 0xE1, 0xDA
_CHROMA_REACH = 4  # rows below a pixel that can affect its colour


class Header(NamedTuple):
    height: int
    width: int
    height_at: int  # where the file stores it
    has_metadata: bool  # EXIF or XMP, either of which may turn the image


def header(data: bytes) -> Header | None:
    """None for all but an 8-bit grey or colour JPEG that is there to its last byte."""
    if not (data.startswith(_START) and data.endswith(_END)):
        return None
    at, frame, has_metadata, last = 2, 0, False, len(data) - 10
    while at < last and data[at] == 0xFF:
        marker = data[at + 1]
        if marker == _SCAN and frame:
            bits, height, width, channels = struct.unpack_from(">BHHB", data, frame + 4)
            return (
                Header(height, width, frame + 5, has_metadata) if bits == 8 and channels in (1, 3) else None
            )
        if marker in _FRAMES:
            frame = frame or at
        has_metadata |= marker == _METADATA
        at += 2 + (data[at + 2] << 8 | data[at + 3])
    return None


def decode(data: bytes, found: Header, rows: int, out: np.ndarray | None = None) -> np.ndarray | None:
    """At least the first `rows` rows as (H, W, 3) uint8, or None if the decoder refuses the file."""
    rows += _CHROMA_REACH
    if rows < found.height:  # told that the image ends there, the decoder passes over the rest
        at = found.height_at
        data = b"".join((data[:at], rows.to_bytes(2), memoryview(data)[at + 2 :]))
    try:
        return simplejpeg.decode_jpeg(data, buffer=out, strict=False)
    except ValueError:
        return None
