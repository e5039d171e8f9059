"""WebDataset tar shards."""

import io
import os
import tarfile

import numpy as np
import pytest

import fastaug as fa
from fastaug.pipelines import open_source, splits, summary, unreadable
from fastaug.pipelines.pack import pack
from tests.pipelines.samples import encoded, everything, noise, write_tar

IMAGES = [noise(seed=seed) for seed in range(6)]
LABELS = [2, 0, 1, 1, 0, 2]


def members(indices, image="{}.png", label="{}.cls", text="{}"):
    found = {}
    for index in indices:
        found[label.format(index)] = text.format(LABELS[index]).encode()
        found[image.format(index)] = encoded(IMAGES[index])
    return found


def assert_holds(source, indices, **options):
    images, labels = everything(fa.Loader(source, 4, device="cpu", **options))
    assert np.array_equal(images, [IMAGES[index] for index in indices])
    assert labels == [LABELS[index] for index in indices]


def test_every_way_to_name_several_shards(tmp_path):
    paths = [write_tar(tmp_path / f"part-{n:03}.tar", members([2 * n, 2 * n + 1])) for n in range(3)]
    for source in (tmp_path, paths, tmp_path / "part-*.tar", f"{tmp_path}/part-{{000..002}}.tar"):
        assert_holds(source, range(6))
    assert_holds(paths[1], [2, 3])
    with pytest.raises(FileNotFoundError, match=r"part-003\.tar does not exist"):
        fa.Loader(f"{tmp_path}/part-{{000..003}}.tar")


@pytest.mark.parametrize("pattern", ["imagenet-{}-0000.tar", "{}/0000.tar"])
def test_splits_by_file_or_folder_name(tmp_path, pattern):
    for split, indices in (("train", range(4)), ("validation", [4])):
        (path := tmp_path / pattern.format(split)).parent.mkdir(exist_ok=True)
        write_tar(path, members(indices))
    assert splits(tmp_path) == ("train", "test")
    assert_holds(tmp_path, range(4))
    assert_holds(tmp_path, [4], split="val")
    assert open_source(tmp_path, "val").classes == ["0", "1", "2"]


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize(
    "spelling",
    [
        {"image": "./{}.JPEG", "label": "./{}.cls", "text": "\ufeff{}\r\n"},
        {"image": "v1.2/{}.input.png", "label": "v1.2/{}.json", "text": '{{"id": "x", "label": {}}}'},
        {"image": "é" * 45 + "/" + "a" * 40 + "{}.png", "label": "é" * 45 + "/" + "a" * 40 + "{}.cls"},
    ],
    ids=["windows", "json", "long"],
)
def test_shards_as_people_write_them(tmp_path, format, spelling):
    clutter = {"._0.png": b"\0", "__MACOSX/0.png": b"\0", "README.txt": b"", "0.txt": b"a caption"}
    found = clutter | dict(sorted(members(range(6), **spelling).items(), key=lambda item: item[0][::-1]))
    assert_holds(write_tar(tmp_path / "shard.tar", found, format=format), range(6))


def test_class_names_share_the_training_map(tmp_path):
    write_tar(tmp_path / "train.tar", members(range(6), text="n0{}"))
    write_tar(tmp_path / "val.tar", members([0], text="n0{}"))
    val = open_source(tmp_path, "val")
    assert (val.classes, val.labels.tolist()) == (["n00", "n01", "n02"], [2])


def test_a_rewritten_shard_is_indexed_again(tmp_path):
    assert_holds(write_tar(tmp_path / "shard.tar", members([0])), [0])
    assert_holds(write_tar(tmp_path / "shard.tar", members(range(6))), range(6))


def test_a_shard_cut_anywhere_is_named(tmp_path):
    path = write_tar(tmp_path / "shard.tar", members(range(3)))
    for length in range(len(path.read_bytes().rstrip(b"\0")), -1, -128):
        os.truncate(path, length)
        with pytest.raises(ValueError, match=r"^cannot read .*shard\.tar: it is truncated[^\n]*$"):
            fa.Loader(path)


@pytest.mark.parametrize(
    ("found", "message"),
    [
        ({"cat/0.png": b"", "dog/0.png": b""}, r"cat/0\.png has no \.cls or \.json with its label"),
        ({"0.png": b"", "0.jpg": b"", "0.cls": b"1"}, "two images for one sample"),
        ({"0.png": b"", "0.json": b"{}"}, r"0\.json holds no label"),
        ({"0.png": b"", "0.json": b"[1"}, r"0\.json holds no label"),
        ({"0.png": b"", "0.cls": b"-1"}, "must be from 0 to"),
        ({"0.txt": b""}, "it holds no images"),
    ],
)
def test_a_tar_that_is_no_shard_is_named(tmp_path, found, message):
    with pytest.raises(ValueError, match=rf"shard\.tar.*{message}"):
        fa.Loader(write_tar(tmp_path / "shard.tar", found))


def test_a_compressed_shard_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"shard\.tar\.gz is compressed.*unpack it first"):
        fa.Loader(write_tar(tmp_path / "shard.tar.gz", members(range(2)), "w:gz"))
    with pytest.raises(ValueError, match=r"shard\.tar: it is compressed; unpack it first"):
        fa.Loader(write_tar(tmp_path / "shard.tar", members(range(2)), "w:gz"))


