"""From an image file's bytes to the picture that a viewer shows."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from fastaug.kernels.plan import Size

MAX_PIXELS = 1 << 26  # per image: 8192 x 8192
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".gif"}
    | {".bmp", ".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm"}
)
# Left to itself Pillow tries every format it knows, and for one of them starts Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
_SIDEWAYS = (5, 6, 7, 8)  # EXIF orientations that swap height and width


def check_size(height: int, width: int) -> None:
    if not 0 < height * width <= MAX_PIXELS:
        raise ValueError(f"its size is {height}x{width}, but the limit is 1 to {MAX_PIXELS:,} pixels")


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Turn whatever a decoder raises on a damaged file, which can be almost anything, into one error."""
    try:
        yield
    except UnidentifiedImageError:
        raise ValueError(f"cannot read {name}: it is not an image in a known format") from None
    except Image.DecompressionBombError:
        raise ValueError(f"cannot read {name}: it is past the limit of {MAX_PIXELS:,} pixels") from None
    except Exception as error:
        raise ValueError(f"cannot read {name}: {error}") from error


def _open(data: bytes) -> Image.Image:
    image = Image.open(io.BytesIO(data), formats=_FORMATS)
    check_size(image.height, image.width)
    return image


def as_viewed(image: Image.Image) -> np.ndarray:
    """(H, W, 3) uint8: upright, 16 bits scaled to 8, and transparency laid over white."""
    image.load()
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode == "F":
        image = Image.fromarray((np.asarray(image).clip(0, 1) * 255).round().astype(np.uint8))
    elif image.mode.startswith("I"):
        wide = np.asarray(image)
        hidden = wide == image.info.get("transparency", -1)
        image = Image.fromarray(np.where(hidden, 255, wide.clip(0, 0xFFFF) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def decode(data: bytes, name: str) -> np.ndarray:
    """(H, W, 3) uint8, possibly read-only. An error is a ValueError that includes `name`."""
    with naming(name):
        return as_viewed(_open(data))


def measure(stored: bytes | np.ndarray, name: str) -> Size:
    """The height and width that a sample has once it is decoded and upright."""
    if not isinstance(stored, bytes):
        return stored.shape[0], stored.shape[1]
    with naming(name):
        image = _open(stored)
        # Pillow turns a TIFF upright by itself.
        sideways = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS
        return (image.width, image.height) if sideways else (image.height, image.width)
