"""Which files a URL names, and their splits."""

import pytest

from fastaug.pipelines import open_source, splits
from tests.pipelines.sources.remote.data import assert_holds, cached, parquet, shard


def test_every_way_to_name_shards_fetches_each_once(web):
    for n in range(3):
        shard(web.root / "my é" / f"part-{n:03}.tar", [2 * n, 2 * n + 1])
    for clutter in ("README.md", "._part-000.tar"):
        (web.root / "my é" / clutter).write_text("hello")
    folder = f"{web.url}/my é"
    urls = [f"{folder}/part-{n:03}.tar" for n in range(3)]
    patterns = [f"{folder}/part-{{000..002}}.tar", f"{folder}/*.tar", f"{web.url}/**/p*", f"{web.url}/m*"]
    for source in (urls, "::".join(urls), *patterns, folder, f"{web.url}/my%20%C3%A9/", web.url):
        assert_holds(source, range(6))
    assert_holds(urls[1], [2, 3])
    assert len(web.sent) == 3
    assert open_source(folder).describe(2) == f"2.png in {urls[1]}"


@pytest.mark.parametrize("write", [shard, parquet])
@pytest.mark.parametrize("pattern", ["set-{}-{}", "{}/{}", "data/{}-0000{}-of-00002"])
def test_splits_are_those_of_the_same_files_on_disk(web, cache, extra, write, pattern):
    suffix = ".tar" if write is shard else extra("pyarrow") and ".parquet"
    for split, number, indices in (("train", 0, [0, 1]), ("train", 1, [2, 3]), ("validation", 0, [4])):
        write(web.root / (pattern.format(split, number) + suffix), indices)
    assert splits(web.url) == splits(web.root) == ("train", "test")
    for source in (web.url, web.root, f"{web.url}/{pattern.format('*', '*')}{suffix}"):
        assert_holds(source, range(4))
        assert_holds(source, [4], split="val")
    assert len(cached(cache)) == 3


def test_only_the_split_that_is_opened_is_fetched(web, cache):
    for split in ("train", "val", "test"):
        shard(web.root / f"{split}.tar", range(3))
    assert splits(web.url) and not cached(cache)
    open_source(web.url, "val", classes=["0", "1", "2"])
    assert cached(cache) == ["val.tar"]


def test_a_held_out_folder_is_numbered_as_the_training_folder(web):
    shard(web.root / "train/0.tar", range(3), "n{}")
    shard(web.root / "val/0.tar", [4], "n{}")
    assert_holds(f"{web.url}/val", [4])
    assert_holds(web.url, [4], split="val")


def test_parquet_columns_can_be_chosen_and_can_name_splits(web, extra):
    extra("pyarrow")
    parquet(web.root / "all.parquet", range(3), split=["train", "test", "train"], breed=[7, 8, 9])
    assert_holds(f"{web.url}/all.parquet?token=abcd", [0, 2])
    assert open_source(f"{web.url}/all.parquet?token=efgh#label=breed").labels.tolist() == [7, 9]
    assert len(web.sent) == 1


@pytest.mark.parametrize(
    ("names", "url", "message"),
    [
        (["0.tar"], "{0..1}.tar", r"/1\.tar does not exist"),
        (["0.tar"], "nothing/", "nothing/ does not exist"),
        (["0.tar"], "*.parquet", "found no .tar shards or Parquet"),
        (["0.zip"], "0.zip", "download other data first"),
        (["a/0.tar", "b/0.tar"], "", "several data sets.*a, b"),
        (["train.tar", "val.tar", "more.tar"], "", "more.tar could belong to train or val"),
        (["val/0.tar", "dev/0.tar"], "", "two folders for one split"),
        (["0.tar", "0.parquet"], "", "both shards and Parquet"),
        (["0.tar"], "0.tar#label=x", "columns can be named only"),
    ],
)
def test_what_cannot_be_read_is_refused_before_any_download(web, cache, names, url, message):
    for name in names:
        shard(web.root / name, [0])
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        open_source(f"{web.url}/{url}")
    assert not cached(cache)


def test_a_folder_that_fails_to_list_is_not_left_out(web):
    for split in ("train", "val"):
        shard(web.root / split / "0.tar", [0])
    web.refuse = lambda request: "val" in request.path and 500
    with pytest.raises(ConnectionError, match=r"val/.*500"):
        open_source(web.url)


def test_another_file_system(tmp_path):
    shard(tmp_path / "data/train-0.tar", range(4))
    assert_holds(f"file://{tmp_path}/data/train-?.tar", range(4))
