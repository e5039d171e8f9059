"""Data sets of Hugging Face's library."""

import numpy as np
import pytest
from PIL import Image
from torch.utils.data import Subset

import fastaug as fa
from tests.pipelines.samples import encoded, everything, noise, write

IMAGES, LABELS, NAMES = [noise(6, 5, seed=seed) for seed in range(4)], [1, 0, 0, 1], ["bee", "ant", "wasp"]


@pytest.fixture
def datasets(extra):
    return extra("datasets")


@pytest.fixture
def build(datasets):
    def build(images=("image",), labels=("label",), values=LABELS, stored=None):
        features = dict.fromkeys(images, datasets.Image()) | dict.fromkeys(
            labels, datasets.ClassLabel(names=NAMES)
        )
        columns = dict.fromkeys(images, stored or [Image.fromarray(image) for image in IMAGES])
        columns |= dict.fromkeys(labels, values) | {"id": range(4)}
        return datasets.Dataset.from_dict(
            columns, datasets.Features(features | {"id": datasets.Value("int64")})
        )

    return build


VIEWS = {
    "plain": (lambda dataset: dataset, [0, 1, 2, 3]),
    "selected": (lambda dataset: dataset.select([3, 1]), [3, 1]),
    "subset": (lambda dataset: Subset(dataset, [2, 0]), [2, 0]),
    "torch": (lambda dataset: dataset.with_format("torch"), [0, 1, 2, 3]),
    "numpy": (lambda dataset: dataset.with_format("numpy"), [0, 1, 2, 3]),
    "transformed": (lambda dataset: dataset.with_transform(dict), [0, 1, 2, 3]),
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("columns", [("image", "labels"), ("photo", "species")])
def test_the_names_are_kept_whatever_the_columns_are_called(build, view, columns):
    viewed, rows = VIEWS[view]
    loader = fa.Loader(viewed(build(columns[:1], columns[1:])), 3, device="cpu")
    images, labels = everything(loader)
    assert (loader.classes, labels) == (NAMES, [LABELS[row] for row in rows])
    assert np.array_equal(images, [IMAGES[row] for row in rows])


def test_classes_renumber_by_name(build):
    assert everything(fa.Loader(build(), classes=["ant", "bee"], device="cpu"))[1] == [0, 1, 1, 0]


def test_files_on_disk_are_decoded_as_any_others(build, tmp_path):
    write(tmp_path, {f"{n}.png": encoded(image[..., 0].astype("u2") * 16) for n, image in enumerate(IMAGES)})
    dataset = build(stored=[str(tmp_path / f"{n}.png") for n in range(4)])
    images, _ = everything(fa.Loader(dataset, pixel_range=(0, 4080), device="cpu"))
    assert np.array_equal(images[..., 1], np.stack(IMAGES)[..., 0])


def test_columns_of_arrays_and_of_names(datasets):
    features = datasets.Features(image=datasets.Array2D((6, 5), "uint16"), label=datasets.Value("string"))
    grey = np.stack(IMAGES)[..., 0]
    columns = {"image": grey.astype("u2") * 257, "label": list("baab")}
    loader = fa.Loader(datasets.Dataset.from_dict(columns, features), device="cpu")
    images, labels = everything(loader)
    assert np.array_equal(images[..., 0], grey) and (labels, loader.classes) == (LABELS, ["a", "b"])


@pytest.mark.parametrize("view", ["plain", "torch"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": ("fine_label", "coarse_label")}, "any of fine_label, coarse_label could be the label"),
        ({"labels": ("label", "place")}, "any of label, place could be the label"),
        ({"images": ("left", "right")}, "any of left, right could be the image"),
        ({"labels": ()}, "cannot tell which of image, id is the label"),
        ({"values": [-1] * 4}, r"has no label \(-1 or None\)"),
    ],
)
def test_what_has_no_single_reading_is_refused(build, view, options, message):
    with pytest.raises(ValueError, match=message):
        fa.Loader(VIEWS[view][0](build(**options)))


def test_a_dataset_dict_has_splits_and_passes_over_secret_labels(build, datasets):
    held_out = datasets.concatenate_datasets([build(), build().select([2, 1])]).select([3, 5])
    data = datasets.DatasetDict(train=build(), validation=held_out, test=build(values=[-1] * 4))
    assert everything(fa.Loader(data, device="cpu"))[1] == LABELS
    images, labels = everything(loader := fa.Loader(data, split="test", device="cpu"))
    assert np.array_equal(images, [IMAGES[3], IMAGES[1]]) and (labels, loader.classes) == ([1, 0], NAMES)
    with pytest.raises(ValueError, match="none of day, night is named as a split"):
        fa.Loader(datasets.DatasetDict(day=build(), night=build()))


def test_a_column_of_images_alone_has_no_labels(build):
    (batch,) = fa.Loader(build().select_columns(["image"]), 4, device="cpu")
    assert np.array_equal((batch * 255).round().permute(0, 2, 3, 1), IMAGES)
