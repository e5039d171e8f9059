"""Turning torchvision's and timm's transforms into fastaug's."""

from fastaug.augment.convert.api import Conversion, convert, from_pil_on, split

__all__ = ["Conversion", "convert", "from_pil_on", "split"]
