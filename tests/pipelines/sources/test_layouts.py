"""Folder trees give the right classes, or an error with a path for each reading."""

import os
import random
import re
import shutil
from pathlib import Path

import pytest
from PIL import Image

import fastaug as fa
from fastaug.pipelines import open_source, splits, summary
from tests.pipelines.samples import encoded, noise, write

PNG = encoded(noise())
BUGS = ["ant", "bee"]


def tree(root, *names):
    """Each name is a folder with one image, a file if it has an extension, or empty if it ends in a slash."""
    for name in names:
        if name.endswith("/"):
            (root / name).mkdir(parents=True, exist_ok=True)
        else:
            write(root, {name if "." in name.rpartition("/")[2] else f"{name}/0.png": PNG})
    return root


def bugs(*folders):
    return [f"{folder}/{name}" for folder in folders for name in BUGS]


def found(source, split=None):
    """Each file with the name of its class."""
    opened = open_source(source, split)
    return {opened.describe(i): opened.classes[label] for i, label in enumerate(opened.labels)}


@pytest.mark.parametrize(
    ("train", "held_out", "beside"),
    [
        ("seg_train/seg_train", "seg_test/seg_test", ["seg_pred/seg_pred"]),
        ("training_set", "test_set", []),
        ("dataset/train2017", "dataset/val2017", ["dataset/annotations/val.json", "dataset/test2017"]),
        ("TrainData", "Validation Images", []),
        ("trainset", "devset", []),
        ("trainval", "test", []),
        ("train/images", "val/images", ["train/labels/0.txt", "test/images"]),
        ("images/train", "images/val", ["meta/classes.txt"]),
        ("train_test_data/train", "train_test_data/test", []),
        ("train", "val", ["runs/first/plots", "runs/second/plots", "unlabeled", "preview.png"]),
        ("train", "val", bugs("train_old", "extra")),
        ("ILSVRC2012_img_train", "ILSVRC2012_img_val", []),
    ],
)
def test_splits_under_other_names(tmp_path, train, held_out, beside):
    tree(tmp_path, *bugs(train), f"{held_out}/bee", *beside)
    assert splits(tmp_path) == ("train", "test")
    assert found(tmp_path) == {f"{tmp_path}/{train}/{name}/0.png": name for name in BUGS}
    for source in (tmp_path, tmp_path / held_out):
        opened = open_source(source, "test")
        assert (opened.classes, opened.labels.tolist()) == (BUGS, [1])


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        ([*bugs("images"), "meta/train.txt"], BUGS),
        ([*bugs("images"), "meta/"], BUGS),
        ([*bugs("a/b/c"), "a/notes/0.txt", "cover.png"], BUGS),
        ([*BUGS, "annotations/0.xml", "logs/run/0.txt", "features/x.npy"], BUGS),
        ([*BUGS, "asp/.gitkeep", "auk/Thumbs.db"], ["ant", "asp", "auk", "bee"]),
        (["bullet_train", "cat", "test_tube"], ["bullet_train", "cat", "test_tube"]),
        (["bus/images", "train/images"], ["bus", "train"]),
        (["invalid", "valid"], ["invalid", "valid"]),
        (["train/bus/red", "train/train/steam", "train/train/diesel", "val/train/steam"], ["bus", "train"]),
        (["train/train/bus", "train/train/train", "test/test/bus"], ["bus", "train"]),
        (["ant/2020", "ant/2021", "bee/old", "bee/new"], BUGS),
        ([f"{each}/{time}" for each in bugs("train", "val") for time in ("day", "night")], BUGS),
    ],
)
def test_trees_with_one_reading(tmp_path, names, classes):
    tree(tmp_path, *names)
    for split in splits(tmp_path) or [None]:
        assert open_source(tmp_path, split).classes == classes
        assert all(f"/{name}/" in path for path, name in found(tmp_path, split).items())


