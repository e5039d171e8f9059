"""`benchmark`, which is also `fastaug bench`."""

import logging
import os
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from torch import nn
from torch.utils.data import DataLoader

from fastaug.common import checks
from fastaug.common.ranks import barrier, is_main, process_group, world_size
from fastaug.pipelines import Loader, open_source
from fastaug.pipelines.job import BatchTransform
from fastaug.pipelines.presets import open_data, public_name
from fastaug.pipelines.sources.base import Source
from fastaug.profiler import machine, verdict
from fastaug.profiler.output import folder as writing
from fastaug.profiler.output import table
from fastaug.profiler.results import Result, Subject
from fastaug.profiler.tracing import traced
from fastaug.profiler.trials import Trials
from fastaug.profiler.user_inputs import OwnLoader
from fastaug.profiler.workload import Workload
from fastaug.reports.text import printable
from fastaug.runs.folder import placeholder
from fastaug.training.learner import training_on
from fastaug.training.settings.config_file import with_file
from fastaug.training.settings.options import RunSpec
from fastaug.training.settings.spec import resolve

SECONDS = 1.5
_MOST_SECONDS = 3600
logger = logging.getLogger("fastaug")


def _is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def _spec(data: Any, model: Any, options: dict[str, Any]) -> RunSpec:
    if idle := [name for name in ("tensorboard", "hold_out", "extra_data") if options.get(name)]:
        raise ValueError(f"a benchmark has no use for {idle[0]}")
    if not isinstance(model, str | nn.Module | None):
        raise TypeError(f"model must be a name, an import path or an nn.Module, not a {type(model).__name__}")
    if isinstance(model, nn.Module) and not any(weight.requires_grad for weight in model.parameters()):
        raise ValueError("the model has no weight that requires a gradient, so there is no step to time")
    named = {"data": data, "model": model}
    names = {
        key: each if _is_path(each) else placeholder(each) for key, each in named.items() if each is not None
    }
    return resolve(**options | names)


def _source(data: Any, spec: RunSpec, loader: Any) -> Source:
    if data is None or _is_path(data):
        source = open_data(spec.data.data)
        source.set_pixel_range(spec.data.pixel_range)
        return source
    try:
        source = open_source(data)
        source.set_pixel_range(spec.data.pixel_range)
        source.pixels(0)  # normalised images, above all
        return source
    except (ValueError, TypeError) as error:
        if data is not getattr(loader, "dataset", None):
            raise
        raise ValueError(
            f"fastaug cannot read the loader's Dataset, so pass its images as data=: {error}"
        ) from error


def _subject(workload: Workload, trials: Trials, data: Any, model: Any) -> Subject:
    spec, learner = workload.spec, trials.learners[workload.backend]
    return Subject(
        data=public_name(spec.data.data)
        if spec.data.data and (data is None or _is_path(data))
        else workload.name,
        samples=workload.loader.num_samples,
        image_shape=workload.loader.image_shape,
        batch_size=workload.loader.batch_size,
        model=type(model).__name__ if isinstance(model, nn.Module) else spec.task.model,
        method=spec.task.method,
        device=str(workload.device),
        ranks=world_size(),
        pipeline=workload.pipeline,
        backend=workload.backend,
        precision=learner.precision,
        graphs=learner.step.graphs,
        compile=learner.step.compile,
    )


def _differences(own: OwnLoader, subject: Subject) -> list[str]:
    theirs, ours = tuple(own.first.shape), (subject.batch_size, *subject.image_shape)
    note = f"The work differs: your loader's batches have shape {theirs}, and fastaug's {ours}."
    return [note] if theirs != ours else []


def benchmark(
    data: Any = None,
    model: str | nn.Module | None = None,
    *,
    loader: Iterable[Any] | None = None,
    transform: BatchTransform | None = None,
    seconds: float = SECONDS,
    trace: bool = False,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Result:
    """Time the loader, the augmentation, the step and the whole of a training; print and save the result.

    `data` is any source of `Loader`, and `options` are those of `fastaug train`, such as `method` and
    `batch_size`. A `model` that is a module is copied, and left as it is. `loader` is a DataLoader or any
    iterable of batches to compare with; its Dataset and batch size serve where those are not given.
    `transform` takes the place of the crop and flip in fastaug's loaders.

    Each figure gets `seconds` of timing. `trace` adds a profile of a few steps. `out` is by default a new
    folder. Under torchrun, call it on every rank; only the first prints and writes.
    """
    checks.number("seconds", checks.positive("seconds", seconds), 0, _MOST_SECONDS)
    if loader is None and isinstance(data, DataLoader | Loader):
        data, loader = None, data
    if data is None and loader is not None and (data := getattr(loader, "dataset", None)) is None:
        raise ValueError("to compare with this loader, pass the images that it reads as data=")
    options, folder = with_file(options), None if out is None else Path(out).expanduser()
    if is_main():
        writing.check_folder(folder, overwrite)
    with process_group():
        spec = _spec(data, model, options)
        with training_on(device := spec.device, spec.runtime.precision):
            logger.info("Opening the data")
            source = _source(data, spec, loader)
            own = None if loader is None else OwnLoader(loader, device)
            if own and options.get("batch_size") is None:
                spec = spec.changed(batch_size=len(own.first))
            workload = Workload(spec, source, model if isinstance(model, nn.Module) else None, transform)
            trials = Trials(workload, own, seconds)
            rows = trials.run()
            advice = verdict.recommend(rows, workload.pipeline, workload.backend)
            profile = None
            if trace:
                logger.info("Tracing")
                route, _ = trials.whole(advice.pipeline, advice.backend)
                profile = traced(route, trials.learners[advice.backend])
        subject = _subject(workload, trials, data, model)
        result = Result(
            folder=writing.make_folder(folder) if is_main() else None,
            bottleneck=verdict.find_bottleneck(rows, workload.pipeline, workload.backend),
            recommendation=advice,
            subject=subject,
            rows=rows,
            notes=trials.notes + (_differences(own, subject) if own else []),
            date=datetime.now(UTC).isoformat(timespec="seconds"),
            hardware=machine.hardware(device),
            versions=machine.versions(),
            options=options | {"seconds": seconds},
        )
        if result.folder:
            print(table.render(result), flush=True)
            names = writing.write(result, result.folder, profile)
            print(f"Wrote {', '.join(names)} to {printable(str(result.folder))}", flush=True)
        barrier()  # the other ranks may want to read what the first has written
    return result
