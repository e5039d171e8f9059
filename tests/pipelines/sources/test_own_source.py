"""A user's subclass of fa.Source."""

import io
import pickle
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import fastaug as fa
from tests.pipelines.samples import encoded, everything, noise, write

IMAGES = np.stack([noise(6, 5, seed=seed) for seed in range(4)])


class Mine(fa.Source):
    def __init__(self, items=IMAGES, **attributes):
        self.items = items
        vars(self).update({"labels": ["bee", "ant", "ant", "bee"]} | attributes)

    def read(self, index):
        return self.items[index]


FORMS = {
    "array": np.asarray,
    "bytes": encoded,
    "buffer": lambda image: io.BytesIO(encoded(image)).getbuffer(),
    "PIL": Image.fromarray,
    "tensor": lambda image: torch.from_numpy(image).permute(2, 0, 1) / 255,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("pipeline", ["resident", "stream"])
def test_labels_and_read_are_all_that_it_needs(form, pipeline):
    loader = fa.Loader(Mine(list(map(FORMS[form], IMAGES))), 3, pipeline=pipeline, device="cpu")
    images, labels = everything(loader)
    assert np.array_equal(images, IMAGES)
    assert (labels, loader.classes) == ([1, 0, 0, 1], ["ant", "bee"])


def test_its_other_attributes_mean_nothing_and_it_is_never_changed():
    source = Mine(
        names=["0.png", "1.png"], array=np.zeros_like(IMAGES), labels=(0, 1, 1, 0), classes=["x", "y"]
    )
    loaders = [fa.Loader(source, classes=classes, device="cpu") for classes in (None, ["y", "x"])]
    assert [everything(loader)[1] for loader in loaders] == [[0, 1, 1, 0], [1, 0, 0, 1]]
    assert np.array_equal(everything(loaders[0])[0], IMAGES)
    assert (source.labels, source.classes, source.names) == ((0, 1, 1, 0), ["x", "y"], ["0.png", "1.png"])
    assert np.array_equal(pickle.loads(pickle.dumps(loaders[0].dataset))[2][0], IMAGES[2])


def test_it_may_be_grey_and_state_its_range():
    source = Mine(IMAGES[..., 0].astype("i2") * 4 - 500, channels=1, pixel_range=(-500, 520))
    assert np.array_equal(everything(fa.Loader(source, device="cpu"))[0], IMAGES[..., :1])


class Unlabelled(Mine):
    def __init__(self):
        pass


class Longer(Mine):
    def __len__(self):
        return 9


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (Unlabelled(), "Unlabelled must set self.labels"),
        (Longer(), "length of 9 but 4 labels"),
        (Mine(labels=None), "the Mine needs one class id for each image"),
        (Mine(labels=[np.nan] * 4), "the labels of the Mine must be integer"),
        (Mine(classes=["ant"]), "not among its classes: bee"),
        (Mine(channels=2), "must be 1 or 3"),
        (Mine(channels=1), "sample 0 of the Mine: it is in colour"),
        (Mine([None] * 4), "sample 0 of the Mine: its image is a NoneType"),
        (Mine([(IMAGES[0], 0)] * 4), "sample 0 of the Mine: its image is a tuple"),
        (Mine(IMAGES.reshape(4, -1)), "sample 0 of the Mine: an image's shape must be"),
        (Mine([b"text"] * 4), "sample 0 of the Mine: it is not an image"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_explained(source, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fa.Loader(source)


def test_the_example_learns(monkeypatch, tmp_path):
    for split in ("train", "test"):
        for n in range(16):
            tint = np.uint8([(150, 0, 0), (0, 0, 150)][n % 2])
            write(tmp_path, {f"{split}/{'ab'[n % 2]}/{n}.png": encoded(noise(32, 40, seed=n) // 4 + tint)})
    example = Path(__file__).parents[3] / "examples/own_source.py"
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path), "--epochs", "8", "--batch-size", "4"])
    with torch.random.fork_rng():
        torch.manual_seed(0)
        assert runpy.run_path(str(example))["right"] == 16
    assert len(example.read_text().splitlines()) < 40


class Flat(fa.Source):
    def read(self, index):
        return np.full((4, 4, 3), index, np.uint8)


def test_classes_name_the_ids_by_position_even_if_they_are_numbers():
    source = Flat()
    source.labels, source.classes = [0, 1], ["1", "0"]
    loader = fa.Loader(source, 2)
    assert next(iter(loader))[1].tolist() == [0, 1]
    assert loader.classes == ["1", "0"]


@pytest.mark.parametrize("pipeline", ["resident", "stream"])
def test_a_source_without_labels_gives_the_images_alone(pipeline):
    source = Flat()
    source.set_unlabelled(5)
    images = torch.cat(list(fa.Loader(source, 2, dtype=torch.uint8, pipeline=pipeline)))
    assert images[:, 0, 0, 0].tolist() == [0, 1, 2, 3, 4]
    for option in ({"limit": 2}, {"mixer": fa.Mixup(2)}):
        with pytest.raises(ValueError, match="has no labels"):
            fa.Loader(source, 2, **option)


@pytest.mark.parametrize("pipeline", ["resident", "stream"])
@pytest.mark.parametrize("targets", [torch.eye(5), torch.eye(5).bool(), torch.arange(5.0).double()])
def test_targets_keep_their_shape_and_dtype(pipeline, targets):
    source = Flat()
    source.set_targets(targets)
    found = torch.cat([batch[1] for batch in fa.Loader(source, 2, pipeline=pipeline)])
    torch.testing.assert_close(found, targets, rtol=0, atol=0)
