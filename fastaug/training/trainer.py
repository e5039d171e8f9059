"""`train`: from options and objects to a finished run."""

import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from fastaug.attacks.base import Attack
from fastaug.common.ranks import barrier, process_group, world_size
from fastaug.kernels.dispatch import check_backend, default_backend
from fastaug.kernels.draws import derive_seed
from fastaug.methods.base import Method
from fastaug.pipelines.job import BatchTransform
from fastaug.pipelines.presets import public_name
from fastaug.runs.folder import Run, placeholder
from fastaug.training.data import OwnData, RunData, change_in
from fastaug.training.learner import Learner, OwnParts, attack_of, training_on
from fastaug.training.loop import Loop
from fastaug.training.optimizer import OPTIMIZERS, OptimizerFactory
from fastaug.training.pixel_check import with_proven_pixels
from fastaug.training.registry import row_of
from fastaug.training.selfcheck import choose_fast_paths
from fastaug.training.settings.config_file import as_toml, with_file
from fastaug.training.settings.options import RunSpec
from fastaug.training.settings.resuming import Start, locate
from fastaug.training.signals import stop_requests

logger = logging.getLogger("fastaug")


def train(
    data: Any = None,
    *,
    model: str | nn.Module | None = None,
    method: str | Method | None = None,
    optimizer: str | OptimizerFactory | None = None,
    validation: Any = None,
    transform: BatchTransform | None = None,
    on_epoch: Callable[[dict[str, float]], object] | None = None,
    **options: Any,
) -> Run:
    """Train a classifier, or go on from where the same run stopped. Returns the run, which has a `folder`.

    `options` are those of `fastaug train`, such as `epochs`, `out`, `recipe` and `config`. `data` is any
    source of `Loader`, and so is `validation`, which replaces its held-out split. A `model` that is a module
    is trained in place. `optimizer` makes an optimiser from parameters, as `partial(AdamW, lr=1e-3)` does.
    `transform` replaces the crop and flip. `on_epoch` is given each epoch's metrics, on the first rank.

    A run that was given objects resumes only if `out` names its folder. Under torchrun, all ranks call this.
    """
    own_data = OwnData(None if _is_name(data) else data, validation, transform)
    own = OwnParts(
        _own("model", model, nn.Module),
        _own("method", method, Method),
        None if isinstance(optimizer, str) else optimizer,
    )
    options |= {"optimizer": optimizer} if isinstance(optimizer, str) else {}
    named = {"data": data, "model": model, "method": method}
    options = with_file(options | {k: v if _is_name(v) else placeholder(v) for k, v in named.items()})
    attack = attack_of(own.method)
    _refuse_twice_given(options, own, own_data, attack)
    options |= {"eps": attack.eps} if attack else {}
    options |= {"norm": attack.norm} if attack and attack.norm != "linf" else {}
    if options.get("fast") and validation is not None:
        options.setdefault("choose_on", 0)
    objects = {
        name: _described(each) for name, each in (vars(own) | vars(own_data)).items() if each is not None
    }
    with process_group():
        start = locate(options, objects)  # before the data, which may be slow to load
        spec = start.spec
        with training_on(spec.device, spec.runtime.precision), _advice_on_memory(spec):
            _fit(start, own, own_data, on_epoch)
        barrier()  # the other ranks may want to read what the first has written
        if sequel := row_of(spec.task.method).sequel:
            following = {**sequel(spec, start.run.folder), **({"data": data} if "data" in objects else {})}
            return train(validation=validation, on_epoch=on_epoch, **following)
    return Run(start.run.folder)


def _is_name(value: Any) -> bool:
    return isinstance(value, str | os.PathLike | None)


def _own(name: str, value: Any, kind: type) -> Any:
    if not _is_name(value) and not isinstance(value, kind):
        raise TypeError(f"{name} must be a name or an instance of {kind.__name__}, not {value!r}")
    return None if _is_name(value) else value


def _refuse_twice_given(
    options: Mapping[str, Any], own: OwnParts, data: OwnData, attack: Attack | None
) -> None:
    if own.optimizer is not None and not callable(own.optimizer):
        raise TypeError("optimizer must make an optimiser from parameters, as partial(AdamW, lr=1e-3) does")
    for whose, value, names in (
        ("optimizer", own.optimizer, ("optimizer", *OPTIMIZERS["sgd"][1])),
        ("transform", data.transform, ("flip", "least_area", "padding")),
    ):
        if value is not None and (twice := [name for name in names if name in options]):
            raise ValueError(f"the {whose} that you gave decides {twice[0]}, so set it there")
    for name in ("eps", "norm") if attack else ():
        if options.get(name, getattr(attack, name)) != getattr(attack, name):
            raise ValueError(f"the method's attack decides {name}, so set it there")


