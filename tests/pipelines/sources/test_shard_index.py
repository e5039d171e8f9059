"""The index that is kept of each shard."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fastaug.pipelines import open_source
from fastaug.pipelines.sources.shards import stored
from tests.pipelines.samples import write_tar


def shard(path, labels):
    pairs = [
        {f"é{n}.png": f"{label}{n}".encode(), f"é{n}.cls": label.encode()} for n, label in enumerate(labels)
    ]
    return write_tar(path, {name: data for pair in pairs for name, data in pair.items()})


def contents(path):
    source = open_source(path)
    return [(source.classes[label], source.read(n)) for n, label in enumerate(source.labels)]


@pytest.fixture
def walked(tmp_path, monkeypatch):
    """The shards that have been walked."""
    monkeypatch.setenv("FASTAUG_CACHE", str(tmp_path / ".cache"))
    paths, read_index = [], stored.read_index
    monkeypatch.setattr(stored, "read_index", lambda path: paths.append(path) or read_index(path))
    return paths


def test_a_second_start_walks_nothing_and_finds_the_same(tmp_path, walked):
    for name, labels in (("0.tar", "cb"), ("1.tar", ""), ("2.tar", "abc")):
        shard(tmp_path / name, labels)
    expected = [("c", b"c0"), ("b", b"b1"), ("a", b"a0"), ("b", b"b1"), ("c", b"c2")]
    assert contents(tmp_path) == contents(tmp_path) == expected
    assert len(walked) == 3
    names = [f"é{n}.png in {tmp_path}/{file}.tar" for file, n in ((0, 0), (0, 1), (2, 0), (2, 1), (2, 2))]
    assert list(map(open_source(tmp_path).describe, range(5))) == names


def test_a_shard_rewritten_with_its_size_and_time_is_walked_again(tmp_path, walked):
    before = (path := shard(tmp_path / "0.tar", "ab")).stat()
    contents(path)
    os.utime(shard(path, "ba"), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert contents(path) == [("b", b"b0"), ("a", b"a1")]


def test_any_damage_to_an_index_is_repaired(tmp_path, walked):
    expected = contents(path := shard(tmp_path / "0.tar", "abc"))
    (file,) = tmp_path.glob(".cache/shard-index/*.index")
    whole = file.read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(0, len(whole), 37)]
    for damaged in (b"", whole[:-1], *flipped):
        file.write_bytes(damaged)
        assert contents(path) == expected
        assert file.read_bytes() == whole


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path, walked, caplog):
    (tmp_path / ".cache").write_text("a file, which stops even root")
    path = shard(tmp_path / "0.tar", "ab")
    assert contents(path) == contents(path) == [("a", b"a0"), ("b", b"b1")]
    assert len(walked) == caplog.text.count("FASTAUG_CACHE") == 1


def test_those_that_start_together_walk_each_shard_once(tmp_path, walked):
    paths = [str(shard(tmp_path / f"{n}.tar", "ab" * 20)) for n in range(8)]
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(contents, [tmp_path] * 4)
    assert sorted(walked) == paths
    assert len(first) == 320 and others == [first] * 3


def test_an_index_unused_for_long_is_removed(tmp_path, walked):
    for name in "ab":
        contents(shard(tmp_path / f"{name}.tar", "ab"))
    for file in tmp_path.glob(".cache/shard-index/*"):
        os.utime(file, (time.time() - 40 * 86400,) * 2)
    contents(tmp_path / "a.tar")
    contents(shard(tmp_path / "c.tar", "ab"))
    contents(tmp_path / "a.tar")
    assert len(list(tmp_path.glob(".cache/shard-index/*.index"))) == 2
    assert len(walked) == 3
