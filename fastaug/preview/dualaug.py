"""The rows of a preview that show DualAug's two views, and which heavy ones it keeps."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from fastaug.common import checks
from fastaug.kernels.draws import Draws
from fastaug.methods.dualaug import DualAug
from fastaug.preview.grid import Row
from fastaug.training.registry import METHODS
from fastaug.training.settings.options import RunSpec, checked
from fastaug.training.settings.spec import DEFINING, identity, resolve

logger = logging.getLogger("fastaug")


def dualaug_settings(stored: Mapping[str, Any], size: int | None) -> RunSpec:
    """A run's settings if its method has a policy, and else the dualaug method's defaults."""
    own = DEFINING if stored.get("policy") is not None else ("batch_size", "flip")
    options = resolve(method="dualaug").options() | checked({name: stored.get(name) for name in own})
    checks.choice(
        "method", options["method"], [name for name, row in METHODS.items() if "policy" in row.reads]
    )
    if options["selection"] == "basic":  # which makes no heavy view
        options["selection"] = "detector"
    spec = RunSpec.of(options | {"size": size})
    if identity(spec).get("policy_sha256") != stored.get("policy_sha256"):
        logger.warning(
            "%s has changed since the run was trained; it is shown as it is now", spec.policy.policy
        )
    return spec


def dualaug_rows(
    spec: RunSpec, model: nn.Module, whose: str, batch: Tensor, draws: Draws, names: Sequence[str]
) -> tuple[Row, Row]:
    """The basic and the heavy views of a whole batch."""
    dualaug = METHODS[spec.task.method].build(spec, 2, (batch.shape[2], batch.shape[3])).dualaug
    assert isinstance(dualaug, DualAug)
    basic, heavy = dualaug.views(batch, draws)
    choice = dualaug.to(batch.device).choose(model, basic, heavy, draws)
    kept = choice.kept.tolist()
    verdicts = ["\N{CHECK MARK} kept" if each else "\N{BALLOT X} rejected" for each in kept]
    rule = f"selection:\n{spec.dualaug.selection}"
    if choice.threshold is not None:
        rule = (
            f"threshold\n{choice.threshold:#.7g} of\n{'the fixed scorer' if spec.dualaug.scorer else whose}"
        )
    policy = spec.policy.policy.rsplit("/", 1)[-1]
    tally = f"{sum(kept)} of {len(kept)} kept"
    return (
        Row(f"Basic view\nof DualAug\n{policy}", basic, _scored(names, choice.basic_scores)),
        Row(f"Heavy view\n{tally}\n{rule}", heavy, _scored(verdicts, choice.heavy_scores), kept),
    )


def columns_to_show(kept: Sequence[bool], count: int) -> list[int]:
    """The first of the batch. If they all have one verdict, the last gives way to one with the other."""
    columns = list(range(min(count, len(kept))))
    if count > 1 and len(set(kept[:count])) < len(set(kept)):
        columns[-1] = kept.index(not kept[0])
    return columns


def _scored(captions: Sequence[str], scores: Tensor | None) -> Sequence[str]:
    if scores is None:
        return captions
    return [f"{text}\nscore {score:#.7g}" for text, score in zip(captions, scores.tolist(), strict=True)]
