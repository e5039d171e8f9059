"""From an image file's bytes to the picture that a viewer shows."""

import io
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from fastaug.kernels.plan import Size
from fastaug.pipelines.decode import jpeg

MAX_PIXELS = 1 << 26  # per image: 8192 x 8192
MAX_FILE_BYTES = 1 << 30
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".gif"}
    | {".bmp", ".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm"}
)
# Left to itself Pillow tries every format it knows, and for one of them starts Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
_TURNED = range(2, 9)  # EXIF orientations
_SIDEWAYS = range(5, 9)
_CAUSES = {
    UnidentifiedImageError: "it is not an image in a known format",
    Image.DecompressionBombError: f"it is past the limit of {MAX_PIXELS:,} pixels",
    **dict.fromkeys(
        (EOFError, tarfile.ReadError, zipfile.BadZipFile, zlib.error), "it is truncated or damaged"
    ),
}


class Unreadable(ValueError):
    """A sample whose bytes are damaged, or are no image."""


class _TooLarge(ValueError):
    pass


def check_size(height: int, width: int) -> None:
    if not 0 < height * width <= MAX_PIXELS:
        raise _TooLarge(f"its size is {height}x{width}, but the limit is 1 to {MAX_PIXELS:,} pixels")


def check_length(length: int, name: Callable[[], str]) -> None:
    if length > MAX_FILE_BYTES:
        raise ValueError(f"cannot read {name()}: it is past the limit of {MAX_FILE_BYTES:,} bytes")


def _explained(error: Exception, name: str, result: type[ValueError] = ValueError) -> ValueError:
    if isinstance(error, _TooLarge | Image.DecompressionBombError | MemoryError):
        result = ValueError
    cause = next((cause for kind, cause in _CAUSES.items() if isinstance(error, kind)), error)
    return result(f"cannot read {name}: {cause}")


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Turn whatever a reader raises on a damaged file, which can be almost anything, into one error."""
    try:
        yield
    except Exception as error:
        raise _explained(error, name) from error


def _orientation(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def as_viewed(image: Image.Image) -> np.ndarray:
    """(H, W, 3) uint8: upright, 16 bits scaled to 8, and transparency laid over white."""
    image.load()
    if _orientation(image) in _TURNED:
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


class Picture:
    """A stored sample of which only `size`, its height and width when upright, has been worked out.

    An error is a ValueError that includes `name()`.
    """

    def __init__(self, stored: bytes | np.ndarray, name: Callable[[], str]) -> None:
        self._stored, self._name = stored, name
        self._jpeg: jpeg.Header | None = None
        self._image: Image.Image | None = None
        try:
            self.size = self._measure(stored) if isinstance(stored, bytes) else stored.shape[:2]
        except Exception as error:
            raise _explained(error, name(), Unreadable) from error

    def _measure(self, data: bytes) -> Size:
        if header := jpeg.header(data):
            check_size(header.height, header.width)
            if not header.has_metadata or _orientation(self._open(data)) not in _TURNED:
                self._jpeg = header
                return header.height, header.width
        image = self._open(data)
        sideways = image.format != "TIFF" and _orientation(image) in _SIDEWAYS  # Pillow turns a TIFF itself
        return (image.width, image.height) if sideways else (image.height, image.width)

    def _open(self, data: bytes) -> Image.Image:
        if self._image is None:
            self._image = Image.open(io.BytesIO(data), formats=_FORMATS)
            check_size(self._image.height, self._image.width)
        return self._image

    @property
    def plain_jpeg(self) -> bytes | None:
        """The file, if it is an upright grey or colour JPEG, which any decoder shows as a viewer does."""
        return self._stored if self._jpeg and isinstance(self._stored, bytes) else None

    def pixels(self, rows: int | None = None) -> np.ndarray:
        """(H, W, C) uint8, possibly read-only. What lies below the first `rows` rows may be left out."""
        data = self._stored
        if not isinstance(data, bytes):
            return data
        if self._jpeg and (pixels := jpeg.decode(data, self._jpeg, rows or self.size[0])) is not None:
            return pixels
        try:
            image, self._image = self._open(data), None  # or this would keep the decoded image alive
            return as_viewed(image)
        except Exception as error:
            raise _explained(error, self._name(), Unreadable) from error


def decode(data: bytes, name: str) -> np.ndarray:
    """(H, W, 3) uint8, possibly read-only. An error is a ValueError that includes `name`."""
    return Picture(data, lambda: name).pixels()
