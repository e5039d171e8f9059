"""Turning torchvision's and timm's transforms into fastaug's."""

from fastaug.augment.convert.api import Conversion, convert, split

__all__ = ["Conversion", "convert", "split"]
