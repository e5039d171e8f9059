"""What an evaluation found, and how eval.json stores it."""

import base64
import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np

from fastaug.attacks.ball import NORMS, checked_radius
from fastaug.common import checks

FORMAT_VERSION = 1
CONFIDENCE = 0.95
TITLES = {
    "clean": "Clean",
    "fgsm": "FGSM",
    "pgd10": "PGD-10",
    "pgd20": "PGD-20",
    "cw20": "CW-20",
    "autoattack": "AutoAttack",
    "worst_case": "Worst case",
    "occlusion_untargeted": "Untargeted occlusion, top-1",
    "occlusion_targeted": "Targeted occlusion, top-2",
    "occlusion": "Occlusion, mean",
}
# In the order of the AugRmixAT paper's Table 1.
CORRUPTION_GROUPS = {
    "noise": ("gaussian_noise", "shot_noise", "impulse_noise", "speckle_noise"),
    "blur": ("defocus_blur", "glass_blur", "motion_blur", "zoom_blur", "gaussian_blur"),
    "weather": ("snow", "frost", "fog", "spatter"),
    "digital": ("brightness", "contrast", "elastic_transform", "pixelate", "saturate", "jpeg_compression"),
}
CORRUPTIONS = tuple(name for group in CORRUPTION_GROUPS.values() for name in group)
SEVERITIES = range(1, 6)
STRONG, PILOT = "strong", "pilot"
OLD_STRONG = "old_strong"  # a weaker attack, which files stored as STRONG before that had a pilot
_Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)


@dataclass(frozen=True)
class Score:
    """An accuracy, the number of distinct images behind it, and its confidence interval."""

    accuracy: float
    samples: int
    low: float
    high: float

    def __post_init__(self) -> None:
        checks.integer("samples", self.samples)
        for name in ("accuracy", "low", "high"):
            checks.number(name, getattr(self, name), 0, 1)

    @classmethod
    def of(cls, accuracy: float, samples: int) -> "Score":
        """With Wilson's interval. An image that is seen in several forms counts once, which errs wide."""
        accuracy, weight = float(accuracy), _Z**2 / samples
        centre = (accuracy + weight / 2) / (1 + weight)
        half = math.sqrt(weight * accuracy * (1 - accuracy) + weight**2 / 4) / (1 + weight)
        low, high = max(centre - half, 0.0), min(centre + half, 1.0)
        return cls(accuracy, samples, min(low, accuracy), max(high, accuracy))

    @property
    def error(self) -> float:
        return 1 - self.accuracy


@dataclass(frozen=True)
class Setting:
    """What all the figures of one evaluation share. Figures are merged only if their settings are equal."""

    weights: str  # a digest of the model's tensors
    images: str  # a digest of the pixels and labels, so that data may move but not change
    samples: int
    eps: float
    seed: int
    data: str | None = field(compare=False)  # None is the synthetic set
    split: str = field(compare=False)  # "test", "train" if nothing is held out, or "all" of other data
    norm: str = "linf"


@dataclass(frozen=True)
class Corruptions:
    """Accuracy under each type of corruption, over its five severities."""

    source: str  # the name to show: that of a published set's folder, or of the generator
    path: str | None  # of a published set
    types: dict[str, Score]

    @property
    def generated(self) -> bool:
        return self.path is None

    @property
    def mean(self) -> Score:
        """Its `error` is the mCE."""
        scores = self.types.values()
        accuracy = sum(score.accuracy for score in scores) / len(scores)
        return Score.of(accuracy, min(score.samples for score in scores))


@dataclass(frozen=True)
class Transfer:
    """Accuracy on the PGD-10 examples that were made for another model."""

    source: str  # that model's name
    weights: str  # and its `Setting.weights`
    score: Score