@pytest.mark.parametrize(
    ("names", "path", "by_path", "as_folders"),
    [
        (["bus/red", "train/steam", "train/diesel"], "train", ["diesel", "steam"], ["bus", "train"]),
        (["bus", "train/steam", "train/diesel"], "train", ["diesel", "steam"], ["bus", "train"]),
        (bugs("bus", "test", "train"), "{test,train}", BUGS, ["bus", "test", "train"]),
        (bugs("fold_a", "fold_b"), "fold_a", BUGS, ["fold_a", "fold_b"]),
        ([*bugs("set"), "figures"], "set", BUGS, ["figures", "set"]),
        ([*bugs("images"), "figures"], "images", BUGS, ["figures", "images"]),
        ([*bugs("set/train", "set/val"), "docs"], "set", BUGS, ["docs", "set"]),
        ([*bugs("bugs"), "output/"], "bugs", BUGS, ["bugs", "output"]),
    ],
)
def test_the_error_gives_a_working_path_for_each_reading(tmp_path, names, path, by_path, as_folders):
    tree(tmp_path, *names)
    with pytest.raises(ValueError, match="can be read in two ways") as caught:
        fa.Loader(tmp_path)
    for choice, classes in ((path, by_path), ("*", as_folders)):
        assert f"{tmp_path}/{choice}" in str(caught.value)
        assert open_source(f"{tmp_path}/{choice}").classes == classes


@pytest.mark.parametrize(
    "names",
    [
        ["images", "labels.csv"],
        ["photos", "annotations/0.xml"],
        ["images", "masks"],
        ["train/images", "train/labels/0.txt", "val/images", "val/labels/0.txt"],
        ["train2017", "val2017", "annotations/0.json"],
        ["train", "val", "masks"],
        ["train", "test", "masks", "train.csv"],
        ["train", *bugs("val")],
    ],
)
def test_images_whose_labels_are_not_in_folders_get_no_made_up_ones(tmp_path, names):
    with pytest.raises(ValueError, match=re.escape(str(tmp_path))):
        open_source(tree(tmp_path, *names))


def test_a_pattern_names_the_class_folders_of_each_split(tmp_path):
    tree(tmp_path, "train/images", "train/text", "val/text", "README.md")
    pattern = f"{tmp_path}/{{train,val}}/*"
    assert splits(pattern) == ("train", "test")
    assert open_source(pattern).classes == ["images", "text"]
    assert open_source(pattern, "val").labels.tolist() == [1]
    assert open_source(f"{tmp_path}/val/*", "val").labels.tolist() == [1]


def test_no_picture_is_passed_over(tmp_path):
    suffixes = [".HEIC", ".heif", ".hif", ".mpo", ".jfif", ".jpe", ".jp2", ".j2c", ".tga", ".qoi", ""]
    write(tmp_path, {f"ant/{i}{suffix}": PNG for i, suffix in enumerate(suffixes)} | {"ant/LICENSE": b"MIT"})
    assert len(open_source(tmp_path)) == len(suffixes)


def test_every_still_format_of_pillow_is_read_or_refused(tmp_path):
    not_pictures = {"BUFR", "GRIB", "HDF5", "IPTC", "MPEG", "PDF", "FLI", "FTEX", "GBR", "PALM"}
    for suffix, format in Image.registered_extensions().items():
        if format in not_pictures or suffix in (".ps", ".fit"):
            continue
        try:
            assert len(open_source(tree(tmp_path / suffix[1:], "ant", f"ant/1{suffix}"))) == 2
        except ValueError as error:
            assert f"1{suffix} is a picture" in str(error)


@pytest.mark.parametrize("name", ["ant/1.CR2", "bee/deep/1.jxl", "wasp/1.dcm"])
def test_a_picture_that_cannot_be_read_is_an_error(tmp_path, name):
    with pytest.raises(ValueError, match=f"{name} is a picture, but .* cannot be read"):
        open_source(tree(tmp_path, *BUGS, name))


