"""Downloads from a server that misbehaves, and the cache that holds them."""

import base64
import logging
import pickle
import shutil
import subprocess
import sys
import time
import traceback
from collections import namedtuple

import numpy as np
import pytest

from fastaug.pipelines import open_source
from tests.pipelines.sources.remote.data import assert_holds, cached, shard

MB = 10**6


@pytest.mark.parametrize("has_ranges", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_dropped_and_short_replies_are_resumed(web, cache, has_ranges, seed):
    path = shard(web.root / "0.tar", range(4), padding=4 * MB)
    web.has_ranges, web.faults = has_ranges, list(np.random.default_rng(seed).choice(["drop", "short"], 4))
    assert_holds(f"{web.url}/0.tar", range(4))
    assert next(cache.glob("remote/files/*/0.tar")).read_bytes() == path.read_bytes()
    assert len(web.sent) >= 5
    assert (web.sent[-1][1] > 2 * MB) == has_ranges


def test_a_server_that_cuts_every_long_reply(web):
    shard(web.root / "0.tar", range(8))
    web.most_bytes = 3000
    assert_holds(f"{web.url}/0.tar", range(8))


def test_a_busy_server_is_asked_again(web):
    shard(web.root / "0.tar", range(4))
    statuses = iter([503, 503, 429, 429, None, 500, 502])
    web.refuse = lambda request: next(statuses, None)
    assert_holds(f"{web.url}/0.tar", range(4))


def test_the_next_start_resumes_a_failed_download(web, cache):
    size = shard(web.root / "0.tar", range(4)).stat().st_size
    web.faults, web.refuse = ["short"], lambda request: "Range" in request.headers and 503
    with pytest.raises(ConnectionError, match=r"0\.tar \(HTTP status 503\)"):
        open_source(f"{web.url}/0.tar")
    assert not cached(cache)
    web.refuse = lambda request: None
    assert_holds(f"{web.url}/0.tar", range(4))
    assert web.sent == [("0.tar", 0), ("0.tar", size // 2)]


def test_a_changed_file_is_fetched_again_while_the_old_one_stays_in_use(web):
    size = shard(web.root / "0.tar", [0, 1]).stat().st_size
    old = open_source(f"{web.url}/0.tar")
    before = old.read(0)
    assert shard(web.root / "0.tar", [2, 3]).stat().st_size == size
    assert_holds(f"{web.url}/0.tar", [2, 3])
    assert old.read(0) == before


@pytest.mark.parametrize("padding", [0, 50_000, 200_000])
def test_two_versions_are_never_joined(web, cache, padding):
    shard(web.root / "0.tar", [0, 1], padding=50_000)
    web.faults = ["short", lambda: shard(web.root / "0.tar", [2, 3], padding=padding)]
    with pytest.raises(OSError, match="changed on the server"):
        open_source(f"{web.url}/0.tar")
    assert not cached(cache)
    assert_holds(f"{web.url}/0.tar", [2, 3])


def test_a_cut_copy_is_fetched_again(web, cache):
    shard(web.root / "0.tar", range(4))
    open_source(web.url)
    next(cache.glob("remote/files/*/0.tar")).write_bytes(b"cut")
    assert_holds(web.url, range(4))


def test_without_the_server_the_cache_serves_what_it_holds(web, caplog):
    for split in ("train", "val"):
        shard(web.root / f"{split}.tar", range(4))
    open_source(web.url)
    web.stop()
    assert_holds(web.url, range(4))
    assert caplog.text.count("out of reach") == 1
    with pytest.raises(ConnectionError, match=r"val\.tar is not in the cache"):
        open_source(web.url, "val")
    with pytest.raises(ConnectionError, match=r"cannot read .*other\.tar"):
        open_source(f"{web.url}/other.tar")


def test_data_over_the_limit_is_refused_before_any_download(web, monkeypatch):
    for split in ("train", "val"):
        shard(web.root / f"{split}.tar", [0], padding=MB)
    monkeypatch.setenv("FASTAUG_REMOTE_GB", "0.0015")
    with pytest.raises(OSError, match=r"needs 2\.0\d MB .* limited to 1\.5 MB\. Set FASTAUG_REMOTE_GB=1,"):
        open_source(web.url)
    monkeypatch.setenv("FASTAUG_REMOTE_GB", "lots")
    with pytest.raises(ValueError, match="number of gigabytes"):
        open_source(web.url)
    assert not web.sent


def test_the_disk_is_never_filled(web, monkeypatch):
    shard(web.root / "0.tar", [0], padding=MB)
    usage = namedtuple("usage", "total free")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage(4 * MB, 1.8 * MB))
    with pytest.raises(OSError, match=r"limited to 0\.9 MB"):
        open_source(web.url)
    monkeypatch.setenv("FASTAUG_REMOTE_GB", "100")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage(4 * MB, 1.1 * MB))
    with pytest.raises(OSError, match=r"room for 0\.9 MB\. Point FASTAUG_CACHE"):
        open_source(web.url)
    assert not web.sent


def test_the_file_unused_for_longest_is_evicted_and_none_in_use(web, cache, monkeypatch):
    monkeypatch.setenv("FASTAUG_REMOTE_GB", "0.0025")
    for name in "abc":
        shard(web.root / f"{name}.tar", [0], padding=MB)
    for name in "abac":
        open_source(f"{web.url}/{name}.tar")
        time.sleep(0.02)
    assert cached(cache) == ["a.tar", "c.tar"]
    first = pickle.loads(pickle.dumps(open_source(f"{web.url}/a.tar")))  # as a spawned worker has it
    open_source(f"{web.url}/c.tar")
    second = open_source(f"{web.url}/b.tar")
    assert cached(cache) == ["a.tar", "b.tar"]
    with pytest.raises(OSError, match="that other jobs are using"):
        open_source(f"{web.url}/c.tar")
    assert first.read(0) == second.read(0)


_RANK = """
import sys
from fastaug.pipelines import open_source
print(flush=True), input()
source = open_source(sys.argv[1])
print(len(source), flush=True), input()
"""


def test_processes_share_each_download_and_a_killed_one_frees_its_files(web, cache, monkeypatch):
    monkeypatch.setenv("FASTAUG_REMOTE_GB", "0.0015")
    for n in range(8):
        shard(web.root / "many" / f"{n}.tar", [n], padding=MB // 8)
    shard(web.root / "other.tar", [0], padding=MB)
    web.faults = [lambda: time.sleep(0.4)] * 8
    command, pipes = [sys.executable, "-c", _RANK, f"{web.url}/many"], subprocess.PIPE
    ranks = [subprocess.Popen(command, stdin=pipes, stdout=pipes, bufsize=0) for _ in range(2)]
    try:
        assert [rank.stdout.readline() for rank in ranks] == [b"\n"] * 2
        for rank in ranks:
            rank.stdin.write(b"\n")
        assert [rank.stdout.readline() for rank in ranks] == [b"8\n"] * 2
        assert sorted(web.sent) == [(f"{n}.tar", 0) for n in range(8)]
        with pytest.raises(OSError, match="that other jobs are using"):
            open_source(f"{web.url}/other.tar")
    finally:
        for rank in ranks:
            rank.kill()
            rank.communicate()
    assert_holds(f"{web.url}/other.tar", [0])


def test_secrets_reach_the_server_and_nothing_else(web, cache, caplog):
    caplog.set_level(logging.DEBUG)
    shard(web.root / "data/0.tar", range(4))
    login, signature = "Basic " + base64.b64encode(b"me:hush1").decode(), "X-Amz-Signature=hush%2F"
    web.refuse = lambda request: (
        (request.headers["Authorization"] != login or f"?{signature}" not in request.path) and 403
    )
    root = web.url.replace("://", "://me:hush1@")
    for number, path in enumerate(("data/0.tar", "data", "data/*.tar")):
        assert_holds(f"{root}/{path}?{signature}{number}", range(4))
    assert len(web.sent) == 1  # however it is signed
    source = open_source(f"{root}/data?{signature}")
    shown = [source.name, source.describe(0), repr(pickle.dumps(source))]
    bad = [f"{root}/data/0.tar?hush", f"{root}/1.tar?{signature}", f"{root}/data/*.pq?{signature}"]
    for url in (*bad, "nosuchsystem://me:hush@host/0.tar", "http://me:hush@127.0.0.1:port/0.tar?hush", None):
        if url is None:
            web.stop()
        with pytest.raises(OSError) as caught:
            open_source(url or f"{root}/2.tar?{signature}")
        shown += [line for line in traceback.format_exception(caught.value) if not line.startswith("  File")]
    stored = [f"{path} {path.is_file() and path.read_bytes()}" for path in cache.rglob("*")]
    assert not [text for text in (*shown, *stored, *caplog.text.splitlines()) if "hush" in text]


def test_a_query_that_names_the_file_is_no_signature(web):
    shard(web.root / "0.tar", [0])
    for number in (1, 2, 1):
        open_source(f"{web.url}/0.tar?id={number}")
    assert len(web.sent) == 2
