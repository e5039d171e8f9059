"""Measuring a classifier: attacks, corruptions and occlusion."""

from fastaug.evaluation.measuring import DEFAULT_MEASURES, MEASURES
from fastaug.evaluation.of_models import evaluate
from fastaug.evaluation.of_runs import check_corruptions, evaluate_runs
from fastaug.evaluation.results import Evaluation, Score, read_evaluations
from fastaug.evaluation.text import describe

__all__ = [
    "DEFAULT_MEASURES",
    "MEASURES",
    "Evaluation",
    "Score",
    "check_corruptions",
    "describe",
    "evaluate",
    "evaluate_runs",
    "read_evaluations",
]
