"""Evaluations as plain text."""

from collections.abc import Iterable, Sequence
from statistics import fmean

from fastaug.evaluation.results import CONFIDENCE, OLD_STRONG, TITLES, Evaluation, Score

_SPLITS = {"test": "held-out images", "train": "training images (none are held out)", "all": "images"}
_SKIPPED_SHOWN = 5
_CLASSES_SHOWN, _WEAKEST_SHOWN = 12, 5
_IMBALANCE = 1.1  # the largest class over the smallest, beyond which a plain accuracy can mislead
_UPPER_BOUND = "an upper bound on robustness"


def _row(title: str, value: float, low: float, high: float, note: str = "") -> str:
    return f"  {title:<29} {value:6.1%}  [{low:6.1%}, {high:6.1%}]  {note}".rstrip()


def _accuracy(title: str, score: Score, note: str = "") -> str:
    return _row(title, score.accuracy, score.low, score.high, note)


def _error(title: str, score: Score, note: str = "") -> str:
    return _row(title, score.error, 1 - score.high, 1 - score.low, note)


def _class_lines(evaluation: Evaluation) -> list[str]:
    by_class = evaluation.by_class
    if len(by_class) < 2:
        return []
    tests = list(next(iter(by_class.values())))
    sizes = {name: scores["clean"].samples for name, scores in by_class.items()}
    shown, heading = list(by_class), "By class"
    if len(shown) > _CLASSES_SHOWN:
        shown.sort(key=lambda name: [by_class[name][test].accuracy for test in reversed(tests)])
        shown, heading = shown[:_WEAKEST_SHOWN], f"The weakest {_WEAKEST_SHOWN} of {len(shown):,} classes"

    def row(title: str, images: int, accuracies: Iterable[float]) -> str:
        return f"  {title:<29} {images:>6,}" + "".join(f"{value:>12.1%}" for value in accuracies)

    lines = [f"{heading + ':':<31} Images" + "".join(f"{TITLES.get(test, test):>12}" for test in tests)]
    lines += [row(name, sizes[name], (by_class[name][test].accuracy for test in tests)) for name in shown]
    largest, total = max(sizes, key=sizes.__getitem__), sum(sizes.values())
    if sizes[largest] > _IMBALANCE * min(sizes.values()) + 1:
        means = (fmean(scores[test].accuracy for scores in by_class.values()) for test in tests)
        lines += [
            row("Mean over classes", total, means),
            f"The classes are imbalanced: always guessing {largest!r}, the largest, "
            f"would score {sizes[largest] / total:.1%} under any attack.",
        ]
    return lines


def describe(evaluation: Evaluation) -> str:
    """The figures as text, with those of each class and any signs of gradient masking."""
    setting = evaluation.setting
    images = f"{setting.samples:,} {_SPLITS[setting.split]} of {setting.data or 'synthetic data'}"
    notes = {"pgd20": _UPPER_BOUND, "worst_case": "over " + ", ".join(evaluation.worst_case_of)}
    if OLD_STRONG in evaluation.worst_case_of and "autoattack" not in evaluation.worst_case_of:
        notes["worst_case"] = "by the weaker attack of an earlier release; measure worst_case again"
    radius = f"{setting.eps:g}" + " in the L2 norm" * (setting.norm == "l2")
    lines = [f"Accuracy on {images}, at eps {radius}, with {CONFIDENCE:.0%} intervals:"]
    lines += [
        _accuracy(TITLES.get(name, name), score, notes.get(name, ""))
        for name, score in evaluation.scores.items()
    ]
    lines += [_accuracy(f"Transfer from {each.source}", each.score) for each in evaluation.transfer]
    if evaluation.by_radius:
        lines.append("The worst case at each radius:")
        lines += [_accuracy(f"{each:.4g}", score) for each, score in evaluation.by_radius.items()]
    lines += _class_lines(evaluation)
    for corruptions in evaluation.corruptions[:1]:
        mean = corruptions.mean
        lines.append(f"Corruption error on {mean.samples:,} images at 5 severities ({corruptions.source}):")
        lines += [_error(name, score) for name, score in corruptions.types.items()]
        note = "not comparable with published figures" if corruptions.generated else ""
        lines.append(_error(f"mCE of {len(corruptions.types)} types", mean, note))
    if evaluation.randomised:
        lines.append(
            "The model is randomised: attacks averaged its gradient, and one draw judged each image."
        )
    if skipped := evaluation.skipped:
        lines.append(
            f"Left out as unreadable, {len(skipped):,} of {setting.samples + len(skipped):,} images:"
        )
        lines += [f"  {line}" for line in skipped[:_SKIPPED_SHOWN]] + ["  ..."] * (
            len(skipped) > _SKIPPED_SHOWN
        )
    if evaluation.masking:
        lines += [
            "Signs of gradient masking:",
            *(f"  {sentence}" for sentence in evaluation.masking.values()),
        ]
    return "\n".join(lines)


def transfer_matrix(names: Sequence[str], evaluations: Sequence[Evaluation]) -> str:
    """A row for each model under attack, and a numbered column for each source of examples."""
    rows = [f"{number} {name}" for number, name in enumerate(names, 1)]
    width = max(map(len, rows))
    lines = [
        "Accuracy of each row's model on the PGD-10 examples made for each column's:",
        " " * (width + 2) + "".join(f"{number:>8}" for number in range(1, len(rows) + 1)),
    ]
    for row, evaluation in zip(rows, evaluations, strict=True):
        cells = {each.weights: f"{each.score.accuracy:.1%}" for each in evaluation.transfer}
        lines.append(
            f"  {row:<{width}}" + "".join(f"{cells.get(o.setting.weights, '-'):>8}" for o in evaluations)
        )
    return "\n".join(lines)
