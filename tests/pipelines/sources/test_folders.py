"""Class folders, split folders and Tiny-ImageNet's annotations."""

import re

import pytest

import fastaug as fa
from fastaug.pipelines import open_source, splits, unreadable
from tests.pipelines.samples import encoded, everything, noise, write

PNG = encoded(noise())


def tree(root, *names):
    return write(root, {f"{name}.png": PNG for name in names})


def named_labels(source, split=None):
    opened = open_source(source, split)
    return [opened.classes[label] for label in opened.labels]


@pytest.mark.parametrize("held_out", ["val", "valid", "validation", "test", "Test"])
def test_any_held_out_folder_serves_any_name_for_it(tmp_path, held_out):
    tree(tmp_path, "train/a/0", "train/b/0", f"{held_out}/b/0")
    assert splits(tmp_path) == ("train", "test")
    assert named_labels(tmp_path) == named_labels(tmp_path, "train") == ["a", "b"]
    for split in ("val", "validation", "test"):
        assert open_source(tmp_path, split).labels.tolist() == [1]
    for split in (None, "val"):
        assert open_source(tmp_path / held_out, split).labels.tolist() == [1]


def test_val_and_test_are_told_apart_and_an_unlabelled_split_is_passed_over(tmp_path):
    tree(tmp_path / "both", "train/a/0", "train/b/0", "val/a/0", "test/b/0")
    assert [named_labels(tmp_path / "both", split) for split in ("val", "test")] == [["a"], ["b"]]
    tree(tmp_path / "contest", "train/a/0", "train/b/0", "val/a/0", "test/0")
    assert named_labels(tmp_path / "contest", "test") == ["a"]


def test_a_class_may_be_called_train(tmp_path):
    tree(tmp_path, "bus/0", "train/0", "test/0")
    assert (splits(tmp_path), named_labels(tmp_path)) == ((), ["bus", "test", "train"])


@pytest.mark.parametrize("inside", ["flowers", "flowers/train", "train/train"])
def test_the_folder_that_a_data_set_was_unpacked_into_is_not_a_class(tmp_path, inside):
    assert named_labels(tree(tmp_path, f"{inside}/iris/0", f"{inside}/rose/0")) == ["iris", "rose"]


def test_a_relative_path_survives_a_change_of_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tree(tmp_path, "data/a/0", "data/b/0"))
    loader = fa.Loader("data", pipeline="stream", device="cpu")
    monkeypatch.chdir(tmp_path / "data")
    assert everything(loader)[1] == [0, 1]


@pytest.mark.parametrize(
    ("names", "split", "message"),
    [
        ((), None, "no images found in {}"),
        (("train/0", "test/0"), None, "the images in {}/train have no labels"),
        (("a/0",), "test", "no 'test' split in {}, which has no splits"),
        (("val/a/0",), "train", "no 'train' split in {}, only val"),
        (("a/0",), "dev", "unknown split 'dev'"),
        (("train/a/0", "val/a/0", "valid/a/0"), None, "{} has two folders for one split"),
    ],
)
def test_a_wrong_layout_is_named(tmp_path, names, split, message):
    with pytest.raises(ValueError, match=re.escape(message.format(tmp_path))):
        fa.Loader(tree(tmp_path, *names), split=split)


def test_a_wrong_path_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"cifar-10 does not exist.*cifar10, cifar100, tiny-imagenet"):
        fa.Loader("cifar-10")
    write(tmp_path, {"data.zip": b"PK", "data.csv": b"", "data.h5": b"", "data.gz": b""})
    for name, message in {
        "data.zip": "it is truncated",
        "data.csv": "is empty",
        "data.gz": "is compressed.*unpack it",
        "data.h5": "is not a data set",
    }.items():
        with pytest.raises((ValueError, OSError), match=f"{name}:? {message}"):
            fa.Loader(tmp_path / name)


def test_a_huge_file_is_refused_unread(tmp_path):
    with open(tree(tmp_path, "a/0") / "a/0.png", "r+b") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(ValueError, match=r"0\.png: it is past the limit of 1,073,741,824 bytes"):
        fa.Loader(tmp_path)


def test_unreadable_lists_every_damaged_file_of_every_split(tmp_path):
    tree(tmp_path, *(f"{split}/a/{i:03}" for split in ("train", "val", "test") for i in range(70)))
    assert list(unreadable(tmp_path)) == []
    damaged = {"train/a/000.png": b"", "train/a/069.png": PNG[:200], "val/a/003.png": b"text"}
    write(tmp_path, damaged)
    (tmp_path / "test/a/gone.png").symlink_to(tmp_path / "nowhere")
    problems = list(unreadable(tmp_path))
    assert len(problems) == 4
    for name in (*damaged, "test/a/gone.png"):
        assert any(str(tmp_path / name) in problem for problem in problems)


ANNOTATIONS = "val_0.png\tn02\t0\t0\t9\t9\nval_1.png\tn01\t0\t0\t9\t9\n"


def tiny(root, annotations):
    tree(root, "train/n01/images/0", "train/n02/images/0", "test/images/0")
    tree(root, "val/images/val_0", "val/images/val_1")
    return write(root, {"train/n01/n01_boxes.txt": b"", "val/val_annotations.txt": annotations})


@pytest.mark.parametrize(
    "text",
    [
        ANNOTATIONS,
        "\ufeff" + ANNOTATIONS.replace("\n", "\r\n"),
        ANNOTATIONS.replace("\t", "  ") + "\n\n",
        "file,class\n" + ANNOTATIONS.replace("\t", ","),
        '"val_0.png";"n02"\n;\n"val_1.png";"n01"',
        ANNOTATIONS * 2,
    ],
    ids=["clean", "windows", "spaces", "heading", "spreadsheet", "repeated"],
)
def test_annotations_as_people_save_them(tmp_path, text):
    val = open_source(tiny(tmp_path, text.encode()), "test")
    assert [(val.describe(i)[-9:], val.labels[i]) for i in range(len(val))] == [
        ("val_1.png", 0),
        ("val_0.png", 1),
    ]


@pytest.mark.parametrize(
    ("annotations", "message"),
    [
        (b"val_0.png\tn02\n", "gives no class for val_1.png"),
        (b"val_0.png\tn02\nval_1.png", "must give a file in images/ and its class"),
        (ANNOTATIONS.encode() + b"val_2.png\tn01", "must give a file in images/ and its class: 'val_2"),
        (ANNOTATIONS.encode() + b"val_0.png\tn01", "gives val_0.png a second class"),
        (ANNOTATIONS.encode("utf-16"), "utf-8"),
    ],
)
def test_annotations_that_do_not_fit_are_named(tmp_path, annotations, message):
    with pytest.raises(ValueError, match=f"val_annotations.txt.*{message}"):
        open_source(tiny(tmp_path, annotations), "val")


@pytest.mark.parametrize("into", ["val", "val/images"])
def test_validation_images_that_were_sorted_into_class_folders(tmp_path, into):
    tiny(tmp_path, ANNOTATIONS.encode())
    for name, label in (("val_0.png", "n02"), ("val_1.png", "n01")):
        (tmp_path / into / label).mkdir()
        (tmp_path / "val/images" / name).rename(tmp_path / into / label / name)
    assert named_labels(tmp_path, "val") == ["n01", "n02"]
