"""The stored numbers of images that have more than 8 bits, which Pillow cuts, clips or rescales."""

import io
import re

import numpy as np
from PIL import Image

from fastaug.pipelines.decode import tiff
from fastaug.pipelines.decode.levels import WORD, Range, Refused, Values, shows_16_bits
from fastaug.pipelines.decode.opening import open_image

_PNG_DEPTH_AT, _PNG_KIND_AT = 24, 25
_PNG_GREY, _PNG_GREY_ALPHA = 0, 4
_CODESTREAM, _PRECISION_AT = b"\xff\x4f\xff\x51", 42  # of JPEG 2000
_PNM_GAP = rb"(?:\s|#[^\r\n]*[\r\n])+"
_PNM_HEADER = re.compile(rb"P([2356])%b\d+%b\d+%b(\d+)\s" % ((_PNM_GAP,) * 3))


def _png(image: Image.Image, data: bytes, upper_will_do: bool) -> Values:
    """Pillow keeps the upper byte of a colour, and the lower if it is told that they are swapped."""
    kind, key = data[_PNG_KIND_AT], image.info.get("transparency")
    if kind == _PNG_GREY:
        return _by_mode(image)
    if kind == _PNG_GREY_ALPHA:
        pairs = np.asarray(open_image(data, "RGBA"))
        return Values(pairs.view(">u2")[..., :1], pairs[..., 2:3])
    upper = np.asarray(image)
    colors, alpha = upper[..., :3].astype(np.uint16) << 8, upper[..., 3:] if image.mode == "RGBA" else None
    if not (upper_will_do and key is None and shows_16_bits(colors)):
        colors |= np.asarray(open_image(data, f"{image.mode};16L"))[..., :3]
    return Values(colors, alpha if key is None else _keyed(colors, key))


def _keyed(colors: np.ndarray, key: int | tuple[int, ...]) -> np.ndarray:
    """The alpha of an image in which one colour stands for transparency."""
    return (colors != key).any(2, keepdims=True) * np.uint8(255)


def _pnm(image: Image.Image, data: bytes) -> Values | None:
    header = _PNM_HEADER.match(data)
    if not header or (top := int(header[2])) == 255:
        return None
    dtype = np.dtype(">u2" if top > 255 else np.uint8)
    count = image.height * image.width * len(image.getbands())
    if header[1] in b"56":
        numbers = np.frombuffer(data, dtype, count, header.end())
    else:
        numbers = np.array(re.sub(rb"#[^\r\n]*", b"", data[header.end() :]).split()[:count]).astype(dtype)
    shaped = numbers.reshape(image.height, image.width, len(image.getbands()))
    return Values(shaped, declared=_declared(top))


def _declared(top: int) -> Range | None:
    """Writers put 65535 whatever the sensor gave, so only a lower limit says something."""
    return None if top == WORD[1] else (0, top)


def _jpeg2000(image: Image.Image, data: bytes) -> Values | None:
    signed, precision = divmod(data[data.index(_CODESTREAM) + _PRECISION_AT], 128)
    if (bits := min(precision + 1, 16)) <= 8:
        return None
    if image.mode != "I;16":  # Pillow rounds such a colour to 8 bits, and white overflows to black
        raise Refused(f"JPEG 2000 of {bits} bits can be read only if it is grey; convert it to a 16-bit PNG")
    numbers = np.asarray(image) >> (16 - bits)  # Pillow widens them, and lifts signed ones above zero
    if signed:
        return Values.of(numbers.astype(np.int32) - (1 << precision))
    return Values.of(numbers, declared=_declared((1 << bits) - 1))


def _by_mode(image: Image.Image) -> Values:
    colors, key = np.asarray(image)[..., None], image.info.get("transparency")
    if image.mode == "I" and image.format == "PPM":
        colors = colors.astype(np.uint16)
    return Values(colors, None if key is None else _keyed(colors, key))


def stored_values(image: Image.Image, data: bytes | None, upper_will_do: bool = False) -> Values | None:
    """None for an image of 8 bits or fewer. `data` is its file, if that is at hand.

    With `upper_will_do`, the lower bytes of an image that plainly fills 16 bits may be left as zeros.
    """
    if image.format == "TIFF":
        return tiff.stored_values(image, data)
    if data is not None:
        if image.format == "PNG" and data[_PNG_DEPTH_AT] == 16:
            return _png(image, data, upper_will_do)
        if image.format == "PPM" and (values := _pnm(image, data)):
            return values
        if image.format == "JPEG2000":
            return _jpeg2000(image, data)
        if image.format == "SGI" and data[3] == 2:  # bytes in a number
            return Values.of_upper_bytes(np.asarray(image))
    return _by_mode(image) if image.mode.startswith(("I", "F")) else None


def file_of(image: Image.Image) -> bytes | None:
    """The file of an image that Pillow has opened but not decoded, if it is of a kind that may be deep."""
    file: io.BytesIO | None = getattr(image, "fp", None)
    undecoded = file is not None and getattr(image, "tile", None) and image.tell() == 0
    if file is None or not undecoded or image.format not in ("PNG", "TIFF", "PPM", "JPEG2000", "SGI"):
        return None
    file.seek(0)
    return file.read()
