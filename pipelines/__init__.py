"""Data sets on disk, sample order and sharding, and the pipelines behind `Loader`."""

from fastaug.pipelines.loader import Loader
from fastaug.pipelines.sources.discovery import open_source, splits
from fastaug.pipelines.sources.overview import summary
from fastaug.pipelines.sources.verify import unreadable

__all__ = ["Loader", "open_source", "splits", "summary", "unreadable"]
