"""What a fresh process imports. How long that takes is for bench/startup.py."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import fastaug as fa
from fastaug.cli.main import COMMANDS, main


def imported_by(*arguments):
    done = subprocess.run([sys.executable, "-X", "importtime", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout, {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_type_checkers_see_exactly_the_names_that_exist():
    nodes = ast.walk(ast.parse(Path(fa.__file__).read_text()))
    typed = {name.asname: node.module for node in nodes for name in getattr(node, "names", ()) if name.asname}
    assert sorted(typed) == fa.__all__ and set(typed) <= set(dir(fa))
    for name, module in typed.items():
        assert getattr(fa, name) is getattr(sys.modules[module], name)
    with pytest.raises(AttributeError, match="no attribute 'Lodaer'"):
        _ = fa.Lodaer


@pytest.mark.parametrize(
    ("option", "expected"), [("--version", [f"fastaug {fa.__version__}"]), ("--help", COMMANDS)]
)
def test_help_and_the_version_need_no_torch(option, expected):
    printed, modules = imported_by("-m", "fastaug", option)
    assert all(text in printed for text in expected) and "torch" not in modules


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_its_own_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert f"fastaug {command}" in capsys.readouterr().out


def test_an_unknown_command_lists_the_others(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["trian", "--epochs", "1"])
    assert "doctor" in capsys.readouterr().err


def test_a_first_batch_imports_no_more_than_it_needs(numbered):
    program = """
import sys, fastaug as fa
augment = fa.Compose([fa.RandomResizedCrop(8), fa.RandomHorizontalFlip(), fa.AugMix()])
fa.pipelines.splits(sys.argv[1])
next(iter(fa.Loader(sys.argv[1], 4, transform=augment, device="cpu")))
"""
    _, modules = imported_by("-c", program, numbered(23))
    assert "numba" in modules
    assert not modules & {"torchvision", "torch._dynamo", "kornia", "matplotlib", "rich", "safetensors"}
