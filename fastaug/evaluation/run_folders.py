"""`evaluate_runs`: run folders, each with its eval.json."""

import logging
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from filelock import FileLock

from fastaug.attacks.ball import checked_radius
from fastaug.attacks.base import NORMS
from fastaug.common import checks
from fastaug.common.ranks import from_all_ranks, from_first_rank, is_main, own_share
from fastaug.evaluation.api import BATCH_SIZE
from fastaug.evaluation.network import borrowed, true_fp32, weights_digest
from fastaug.evaluation.request import DEFAULT_MEASURES, Attacks, Request, named_attacks
from fastaug.evaluation.results import Evaluation, Setting, file_content, read_evaluations
from fastaug.evaluation.samples import Samples, open_held_out
from fastaug.evaluation.suite import Examination, Subject
from fastaug.evaluation.worst_case import Findings
from fastaug.pipelines.holding_out import Pool, digest, held_out
from fastaug.pipelines.presets import Preprocessing, evaluation_loader, public_name, stored_name
from fastaug.runs.folder import Run, is_placeholder, load_model

logger = logging.getLogger("fastaug")


def run_name(folder: str | os.PathLike[str]) -> str:
    return os.path.basename(os.path.abspath(Run(folder).folder))


def _shared(name: str, settings: Mapping[Run, Mapping[str, Any]], advice: str = "evaluate them apart") -> Any:
    """Runs that are evaluated together see the same images under the same attack."""
    first, *others = settings
    for other in others:
        if settings[other][name] != settings[first][name]:
            raise ValueError(f"{first.folder} and {other.folder} differ in {name}; {advice}")
    return settings[first][name]


def _save(run: Run, findings: Findings) -> None:
    """Put the findings on top. All that the file holds stays, even if another process has just added it."""
    if is_main():
        with FileLock(run.folder / ".eval.lock"):
            stored, merged = read_evaluations(run.evaluation), deepcopy(findings)
            merged.recall(stored)
            others = [each for each in stored if each.setting != findings.setting]
            run.save_evaluation(file_content([merged.evaluation(), *others]))


def check_corruptions(
    corruptions: str | os.PathLike[str],
    data: str | None,
    size: Any = None,
    pixel_range: tuple[float, float] | None = None,
) -> None:
    """Raise now what evaluating a run on `data` would raise of these corruptions. All ranks call it."""
    source, _ = open_held_out(data, None)
    source.set_pixel_range(pixel_range)
    loader = evaluation_loader(source, size=size, limit=1, device="cpu", pipeline="stream", **own_share())
    Request((), 0, 0, corruptions, None).corruption_set(Samples(loader), size, None)


def _unseen(
    data: str | None,
    classes: Sequence[str],
    trained_on: Mapping[Run, Mapping[str, Any]],
    pixel_range: tuple[float, float] | None,
) -> tuple[Pool, str]:
    """The data's own held-out split, or else the images that training held back; and their kind."""
    source, is_split = open_held_out(data, classes)
    source.set_pixel_range(pixel_range)
    if is_split or not trained_on:
        return Pool(source), "test" if is_split else "all"
    if not (held_back := _shared("held_back", trained_on)):
        return Pool(source), "train"
    trained, held = held_out(source, held_back["share"])
    if from_first_rank(lambda: digest([trained])) != held_back["of"]:
        raise ValueError(
            f"{source.name} has changed since training, so it is no longer known which images were held out; "
            "measure on other images with --data"
        )
    return held, "test"