def _described(value: Any) -> str:
    """What shows that an object is not the one that a run began with. Data has a digest of its own."""
    text = repr(value) if callable(value) else ""
    if isinstance(value, Method):
        text += repr(
            [
                (path, name, each)
                for path, module in value.named_modules()
                for name, each in sorted(vars(module).items())
                if isinstance(each, str | int | float)
                and name[0] != "_"
                and name not in ("training", "progress")
            ]
        )
    without_addresses = re.sub(" at 0x[0-9a-f]+", "", text)
    return f"{derive_seed(without_addresses) % 16**8:08x}"


@contextmanager
def _advice_on_memory(spec: RunSpec) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        error.add_note(
            f"Lower --batch-size (now {spec.optimizer.batch_size}) or --size, or take a smaller --model. "
            "--pipeline stream keeps the images off the card, and --graphs off saves some memory too."
        )
        raise


def _fit(
    start: Start,
    own: OwnParts,
    own_data: OwnData,
    on_epoch: Callable[[dict[str, float]], object] | None,
) -> None:
    run, spec = start.run, start.spec
    data = RunData(spec, own_data, start.stored.get("classes"))
    for line in data.describe():
        logger.info("%s", line)
    facts = data.facts()
    if change := change_in(start.stored, facts):
        raise ValueError(
            f"the data has changed since {run.folder} was trained on it: {change}; choose another --out"
        )
    learner, _ = with_proven_pixels(_without_first_weights(spec) if start.stored else spec, data, own)
    for loader in data.loaders:
        loader.preload()  # so that a damaged file is named before it can cost an epoch
    with run.locked(resuming=bool(start.stored)):
        loop = Loop(learner, data, run, on_epoch)
        if start.stored:
            loop.resume()
        # These may change, so that a damaged image can be mended without losing the training.
        if (earlier := start.stored.get("held_out_digest")) not in (None, facts["held_out_digest"]):
            logger.warning(
                "The held-out images have changed; finished epochs were measured on the earlier ones"
            )
            run.set_evaluation_aside(earlier[:8])
        if not loop.finished and (learner.step.graphs or learner.step.compile):
            steps = loop.steps_left if spec.runtime.compile == "auto" else None
            choose_fast_paths(learner.step, data.feed.first_batch(), race_over=steps)
        execution = _execution(learner, data)
        settings = start.settings | facts
        run.save_settings(settings | execution, as_toml(settings))
        _announce(learner, data, execution, run)
        try:
            with stop_requests() as stop_signal:
                loop.fit(stop_signal)
        finally:
            learner.step.use(graphs=False, compile=False)  # a traceback would keep the graphs' memory
    if own.model is not None and learner.average:
        own.model.load_state_dict(learner.model.state_dict())


def _without_first_weights(spec: RunSpec) -> RunSpec:
    """A run that resumes has its own, and may well have no connection."""
    return spec.changed(pretrained=False, weights=None, init=None)


def _execution(learner: Learner, data: RunData) -> dict[str, Any]:
    return {
        "device": str(learner.device),
        "pipeline": data.loader.pipeline,
        "backend": check_backend(learner.spec.runtime.backend) or default_backend(learner.device),
        "precision": learner.precision,
        "graphs": learner.step.graphs,
        "compile": learner.step.compile,
    }


def _announce(learner: Learner, data: RunData, how: Mapping[str, Any], run: Run) -> None:
    task, (_, height, width) = learner.spec.task, data.shape.image
    data_name = public_name(learner.spec.data.data) or "synthetic data"
    logger.info(
        f"Training {task.model} with {task.method} on {data_name}: "
        f"{data.loader.num_samples:,} images of {height}x{width} in {len(data.classes)} classes"
    )
    where = how["device"] if world_size() == 1 else f"{world_size()} {learner.device.type} ranks"
    extras = ", CUDA graphs" * how["graphs"] + ", torch.compile" * how["compile"]
    logger.info(
        f"On {where} in {learner.precision}, with the {how['backend']} back end "
        f"and the {how['pipeline']} pipeline{extras}"
    )
    if learner.spec.runtime.graphs == "on" and learner.device.type != "cuda":
        logger.warning("Training without CUDA graphs, because they need a GPU")
    logger.info("Run folder: %s", run.folder)
