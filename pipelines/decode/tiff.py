"""TIFF files of more than 8 bits. Pillow has the usual codecs, and tifffile knows every layout and dtype."""

import io
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError
from PIL import TiffImagePlugin as tags

from fastaug.pipelines.decode.levels import Refused, Values
from fastaug.pipelines.decode.opening import check_size, open_image

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WHITE_IS_ZERO, _GREY, _RGB = range(3)
_UNSIGNED, _SIGNED = 1, 2
_UNCOMPRESSED, _LZW = 1, 5
_PLANAR = 2
_PREMULTIPLIED, _ALPHA = 1, 2
_ORIENTATION = 274


def _first(image: Any, tag: int, default: int) -> int:
    return int(np.ravel(image.tag_v2.get(tag) or default)[0])


def _suits_pillow(image: Any) -> bool:
    """False where it would give wrong numbers, or too few bits, without a word."""
    if _first(image, tags.BITSPERSAMPLE, 1) <= 8:
        return True
    compression = _first(image, tags.COMPRESSION, _UNCOMPRESSED)
    planar = _first(image, tags.PLANAR_CONFIGURATION, 1) == _PLANAR
    if len(image.getbands()) > 1:
        return not planar or compression == _LZW
    if _first(image, tags.SAMPLESPERPIXEL, 1) > 1 or (planar and compression == _UNCOMPRESSED):
        return False
    return image.tag_v2.prefix == b"II" or compression == _UNCOMPRESSED or image.mode.startswith("I;16")


def _lower_bytes(data: bytes) -> np.ndarray:
    """Pillow keeps the upper byte of a colour, and the lower if it is told that they are swapped."""
    image: Any = open_image(data)
    other = {"L": "B", "B": "L", "N": "B" if np.little_endian else "L"}
    image.tile = [
        tile._replace(args=(tile.args[0][:-1] + other[tile.args[0][-1]], *tile.args[1:]))
        for tile in image.tile
    ]
    return np.asarray(image)


def stored_values(image: Any, data: bytes | None) -> Values | None:
    """Upright. None if Pillow's 8 bits are all there is to have."""
    bits, kind = _first(image, tags.BITSPERSAMPLE, 1), _first(image, tags.SAMPLEFORMAT, _UNSIGNED)
    if bits <= 8 and kind != _SIGNED:
        return None
    if len(image.getbands()) == 1:
        numbers = np.asarray(image)
        if bits == 8 or (bits == 32 and kind == _UNSIGNED):  # Pillow has these with the other sign
            numbers = numbers.view(np.int8 if bits == 8 else np.uint32)
        declared = (0, 4095) if bits == 12 else None
        return Values.of(numbers, declared=declared, white_is_zero=is_white_at_zero(image))
    if data is None:
        return None
    upper = Values.of_upper_bytes(np.asarray(image.convert("RGB") if image.mode == "CMYK" else image))
    planar = _first(image, tags.PLANAR_CONFIGURATION, 1) == _PLANAR
    if planar or image.mode == "CMYK" or _first(image, tags.EXTRASAMPLES, 0) == _PREMULTIPLIED:
        return upper
    return Values(upper.colors | _lower_bytes(data)[..., :3], upper.alpha)


def is_white_at_zero(image: Image.Image) -> bool:
    return getattr(image, "tag_v2", {}).get(tags.PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO


def _by_tifffile(data: bytes) -> tuple[Values, int]:
    import tifffile

    with tifffile.TiffFile(io.BytesIO(data)) as file:
        page = file.pages.first
        check_size(page.imagelength, page.imagewidth)
        bands = 3 if page.photometric == _RGB else 1
        has_alpha = page.extrasamples == (_ALPHA,)
        if page.photometric > _RGB or page.samplesperpixel != bands + has_alpha or page.imagedepth != 1:
            raise Refused(
                f"it has {page.samplesperpixel} bands that are not marked as grey or RGB; convert it"
            )
        try:
            numbers = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # planes, H, W, samples
        except (ValueError, NotImplementedError, ImportError) as error:
            if "imagecodecs" not in str(error):
                raise
            raise ImportError(f"{error}; install it with: pip install imagecodecs") from error
        values = Values.of(np.concatenate(numbers, axis=2), white_is_zero=page.photometric == _WHITE_IS_ZERO)
        if values.colors.dtype.kind == "u" and page.bitspersample not in (8, 16, 32, 64):
            top = (1 << page.bitspersample) - 1
            values = values._replace(colors=values.colors.astype(np.uint32), declared=(0, top))
        elif values.alpha is not None and values.alpha.dtype.kind == "u":
            values = values._replace(alpha=(values.alpha >> (page.bitspersample - 8)).astype(np.uint8))
        turn = page.tags.valueof(_ORIENTATION, 1)
        return values, int(turn) if turn in range(1, 9) else 1


def open_tiff(data: bytes) -> tuple[Image.Image | Values, int]:
    """The first page, and the EXIF orientation that is still to be applied to it."""
    with suppress(UnidentifiedImageError):
        if _suits_pillow(image := open_image(data)):
            return image, 1  # Pillow turns a TIFF itself
    return _by_tifffile(data)
