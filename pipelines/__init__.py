"""Data sets on disk, sample order and sharding, and the pipelines behind `Loader`."""

from fastaug.pipelines.catalog import open_source, splits
from fastaug.pipelines.checking import unreadable
from fastaug.pipelines.loader import Loader

__all__ = ["Loader", "open_source", "splits", "unreadable"]
