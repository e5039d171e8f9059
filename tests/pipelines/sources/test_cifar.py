import os
import pickle
import re

import numpy as np
import pytest
from torchvision.datasets import CIFAR10, CIFAR100

import fastaug as fa
from fastaug.pipelines import open_source, splits
from fastaug.pipelines.sources import cifar
from tests.pipelines.samples import everything, write, write_tar
from tests.pipelines.sources.cifar_files import IMAGES, LABELS, LAYOUTS, NAMES, SPLITS, files


def assert_is_the_data(source):
    assert splits(source) == ("train", "test")
    for split, part in SPLITS.items():
        loader = fa.Loader(source, 8, split=split, device="cpu")
        images, labels = everything(loader)
        assert np.array_equal(images, IMAGES[part])
        assert (labels, loader.classes) == (LABELS[part], NAMES)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_unpacked(tmp_path, layout):
    write(tmp_path, files(layout) | {f"{layout}/._data_batch_1": b"\0"})
    assert_is_the_data(tmp_path / layout)
    assert_is_the_data(tmp_path)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("name", "mode"), [("cifar.tar.gz", "w:gz"), ("cifar.tar", "w")])
def test_archived(tmp_path, layout, name, mode):
    assert_is_the_data(write_tar(tmp_path / name, files(layout), mode))
    assert_is_the_data(tmp_path)
    assert os.listdir(tmp_path) == [name]


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_saved_again_by_python_3(tmp_path, protocol):
    assert_is_the_data(write(tmp_path, files(LAYOUTS[0], protocol)))


def test_class_names_saved_on_windows(tmp_path):
    names = "\r\n".join(NAMES).encode("utf-8-sig")
    assert_is_the_data(write(tmp_path, files(LAYOUTS[1]) | {f"{LAYOUTS[1]}/batches.meta.txt": names}))


@pytest.mark.filterwarnings("ignore:dtype.*align")
@pytest.mark.parametrize("kind", [CIFAR10, CIFAR100])
def test_torchvision_reads_the_same(tmp_path, monkeypatch, kind):
    monkeypatch.setattr("torchvision.datasets.cifar.check_integrity", lambda *_: True)
    theirs = kind(write(tmp_path, files(kind.base_folder)))
    for source in (tmp_path, theirs):
        loader = fa.Loader(source, 8, device="cpu")
        images, labels = everything(loader)
        assert np.array_equal(images, theirs.data)
        assert (labels, loader.classes, loader.pipeline) == (theirs.targets, theirs.classes, "resident")


@pytest.mark.parametrize("member", ["data_batch_2", "batches.meta"])
@pytest.mark.parametrize("archived", [False, True])
def test_a_pickle_cannot_run_code(tmp_path, member, archived):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    found = files(LAYOUTS[0]) | {f"{LAYOUTS[0]}/{member}": pickle.dumps({"data": MakesAFolder()})}
    source = write_tar(tmp_path / "cifar.tgz", found, "w:gz") if archived else write(tmp_path, found)
    with pytest.raises(ValueError, match=rf"{member}: it asks to run \w+\.mkdir"):
        fa.Loader(source)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("mode", ["w:gz", "w"])
@pytest.mark.parametrize("kept", [0, 0.001, 0.3, 0.6, 0.8])
def test_a_truncated_archive_is_named(tmp_path, mode, kept):
    path = write_tar(tmp_path / ("cifar.tar" if mode == "w" else "cifar.tar.gz"), files(LAYOUTS[0]), mode)
    os.truncate(path, int(path.stat().st_size * kept) // 512 * 512 + 7 * bool(kept))
    with pytest.raises(ValueError, match=f"^cannot read {re.escape(str(path))}: .*truncated.*$"):
        fa.Loader(path)


def test_an_archive_that_is_cut_between_two_files_is_named(tmp_path):
    found = files(LAYOUTS[1])
    path = write_tar(tmp_path / "cifar.tar", found)
    os.truncate(path, path.read_bytes().index(f"{LAYOUTS[1]}/data_batch_4".encode()))
    with pytest.raises(ValueError, match=r"cifar\.tar: it is truncated"):
        fa.Loader(path)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_truncated_batch_is_named(tmp_path, layout):
    name, data = next(iter(files(layout).items()))
    write(tmp_path, files(layout) | {name: data[:-100]})
    with pytest.raises(ValueError, match=f"{name}: .*truncated"):
        fa.Loader(tmp_path)


def test_a_missing_batch_is_not_passed_over_in_silence(tmp_path, caplog):
    folder = write(tmp_path, files(LAYOUTS[0])) / LAYOUTS[0]
    (folder / "data_batch_5").unlink()
    assert len(open_source(folder)) == 16
    assert "only 4 of CIFAR-10's 5 training batches" in caplog.text
    (folder / "data_batch_2").unlink()
    with pytest.raises(FileNotFoundError, match="data_batch_2 is missing"):
        open_source(folder)


def test_an_archive_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(cifar, "MAX_ARCHIVE_BYTES", 30_000)
    with pytest.raises(ValueError, match=r"cifar\.tgz: it unpacks to more than"):
        fa.Loader(write_tar(tmp_path / "cifar.tgz", files(LAYOUTS[0]), "w:gz"))


def test_a_folder_with_two_data_sets_asks_which(tmp_path):
    with pytest.raises(ValueError, match="holds several data sets, so name one"):
        fa.Loader(write(tmp_path, files(LAYOUTS[0]) | files(LAYOUTS[2])))
