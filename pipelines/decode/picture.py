"""From a stored sample to the picture that a viewer shows."""

import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image, UnidentifiedImageError

from fastaug.kernels.plan import Size
from fastaug.pipelines.decode import deep, jpeg, tiff
from fastaug.pipelines.decode.levels import WORD, Refused, Scale, Values, changes_bytes, to_levels
from fastaug.pipelines.decode.opening import MAX_PIXELS, open_image, orientation
from fastaug.pipelines.decode.opening import check_size as check_size

Stored = bytes | np.ndarray | Image.Image  # an image file, (H, W, 1, 3 or 4) numbers, or Pillow's image
MAX_FILE_BYTES = 1 << 30
LARGE_PIXELS = 2_000_000  # a smaller picture is always decoded in full, and so has exactly Pillow's pixels
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".gif"}
    | {".bmp", ".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm"}
    | {".heic", ".heif", ".hif", ".mpo", ".apng", ".jp2", ".j2k", ".jpf", ".jpx", ".qoi", ".psd", ".dds"}
    | {".sgi", ".ras", ".pcx", ".xbm", ".xpm", ".dib", ".tga"}
)
_TURNS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = range(5, 9)
_LEVEL = np.dtype(np.uint8)
_CAUSES = {
    UnidentifiedImageError: "it is not an image in a known format",
    Image.DecompressionBombError: f"it is past the limit of {MAX_PIXELS:,} pixels",
    **dict.fromkeys(
        (EOFError, tarfile.ReadError, zipfile.BadZipFile, zlib.error), "it is truncated or damaged"
    ),
}
_NOT_DAMAGE = (Refused, Image.DecompressionBombError, Image.DecompressionBombWarning, MemoryError)


class Unreadable(ValueError):
    """A sample whose bytes are damaged, or are no image."""


def check_length(length: int, name: Callable[[], str]) -> None:
    if length > MAX_FILE_BYTES:
        raise ValueError(f"cannot read {name()}: it is past the limit of {MAX_FILE_BYTES:,} bytes")


def _explained(error: Exception, name: str) -> str:
    cause = next((cause for kind, cause in _CAUSES.items() if isinstance(error, kind)), error)
    return f"cannot read {name}: {cause}"


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Turn whatever a reader raises on a damaged file, which can be almost anything, into one error."""
    try:
        yield
    except Exception as error:
        raise ValueError(_explained(error, name)) from error


def decoding_error(error: Exception, name: str) -> Exception:
    """What to raise in place of a decoder's `error`."""
    if isinstance(error, ImportError):
        return ImportError(_explained(error, name))
    return (ValueError if isinstance(error, _NOT_DAMAGE) else Unreadable)(_explained(error, name))


def _byte_values(image: Image.Image) -> Values:
    """The numbers of an 8-bit image, for stretching."""
    values = Values.of(np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB")))
    if tiff.is_white_at_zero(image):  # Pillow has inverted them
        return values._replace(colors=255 - values.colors, white_is_zero=True)
    return values


def _over_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))