def test_a_damaged_image_is_named_with_its_shard(tmp_path):
    path = write_tar(tmp_path / "shard.tar", members(range(6)) | {"4.png": b"text"})
    assert list(unreadable(path)) == [f"cannot read 4.png in {path}: it is not an image in a known format"]


def write_in_order(path, entries):
    """Each entry is a name with its bytes, or with a link's type and target. Names may repeat."""
    with tarfile.open(path, "w") as archive:
        for name, content in entries:
            member = tarfile.TarInfo(name)
            if isinstance(content, bytes):
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
            else:
                member.type, member.linkname = content
                archive.addfile(member)
    return path


def test_a_field_is_all_that_follows_the_first_dot(tmp_path):
    others = {"coarse.cls": b"7", "mask.png": b"", "meta.json": b'{"label": 7}', "json": b'{"label": 7}'}
    extras = {f"{index}.{field}": data for index in range(3) for field, data in others.items()}
    for order in (members(range(3)) | extras, extras | members(range(3))):
        assert_holds(write_tar(tmp_path / "shard.tar", order), range(3))
    assert "3 .coarse.cls" in summary({"train": open_source(tmp_path)})[1]
    assert_holds(write_tar(tmp_path / "shard.tar", members(range(3), label="{}.output.cls")), range(3))


@pytest.mark.parametrize(
    ("found", "message"),
    [
        ({"0.png": b"", "0.fine.cls": b"1", "0.coarse.cls": b"0"}, "could be the label; name it KEY.cls"),
        (members([0]) | {"0.coarse.cls": b"7", "1.png": b"", "1.coarse.cls": b"7"}, "only KEY.coarse.cls"),
        (members([0]) | {"1.cls": b"1"}, r"1\.cls is the label of no image"),
        (members([0]) | {"1.cls": b"1", "1.jxl": b""}, r"1\.jxl is a picture"),
    ],
)
def test_a_sample_is_neither_guessed_nor_dropped(tmp_path, found, message):
    with pytest.raises(ValueError, match=message):
        open_source(write_tar(tmp_path / "shard.tar", found))


def test_links_are_followed_within_the_shard(tmp_path):
    entries = [("a/0.png", (tarfile.SYMTYPE, "../store/x.png")), ("a/0.cls", b"2")]
    entries += [*members([1]).items(), ("store/x.png", encoded(IMAGES[0]))]
    entries += [("b/2.png", (tarfile.LNKTYPE, "1.png")), ("b/2.cls", (tarfile.LNKTYPE, "./1.cls"))]
    assert_holds(write_in_order(tmp_path / "shard.tar", entries), [0, 1, 1])
    for target in ("/elsewhere/3.png", "3.png"):
        broken = [*entries, ("3.png", (tarfile.SYMTYPE, target)), ("3.cls", b"0")]
        with pytest.raises(ValueError, match=r"broken\.tar: 3\.png is a link to"):
            open_source(write_in_order(tmp_path / "broken.tar", broken))


def test_a_repeated_key_is_another_sample(tmp_path):
    keys = ["a", "b", "a", "a"]
    entries = [e for i, key in enumerate(keys) for e in members([i], f"{key}.png", f"{key}.cls").items()]
    assert_holds(write_in_order(tmp_path / "shard.tar", entries), range(4))
    with pytest.raises(ValueError, match=r"b\.cls twice"):
        open_source(write_in_order(tmp_path / "appended.tar", [*entries, ("b.cls", b"1")]))


def test_every_listed_shard_is_read_and_an_empty_one_adds_nothing(tmp_path):
    parts = {"train-0": [0, 1], "extra-0": [2], "train-1": []}
    paths = [write_tar(tmp_path / f"{name}.tar", members(indices)) for name, indices in parts.items()]
    patterns = [f"{tmp_path}/{{train-{{0..1}},extra-0}}.tar", "::".join(map(str, paths))]
    for source in (paths, *patterns, [tmp_path / "train-*.tar", paths[1]]):
        assert_holds(source, range(3))
    with pytest.raises(ValueError, match=r"extra-0\.tar could belong to train, or to no split"):
        open_source(tmp_path)
    with pytest.raises(ValueError, match=r"no images in .*train-1\.tar"):
        open_source(paths[2])


@pytest.mark.parametrize("change", ["cut", "rewritten", "removed"])
@pytest.mark.parametrize("format", ["PNG", "JPEG"])
@pytest.mark.parametrize("suffix", [".tar", ".beton"])
def test_a_file_that_changes_in_an_epoch_is_named(tmp_path, change, format, suffix):
    found = {f"{i}.jpg": encoded(noise(seed=i), format) for i in range(64)}
    path = write_tar(tmp_path / "data.tar", found | {f"{i}.cls": b"1" for i in range(64)})
    if suffix == ".beton":
        path = pack(path, tmp_path / "data.beton", encoding="jpeg" if format == "JPEG" else "raw")[0].path
    os.utime(path, (0, 0))
    batches = iter(fa.Loader(path, 4, pipeline="stream", num_workers=0, device="cpu"))
    next(batches)
    if change == "cut":
        os.truncate(path, path.stat().st_size // 2)
    elif change == "rewritten":
        path.write_bytes(path.read_bytes())
    else:
        path.unlink()
    with pytest.raises(ValueError, match=path.name):
        list(batches)
