"""What DALI's decoder is given for each sample.

It gets plain JPEG files as they are. Others it would show wrongly (alpha, 16 bits, CMYK) or let pass when
they are cut short, so Pillow decodes those, and DALI gets their pixels under a PPM header.
"""

import io
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from fastaug.kernels.plan import Size
from fastaug.pipelines.decoding import MAX_PIXELS, decode
from fastaug.pipelines.source import Source

_START, _END = b"\xff\xd8", b"\xff\xd9"
_SCAN, _EXIF, _ADOBE = 0xDA, 0xE1, 0xEE
_HUFFMAN_FRAMES = (0xC0, 0xC1, 0xC2)  # baseline, extended and progressive


class Sample(NamedTuple):
    data: np.ndarray  # an image file's bytes, or (H, W, C) pixels where the source holds no files
    size: Size


def _is_upright(data: bytes) -> bool:
    try:
        return Image.open(io.BytesIO(data), formats=["JPEG"]).getexif().get(ExifTags.Base.Orientation, 1) == 1
    except Exception:  # `decode` will meet the same fault, and name the file
        return False


def plain_jpeg_size(data: bytes) -> Size | None:
    """The size of a whole, upright, 8-bit JPEG in grey or YCbCr within the pixel limit; otherwise None."""
    if not data.startswith(_START):
        return None
    at, frame, has_exif = len(_START), b"", False
    while at + 4 < len(data) and data[at] == 0xFF and (marker := data[at + 1]) != _SCAN:
        start, at = at + 4, at + 2 + (data[at + 2] << 8 | data[at + 3])
        if marker in _HUFFMAN_FRAMES:
            frame = data[start:at]
        elif marker == _EXIF:
            has_exif = True
        elif marker == _ADOBE and data[start + 11 : start + 12] != b"\x01":  # its colours are not YCbCr
            return None
    if data[at : at + 2] != bytes((0xFF, _SCAN)) or data.rfind(_END, at) < 0:
        return None
    height, width = int.from_bytes(frame[1:3]), int.from_bytes(frame[3:5])
    components = frame[6::3]
    plain = frame[:1] == b"\x08" and len(components) in (1, 3) and components != b"RGB"
    if plain and 0 < height * width <= MAX_PIXELS and (not has_exif or _is_upright(data)):
        return height, width
    return None


def read(source: Source, indices: np.ndarray, trust_jpeg: bool = True) -> list[Sample]:
    samples = []
    for index in indices.tolist():
        stored = source.read(index)
        if isinstance(stored, bytes):
            if source.encoded and trust_jpeg and (size := plain_jpeg_size(stored)):
                samples.append(Sample(np.frombuffer(stored, np.uint8), size))
                continue
            stored = decode(stored, source.describe(index))
        height, width, _ = stored.shape
        if source.encoded:
            stored = np.frombuffer(b"P6\n%d %d\n255\n" % (width, height) + stored.tobytes(), np.uint8)
        samples.append(Sample(stored, (height, width)))
    return samples
