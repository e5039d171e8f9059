"""`evaluate`: any model, on any data."""

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader

from fastaug.attacks.base import Attack
from fastaug.common.ranks import own_share
from fastaug.evaluation.network import borrowed, device_of, true_fp32, weights_digest
from fastaug.evaluation.request import DEFAULT_MEASURES, Attacks, Request, named_attacks
from fastaug.evaluation.results import Evaluation, Setting
from fastaug.evaluation.samples import Samples, open_held_out
from fastaug.evaluation.suite import Examination, Subject
from fastaug.evaluation.worst_case import Findings
from fastaug.models.parallel import without_ddp
from fastaug.pipelines import Loader
from fastaug.pipelines.presets import Preprocessing, evaluation_loader

BATCH_SIZE = 128
_EPS = 0.031


def _loader(data: Any, classes: Sequence[str] | None, **options: Any) -> tuple[Loader, str]:
    """And which split it reads."""
    if isinstance(data, Loader):
        if given := [name for name, value in {"classes": classes, **options}.items() if value is not None]:
            raise ValueError(f"a Loader has its own {' and '.join(given)}, so set that there")
        return data, "all"
    if isinstance(data, DataLoader):
        raise TypeError(
            "pass the DataLoader's .dataset, so that each image can be told apart from the others"
        )
    source, held_out = open_held_out(data, classes)
    options = {name: value for name, value in options.items() if value is not None or name == "size"}
    return evaluation_loader(source, **options, **own_share()), "test" if held_out else "all"


def _own_preprocessing(model: nn.Module) -> Preprocessing | None:
    """How a model that fastaug made wants its images framed. Another model may use the name for a layer."""
    found = getattr(without_ddp(model), "preprocessing", None)
    return found if isinstance(found, Preprocessing) else None


def _ball(eps: float | None, norm: str | None, attacks: Any) -> tuple[float, str]:
    """What was not given follows the user's own attacks, if there are any."""
    own = next(iter(attacks.values()), None) if isinstance(attacks, Mapping) else None
    if isinstance(own, Attack):
        return own.eps if eps is None else eps, own.norm if norm is None else norm
    if eps is None and norm == "l2":
        raise ValueError("the L2 norm has no default radius; give eps, such as 0.5 for CIFAR-10")
    return _EPS if eps is None else eps, "linf" if norm is None else norm


def evaluate(
    model: nn.Module,
    data: Any,
    *,
    measures: Collection[str] = DEFAULT_MEASURES,
    eps: float | None = None,
    norm: str | None = None,
    radii: Sequence[float] = (),
    attacks: Attacks | None = None,
    save_examples: str | os.PathLike[str] | None = None,
    limit: int | None = None,
    corruptions: str | os.PathLike[str] | None = None,
    corruption_limit: int | None = None,
    transfer_from: Mapping[str, nn.Module] | None = None,
    seed: int = 0,
    size: int | Preprocessing | None = None,
    classes: Sequence[str] | None = None,
    pixel_range: tuple[float, float] | None = None,
    skip_unreadable: bool = False,
    batch_size: int | None = None,
    device: torch.device | str | None = None,
) -> Evaluation:
    """Measure a model that maps pixels in [0, 1] to logits. It is judged in fp32, and is left as it was.

    `data` is a `Loader` or any source of one; its held-out split is used, if it has one. Attacks stay within
    `eps` in `norm`, "linf" or "l2": by default 0.031 in "linf". `attacks` adds your own by name, and then
    their radius and norm are the defaults. `corruptions` is the folder of a published set, or "generated".
    `classes` names the class of each logit, in order. Without `size`, a model that fastaug trained gets its
    own preprocessing. In a process group every rank must make the same call.

    `radii` adds the worst case at each of them, as the result's `by_radius`. `save_examples` names an .npz
    file, which gets an adversarial example of each image that an attack broke.
    """
    eps, norm = _ball(eps, norm, attacks)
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
    home = device_of(model)
    if not isinstance(transfer_from, Mapping | None):
        raise TypeError(f"transfer_from must map names to models, not be a {type(transfer_from).__name__}")
    if not isinstance(data, Loader):
        size = _own_preprocessing(model) if size is None else size
        batch_size, device = (
            BATCH_SIZE if batch_size is None else batch_size,
            home if device is None else device,
        )
    loader, split = _loader(
        data,
        classes,
        size=size,
        limit=limit,
        batch_size=batch_size,
        device=device,
        pixel_range=pixel_range,
        skip_unreadable=skip_unreadable or None,
    )
    with true_fp32(loader.device), ExitStack() as loans:
        samples, digests = Samples(loader), []

        def subject(name: str, module: nn.Module) -> Subject:
            network = loans.enter_context(borrowed(module, loader.device))
            weights = weights_digest(network)
            digests.append(weights)
            if repeats := digests[1:-1].count(weights):  # attackers may differ in their code alone
                weights += f"-{repeats}"
            setting = Setting(
                weights, samples.digest, len(samples), float(eps), seed, loader.source.name, split, norm
            )
            return Subject(name, network, Findings(setting))

        own = subject("the model", model)
        attackers = [subject(str(name), other) for name, other in (transfer_from or {}).items()]
        examination = Examination(samples, [own], request, classes_given=classes is not None)
        examination.run(attackers, request.corruption_set(samples, size, limit))
    return own.findings.evaluation()
