"""Recognising URLs, and hiding their secrets."""

from pathlib import Path

import pytest

from fastaug.pipelines.sources.remote import is_url, without_secrets


def test_urls_and_paths():
    assert all(map(is_url, ["http://host/a.tar", "HTTPS://host", "s3://bucket", "simplecache::gs://b/a.tar"]))
    assert not any(map(is_url, ["a.tar", "a.tar::b.tar", "C://data", "/data/http://x", "", None, Path("a")]))


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:secret@host:8000/a.tar?X-Amz-Signature=secret#secret", "https://host:8000/a.tar"),
        ("https://secret@host/a-{0..3}.tar?secret", "https://host/a-{0..3}.tar"),
        ("ftp://me:se@cret@host/a.tar", "ftp://host/a.tar"),
        ("s3://KEY:se/cret@bucket/a.tar?token=secret", "s3://bucket/a.tar"),
        ("http://host/a.tar?sig=1::http://u:p@host/b.tar?sig=2", "http://host/a.tar::http://host/b.tar"),
        ("http://host/a.tar?by=me@example.org", "http://host/a.tar"),
        ("http://host/a.parquet?sig=secret#label=breed", "http://host/a.parquet#label=breed"),
        ("http://[::1]:80/a@b.tar", None),
        ("http://host:8000/a@b.tar", None),
        ("s3://bucket/split=train/part-??.tar", None),
        ("hf://datasets/someone/photos@main/data", None),
        ("abfs://container@account.example/a.tar", None),
        ("data/what?a=b.tar", None),
    ],
)
def test_without_secrets(url, shown):
    assert without_secrets(url) == (shown or url)
