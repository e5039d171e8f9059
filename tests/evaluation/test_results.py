import json

import numpy as np
import pytest
from scipy.stats import binomtest

from fastaug.evaluation import Score, read_evaluations
from fastaug.evaluation.results import Setting, file_content
from fastaug.evaluation.worst_case import Findings

# A file as format 1 defines it. Every later version must still read this.
FORMAT_1 = """{
  "format_version": 1, "clean": 0.7, "mce": 0.5,
  "setting": {"weights": "aa", "images": "bb", "samples": 10, "eps": 0.031, "seed": 0, "data": null,
              "split": "test"},
  "scores": {"clean": {"accuracy": 0.7, "samples": 10, "low": 0.4, "high": 0.9}},
  "corruptions": [{"source": "CIFAR-10-C", "path": "/c", "generated": false,
                   "types": {"fog": {"accuracy": 0.5, "samples": 4, "low": 0.15, "high": 0.85}}}],
  "transfer": [{"source": "b", "weights": "cc",
                "score": {"accuracy": 0.1, "samples": 10, "low": 0, "high": 0.4}}],
  "worst_case_of": [], "masking": {}, "outcomes": {"clean": "+MA=", "transfer:cc": "gAA="}, "earlier": []
}"""


@pytest.mark.parametrize(("correct", "samples"), [(0, 1), (1, 1), (0, 50), (7, 20), (50, 50), (5661, 10000)])
def test_the_interval_is_wilsons(correct, samples):
    score = Score.of(correct / samples, samples)
    expected = binomtest(correct, samples).proportion_ci(0.95, "wilson")
    assert (score.low, score.high) == pytest.approx(tuple(expected), abs=1e-12)
    assert score.low <= score.accuracy <= score.high


def test_format_1_is_read_and_survives_a_round_trip(tmp_path):
    path = tmp_path / "eval.json"
    assert read_evaluations(path) == []
    path.write_text(FORMAT_1, "utf-8-sig")
    (first,) = read_evaluations(path)
    path.write_text(json.dumps(file_content([first])))
    (again,) = read_evaluations(path)
    assert again == first and again.figures == {"clean": 0.7, "mce": 0.5}
    assert again.transfer[0].score.accuracy == 0.1
    assert again.outcomes["clean"].tolist() == [1, 1, 1, 1, 1, 0, 0, 0, 1, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FORMAT_1[:100], "damaged"),
        ("[]", "damaged"),
        ('{"clean": 0.5}', "lacks 'format_version'"),
        (FORMAT_1.replace('"format_version": 1', '"format_version": 2'), "format 2; upgrade"),
        (FORMAT_1.replace('"accuracy": 0.7', '"accuracy": 70'), "between 0 and 1"),
        (FORMAT_1.replace("+MA=", "+A=="), "not those of 10 images"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "eval.json").write_text(text)
    with pytest.raises(ValueError, match=f"eval.json .*{message}"):
        read_evaluations(tmp_path / "eval.json")


@pytest.mark.parametrize(
    ("samples", "accuracies", "signs"),
    [
        (1000, {"fgsm": 0.59, "pgd10": 0.62, "pgd20": 0.51, "strong": 0.46, "transfer:b": 0.69}, []),
        (1000, {"fgsm": 0.88, "pgd20": 0.53}, ["one_step_much_weaker"]),
        (1000, {"fgsm": 0.45, "pgd20": 0.5}, ["one_step_stronger"]),
        (20, {"fgsm": 0.45, "pgd20": 0.5}, []),
        (1000, {"pgd10": 0.6, "transfer:b": 0.5}, ["transfer_stronger"]),
        (1000, {"pgd20": 0.6, "autoattack": 0.37}, ["worst_case_much_lower"]),
        (1000, {"strong": 0.5, "unbounded": 0.02}, ["unbounded_attack_fails"]),
    ],
)
def test_the_signs_of_masking(samples, accuracies, signs):
    outcomes = {name: np.arange(samples) < samples * a for name, a in ({"clean": 0.9} | accuracies).items()}
    findings = Findings(Setting("a", "x", samples, 0.031, 0, None, "test"), outcomes, attackers={"b": "b"})
    assert list(findings.evaluation().masking) == signs


def test_the_worst_case_is_taken_image_by_image():
    passed = {
        "clean": "111110",
        "fgsm": "011111",
        "strong": "101111",
        "transfer:b": "110111",
        "unbounded": "000000",
    }
    outcomes = {name: np.array([bit == "1" for bit in bits]) for name, bits in passed.items()}
    evaluation = Findings(
        Setting("a", "x", 6, 0.031, 0, None, "test"), outcomes, attackers={"b": "b"}
    ).evaluation()
    assert evaluation["worst_case"] == 2 / 6
    assert evaluation.worst_case_of == ["fgsm", "strong", "transfer"]