class Picture:
    """A stored sample of which only `size`, its height and width when upright, has been worked out.

    `scale` is the data set that it belongs to. An error includes `name()`.
    """

    def __init__(self, stored: Stored, name: Callable[[], str], scale: Scale | None = None) -> None:
        self._stored, self.name, self._scale = stored, name, scale
        self._stretched = changes_bytes(scale)
        self._jpeg: jpeg.Header | None = None
        self._opened: Image.Image | Values | None = None
        self.orientation = 1
        if isinstance(stored, np.ndarray):
            self.size: Size = stored.shape[:2]
            if stored.dtype != _LEVEL or stored.shape[2] == 4 or self._stretched:
                self._stored = self._levels(Values.of(stored))
            return
        try:
            self.size = self._measure(stored)
        except Exception as error:
            raise decoding_error(error, name()) from error

    def _measure(self, stored: bytes | Image.Image) -> Size:
        header = jpeg.header(stored) if isinstance(stored, bytes) and not self._stretched else None
        if header:
            check_size(header.height, header.width)
            if header.has_metadata:
                self._opened = self._open()
            if self.orientation == 1:
                self._jpeg = header
                return header.height, header.width
        self._opened = opened = self._opened or self._open()
        height, width = opened.colors.shape[:2] if isinstance(opened, Values) else opened.size[::-1]
        return (width, height) if self.orientation in _SIDEWAYS else (height, width)

    def _open(self) -> Image.Image | Values:
        image = self._stored
        if isinstance(image, Image.Image):
            check_size(image.height, image.width)
            image.load()
        elif isinstance(data := image, bytes) and data.startswith(tiff.SIGNATURES):
            opened, self.orientation = tiff.open_tiff(data)
            return opened
        else:
            image = open_image(bytes(data))
        self.orientation = orientation(image)
        return image

    @property
    def plain_jpeg(self) -> bytes | None:
        """The file, if it is an upright grey or colour JPEG, which any decoder shows as a viewer does."""
        return self._stored if self._jpeg and isinstance(self._stored, bytes) else None

    @property
    def reducible(self) -> bool:
        """Whether this is a large JPEG file, for which `reduced` is worth asking."""
        is_jpeg = isinstance(self._stored, bytes) and self._stored.startswith(b"\xff\xd8")
        return is_jpeg and self.size[0] * self.size[1] >= LARGE_PIXELS and not self._stretched

    def reduced(self, scale: int, region: jpeg.Region) -> np.ndarray | None:
        """What `jpeg.decode_part` makes of a `reducible` picture, which is not turned upright."""
        assert isinstance(self._stored, bytes)
        size = self.size[::-1] if self.orientation in _SIDEWAYS else self.size
        return jpeg.decode_part(self._stored, size, scale, region)

    def decoded(self, upper_will_do: bool = True) -> Image.Image | Values:
        """A file or a Pillow image, before it is scaled and turned."""
        opened, self._opened = self._opened or self._open(), None  # or this would keep the pixels alive
        if isinstance(opened, Values):
            return opened
        data = self._stored if isinstance(self._stored, bytes) else None
        if values := deep.stored_values(opened, data, upper_will_do):
            return values
        opened.load()
        return _byte_values(opened) if self._stretched else _over_white(opened)

    def _levels(self, values: Values) -> np.ndarray:
        try:
            return to_levels(values, self._scale)
        except Refused as error:
            raise ValueError(_explained(error, self.name())) from None

    def pixels(self, region: jpeg.Region | None = None) -> np.ndarray:
        """(H, W, C) uint8, possibly read-only. The rows below `region` may be left out."""
        data = self._stored
        if isinstance(data, np.ndarray):
            return data
        if self._jpeg and isinstance(data, bytes):
            pixels = jpeg.decode_part(data, self.size, 1, region) if region else None
            if pixels is not None or (pixels := jpeg.decode(data)) is not None:
                return pixels
        try:
            image = self.decoded(self._scale is None or self._scale.pixel_range in (None, WORD))
        except Exception as error:
            raise decoding_error(error, self.name()) from error
        if isinstance(image, Values):
            levels = self._levels(image)
            image = Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)
        if self.orientation in _TURNS:
            image = image.transpose(_TURNS[self.orientation])
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def deep_values(stored: Stored) -> Values | None:
    """A sample's stored numbers, unless they are 8-bit levels."""
    found: Image.Image | Values | None
    if isinstance(stored, np.ndarray):
        found = Values.of(stored)
    else:
        picture = Picture(stored, str)
        found = None if picture.plain_jpeg else picture.decoded()
    return found if isinstance(found, Values) and found.colors.dtype != _LEVEL else None


def decode(data: bytes, name: str) -> np.ndarray:
    """(H, W, 3) uint8, possibly read-only. An error is a ValueError that includes `name`."""
    return Picture(data, lambda: name).pixels()
