"""The `fastaug` command. It imports nothing heavy until it knows which subcommand is wanted."""

import argparse
import importlib
import sys
from collections.abc import Sequence

from fastaug import __version__

# The command `name` is the dataclass `Name` in fastaug/cli/name.py.
COMMANDS = {
    "train": "Train a classifier.",
    "eval": "Measure the accuracy and robustness of runs, or of any model.",
    "predict": "Label a folder of images with a run's model.",
    "export": "Write a run's model as ONNX, torch.export or plain weights.",
    "report": "Compare runs on one HTML page.",
    "study": "Train and evaluate every run of a recipe, and write the report.",
    "bench": "Time a training on this machine, and name its bottleneck.",
    "pack": "Write a data set as .beton files.",
    "preview": "Save a labelled grid of augmented and adversarial views.",
    "doctor": "Check the installation, the card and the data.",
}
_ON_EVERY_RANK = ("train", "eval", "study", "bench")


def _chosen(first: str) -> str:
    """The command that the first argument names. For anything else this prints and exits."""
    parser = argparse.ArgumentParser(
        prog="fastaug",
        description="Robust image training at the hardware's limit.",
        epilog="fastaug COMMAND --help lists a command's options.",
    )
    parser.add_argument("--version", action="version", version=f"fastaug {__version__}")
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser.parse_args([first]).command


def main(arguments: Sequence[str] | None = None) -> int:
    first, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    name = _chosen(first)
    from fastaug.cli.runner import run

    kind = getattr(importlib.import_module(f"fastaug.cli.{name}"), name.capitalize())
    return run(kind, name, rest, name in _ON_EVERY_RANK)
