"""Data sets that are known by name."""

import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Download:
    url: str
    md5: str
    folder: str  # that the archive unpacks to


DOWNLOADS = {
    "cifar10": Download(
        "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz",
        "c58f30108f718f92721af3b95e74349a",
        "cifar-10-batches-py",
    ),
    "cifar100": Download(
        "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz",
        "eb9058c3a382ffc7106e4002c42a8d85",
        "cifar-100-python",
    ),
    "tiny-imagenet": Download(
        "http://cs231n.stanford.edu/tiny-imagenet-200.zip",
        "90528d7ca1a48142e341f4ef8d21d0de",
        "tiny-imagenet-200",
    ),
}


def cache_folder() -> Path:
    return Path(os.environ.get("FASTAUG_CACHE") or "~/.cache/fastaug").expanduser()


def fetch(name: str) -> Path:
    """The data set's folder in the cache. It appears whole or not at all, however many ranks ask."""
    download, cache = DOWNLOADS[name], cache_folder()
    folder, archive = cache / download.folder, cache / download.url.rpartition("/")[2]
    if folder.is_dir():
        return folder
    from http.client import HTTPException

    from filelock import FileLock
    from torchvision.datasets import utils

    cache.mkdir(parents=True, exist_ok=True)
    with (
        FileLock(cache / f".{name}.lock"),
        tempfile.TemporaryDirectory(dir=cache, prefix=".partial-") as scratch,
    ):
        if folder.is_dir():
            return folder
        if not archive.exists():
            try:
                utils.download_url(download.url, scratch, archive.name, download.md5)
            except (OSError, HTTPException, RuntimeError) as error:
                cause = "its checksum is wrong" if isinstance(error, RuntimeError) else error
                raise OSError(
                    f"cannot download {name} ({cause}); fetch {download.url} yourself and put it at {archive}"
                ) from error
            shutil.move(Path(scratch, archive.name), archive)
        elif not utils.check_integrity(str(archive), download.md5):
            raise ValueError(
                f"{archive} is truncated or damaged: its checksum is wrong; delete it to download it again"
            )
        utils.extract_archive(str(archive), scratch)
        Path(scratch, download.folder).rename(folder)
    return folder
