"""Parquet and Arrow files, written by `datasets` and by pyarrow."""

import io
import os
import pickle

import numpy as np
import pytest
from PIL import Image

import fastaug as fa
from fastaug.pipelines import open_source, splits, summary
from fastaug.pipelines.sources.columnar.layout import splits_among
from fastaug.pipelines.sources.parts import Part

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")
NAMES = ["zebra", "ant", "moth"]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTAUG_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "unpacked"


def jpeg(seed):
    pixels = np.random.default_rng(seed).integers(0, 256, (16, 16, 3), np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def write(path, seeds, *, columns=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    images = [{"bytes": jpeg(seed), "path": None} for seed in seeds]
    columns = {"label": [seed % 3 for seed in seeds]} if columns is None else columns
    pq.write_table(pa.table({"image": images, **columns}), path, **options)
    return path


def hugging_face(seeds, labels=None):
    datasets = pytest.importorskip("datasets")
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=NAMES))
    rows = {
        "image": [{"bytes": jpeg(seed)} for seed in seeds],
        "label": labels or [seed % 3 for seed in seeds],
    }
    return datasets.Dataset.from_dict(rows, features)


def check(source, seeds):
    assert [source.read(index) for index in range(len(source))] == [jpeg(seed) for seed in seeds]
    assert source.labels.tolist() == [seed % 3 for seed in seeds]


def size_of(folder):
    return sum(path.stat().st_size for path in folder.glob("*"))


@pytest.mark.parametrize("compression", ["none", "snappy", "zstd"])
@pytest.mark.parametrize("dictionary", [False, True])
def test_shuffled_batches_hold_each_row_with_its_label(tmp_path, compression, dictionary):
    seeds = [*range(40), 3, 3, 7, *range(40, 60)]
    options = {"compression": compression, "use_dictionary": dictionary, "row_group_size": 25}
    write(tmp_path / "set/a.parquet", seeds[:50], data_page_size=2000, write_batch_size=4, **options)
    write(tmp_path / "set/b.parquet", seeds[50:], **options)
    check(pickle.loads(pickle.dumps(open_source(tmp_path / "set"))), seeds)
    loader = fa.Loader(tmp_path / "set", 16, shuffle=True, pipeline="stream", device="cpu", drop_last=False)
    seen = [
        ((image * 255).round().byte().permute(1, 2, 0).numpy().tobytes(), int(y))
        for xs, ys in loader
        for image, y in zip(xs, ys, strict=True)
    ]
    assert sorted(seen) == sorted((Image.open(io.BytesIO(jpeg(seed))).tobytes(), seed % 3) for seed in seeds)


def test_the_layouts_of_the_hub_and_of_save_to_disk(tmp_path, cache):
    parts = {
        "train": hugging_face(range(9)),
        "validation": hugging_face([9, 11]),
        "test": hugging_face([1], [-1]),
    }
    (tmp_path / "hub/data").mkdir(parents=True)
    Image.new("RGB", (4, 4)).save(tmp_path / "hub/banner.png")
    for name, part in {**parts, "extra": parts["train"]}.items():
        part.to_parquet(tmp_path / f"hub/data/{name}-00000-of-00001-9fe2.parquet")
    pytest.importorskip("datasets").DatasetDict(parts).save_to_disk(
        tmp_path / "saved", num_shards={"train": 2}
    )
    pytest.importorskip("datasets").load_from_disk(tmp_path / "saved")["train"].map(lambda row: row)
    for root in (tmp_path / "hub", tmp_path / "saved"):
        assert splits(root) == ("train", "test")
        train, held_out = open_source(root), open_source(root, "test")
        check(train, range(9))
        check(held_out, [9, 11])
        assert train.classes == held_out.classes == NAMES
    check(open_source(tmp_path / "saved/train"), range(9))
    assert "extra-00000" in summary({"train": open_source(tmp_path / "hub")})[-1]


