"""A class name means one class in every split and format."""

import numpy as np
import pytest

from fastaug.pipelines import open_source
from fastaug.pipelines.pack import pack
from tests.pipelines.samples import encoded, noise, write, write_tar


def flat(number):
    return np.full((4, 4, 3), int(number), np.uint8)


def store(folder, names, kind):
    """An image for each name, whose level is the number that the name spells."""
    folder.mkdir()
    images, numbers = np.stack([flat(name) for name in names]), [int(name) for name in names]
    if kind == "folders":
        write(folder, {f"{name}/0.png": encoded(flat(name)) for name in names})
    elif kind == "shard":
        files = {f"{name}.png": encoded(flat(name)) for name in names}
        write_tar(folder / "0.tar", files | {f"{name}.cls": name.encode() for name in names})
    elif kind == "beton":
        pack((images, numbers), folder / "0.ffcv")
    else:
        np.savez(folder / "0.npz", images=images, labels=numbers if kind == "integers" else names)
    return folder


def assert_named_by_level(source):
    for index, label in enumerate(source.labels):
        assert int(source.classes[label]) == source.pixels(index)[0, 0, 0]


KINDS = ["folders", "shard", "beton", "integers", "text"]
NAMES = {
    "from 0": [str(number) for number in range(12)],
    "from 1": [str(number) for number in range(1, 13)],
    "gaps": ["0", "2", "10", "11", "30"],
    "padded": [f"{number:03}" for number in range(1, 12)],
    "large": ["99", "100", "200"],
}


@pytest.mark.parametrize("names", NAMES.values(), ids=NAMES)
@pytest.mark.parametrize("training", ["folders", "integers", "text"])
def test_a_number_is_one_class_in_every_split_and_format(tmp_path, names, training):
    for kind in KINDS:
        (root := tmp_path / kind).mkdir()
        store(root / "train", names, training)
        store(root / "val", [str(int(name)) for name in names[1:]], kind)
        train, val = open_source(root), open_source(root, "val")
        assert val.classes == train.classes == sorted(train.classes, key=int)
        assert_named_by_level(train)
        assert_named_by_level(val)


@pytest.mark.parametrize("kind", KINDS)
def test_numbers_from_0_are_their_own_ids_unless_a_stored_order_says_otherwise(tmp_path, kind):
    folder = store(tmp_path / "data", NAMES["from 0"], kind)
    assert open_source(folder).labels.tolist() == list(range(12))
    stored = open_source(folder, classes=sorted(NAMES["from 0"]))
    assert stored.classes[:5] == ["0", "1", "10", "11", "2"]
    assert_named_by_level(stored)


def test_labels_from_0_do_not_pass_for_classes_from_1(tmp_path):
    store(tmp_path / "train", NAMES["from 1"], "folders")
    store(tmp_path / "val", NAMES["from 0"], "integers")
    with pytest.raises(
        ValueError, match="not among those of the training split: 0; those classes are numbers"
    ):
        open_source(tmp_path, "val")


def test_integers_are_ids_of_classes_that_they_cannot_be_the_names_of():
    for classes in (["cat", "dog"], ["2019", "2020"]):
        assert open_source((np.stack([noise()] * 2), [1, 0]), classes=classes).labels.tolist() == [1, 0]


@pytest.mark.parametrize("dtype", ["object", "string", "category"])
@pytest.mark.parametrize("gather", [np.stack, list])
def test_names_in_a_pandas_column(extra, dtype, gather):
    extra("pandas")
    import pandas as pd

    column = pd.Series(["dog", "cat", "dog"], index=[7, 2, 0], dtype=dtype)
    source = open_source((gather([noise()] * 3), column))
    assert (source.classes, source.labels.tolist()) == (["cat", "dog"], [1, 0, 1])


def test_object_arrays():
    def opened(*labels):
        return open_source((np.stack([noise()] * 2), np.array(labels, object)))

    assert opened(3, np.int8(1)).labels.tolist() == [3, 1]
    assert opened("é".encode(), "a").classes == ["a", "é"]
    for other in (None, float("nan"), 1):
        with pytest.raises(TypeError, match=f"that of sample 1 is {other}"):
            opened("cat", other)