def test_the_summary_says_what_was_found_without_another_look(tmp_path, caplog):
    tree(tmp_path, *bugs("train"), "train/bee/1.png", "train/loose.png", "val/bee", "test")
    tree(tmp_path, "train/ant/0.txt", "train/bee/0.txt", "train/bee/0.mp4", "train/notes/0.txt")
    opened = {split: open_source(tmp_path, split) for split in ("train", "test")}
    assert "loose.png" in caplog.text
    shutil.rmtree(tmp_path)
    assert [line.replace(f"{tmp_path}/", "") for line in summary(opened)] == [
        "train: 3 images from train; smallest class ant (1), largest bee (2)",
        "train: passed over 3 files: 2 .txt, 1 .mp4",
        "test: 1 image from val; smallest class ant (0), largest bee (1)",
        "2 classes: ant, bee",
        "passed over: train/notes (no images), loose.png in train (in no class folder), test (no labels)",
    ]


def test_the_summary_reads_no_item_of_a_dataset():
    class Counted(list):
        reads = 0

        def __getitem__(self, index):
            self.reads += 1
            return super().__getitem__(index)

    dataset = Counted((noise(), label) for label in range(50))
    source = open_source(dataset)
    before = dataset.reads
    assert summary({"train": source}) == ["train: 50 images from the Counted"]
    assert dataset.reads == before


CLASSES = [
    "ant",
    "bee",
    "cat",
    "train",
    "test",
    "valid",
    "bullet_train",
    "test_tube",
    "extra",
    "2",
    "10",
    "é",
]
SPLITS = [("train", "val"), ("Training", "Testing"), ("seg_train", "seg_test"), ("train2017", "val2017")]
SPLITS += [("training_set", "test_set"), ("TrainImages", "valid"), ("fold_a", "fold_b")]


def generated(random):
    """The files of a tree, and for each split the class of each of its images."""
    classes = [*random.sample(CLASSES[:3], 1), *random.sample(CLASSES[3:], random.randint(1, 3))]
    root = random.choice(["", "", "archive/", "a/b/", "images/"])
    inner = random.choice(["", "", "images/", "{}/"])
    folders = {None: root}
    if random.random() < 0.7:
        names = random.choice(SPLITS)
        folders = {s: f"{root}{n}/{inner.format(n)}" for s, n in zip(("train", "test"), names, strict=True)}
    depths = random.choice([[""], [""], ["images/"], ["", "more/"], ["day/", "night/"], ["{}_a/", "{}_b/"]])
    truth = {
        split: {f"{folder}{name}/{depth.format(name)}0.png": name for name in classes for depth in depths}
        for split, folder in folders.items()
    }
    clutter = ["meta/classes.txt", "Annotations/ant/0.xml", "README.md", ".cache/0.png", "__MACOSX/a/0.png"]
    extras = [random.choice(["", root]) + name for name in random.sample(clutter, random.randint(0, 3))]
    return [*extras, *(name for files in truth.values() for name in files)], truth


def test_generated_trees_give_only_the_right_classes_or_an_error(tmp_path):
    image, right = write(tmp_path, {"0.png": PNG}) / "0.png", 0
    for seed in range(400):
        names, truth = generated(random.Random(seed))
        root = tmp_path / str(seed)
        for path in (root / name for name in names):
            path.parent.mkdir(parents=True, exist_ok=True)
            os.link(image, path)
        try:
            got = {split: found(root, split) for split in splits(root) or [None]}
        except ValueError as error:
            assert "give the path" in str(error), (seed, names)
            continue
        expected = {s: {str(root / name): label for name, label in each.items()} for s, each in truth.items()}
        assert got == expected, (seed, names)
        right += 1
    assert right > 280


RESAVED = {
    "clean": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "blank lines": lambda text: "\n" + text.replace("\n", " \n\n"),
    "no last newline": str.rstrip,
}
SOLUTION = "ImageId,PredictionString\nval_2,n01 1 2 3 4 n01 5 6 7 8\nval_1,n02 1 2 3 4\n"


@pytest.fixture(params=RESAVED)
def resave(request):
    return lambda root, texts: write(root, {n: RESAVED[request.param](t).encode() for n, t in texts.items()})


