"""Opening an image file with Pillow, whatever state its metadata is in."""

import io
import struct
import zlib
from contextlib import suppress

from PIL import ExifTags, Image

from fastaug.common import extras
from fastaug.pipelines.decode.levels import Refused

MAX_PIXELS = 1 << 26  # per image: 8192 x 8192
# Left to itself Pillow tries every format it knows, and for one of them starts Ghostscript.
_FORMATS = (
    *("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000", "QOI", "PSD", "DDS", "SGI"),
    *("SUN", "PCX", "ICO", "ICNS", "XBM", "XPM", "DIB", "TGA"),  # the last has no signature
)
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"hevm", b"hevs", b"mif1", b"msf1")
_PNG, _JPEG = b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff"
_PNG_NEEDS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_PNG_TEXTS, _SHORT_TEXT = (b"tEXt", b"zTXt", b"iTXt"), 1000  # so short a text cannot inflate past 1 MiB
_JPEG_METADATA, _JPEG_SCAN = (*range(0xE1, 0xEE), 0xEF, 0xFE), 0xDA  # 0xE0 and 0xEE name the colour space


def check_size(height: int, width: int) -> None:
    if not 0 < height * width <= MAX_PIXELS:
        raise Refused(f"its size is {height}x{width}, but the limit is 1 to {MAX_PIXELS:,} pixels")


def orientation(image: Image.Image) -> int:
    """From 1 to 8, as in EXIF. Like a viewer, this takes the image as upright if its EXIF makes no sense."""
    with suppress(Exception):
        return range(1, 9).index(image.getexif().get(ExifTags.Base.Orientation, 1)) + 1
    return 1


def _is_heif(data: bytes) -> bool:
    if data[4:8] != b"ftyp" or data[8:12] not in _HEIF_BRANDS:
        return False
    return b"avif" not in data[8 : int.from_bytes(data[:4])]


def _bare_png(data: bytes) -> bytes:
    """With only what makes the picture, and the intact chunks that may hold its orientation."""
    kept, at = [_PNG], len(_PNG)
    while at + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, at)
        chunk = data[at : at + length + 12]
        may_turn = kind == b"eXIf" or (kind in _PNG_TEXTS and length < _SHORT_TEXT)
        if kind in _PNG_NEEDS or (may_turn and zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])):
            kept.append(chunk)
        at += length + 12
    return b"".join(kept)


def _bare_jpeg(data: bytes) -> tuple[bytes, bytes]:
    """The file without its metadata, and its EXIF."""
    kept, exif, at = [data[:2]], b"", 2
    while at + 4 <= len(data) and data[at] == 0xFF and data[at + 1] != _JPEG_SCAN:
        segment = data[at : at + 2 + int.from_bytes(data[at + 2 : at + 4])]
        if segment[1] not in _JPEG_METADATA:
            kept.append(segment)
        elif segment[4:10] == b"Exif\0\0":
            exif = exif or segment[4:]
        at += len(segment)
    return b"".join((*kept, data[at:])), exif


def _opened(data: bytes, rawmode: str | None) -> Image.Image:
    file = io.BytesIO(data)
    # The class, and not the plugin, so that the user's own Image.open stays as it is.
    image = extras.require("heic").HeifImageFile(file) if _is_heif(data) else Image.open(file, "r", _FORMATS)
    check_size(image.height, image.width)
    if image.format == "PNG":
        if rawmode:
            # Since Pillow 13.1, the arguments of an interlaced file are a tuple that starts with the mode.
            image.tile = [
                tile._replace(args=(rawmode, *tile.args[1:]) if isinstance(tile.args, tuple) else rawmode)
                for tile in image.tile
            ]
        image.load()  # metadata may follow the pixels
    return image


def open_image(data: bytes, png_rawmode: str | None = None) -> Image.Image:
    """An image of a permitted size. `png_rawmode` replaces Pillow's way of unpacking a PNG's pixels."""
    try:
        return _opened(data, png_rawmode)
    except (Refused, Image.DecompressionBombError):
        raise
    except Exception:  # Pillow gives up on metadata that is odd or large, which viewers pass over
        if data.startswith(_PNG):
            return _opened(_bare_png(data), png_rawmode)
        if not data.startswith(_JPEG):
            raise
    bare, exif = _bare_jpeg(data)
    image = _opened(bare, None)
    image.info["exif"] = exif
    return image
