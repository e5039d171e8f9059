"""Writing any source as .beton files, without FFCV, whose own writer hangs when a sample fails."""

import io
import json
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from fastaug.common import checks
from fastaug.common.files import replacing
from fastaug.common.progress import tracked
from fastaug.pipelines.arguments import default_threads
from fastaug.pipelines.decode.picture import Picture
from fastaug.pipelines.engines.workers import run_ahead
from fastaug.pipelines.sources import beton
from fastaug.pipelines.sources.base import Source
from fastaug.pipelines.sources.discovery import every_split, open_source
from fastaug.pipelines.sources.splits import TRAIN, split_named
from fastaug.pipelines.sources.verify import problem

ENCODINGS = ("auto", "raw", "jpeg")
_FIELDS = {b"image": beton.IMAGE, b"label": beton.INTEGER}
_PAGE = 8 << 20  # FFCV's default
_MAX_SIDE = 65_500  # JPEG's limit, just under that of the format's own 16 bits
_SMALL = 64 * 64  # pixels; up to here, raw takes little room and saves most of the reading time
_PER_TASK = 4  # few, because a raw photograph may take 100 MB while it waits to be written


@dataclass
class Packed:
    """One file that `pack` wrote."""

    path: Path
    samples: int = 0
    skipped: list[str] = field(default_factory=list)  # a line for each unreadable sample


@dataclass(frozen=True)
class _Sample:
    mode: int
    height: int
    width: int
    payload: bytes


@dataclass(frozen=True)
class _Encoder:
    encoding: str
    max_side: int | None
    quality: int
    skip_unreadable: bool

    def _shrunk(self, pixels: np.ndarray) -> np.ndarray:
        height, width, _ = pixels.shape
        if self.max_side is None or max(height, width) <= self.max_side:
            return pixels
        scale = self.max_side / max(height, width)
        size = max(round(width * scale), 1), max(round(height * scale), 1)
        return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR))

    def _as_jpeg(self, pixels: np.ndarray) -> bytes:
        file = io.BytesIO()
        Image.fromarray(pixels).save(file, "JPEG", quality=self.quality)
        return file.getvalue()

    def _encode(self, source: Source, index: int) -> _Sample:
        stored = source.read(index)
        picture = Picture(stored, partial(source.describe, index), source)
        whole = picture.pixels()  # also where the file is kept, so that damage shows now
        pixels = self._shrunk(whole if whole.shape[2] == 3 else whole.repeat(3, axis=2))
        height, width, _ = pixels.shape
        if max(height, width) > _MAX_SIDE:
            name = source.describe(index)
            raise ValueError(f"{name} is {height}x{width}, but a packed side is at most {_MAX_SIDE:,} pixels")
        # FFCV knows neither CMYK nor EXIF, so only a plain JPEG can go in as it is.
        kept = picture.plain_jpeg if pixels is whole else None
        shrunk_jpeg = pixels is not whole and isinstance(stored, bytes) and stored.startswith(b"\xff\xd8")
        suits_jpeg = (kept or shrunk_jpeg) and height * width > _SMALL
        if self.encoding == "raw" or (self.encoding == "auto" and not suits_jpeg):
            return _Sample(beton.RAW, height, width, pixels.tobytes())
        return _Sample(beton.JPEG, height, width, kept or self._as_jpeg(pixels))

    def encode(self, source: Source, indices: range) -> list[_Sample | str]:
        """Each sample, or why it is left out."""
        results: list[_Sample | str] = []
        for index in indices:
            try:
                results.append(self._encode(source, index))
            except Exception as error:  # a Dataset may raise anything
                if not self.skip_unreadable:
                    raise
                results.append(problem(source, index, error))
        return results


def _encoded(source: Source, encoder: _Encoder) -> Iterator[tuple[int, _Sample | str]]:
    everything, threads = range(len(source)), default_threads()
    starts = everything[::_PER_TASK]

    def groups() -> Iterator[tuple[range, list[Callable[[], list[_Sample | str]]]]]:
        for start in starts:
            indices = everything[start : start + _PER_TASK]
            yield indices, [partial(encoder.encode, source, indices)]

    with closing(run_ahead(groups(), threads, 2 * threads if source.repeatable else 0)) as done:
        for indices, (samples,) in tracked(done, f"Packing {source.name}", len(starts)):
            yield from zip(indices, samples, strict=True)


