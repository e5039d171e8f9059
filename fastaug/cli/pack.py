"""`fastaug pack`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fastaug.pipelines.pack import pack


@dataclass(frozen=True)
class Pack:
    """Write a data set as .beton files, which every pipeline and FFCV's own loader can read."""

    data: str
    """The data set: a path, or cifar10, cifar100 or tiny-imagenet."""
    out: Path
    """A folder, for one file per split, or a name that ends in .beton or .ffcv, for a single split."""
    split: str | None = None
    """Pack only this split: train, val or test. A single file gets the training split by default."""
    encoding: Literal["auto", "raw", "jpeg"] = "auto"
    """auto loses nothing: it keeps JPEG files over 64x64 as they are, and stores the rest raw."""
    max_side: int | None = None
    """Shrink images whose longer side is over this many pixels."""
    quality: int = 90
    """Of the JPEG files that have to be encoded, from 1 to 100."""
    pixel_range: tuple[float, float] | None = None
    """The stored values of black and white, such as 0 4095, for images of more than 8 bits."""
    skip_unreadable: bool = False
    """Leave out damaged images and list them, instead of stopping at the first."""
    overwrite: bool = False
    """Replace files that already exist."""

    def run(self) -> None:
        options = dict(vars(self))
        for packed in pack(options.pop("data"), **options):
            for line in packed.skipped:
                print(f"Skipped: {line}")
            size = packed.path.stat().st_size / 1e6
            skipped = f", {len(packed.skipped):,} skipped" if packed.skipped else ""
            print(f"Wrote {packed.path}: {packed.samples:,} images, {size:,.1f} MB{skipped}")
