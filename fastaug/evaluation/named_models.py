"""Measuring a model that no run folder holds."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from fastaug.evaluation.api import evaluate
from fastaug.evaluation.results import Evaluation
from fastaug.evaluation.samples import open_held_out
from fastaug.models.by_name import check_name, is_import_path, model_named
from fastaug.models.timm_models import TimmClassifier, create_timm_model, framing_of, is_timm
from fastaug.models.weight_files import exported_notes
from fastaug.pipelines.presets import Preprocessing


def _model(
    name: str, data: str, pretrained: bool, weights: str | None, size: int | None, count: int
) -> nn.Module:
    check_name(name, pretrained=pretrained)
    if not (pretrained or weights or is_import_path(name)):
        raise ValueError(
            f"{name} would have random weights; add --pretrained or --weights, or give a run folder"
        )
    if is_timm(name):
        classifier = create_timm_model(name, None, size, pretrained=pretrained, weights=weights)
        if not classifier.network.num_classes:
            raise ValueError(f"these weights of {name} have no classifier; fine-tune them with fastaug train")
        return classifier
    source, _ = open_held_out(data, None)
    model = model_named(name, count or len(source.classes), channels=source.channels, weights=weights)
    return TimmClassifier(model) if hasattr(model, "pretrained_cfg") else model


def evaluate_named(
    name: str,
    data: str,
    *,
    pretrained: bool = False,
    weights: str | None = None,
    size: int | None = None,
    classes: Sequence[str] | None = None,
    **options: Any,
) -> Evaluation:
    """`evaluate` for a model's name, with the preprocessing that the model or its file of weights states."""
    notes = exported_notes(weights) if weights else {}
    stated = Preprocessing.of(notes["preprocessing"]) if notes else None
    names = classes or notes.get("classes") or ()
    model: Any = _model(
        name, data, pretrained, weights, size or (stated.size if stated else None), len(names)
    )
    if isinstance(model, TimmClassifier) and (size or not stated):
        stated = Preprocessing(**framing_of(model.network.pretrained_cfg, size))
    if notes:
        model.classes = notes["classes"]
    framing: Any = (
        stated
        if isinstance(model, TimmClassifier)
        else size or stated or getattr(model, "preprocessing", None)
    )
    return evaluate(model, data, size=framing, classes=classes, **options)
