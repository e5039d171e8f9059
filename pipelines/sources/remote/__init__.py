"""Shards and Parquet files at a URL. Importing this loads no library."""

from fastaug.pipelines.sources.remote.urls import is_url, without_secrets

__all__ = ["is_url", "without_secrets"]
