"""Tables of files and labels: CSV, DataFrames and (paths, labels)."""

import csv
import io
import os
import random
import re

import numpy as np
import pytest

import fastaug as fa
from fastaug.pipelines import open_source, splits, summary
from tests.pipelines.samples import encoded, everything, noise, write

LABELS = ["007", "NA", "crème brûlée", "007", "a, b", "NA"]
NAMES = [f"img {number}.png" for number in range(6)]


@pytest.fixture
def tmp_path(tmp_path):
    """One level down, since a table looks at its neighbours, which would be other tests' folders."""
    (tmp_path / "own").mkdir()
    return tmp_path / "own"


def pictures(root, names):
    write(root, {name: encoded(noise(4, 4, seed=seed)) for seed, name in enumerate(names)})
    return root


def read(source, root, split=None):
    opened = open_source(source, split)
    paths = [os.path.relpath(opened.describe(index), root) for index in range(len(opened))]
    return list(zip(paths, [opened.classes[label] for label in opened.labels], strict=True))


def table(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def test_a_table_reads_the_same_however_it_was_saved(tmp_path):
    pictures(tmp_path / "images", NAMES)
    expected = [(f"images/{name}", label) for name, label in zip(NAMES, LABELS, strict=True)]
    choose = random.Random(0).choice
    for _ in range(300):
        start = choose(
            ["", "images/", ".\\Images\\", "C:\\Users\\me\\images\\", f"{tmp_path}/images/", "/old/images/"]
        )
        end, separator, order = choose([None, -4]), choose(",;\t|"), choose([1, -1])
        rows = [[start + name[:end], label][::order] for name, label in zip(NAMES, LABELS, strict=True)]
        rows.insert(choose([0, 3, 6]), choose([[], ["", ""]]))
        rows[:0] = choose([[], [["file", "label"][::order]], [["Photo", "Dish"][::order]]])
        rows[:0] = choose([[], [["My photos"]], [["Saved in 2024", ""], []]])
        text = io.StringIO()
        text.write(choose(["", f"sep={separator}\r\n"]))
        options = {
            "lineterminator": choose(["\n", "\r\n"]),
            "quoting": choose([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        }
        csv.writer(text, delimiter=separator, **options).writerows(rows)
        encoding = choose(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
        (tmp_path / "labels.csv").write_bytes(text.getvalue().encode(encoding))
        assert read(tmp_path / "labels.csv", tmp_path) == expected, (text.getvalue(), encoding)


@pytest.mark.parametrize("blank_lines", [0, 1])  # an even number of bytes could also be UTF-16
@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("gbk", "猫 狗"),
        ("big5", "貓 狗"),
        ("shift_jis", "ネコ イヌ"),
        ("cp949", "고양이 개"),
        ("cp1251", "кот пёс"),
    ],
)
def test_another_scripts_code_page_is_refused_not_garbled(tmp_path, encoding, labels, blank_lines):
    pictures(tmp_path, ["a.png", "b.png"])
    text = "file,label\na.png,{}\nb.png,{}\n".format(*labels.split()) + "\n" * blank_lines
    (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
    with pytest.raises(ValueError, match="CSV UTF-8"):
        open_source(tmp_path / "labels.csv")
    (tmp_path / "labels.csv").write_bytes(text.encode())
    assert [label for _, label in read(tmp_path / "labels.csv", tmp_path)] == labels.split()


def test_western_names_in_windows_1252_are_read(tmp_path):
    labels = ["coração", "Größe", "à côté", "hääyö", "«\xa0œuf\xa0»", "5\xa0€"]
    pictures(tmp_path, NAMES)
    rows = "".join(f"{name};{label}\n" for name, label in zip(NAMES, labels, strict=True))
    (tmp_path / "labels.csv").write_bytes(rows.encode("cp1252"))
    found = [label for _, label in read(tmp_path / "labels.csv", tmp_path)]
    assert found == [label.replace("\xa0", " ") for label in labels]


def test_kaggles_layout_works_from_its_table_and_from_its_folder(tmp_path):
    pictures(
        tmp_path, [f"{split}/{split}/{number}.png" for split in ("train", "test") for number in range(3)]
    )
    table(tmp_path / "labels.csv", ",id,breed\n0,2,pug\n1,0,akita\n2,1,pug\n")
    table(tmp_path / "sample_submission.csv", "id,breed\n0,pug\n1,pug\n2,pug\n")
    expected = [("train/train/2.png", "pug"), ("train/train/0.png", "akita"), ("train/train/1.png", "pug")]
    assert read(tmp_path / "labels.csv", tmp_path) == read(tmp_path, tmp_path) == expected
    images, labels = everything(fa.Loader(tmp_path, device="cpu"))
    assert labels == [1, 0, 1] and np.array_equal(images[0], noise(4, 4, seed=2))


def test_splits_come_from_a_column_or_from_names_and_share_their_classes(tmp_path):
    pictures(tmp_path, ["a.png", "b.png", "c.png", "d.png"])
    whole = table(
        tmp_path / "all/t.csv", "file,kind,fold\n../a.png,ant,Train\n../b.png,bee,train\n../c.png,bee,valid\n"
    )
    table(tmp_path / "train.csv", "a.png,ant\nb.png,bee\n")
    table(tmp_path / "val.csv", "c.png,bee\n")
    table(tmp_path / "test.csv", "file\nd.png\n")
    for source in (whole, tmp_path, f"{tmp_path}/{{train,val}}.csv"):
        assert splits(source) == ("train", "test")
        assert read(source, tmp_path) == [("a.png", "ant"), ("b.png", "bee")]
        assert open_source(source, "test").labels.tolist() == [1]
    assert open_source(tmp_path / "val.csv").labels.tolist() == [1]
    assert open_source(tmp_path / "test.csv").label_kind == "none"
    assert "does not list (2)" in summary({"train": open_source(tmp_path / "train.csv")})[-1]


@pytest.mark.parametrize(
    ("text", "message", "choice"),
    [
        ("file,breed,colour\na.png,pug,red\n", "holds the label: breed, colour", "#label=breed"),
        ("file,label,label\na.png,red,pug\n", "holds the label: label, label_", "#label=label_"),
        ("a.png,pug,red\n", "holds the label: 2, 3", "#label=2"),
        ("photo,mask,label\na.png,b.png,pug\n", "holds the image: photo, mask", "#image=photo"),
        ("file,label,split\na.png,pug,0\n", "must say train, val or test, not 0", "#split="),
    ],
)
def test_ambiguous_columns_are_listed_and_can_be_chosen(tmp_path, text, message, choice):
    path = table(pictures(tmp_path, ["a.png", "b.png"]) / "t.csv", text)
    with pytest.raises(ValueError, match=f"{message}.*{re.escape(str(path))}#"):
        open_source(path)
    assert read(f"{path}{choice}", tmp_path) == [("a.png", "pug")]


def test_a_folder_is_labelled_only_by_a_table_that_is_named_for_it(tmp_path, caplog):
    pictures(tmp_path, ["train/a.png", "train/b.png", "train/new.png", "test/c.png"])
    table(tmp_path / "train/guesses.csv", "file,class,probability\na.png,bee,0.9\n")
    assert open_source(tmp_path / "train").label_kind == "none"
    table(tmp_path / "train/metadata.csv", "file_name,label\na.png,ant\nb.png,bee\n")
    table(tmp_path / "test/metadata.csv", "file_name,label\nc.png,bee\n")
    assert len(open_source(tmp_path / "train")) == 2 and "does not list (1)" in caplog.text
    for source in (tmp_path, tmp_path / "test", tmp_path / "test/metadata.csv"):
        assert open_source(source, "test").labels.tolist() == [1]


def test_bare_names_are_found_in_class_folders(tmp_path):
    pictures(tmp_path, ["train_images/ant/1.png", "train_images/bee/1.png", "train_images/bee/2.png"])
    path = table(tmp_path / "train.csv", "image_id,label\n1.png,bee\n1.png,ant\n")
    assert read(path, tmp_path / "train_images") == [("bee/1.png", "bee"), ("ant/1.png", "ant")]


def test_class_folders_beside_the_table_win_over_a_neighbour_with_the_same_names(tmp_path):
    pictures(tmp_path, ["pets/photos/ant/1.png", "pets/photos/bee/2.png", "test/1.png", "test/2.png"])
    path = table(tmp_path / "pets/train.csv", "image_id,label\n1.png,ant\n2.png,bee\n")
    assert read(path, tmp_path / "pets/photos") == [("ant/1.png", "ant"), ("bee/2.png", "bee")]


def test_a_training_table_does_not_take_the_test_images_next_door(tmp_path):
    pictures(tmp_path, ["test/1.png", "test/2.png"])
    path = table(tmp_path / "lists/train.csv", "file,label\n1.png,ant\n2.png,bee\n")
    with pytest.raises(FileNotFoundError, match="#folder="):
        open_source(path)
    assert read(f"{path}#folder=../test", tmp_path) == [("test/1.png", "ant"), ("test/2.png", "bee")]
    pictures(tmp_path, ["train/1.png", "train/2.png"])
    assert read(path, tmp_path) == [("train/1.png", "ant"), ("train/2.png", "bee")]


def test_two_folders_with_the_same_names_need_a_choice(tmp_path):
    path = table(pictures(tmp_path, ["photos/a.png", "masks/a.png"]) / "t.csv", "a.png,pug\n")
    with pytest.raises(ValueError, match=r"any of masks, photos.*#folder="):
        open_source(path)
    assert read(f"{path}#folder=photos", tmp_path) == [("photos/a.png", "pug")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gone.png,x\n1.png,x\n2.png,y\n", r"1 of the 3 files.*gone\.png \(line 1\)"),
        ("9,z\n1,x\n2,y\n", r"1 of the 3 files.*9 \(line 1\)"),
        ("file,label\nx.png,a\n\ny.png,b\n", r"x\.png \(line 2\), y\.png \(line 4\).*#folder="),
        ("file,label\n1.png,a\n2.png,\n", "has no label in line 3"),
        ("file,label\n1.png,a\n1.png,b\n", r"line 3 .*1\.png a second label"),
        ("file,label\n1.png,a,b\n2.png,b\n2.png,b\n", "line 2 .*more cells than its heading"),
        (
            "file,label,set\n1.png,a,train\n2.png,b,trian\n",
            "column set must say train, val or test, not trian",
        ),
        ("name,age\nann,41\n", "no column.*names an image.*name, age"),
    ],
)
def test_a_faulty_row_is_named(tmp_path, text, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        open_source(table(pictures(tmp_path, ["1.png", "2.png"]) / "t.csv", text))


def test_data_frames_and_pairs(tmp_path, monkeypatch, extra):
    pandas = extra("pandas")
    monkeypatch.chdir(pictures(tmp_path, NAMES))
    frame = pandas.DataFrame({"path": NAMES, "dish": LABELS}, index=range(9, 3, -1))
    expected = list(zip(NAMES, LABELS, strict=True))
    frame.to_parquet("t.parquet")
    for source in (
        *(frame, frame.astype({"dish": "category"}), frame.set_index("path"), "t.parquet"),
        *((frame.path, frame.dish), (NAMES, LABELS), [NAMES, LABELS], tuple(zip(*expected, strict=True))),
        (np.array(NAMES), LABELS),
        ([tmp_path / name for name in NAMES], LABELS),
    ):
        assert read(source, tmp_path) == expected
    assert open_source((NAMES, [5, 0, 2, 2, 0, 5])).labels.tolist() == [5, 0, 2, 2, 0, 5]
    assert open_source((NAMES, np.eye(6))).label_kind == "targets"
    assert open_source(frame[["path"]]).label_kind == open_source(NAMES).label_kind == "none"
    stored = frame.assign(path=[{"bytes": (tmp_path / name).read_bytes()} for name in NAMES])
    assert np.array_equal(open_source(stored).pixels(1), noise(4, 4, seed=1))
    with pytest.raises(ValueError, match="holds the label: dish, price; keep only"):
        open_source(frame.assign(price=1))
    with pytest.raises(FileNotFoundError, match=r"gone\.png \(item 1\)"):
        open_source(([NAMES[0], "gone.png"], [0, 1]))
    with pytest.raises(ValueError, match="6 paths but 2 labels"):
        open_source((NAMES, [0, 1]))