@pytest.mark.parametrize(
    "given", ["", "ILSVRC", "ILSVRC/Data", "ILSVRC/Data/CLS-LOC", "ILSVRC/Data/CLS-LOC/val"]
)
def test_imagenet_as_kaggle_ships_it(tmp_path, resave, given):
    data = tmp_path / "ILSVRC/Data/CLS-LOC"
    tree(data, "train/n00", "train/n01", "train/n02", "val/val_1.JPEG", "val/val_2.JPEG", "test/test_1.JPEG")
    texts = {f"ILSVRC/ImageSets/CLS-LOC/{name}.txt": "val_1 1\n" for name in ("train_cls", "val", "test")}
    texts |= {"ILSVRC/Annotations/CLS-LOC/train/n01/0.xml": "<a/>", "LOC_train_solution.csv": SOLUTION}
    resave(tmp_path, texts | {"LOC_val_solution.csv": SOLUTION})
    assert open_source(tmp_path / given).classes == ["n00", "n01", "n02"]
    assert found(tmp_path / given, "test") == {
        f"{data}/val/val_1.JPEG": "n02",
        f"{data}/val/val_2.JPEG": "n01",
    }


def test_a_flat_val_folder_needs_its_solution_file(tmp_path):
    tree(tmp_path, "train/n01", "train/n02", "val/val_1.JPEG", "val/val_2.JPEG")
    assert splits(tmp_path) == ("train",)
    with pytest.raises(ValueError, match=r"val have no labels.*LOC_val_solution\.csv"):
        open_source(tmp_path, "val")
    write(tmp_path, {"LOC_val_solution.csv": SOLUTION.encode()})
    assert list(found(tmp_path, "val").values()) == ["n01", "n02"]
    with pytest.raises(ValueError, match=r"LOC_val_solution\.csv gives no class for val_3\.JPEG"):
        open_source(tree(tmp_path, "val/val_3.JPEG"), "val")


LISTS = {
    "food-101": {
        "meta/train.txt": "ant/1\nbee/a 3\n",
        "meta/test.txt": "bee/2\n",
        "meta/classes.txt": "ant\n",
    },
    "with labels": {
        "TrainImages.txt": "images/ant/1.jpg 0\nimages/bee/a 3.jpg 1\n",
        "val.txt": "bee\\2.jpg,1\n",
    },
    "cub": {
        "images.txt": "1 ant/1.jpg\n2 bee/2.jpg\n3 bee/a 3.jpg\n",
        "train_test_split.txt": "1 1\n2 0\n3 1\n",
        "segmentations/ant/1.png": "",
        "parts/parts.txt": "1 beak\n",
    },
}


@pytest.mark.parametrize("kind", LISTS)
def test_splits_that_lists_make(tmp_path, resave, kind):
    resave(tree(tmp_path / "set", "images/ant/1.jpg", "images/bee/2.jpg", "images/bee/a 3.jpg"), LISTS[kind])
    for root in (tmp_path, tmp_path / "set"):
        assert splits(root) == ("train", "test")
        names = {split: [(Path(p).stem, c) for p, c in found(root, split).items()] for split in splits(root)}
        assert names == {"train": [("1", "ant"), ("a 3", "bee")], "test": [("2", "bee")]}
        assert open_source(root, "val").labels.tolist() == [1]


def test_lists_that_do_not_fit_the_images_are_named(tmp_path, caplog):
    tree(tmp_path, "images/ant/1.jpg", "images/bee/2.jpg", "images/bee/3.jpg")
    write(tmp_path, {"meta/train.txt": b"ant/1\n", "meta/test.txt": b"bee/2\n"})
    assert "bee/3.jpg" in summary({"train": open_source(tmp_path)})[-1]
    assert "bee/3.jpg" in caplog.text
    with pytest.raises(ValueError, match=r"line 2 of .*test\.txt must give an image.*bee/4"):
        open_source(write(tmp_path, {"meta/test.txt": b"bee/2\nbee/4\n"}))
    with pytest.raises(ValueError, match=r"label in line 2 of .*test\.txt shows that the folders"):
        open_source(write(tmp_path, {"meta/test.txt": b"bee/2.jpg 0\nbee/3.jpg 1\n"}))
    (tmp_path / "meta/train.txt").rename(tmp_path / "meta/train1.txt")
    with pytest.raises(ValueError, match=r"any of .*train1\.txt, .*train2\.txt could list one split"):
        open_source(write(tmp_path, {"meta/train2.txt": b"bee/3\n"}))
