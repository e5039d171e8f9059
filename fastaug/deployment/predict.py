"""Labelling images with a run's model."""

import csv
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from fastaug.augment.color import RandomGrayscale
from fastaug.common.files import replacing
from fastaug.common.precision import without_tf32
from fastaug.common.progress import tracked
from fastaug.models.outputs import logits_of
from fastaug.pipelines import Loader
from fastaug.pipelines.order import index_of
from fastaug.pipelines.presets import evaluation_loader, every_image_of
from fastaug.reports.formats.csv import inert

Guess = tuple[str, str, float | None]  # a file, its class and that one's probability


def _name(loader: Loader, index: int, root: Path) -> str:
    name = loader.source.describe(index)
    return Path(name).relative_to(root).as_posix() if Path(name).is_relative_to(root) else name


def guesses(model: Any, images: str, *, channels: int, **options: Any) -> Iterator[Guess]:
    """For a model from `load_model`. A damaged file that is skipped comes last, with no class."""
    path = Path(os.path.abspath(os.path.expanduser(images)))
    source, root = every_image_of(str(path)), path if path.is_dir() else path.parent
    loader = evaluation_loader(source, size=model.preprocessing, rank=0, world_size=1, **options)
    model.to(loader.device)
    for batch, _, draws in tracked(loader.with_draws(), "Predicting", len(loader)):
        if batch.shape[1] != channels:
            batch = RandomGrayscale(1)(batch)[:, :1] if channels == 1 else batch.expand(-1, 3, -1, -1)
        with torch.no_grad(), without_tf32():
            logits = logits_of(model(batch.contiguous()))
        probabilities, labels = logits.softmax(1).max(1)
        for index, label, probability in zip(
            index_of(draws.ids).tolist(), labels.tolist(), probabilities.tolist(), strict=True
        ):
            yield _name(loader, index, root), model.classes[label], round(probability, 6)
    yield from ((_name(loader, index, root), "", None) for index in loader.skipped)


def write_guesses(rows: Iterator[Guess], out: Path) -> int:
    """As CSV, which a spreadsheet opens without running a name as a formula. Returns the number of rows."""
    count = 0
    with replacing(out) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        file.write("file,class,probability\n")
        writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
        for row in rows:
            writer.writerow(map(inert, row))
            count += 1
    return count
