"""Data sets on disk, sample order and sharding, and the pipelines behind `Loader`."""
