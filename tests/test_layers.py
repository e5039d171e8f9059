"""The order of the layers, and the size of the folders."""

import ast
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = (
    *("common", "kernels", "augment", "pipelines", "models", "runs", "attacks", "methods", "training"),
    *("evaluation", "reports", "deployment", "profiler", "preview", "cli"),
)
APART = {"evaluation": {"methods", "training"}, "preview": {"profiler"}}


def files_of(layer):
    return sorted((ROOT / "fastaug" / layer).resolve().rglob("*.py"))


def layers_imported(path):
    import fastaug

    for node in ast.walk(ast.parse(path.read_text())):
        names = [each.name for each in node.names] if isinstance(node, ast.Import) else []
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names = [f"{node.module}.{each.name}" for each in node.names]
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "fa":
            names = [f"fastaug.{node.attr}"]
        for package, _, rest in (name.partition(".") for name in names):
            assert package not in ("kernels", "pipelines", "bench", "tests"), f"{path} imports {package}"
            if package == "fastaug" and rest not in ("", "__version__"):
                yield fastaug._HOMES.get(rest, rest).partition(".")[0]


def test_every_folder_is_a_layer():
    folders = {path.name for path in (ROOT / "fastaug").iterdir() if path.is_dir() and any(path.glob("*.py"))}
    assert folders == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_before_it(layer):
    allowed = set(LAYERS[: LAYERS.index(layer) + 1]) - APART.get(layer, set())
    found = {(path.name, each) for path in files_of(layer) for each in layers_imported(path)}
    assert {(name, each) for name, each in found if each not in allowed} == set()


def test_no_source_folder_has_over_20_files():
    paths = [*(path for layer in LAYERS for path in files_of(layer)), *(ROOT / "bench").rglob("*.py")]
    assert [folder for folder, count in Counter(path.parent for path in paths).items() if count > 20] == []