def _write(file: BinaryIO, source: Source, encoder: _Encoder, packed: Packed) -> None:
    descriptors = np.array([(kind, name, 0) for name, kind in _FIELDS.items()], beton.DESCRIPTOR)
    rows = np.zeros(len(source), beton.row_type(list(_FIELDS.values())))
    table, kept = np.zeros(len(source), beton.ALLOCATION), np.zeros(len(source), np.int64)
    images, page, count = rows["f0"], _PAGE, 0
    end = file.seek(beton.HEADER.itemsize + descriptors.nbytes + rows.nbytes)
    for index, sample in _encoded(source, encoder):
        if isinstance(sample, str):
            packed.skipped.append(sample)
            continue
        # No sample may cross a page's end. Pages can grow, since what fits one fits one twice its size.
        length = len(sample.payload)
        page = max(page, 1 << (length - 1).bit_length())
        if end % page + length > page:
            end = file.seek(end + -end % page)
        images[count] = sample.mode, sample.width, sample.height, end
        table[count], kept[count] = (count, end, length), index
        end += file.write(sample.payload)
        count += 1
    if not count:
        raise ValueError(f"no image of {source.name} could be packed; the first: {packed.skipped[0]}")
    rows["f1"][:count] = beton.NO_LABEL if source.label_kind == "none" else source.labels_of(kept[:count])
    names = source.names if source.names and len(source.names) > rows["f1"].max() else None
    facts = json.dumps({"classes": names, "channels": source.channels}).encode()
    note = np.array([(beton.NOTE_MARK, beton.NOTE_VERSION, end, len(facts))], beton.NOTE)
    descriptors["arguments"][-1, : note.nbytes] = note.view(np.uint8)
    header = np.array([(beton.VERSION, len(_FIELDS), page, count, end + len(facts))], beton.HEADER)
    file.write(facts + table[:count].tobytes())
    file.seek(0)
    file.writelines(part.tobytes() for part in (header, descriptors, rows[:count]))
    packed.samples = count


def _destinations(source: Any, out: Path, split: str | None) -> dict[Path, Source]:
    if out.suffix.lower() in beton.SUFFIXES:
        return {out: open_source(source, split)}
    if out.exists() and not out.is_dir():
        raise NotADirectoryError(f"{out} is neither a folder nor the name of a .beton file")
    splits = every_split(source) if split is None else [(split_named(split), open_source(source, split))]
    return {out / f"{name or TRAIN}.beton": opened for name, opened in splits}


def _check_free(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder")
    if os.path.lexists(path) and not overwrite:
        raise FileExistsError(f"{path} already exists; choose another name, or pass --overwrite")


def pack(
    source: Any,
    out: str | os.PathLike[str],
    *,
    split: str | None = None,
    encoding: str = "auto",
    max_side: int | None = None,
    quality: int = 90,
    pixel_range: tuple[float, float] | None = None,
    skip_unreadable: bool = False,
    overwrite: bool = False,
) -> list[Packed]:
    """Write one split of any `Loader` source to the .beton file `out`, or each into the folder `out`.

    `encoding` is "raw", "jpeg", or "auto", which loses nothing: it keeps JPEG files over 64x64 as they are
    and stores the rest raw. `max_side` shrinks larger images. `pixel_range` gives the stored values of
    black and white, as for `Loader`. No file appears until all are complete.
    """
    encoder = _Encoder(
        checks.choice("encoding", encoding, ENCODINGS),
        None if max_side is None else checks.integer("max_side", max_side),
        checks.integer("quality", quality, 1, 100),
        skip_unreadable,
    )
    sources = _destinations(source, Path(out).expanduser(), split)
    for path, opened in sources.items():
        _check_free(path, overwrite)
        if opened.label_kind != "none":
            opened.require_classes("packing")
        opened.set_pixel_range(pixel_range)
    results = [Packed(path) for path in sources]
    with ExitStack() as drafts:
        for packed in results:
            packed.path.parent.mkdir(parents=True, exist_ok=True)
            with open(drafts.enter_context(replacing(packed.path)), "wb") as file:
                _write(file, sources[packed.path], encoder, packed)
        for path in sources:  # again, because packing may have taken hours
            _check_free(path, overwrite)
    return results
