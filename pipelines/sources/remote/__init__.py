"""Shards and Parquet files at a URL. Importing this does not load fsspec."""

from collections.abc import Sequence

from fastaug.pipelines.sources.remote.urls import is_url, without_secrets
from fastaug.pipelines.sources.splits import Split

__all__ = ["found", "is_url", "without_secrets"]


def found(source: str | Sequence[str]) -> dict[str, Split]:
    """The splits at a URL, or at several."""
    from fastaug.pipelines.sources.remote.opening import splits_at

    return splits_at(source)
