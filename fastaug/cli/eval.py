"""`fastaug eval`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

from tyro.conf import Positional, arg

from fastaug.common import checks
from fastaug.common.ranks import resolve_device
from fastaug.evaluation import DEFAULT_MEASURES, Evaluation, describe, evaluate_runs
from fastaug.evaluation.api import BATCH_SIZE
from fastaug.evaluation.named_models import evaluate_named
from fastaug.evaluation.run_folders import run_name
from fastaug.evaluation.summary import transfer_matrix
from fastaug.models.timm_models import is_timm
from fastaug.training.settings.recipes import FINE_TUNING

_WITHOUT_A_RUN = ("pretrained", "weights", "size", "classes")


@dataclass(frozen=True)
class Eval:
    """Measure the accuracy and robustness of runs, and add the figures to each one's eval.json.

    Without a run folder, it measures --model on --data.
    """

    folders: Positional[tuple[Path, ...]] = ()
    """Run folders. With several, each one's adversarial examples are also tried on the others."""
    data: str | None = None
    """By default the data that the runs were trained on. Its held-out split is used, if it has one."""
    limit: int | None = None
    """Use a class-balanced subset of this many images."""
    measures: tuple[str, ...] = DEFAULT_MEASURES
    """Any of those in the default, and autoattack. The clean accuracy is always measured."""
    autoattack: bool = False
    """Add AutoAttack to the measures. It is slow, so consider --limit."""
    corruptions: str | None = None
    """The folder of CIFAR-10-C, CIFAR-100-C or Tiny-ImageNet-C, or the word generated."""
    corruption_limit: int | None = None
    """Images for each corruption and severity. By default as --limit, and at most 1,000 if generated."""
    eps: Annotated[str | None, arg(metavar="NUMBER")] = None
    """The attacks' radius, such as 8/255. By default the runs' own, or 4/255 for timm."""
    norm: str | None = None
    """What the radius is measured in: linf, as a rule, or l2. By default the runs' own."""
    radii: Annotated[tuple[str, ...], arg(metavar="NUMBER [NUMBER ...]")] = ()
    """Also measure the worst case at each of these radii, for a curve."""
    attacks: tuple[str, ...] = ()
    """Your own attacks, as package.module:name. Each is called with eps= and norm=, like fastaug:APGD."""
    save_examples: Path | None = None
    """An .npz file, which gets an adversarial example of each image that an attack broke."""
    pixel_range: tuple[float, float] | None = None
    """The stored values that mean black and white. By default the runs' own."""
    skip_unreadable: bool = False
    """Skip and count damaged files, as is done anyway for runs that were trained so."""
    seed: int = 0
    """Fixes the attacks' starting points, the occlusions and the generated corruptions."""
    fresh: bool = False
    """Measure again what eval.json already holds."""
    model: str | None = None
    """Without a run, timm:NAME or module:callable. For runs of your own model, its import path."""
    pretrained: bool = False
    """Without a run: take timm's weights for the model from the model hub."""
    weights: str | None = None
    """Without a run: take the model's weights from this file."""
    size: int | None = None
    """Without a run: the side of the images. By default the model's own."""
    classes: tuple[str, ...] | None = None
    """Without a run: the data's name for each of the model's logits, where that is not clear."""
    batch_size: int = BATCH_SIZE
    """Images attacked at once on each rank."""
    device: str | None = None
    """Such as cpu or cuda:1. By default a GPU if there is one."""
    pipeline: str = "auto"
    """auto, resident, stream, dali or ffcv."""

    def run(self) -> None:
        options = asdict(self)
        if options.pop("autoattack"):
            options["measures"] += ("autoattack",)
        if not self.folders:
            print(describe(self._without_a_run(options)))
            return
        if given := [name for name in _WITHOUT_A_RUN if options.pop(name)]:
            raise ValueError(f"a run has its own {given[0]}, so leave out --{given[0]} or the run folder")
        evaluations, names = evaluate_runs(**options), list(map(run_name, self.folders))
        parts = [f"{name}\n{describe(each)}" for name, each in zip(names, evaluations, strict=True)]
        if len(names) > 1 and "transfer" in self.measures:
            parts.append(transfer_matrix(names, evaluations))
        print("\n\n".join(parts))

    def _without_a_run(self, options: dict[str, Any]) -> Evaluation:
        name, data, _ = (options.pop(each) for each in ("model", "data", "folders"))
        if name is None or data is None:
            raise ValueError("give one or more run folders, or both --model and --data")
        if options.pop("fresh") or options.pop("pipeline") != "auto":
            raise ValueError("--fresh and --pipeline are for run folders")
        is_usual = self.eps is None and self.norm in (None, "linf") and is_timm(name)
        options["eps"] = FINE_TUNING["eps"] if is_usual else checks.fraction("eps", self.eps)
        options["device"] = resolve_device(self.device)
        return evaluate_named(name, data, **options)