def evaluate_runs(
    folders: Sequence[str | os.PathLike[str]],
    data: str | os.PathLike[str] | None = None,
    *,
    measures: Collection[str] = DEFAULT_MEASURES,
    eps: float | str | None = None,
    norm: str | None = None,
    radii: Sequence[float | str] = (),
    attacks: Attacks | None = None,
    save_examples: str | os.PathLike[str] | None = None,
    pixel_range: tuple[float, float] | None = None,
    skip_unreadable: bool = False,
    limit: int | None = None,
    corruptions: str | os.PathLike[str] | None = None,
    corruption_limit: int | None = None,
    seed: int = 0,
    fresh: bool = False,
    model: str | None = None,
    batch_size: int = BATCH_SIZE,
    device: torch.device | str | None = None,
    pipeline: str = "auto",
) -> list[Evaluation]:
    """Measure each run, and each one's attack on the others. `data` and `eps` are by default the runs' own.

    Each eval.json is brought up to date after every measure. What it already holds for the same weights,
    images, eps and seed is not measured again, unless `fresh` is set or examples are to be saved.
    """
    if isinstance(folders, str | os.PathLike) or not folders:
        raise ValueError("give a list of one or more run folders")
    runs = [Run(folder, together=True) for folder in folders]
    if len({run.folder.resolve() for run in runs}) < len(runs):
        raise ValueError("a run folder is given twice")
    if save_examples is not None and len(runs) > 1:
        raise ValueError("examples are saved for one run at a time")
    settings = {run: run.settings() for run in runs}
    classes, *_ = (_shared(name, settings) for name in ("classes", "size", "channels"))
    size = _shared("preprocessing", {run: {"preprocessing": Preprocessing.of(settings[run])} for run in runs})
    own_norm = _shared("norm", settings, "choose one with --norm and --eps") if None in (eps, norm) else None
    if eps is None and norm not in (None, own_norm):
        raise ValueError(f"the runs' radius is not one in {norm}, so give --eps too")
    norm = checks.choice("norm", norm or own_norm, NORMS)
    eps = checked_radius(
        "eps", _shared("eps", settings, "choose one with --eps") if eps is None else eps, norm
    )
    request = Request(
        measures,
        eps,
        seed,
        corruptions,
        corruption_limit,
        norm,
        named_attacks(attacks, eps, norm),
        radii,
        save_examples,
    )
    fresh = fresh or save_examples is not None  # eval.json holds no images
    data = _shared("data", settings, "choose with --data") if data is None else stored_name(os.fspath(data))
    if is_placeholder(data):
        raise ValueError(f"{runs[0].folder} was trained on data from Python, so name the images with --data")
    models = [load_model(run, model) for run in runs]
    stored = from_first_rank(lambda: [read_evaluations(run.evaluation) for run in runs])

    trained_on = {run: each for run, each in settings.items() if each["data"] == public_name(data)}
    for own in trained_on.values():
        pixel_range, skip_unreadable = (
            pixel_range or own["pixel_range"],
            skip_unreadable or own["skip_unreadable"],
        )
    pool, split = _unseen(data, classes, trained_on, pixel_range)
    loader = evaluation_loader(
        pool.source,
        size=size,
        batch_size=batch_size,
        limit=pool.subset(None if limit is None else checks.integer("limit", limit)).indices,
        device=device,
        pipeline=pipeline,
        skip_unreadable=skip_unreadable,
        **own_share(),
    )
    with true_fp32(loader.device), ExitStack() as loans:
        samples, subjects = Samples(loader), []
        for run, module, earlier in zip(runs, models, stored, strict=True):
            network = loans.enter_context(borrowed(module.to(loader.device), loader.device))
            setting = Setting(
                weights_digest(network),
                samples.digest,
                len(samples),
                float(eps),
                seed,
                public_name(data),
                split,
                norm=norm,
            )
            findings = Findings(setting)
            findings.recall([] if fresh else earlier)
            if earlier and earlier[0].setting != setting:
                logger.info('%s keeps the figures of other settings under "earlier"', run.evaluation)
            subjects.append(Subject(run_name(run.folder), network, findings, partial(_save, run, findings)))
        Examination(samples, subjects, request).run(subjects, request.corruption_set(samples, size, limit))
    for subject in subjects:
        subject.save()  # to bring its figures to the top even if they were all known
    from_all_ranks(None)  # no rank returns before the files are written
    return [subject.findings.evaluation() for subject in subjects]
