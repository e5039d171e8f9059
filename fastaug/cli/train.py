"""`fastaug train`."""

import shlex
from dataclasses import dataclass

from fastaug.cli.training_flags import flags, given
from fastaug.common.ranks import from_first_rank
from fastaug.evaluation import describe, evaluate_runs, read_evaluations
from fastaug.evaluation.api import BATCH_SIZE
from fastaug.models.by_name import is_import_path
from fastaug.training.trainer import train

_QUICK_SAMPLES = 1000
Flags = flags()


@dataclass(frozen=True)
class Train:
    """Train a classifier, or resume its run.

    The defaults shown are those of AugRmixAT's paper. A --recipe has its own, and so have dualaug, fixmatch,
    simsiam and linear. An option that the method does not read is an error.
    """

    options: Flags  # type: ignore[valid-type]

    def run(self) -> None:
        options = given(self.options)
        run = train(**options)
        own_model = options["model"] if is_import_path(options.get("model", "")) else None
        if not from_first_rank(run.evaluation.exists):
            evaluate_runs(
                [run],
                options.get("data"),
                measures=("clean", "pgd20"),
                limit=min(options.get("limit", _QUICK_SAMPLES), _QUICK_SAMPLES),
                model=own_model,
                batch_size=min(options.get("batch_size", BATCH_SIZE), BATCH_SIZE),
                device=options.get("device"),
                pipeline=options.get("pipeline", "auto"),
            )
        print(describe(from_first_rank(lambda: read_evaluations(run.evaluation)[0])))
        command = ["fastaug", "eval", str(run.folder), *(["--model", own_model] if own_model else [])]
        print("For every measure, run:", shlex.join(command))
