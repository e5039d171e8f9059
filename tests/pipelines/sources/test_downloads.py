"""Data sets by name, from a server on this machine's loopback."""

import hashlib
import re
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from torchvision.datasets import CIFAR10, CIFAR100

import fastaug as fa
from fastaug.pipelines import open_source, splits
from fastaug.pipelines.sources.downloads import DOWNLOADS
from tests.pipelines.samples import encoded, everything, noise, write, write_tar
from tests.pipelines.sources.cifar_files import LABELS, files

REQUESTS_PER_DOWNLOAD = 2  # torchvision first looks for a redirect


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Serves a small stand-in for each data set, and points every name at it."""
    public, fetched = tmp_path / "public", []
    public.mkdir()
    for name, kind in (("cifar10", CIFAR10), ("cifar100", CIFAR100)):
        write_tar(public / kind.filename, files(DOWNLOADS[name].folder), "w:gz")
    tiny = dict.fromkeys(
        ["train/n1/images/0.JPEG", "train/n2/images/0.JPEG", "val/images/0.JPEG"], encoded(noise())
    )
    write(tmp_path / "tiny-imagenet-200", tiny | {"val/val_annotations.txt": b"0.JPEG\tn2\t0\t0\t1\t1\n"})
    shutil.make_archive(public / "tiny-imagenet-200", "zip", tmp_path, "tiny-imagenet-200")

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            fetched.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=public)) as server:
        for name, download in DOWNLOADS.items():
            archive = public / download.url.rpartition("/")[2]
            url = f"http://127.0.0.1:{server.server_port}/{archive.name}"
            md5 = hashlib.md5(archive.read_bytes()).hexdigest()
            monkeypatch.setitem(DOWNLOADS, name, replace(download, url=url, md5=md5))
        monkeypatch.setenv("FASTAUG_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.chdir(public)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield SimpleNamespace(archive=public / CIFAR10.filename, cache=tmp_path / "cache", fetched=fetched)
        server.shutdown()


def visible(folder):
    return sorted(path.name for path in folder.iterdir() if path.suffix != ".lock")


def test_the_addresses_and_checksums_are_torchvisions():
    for name, kind in (("cifar10", CIFAR10), ("cifar100", CIFAR100)):
        download = DOWNLOADS[name]
        assert (download.url, download.md5, download.folder) == (kind.url, kind.tgz_md5, kind.base_folder)


@pytest.mark.parametrize(
    ("name", "held_out"), [("cifar10", LABELS[20:]), ("cifar100", LABELS[20:]), ("tiny-imagenet", [1])]
)
def test_a_name_is_downloaded_once_with_a_progress_bar(site, capsys, name, held_out):
    assert splits(name) == ("train", "test") and not site.fetched
    for _ in range(2):
        assert everything(fa.Loader(name, 8, split="test", device="cpu"))[1] == held_out
    assert len(site.fetched) == REQUESTS_PER_DOWNLOAD
    assert "100" in capsys.readouterr().err


def test_ranks_that_ask_at_once_share_one_download(site):
    with ThreadPoolExecutor(4) as pool:
        assert [len(source) for source in pool.map(open_source, ["cifar10"] * 4)] == [20] * 4
    assert len(site.fetched) == REQUESTS_PER_DOWNLOAD


def test_a_wrong_checksum_leaves_nothing_behind_and_a_retry_works(site):
    whole = site.archive.read_bytes()
    site.archive.write_bytes(whole[:-9])
    with pytest.raises(OSError, match=r"cannot download cifar10 \(its checksum is wrong\)"):
        open_source("cifar10")
    assert visible(site.cache) == []
    site.archive.write_bytes(whole)
    assert len(open_source("cifar10")) == 20


def test_offline_the_error_says_what_to_put_where(site, monkeypatch):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unanswered.getsockname()[1]}/{site.archive.name}"
        monkeypatch.setitem(DOWNLOADS, "cifar10", replace(DOWNLOADS["cifar10"], url=url))
        with pytest.raises(OSError, match=f"fetch {re.escape(url)} yourself and put it at") as error:
            open_source("cifar10")
        place = str(error.value).rpartition("put it at ")[2]

        with open(place, "wb") as file:
            file.write(site.archive.read_bytes()[:1000])
        with pytest.raises(ValueError, match=f"{re.escape(place)} is truncated or damaged"):
            open_source("cifar10")
        shutil.copy(site.archive, place)
        assert len(open_source("cifar10")) == 20
