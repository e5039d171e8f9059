"""Measuring a classifier: attacks, corruptions and occlusion."""

from fastaug.evaluation.api import evaluate
from fastaug.evaluation.request import DEFAULT_MEASURES, MEASURES
from fastaug.evaluation.results import Evaluation, Score, read_evaluations
from fastaug.evaluation.run_folders import check_corruptions, evaluate_runs
from fastaug.evaluation.summary import describe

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