def test_images_that_lie_uncompressed_are_not_copied(tmp_path, cache):
    check(open_source(write(tmp_path / "a.parquet", range(50), compression="none")), range(50))
    hugging_face(range(50)).save_to_disk(tmp_path / "saved")
    check(open_source(tmp_path / "saved"), range(50))
    assert size_of(cache) == 100 * 24


def test_copies_stay_within_the_limit(tmp_path, cache, monkeypatch, caplog):
    monkeypatch.setenv("FASTAUG_UNPACKED_GB", str(25_000 / 1e9))
    for number in range(4):
        write(tmp_path / f"big/{number}.parquet", range(number * 10, number * 10 + 10), row_group_size=4)
    big = open_source(tmp_path / "big")
    check(big, range(40))
    assert 0 < size_of(cache) <= 25_000
    assert caplog.text.count("will be slow") == 1
    check(open_source(write(tmp_path / "other.parquet", range(20))), range(20))
    check(big, range(40))  # its copies have gone
    assert size_of(cache) <= 25_000


@pytest.mark.parametrize("compression", ["none", "snappy"])
def test_a_file_that_changes_is_named_and_indexed_anew(tmp_path, compression):
    source = open_source(path := write(tmp_path / "a.parquet", range(6), compression=compression))
    check(source, range(6))
    write(path, range(6, 13), compression=compression)
    with pytest.raises(ValueError, match=r"a\.parquet: the file has changed"):
        source.read(0)
    check(open_source(path), range(6, 13))
    os.truncate(path, 500)
    with pytest.raises(ValueError, match=r"cannot read .*a\.parquet"):
        open_source(path)


def test_ambiguous_columns_are_listed_and_can_be_chosen(tmp_path):
    write(
        tmp_path / "set/train.parquet", range(3), columns={"fine_label": [0, 1, 2], "coarse_label": [0, 0, 1]}
    )
    with pytest.raises(ValueError, match=r"fine_label, coarse_label.*set#label=coarse_label"):
        open_source(tmp_path / "set")
    check(open_source(f"{tmp_path}/set#label=fine_label"), range(3))
    with pytest.raises(ValueError, match="no column 'fine'"):
        open_source(f"{tmp_path}/set#label=fine")


def test_a_split_column_keeps_held_out_rows_from_training(tmp_path):
    columns = {"label": [0, 1, 2, 0], "split": ["train", "test", "train", "train"]}
    path = write(tmp_path / "all.parquet", range(4), columns=columns)
    check(open_source(path), [0, 2, 3])
    check(open_source(path, "test"), [1])


def test_several_data_sets_are_not_merged(tmp_path):
    for config in ("digits", "houses"):
        write(tmp_path / f"hub/{config}/train-00000-of-00001.parquet", range(3))
    with pytest.raises(ValueError, match=r"several data sets.*digits, houses"):
        open_source(tmp_path / "hub")


def test_a_file_is_asked_for_only_when_its_images_are_read(tmp_path):
    asked = set()

    class Lazy(Part):
        def local(self):
            asked.add(os.path.basename(self.name))
            return self.name

        def open(self):
            return open(self.name, "rb")

    parts = [Lazy(write(tmp_path / f"train-{n}.parquet", range(3 * n, 3 * n + 3))) for n in range(3)]
    source = splits_among(parts, "somewhere")["train"].open()
    assert not asked
    assert (source.read(4), asked) == (jpeg(4), {"train-1.parquet"})


def test_rows_that_hold_only_a_path_and_files_without_labels(tmp_path):
    (tmp_path / "0.jpg").write_bytes(jpeg(0))
    images = [
        {"bytes": None, "path": "0.jpg"},
        {"bytes": jpeg(1), "path": "1.jpg"},
        {"bytes": None, "path": "2.jpg"},
    ]
    pq.write_table(pa.table({"image": images}), tmp_path / "a.parquet")
    source = open_source(tmp_path / "a.parquet")
    assert [source.read(0), source.read(1), source.label_kind] == [jpeg(0), jpeg(1), "none"]
    with pytest.raises(FileNotFoundError, match=r"row 2 of .*a\.parquet holds only the path .*2\.jpg"):
        source.read(2)
