"""`fastaug study`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tyro.conf import Positional

from fastaug.cli.training_flags import flags, given
from fastaug.common import checks
from fastaug.common.ranks import is_main
from fastaug.evaluation import DEFAULT_MEASURES, check_corruptions, evaluate_runs
from fastaug.evaluation.api import BATCH_SIZE
from fastaug.evaluation.request import GENERATED
from fastaug.training.registry import unread
from fastaug.training.settings.options import Options, flag
from fastaug.training.settings.recipes import RECIPES
from fastaug.training.settings.spec import filled_in, resolve, spelt_out
from fastaug.training.trainer import train

Flags = flags(
    without=("recipe", "method", "lambda1", "lambda2", "beta"),
    out="Gets the report, and a folder for each run. Without it, runs/RECIPE.",
)


def _runs(recipe: str, options: Options, out: Path) -> list[dict[str, Any]]:
    """The options of each run. A user's go to the runs that read them and do not set them themselves."""
    runs, used = [], {"out"}
    for name, row in RECIPES[recipe].rows.items():
        fixed = {**row, "recipe": recipe, "out": out / name}
        idle = unread(filled_in(spelt_out({**options, **fixed})).options())
        own = {key: value for key, value in options.items() if key not in (*idle, *fixed)}
        runs.append(own | fixed)
        used |= own.keys()
    if unused := [name for name in options if name not in used]:
        raise ValueError(
            f"each run of the {recipe} study sets {flag(unused[0])} itself, or has no use for it"
        )
    return runs


@dataclass(frozen=True)
class Study:
    """Train and evaluate every run of a recipe, and write the report. The same command resumes it."""

    options: Flags  # type: ignore[valid-type]
    recipe: Positional[str] = "small"
    """Such as cifar10, lambda-sweep, small, dualaug-cifar10, fixmatch-250 or dualaug-small."""
    corruptions: str | None = None
    """A folder of CIFAR-10-C, CIFAR-100-C or Tiny-ImageNet-C, or "generated" as for AugRmixAT's recipes."""

    def run(self) -> None:
        recipe, options = RECIPES[checks.choice("recipe", self.recipe, RECIPES)], given(self.options)
        out = Path(options.get("out", Path("runs", self.recipe)))
        runs = _runs(self.recipe, options, out)
        first, *_ = (resolve(**each) for each in runs)  # every mistake now, and not after days of training
        corruptions = self.corruptions or (GENERATED if recipe.robustness else None)
        if corruptions:
            check_corruptions(corruptions, first.data.data, first.data.preprocessing, first.data.pixel_range)
        folders = [train(**each).folder for each in runs]
        limits = [limit for limit in (first.data.limit, recipe.evaluated) if limit]
        evaluate_runs(
            folders,
            measures=DEFAULT_MEASURES if recipe.robustness else ("clean",),
            limit=min(limits, default=None),
            corruptions=corruptions,
            corruption_limit=recipe.corrupted and min(recipe.corrupted, *limits),
            model=options.get("model"),
            batch_size=min(first.optimizer.batch_size, BATCH_SIZE),
            device=first.runtime.device,
            pipeline=first.runtime.pipeline,
        )
        if is_main():
            from fastaug.reports import write_report

            print("The report is", write_report(folders, out, title=f"The {self.recipe} study"))
