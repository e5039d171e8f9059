import json

import numpy as np
import pytest
import torch
from torch import nn

import fastaug as fa
from fastaug.evaluation import Evaluation, describe
from tests.evaluation.problems import EPS, Linear, problem, save_folders, truly_robust


def test_each_class_has_its_clean_and_its_true_robust_accuracy():
    images, labels, _ = problem(80)
    result = fa.evaluate(Linear(), (images, labels), measures=["worst_case"])
    right = (Linear()(images / 255).argmax(1) == labels).numpy()
    robust = truly_robust(Linear(), images, labels, EPS)
    for label in range(4):
        own, scores = labels.numpy() == label, result.by_class[str(label)]
        assert {name: score.accuracy for name, score in scores.items()} == {
            "clean": right[own].mean(),
            "worst_case": robust[own].mean(),
        }
    assert Evaluation.from_json(json.loads(json.dumps(result.to_json()))).by_class == result.by_class
    assert "By class" in describe(result) and "imbalanced" not in describe(result)


def test_guessing_the_majority_is_shown_for_what_it_is(tmp_path):
    save_folders(tmp_path, problem(20)[0], [0] * 2 + [1] * 18, ["cracked", "sound"])
    model = nn.Sequential(nn.Flatten(), nn.Linear(192, 2))
    model[1].bias.data = torch.tensor([0.0, 100.0])
    result = fa.evaluate(model, tmp_path, measures=["fgsm", "pgd20"])
    rows = [line.split() for line in describe(result).splitlines()]
    assert result["pgd20"] == 0.9 and list(result.by_class["sound"]) == ["clean", "pgd20"]
    assert ["cracked", "2", "0.0%", "0.0%"] in rows
    assert ["Mean", "over", "classes", "20", "50.0%", "50.0%"] in rows
    assert "guessing 'sound', the largest, would score 90.0%" in describe(result)


def test_of_many_classes_only_the_weakest_are_printed():
    images, labels, patterns = problem(200, classes=20)
    result = fa.evaluate(Linear(patterns), (images, labels), measures=[])
    printed = describe(result).split("The weakest 5 of 20 classes")[1].splitlines()[1:]
    weakest = np.sort([scores["clean"].accuracy for scores in result.by_class.values()])[:5]
    assert [float(line.split()[2][:-1]) / 100 for line in printed] == pytest.approx(weakest)