@dataclass(frozen=True)
class Evaluation:
    """One model's figures under one setting. What was not measured is absent."""

    setting: Setting
    scores: dict[str, Score]  # under the keys of TITLES, and the names of the user's own attacks
    corruptions: list[Corruptions] = field(default_factory=list)  # the latest first
    transfer: list[Transfer] = field(default_factory=list)
    worst_case_of: list[str] = field(default_factory=list)  # the attacks behind "worst_case"
    masking: dict[str, str] = field(default_factory=dict)  # each sign found, and a sentence on it
    # By test, which images passed it. They let a later attack join the worst case.
    outcomes: dict[str, np.ndarray] = field(default_factory=dict, repr=False, compare=False)
    skipped: list[str] = field(default_factory=list)  # a line on each damaged sample that was left out
    randomised: bool = False  # whether the model drew random numbers
    # By the name of each class that has images: its "clean" score, and that of the strongest attack measured.
    by_class: dict[str, dict[str, Score]] = field(default_factory=dict)
    by_radius: dict[float, Score] = field(default_factory=dict)  # the worst case, from radius 0 upward

    @property
    def figures(self) -> dict[str, float]:
        """Each accuracy, and "mce", as a plain fraction."""
        accuracies = {name: score.accuracy for name, score in self.scores.items()}
        return accuracies | ({"mce": self.corruptions[0].mean.error} if self.corruptions else {})

    def __getitem__(self, name: str) -> float:
        return self.figures[name]

    def to_json(self) -> dict[str, Any]:
        return {
            **self.figures,
            **asdict(self),
            "setting": {
                key: value for key, value in asdict(self.setting).items() if (key, value) != ("norm", "linf")
            },
            "corruptions": [
                asdict(each) | {"generated": each.generated, "mean": asdict(each.mean)}
                for each in self.corruptions
            ],
            "outcomes": {
                name: base64.b64encode(np.packbits(passed).tobytes()).decode()
                for name, passed in self.outcomes.items()
            },
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Evaluation":
        setting = Setting(**stored["setting"])
        checked_radius("eps", checks.number("eps", setting.eps), checks.choice("norm", setting.norm, NORMS))
        samples = checks.integer("samples", setting.samples)
        tests = stored["outcomes"]
        renamed = {STRONG: OLD_STRONG} if STRONG in tests and PILOT not in tests else {}
        return cls(
            setting,
            _scores(stored["scores"]),
            [_corruptions(each) for each in stored["corruptions"]],
            [
                Transfer(each["source"], each["weights"], Score(**each["score"]))
                for each in stored["transfer"]
            ],
            [renamed.get(name, name) for name in stored["worst_case_of"]],
            dict(stored["masking"]),
            {renamed.get(name, name): _bits(text, samples) for name, text in tests.items()},
            list(stored.get("skipped", ())),
            bool(stored.get("randomised")),
            {name: _scores(scores) for name, scores in stored.get("by_class", {}).items()},
            {
                checks.number("a radius", float(radius), low=0): score
                for radius, score in _scores(stored.get("by_radius", {})).items()
            },
        )


def _scores(stored: Mapping[str, Any]) -> dict[str, Score]:
    return {name: Score(**score) for name, score in stored.items()}


def _corruptions(stored: Mapping[str, Any]) -> Corruptions:
    if not stored["types"]:
        raise ValueError("a set of corruptions is empty")
    return Corruptions(stored["source"], stored["path"], _scores(stored["types"]))


def _bits(text: str, count: int) -> np.ndarray:
    packed = np.frombuffer(base64.b64decode(text, validate=True), np.uint8)
    if len(packed) != -(-count // 8):
        raise ValueError(f"its outcomes are not those of {count} images")
    return np.unpackbits(packed, count=count).astype(bool)


def file_content(evaluations: Sequence[Evaluation]) -> dict[str, Any]:
    """eval.json: the first evaluation at the top level, and those of other settings under "earlier"."""
    latest, *earlier = (evaluation.to_json() for evaluation in evaluations)
    return {"format_version": FORMAT_VERSION, **latest, "earlier": earlier}


def read_evaluations(path: str | os.PathLike[str]) -> list[Evaluation]:
    """All that an eval.json holds, the latest first. Nothing, if there is no such file."""
    if not Path(path).exists():
        return []
    try:
        stored = json.loads(Path(path).read_bytes())
        if stored["format_version"] == FORMAT_VERSION:
            return [Evaluation.from_json(each) for each in (stored, *stored["earlier"])]
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is damaged ({cause}); delete it and evaluate again") from None
    raise ValueError(f"{path} has format {stored['format_version']!r}; upgrade fastaug")
