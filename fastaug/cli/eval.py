"""`fastaug eval`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

from fastaug.evaluation import DEFAULT_MEASURES, describe, evaluate_runs
from fastaug.evaluation.api import BATCH_SIZE
from fastaug.evaluation.run_folders import run_name
from fastaug.evaluation.summary import transfer_matrix


@dataclass(frozen=True)
class Eval:
    """Measure the accuracy and robustness of runs, and add the figures to each one's eval.json."""

    folders: Positional[tuple[Path, ...]]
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
    """Radius of the attacks, for pixels in [0, 1], such as 8/255. By default the runs' own."""
    pixel_range: tuple[float, float] | None = None
    """The stored values that mean black and white. By default the runs' own."""
    skip_unreadable: bool = False
    """Skip and count damaged files, as is done anyway for runs that were trained so."""
    seed: int = 0
    """Fixes the attacks' starting points, the occlusions and the generated corruptions."""
    fresh: bool = False
    """Measure again what eval.json already holds."""
    model: str | None = None
    """For runs of your own model, its import path, module:callable."""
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
        evaluations, names = evaluate_runs(**options), list(map(run_name, self.folders))
        parts = [f"{name}\n{describe(each)}" for name, each in zip(names, evaluations, strict=True)]
        if len(names) > 1 and "transfer" in self.measures:
            parts.append(transfer_matrix(names, evaluations))
        print("\n\n".join(parts))
