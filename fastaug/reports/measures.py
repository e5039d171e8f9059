"""The figures that a report shows, and what each was measured on."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from statistics import fmean

from fastaug.evaluation.results import CORRUPTION_GROUPS, TITLES, Corruptions, Evaluation, Score
from fastaug.reports.runs import Entry
from fastaug.reports.text import counted, data_name, grouped, without_folders

_ATTACKED = "Under attack"
_IMAGES = {"test": "held-out image", "train": "training image"}


@dataclass(frozen=True)
class Reading:
    """A score. Two of one measure on one set of images are comparable if their `basis` is equal."""

    score: Score
    note: str = ""  # what a reader must know beyond the table's caption
    detail: Hashable = None  # what else tells it apart, and is not shown

    @property
    def basis(self) -> Hashable:
        return self.note, self.detail, self.score.samples


@dataclass(frozen=True)
class Measure:
    key: str
    title: str
    find: Callable[[Evaluation], Reading | None]
    group: str = ""
    is_error: bool = False

    def of(self, entry: Entry) -> Reading | None:
        return self.find(entry.evaluation) if entry.evaluation else None

    def percentages(self, reading: Reading) -> tuple[float, float, float]:
        """The figure, and the low and high ends of its interval."""
        score = reading.score
        if self.is_error:
            return 100 * score.error, 100 * (1 - score.high), 100 * (1 - score.low)
        return 100 * score.accuracy, 100 * score.low, 100 * score.high


@dataclass(frozen=True)
class Cohort:
    """Runs that were evaluated on the same pixels at the same radius."""

    name: str  # empty if it is the only one
    entries: list[Entry]
    evaluation: Evaluation  # of the first, for its setting

    @property
    def images(self) -> str:
        setting = self.evaluation.setting
        images = counted(setting.samples, _IMAGES.get(setting.split, "image"))
        return f"{images} of {data_name(setting.data)} (fingerprint {setting.images[:8]})"

    @property
    def clean_only(self) -> bool:
        return not any(
            each.scores.keys() - {"clean"} or each.corruptions or each.transfer
            for entry in self.entries
            if (each := entry.evaluation)
        )

    @property
    def caption(self) -> str:
        if self.clean_only and not self.name:
            return self.images
        size = f"attack size ε = {self.evaluation.setting.eps:g}"
        size += " in the L2 norm" * (self.evaluation.setting.norm == "l2")
        return f"{self.name}{': ' * bool(self.name)}{self.images}, {size}"


def cohorts(entries: Sequence[Entry]) -> list[Cohort]:
    """Images that a run was trained on are no test of it, so the split counts too."""
    evaluated = [(entry, entry.evaluation) for entry in entries if entry.evaluation]
    groups = grouped(
        evaluated,
        lambda pair: (
            pair[1].setting.images,
            pair[1].setting.eps,
            pair[1].setting.norm,
            pair[1].setting.split == "train",
        ),
    )
    return [
        Cohort(f"Setting {number}" if len(groups) > 1 else "", [entry for entry, _ in group], group[0][1])
        for number, group in enumerate(groups, 1)
    ]


def _stored(key: str, title: str = "", group: str = "") -> Measure:
    def find(evaluation: Evaluation) -> Reading | None:
        if (score := evaluation.scores.get(key)) is None:
            return None
        fewer = score.samples != evaluation.setting.samples
        return Reading(score, f"on {counted(score.samples, 'image')}" if fewer else "")

    return Measure(key, title or TITLES[key], find, group)


def _worst_case(evaluation: Evaluation) -> Reading | None:
    """More attacks can only lower it, and each model that examples were taken from is one more."""
    if (score := evaluation.scores.get("worst_case")) is None:
        return None
    transfer = f"transfer from {counted(len(evaluation.transfer), 'other model')}"
    titles = TITLES | {
        "strong": "the long search",
        "old_strong": "the weaker search of an earlier release",
        "transfer": transfer,
    }
    attacks = ", ".join(titles.get(name, name) for name in evaluation.worst_case_of)
    models = {evaluation.setting.weights, *(each.weights for each in evaluation.transfer)}
    return Reading(
        score,
        f"images that survive all of {attacks}",
        "transfer" in evaluation.worst_case_of and frozenset(models),
    )


def _corruption_source(corruptions: Corruptions) -> str:
    source = without_folders(corruptions.source)
    return f"corruptions {source}, not a published set" if corruptions.generated else source


def _corrupted(types: Sequence[str] | None) -> Callable[[Evaluation], Reading | None]:
    """The mean over those of `types` that were measured, or over all."""

    def find(evaluation: Evaluation) -> Reading | None:
        for latest in evaluation.corruptions[:1]:
            if scores := [score for name, score in latest.types.items() if types is None or name in types]:
                samples = latest.mean.samples
                note = f"{_corruption_source(latest)}; {counted(len(latest.types), 'type')}"
                mean = Score.of(fmean(score.accuracy for score in scores), samples)
                return Reading(
                    mean, f"{note} on {counted(samples, 'image')}", (latest.path, *sorted(latest.types))
                )
        return None

    return find


def _transferred(weights: str) -> Callable[[Evaluation], Reading | None]:
    return lambda evaluation: next(
        (Reading(each.score) for each in evaluation.transfer if each.weights == weights), None
    )


def transfer_measures(cohort: Cohort, entries: Sequence[Entry]) -> list[tuple[Measure, Entry | None]]:
    """A measure for each attacking model, with its run if that is in the report. Weights identify it."""
    attackers = {
        each.weights: without_folders(each.source)
        for entry in cohort.entries
        if entry.evaluation
        for each in entry.evaluation.transfer
    }
    known = []
    for entry in entries:
        if entry.evaluation and (weights := entry.evaluation.setting.weights) in attackers:
            del attackers[weights]
            known.append((Measure("transfer", entry.label, _transferred(weights), "Attack made for"), entry))
    absent = [
        (
            Measure(
                "transfer",
                f"{name} ({weights[:8]})",
                _transferred(weights),
                "Made for a model not in this report",
            ),
            None,
        )
        for weights, name in attackers.items()
    ]
    return [*known, *absent]


def _short(corruption: str) -> str:
    return corruption.split("_")[0].capitalize().replace("Jpeg", "JPEG")


CLEAN = _stored("clean")
PGD20 = _stored("pgd20", group=_ATTACKED)
WORST_CASE = Measure("worst_case", TITLES["worst_case"], _worst_case, _ATTACKED)
WHITE_BOX = (
    *(_stored(key, group=_ATTACKED) for key in ("fgsm", "pgd10", "cw20")),
    PGD20,
    WORST_CASE,
    _stored("autoattack", group=_ATTACKED),
)
OCCLUSION = (
    _stored("occlusion_untargeted", "Black block"),
    _stored("occlusion_targeted", "Block from another class"),
    _stored("occlusion", "Mean"),
)
OCC = _stored("occlusion", "Partly hidden")
CORR = Measure("corruption_accuracy", "Corrupted", _corrupted(None))
MCE = Measure("mce", "Mean error", _corrupted(None), is_error=True)
CORRUPTION_BY_GROUP = tuple(
    Measure(f"{group}_error", group.capitalize(), _corrupted(types), "Mean of group", is_error=True)
    for group, types in CORRUPTION_GROUPS.items()
)
CORRUPTION_BY_TYPE = tuple(
    Measure(f"{name}_error", _short(name), _corrupted([name]), group.capitalize(), True)
    for group, types in CORRUPTION_GROUPS.items()
    for name in types
)
