"""Which logit is which class, and which samples count."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import fastaug as fa
from fastaug.evaluation import Evaluation, describe
from fastaug.evaluation.imagenet_ids import IMAGENET_IDS

QUICK = {"measures": ["fgsm"], "eps": 0.001, "device": "cpu"}


class Perfect(nn.Module):
    """Takes an image of level 20 i for the class of logit `logits[i]`."""

    def __init__(self, logits, count, **attributes):
        super().__init__()
        self.levels = torch.full((count,), -100.0)
        self.levels[list(logits)] = torch.arange(len(logits)).float()
        vars(self).update(attributes)

    def forward(self, images):
        return -(images.mean((1, 2, 3))[:, None] * 255 / 20 - self.levels).abs()


def folders(root, names):
    for level, name in enumerate(names):
        (root / str(name)).mkdir()
        Image.new("RGB", (8, 8), (20 * level,) * 3).save(root / str(name) / "1.png")
    return root


def config(*names):
    return SimpleNamespace(id2label=dict(enumerate(names)))


@pytest.mark.parametrize(
    ("names", "model"),
    [
        (range(12), Perfect(range(12), 12)),
        (range(1, 13), Perfect(range(12), 12)),
        ([3, 20, 100], Perfect([3, 20, 100], 1000)),
        (["n01440764", "n02123045", "n03028079", "n15075141"], Perfect([0, 281, 497, 999], 1000)),
        (["cat", "dog"], Perfect([0, 1], 2)),
        (["cat", "dog"], Perfect([0, 1], 2, config=config("LABEL_0", "LABEL_1"))),
        (["cat", "sea_dog"], Perfect([1, 0], 2, config=config("Sea dog", "Cat"))),
        (["cat", "dog"], nn.Sequential(Perfect([2, 0], 3, classes=["dog", "ant", "cat"]))),
    ],
)
def test_a_perfect_model_scores_1(tmp_path, names, model):
    root = folders(tmp_path, names)
    for data in (root, fa.Loader(root, 4, device="cpu")):
        result = fa.evaluate(model, data, measures=["fgsm"], eps=0.001)
        assert result["clean"] == result["fgsm"] == 1


def test_the_logits_of_absent_classes_still_compete(tmp_path):
    root = folders(tmp_path, ["n01440764", "n15075141"])
    assert fa.evaluate(Perfect([0, 5], 1000), root, **QUICK)["clean"] == 0.5


@pytest.mark.parametrize(
    ("names", "logits", "count", "own"),
    [
        (["cat", "dog"], [7, 3], 10, None),
        (["n01440764", "n15075141"], [1, 1000], 1001, None),
        (["n01440764", "n00000001"], [0, 5], 1000, None),
        (["2019", "2020"], [2, 1], 3, None),
        (["dog", "fox"], [1, 0], 2, ["cat", "dog"]),
    ],
)
def test_otherwise_it_asks_for_classes(tmp_path, names, logits, count, own):
    root, model = folders(tmp_path, names), Perfect(logits, count, classes=own)
    with pytest.raises(ValueError, match="which logit is which class; pass classes="):
        fa.evaluate(model, root, **QUICK)
    classes = [names[logits.index(n)] if n in logits else f"other {n}" for n in range(count)]
    assert fa.evaluate(model, root, classes=classes, **QUICK)["clean"] == 1


def test_the_wordnet_ids_are_timms(extra):
    assert extra("timm").data.ImageNetInfo().label_names() == IMAGENET_IDS


def test_pixel_range():
    data = np.arange(4, dtype=np.float32).reshape(4, 1, 1, 1) * np.full((8, 8, 3), 80), np.arange(4)
    assert fa.evaluate(Perfect(range(4), 4), data, pixel_range=(0, 1020), **QUICK)["clean"] == 1


@pytest.mark.parametrize("shuffled", [False, True])
def test_unreadable_files_are_left_out_and_reported(tmp_path, shuffled):
    root, model = folders(tmp_path, range(5)), Perfect([0, 1, 2, 4, 3], 5)
    for name in ("0/0.png", "3/2.png"):
        (root / name).write_bytes((root / "1/1.png").read_bytes()[:45])
    with pytest.raises(ValueError, match=r"0\.png"):
        fa.evaluate(model, root)
    if shuffled:
        result = fa.evaluate(
            model, fa.Loader(root, 1, shuffle=True, seed=0, skip_unreadable=True, device="cpu")
        )
    else:
        result = fa.evaluate(model, root, skip_unreadable=True, batch_size=2, device="cpu")
    assert (result["clean"], result.scores["worst_case"].samples) == (3 / 5, 5)
    assert len(result.skipped) == 2 and "2.png" in result.skipped[1]
    assert "unreadable, 2 of 7 images" in describe(result)
    assert Evaluation.from_json(result.to_json()) == result
