"""Options: which a method reads, where they come from, and finding a run again by them."""

import json
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest

import fastaug as fa
from fastaug.cli.main import main
from fastaug.runs.upgrade import ADDED_SETTINGS
from fastaug.training import registry
from fastaug.training.settings.options import FIELDS, flag
from fastaug.training.settings.recipes import RECIPES, Recipe
from fastaug.training.settings.spec import DEFINING, identity, resolve
from tests.compat.test_version_1 import stored
from tests.training.test_trainer import TROUBLED, assert_same_run, contents, metrics_of, run_train

SMALL = ["--limit", "20", "--batch-size", "10", "--epochs", "2", "--device", "cpu"]
# For each option of the methods, a value that is no method's default.
OTHERS = {
    **{"lambda1": 3, "lambda2": 3, "beta": 3, "alpha": 3, "steps": 3, "step_size": 0.1, "cutout": 0.25},
    **{"policy": "trivialaugment", "num_ops": 3, "magnitude": 3, "selection": "random", "heavy": "types"},
    **{"extra_ops": 3, "warm_up": 0.5, "sigmas": 3, "temperature": 3},
}
CONTEXTS = [
    {},
    {"selection": "detector"},
    {"selection": "heavy", "policy": "randaugment", "heavy": "magnitude"},
]


def built(spec):
    method = registry.METHODS[spec.task.method].build(spec, 10, (32, 32))
    idle = {"sigmas", "temperature"} if spec.dualaug.selection != "detector" else set()
    idle |= {"warm_up", "extra", "heavy"} if spec.dualaug.selection == "basic" else set()
    return [
        (
            path,
            module.extra_repr() * isinstance(module, fa.Attack),
            type(module),
            {k: repr(v) for k, v in vars(module).items() if k[0] != "_" and k not in idle},
        )
        for path, module in method.named_modules()
        if not idle & {*path.split(".")}
    ]


@pytest.mark.parametrize("method", registry.METHODS)
def test_an_option_is_refused_or_changes_the_method(method):
    for context in CONTEXTS if "policy" in registry.METHODS[method].reads else [{}]:
        usual = built(resolve(method=method, **context))
        for name, value in OTHERS.items():
            try:
                spec = resolve(method=method, **context | {name: value})
            except ValueError as error:
                assert flag(name) in str(error) or context.get("heavy"), name
            else:
                assert built(spec) != usual, name


@pytest.mark.parametrize(
    "options", ["pgdat --beta 3", "standard --lambda2 32", "resizemix --alpha 0.2", "trades --warm-up 0.5"]
)
def test_an_idle_option_is_named(options, tmp_path, capsys):
    assert run_train(tmp_path, "--method", *options.split()) == 1
    assert f"has no use for {options.split()[1]}" in capsys.readouterr().err


def test_a_recipe_sets_any_option_and_flags_override_it(monkeypatch):
    options = {"data": "cifar10", "lambda2": 8, "eps": "4/255", "flip": False, "precision": "fp32"}
    monkeypatch.setitem(RECIPES, "mine", Recipe(options, {}))
    spec = resolve(recipe="mine")
    assert (spec.loss.lambda2, spec.attack.eps, spec.data.flip, spec.runtime.precision) == (
        8,
        4 / 255,
        False,
        "fp32",
    )
    assert resolve(recipe="mine", lambda2=1).loss.lambda2 == 1


def test_help_is_grouped_and_shows_defaults(capsys):
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    text = " ".join(capsys.readouterr().out.replace("│", " ").split())
    assert all(flag(name) in text for name in FIELDS) and "None" not in text
    assert "attack options" in text and "(default: 0.031)" in text and "(default: 128)" in text


@pytest.mark.parametrize(
    "options", ["--method trades --eps 8/255 --steps 1", "--method fixmatch --labels 10"]
)
def test_the_stored_file_repeats_the_run(options, tmp_path):
    assert main(["train", *SMALL, *options.split(), "--out", str(tmp_path / "a")]) == 0
    again = ["--config", str(tmp_path / "a/config.toml"), "--device", "cpu", "--out", str(tmp_path / "b")]
    assert main(["train", *again]) == 0
    assert_same_run(tmp_path / "b", tmp_path / "a")
    eps = tomllib.loads((tmp_path / "a/config.toml").read_text())["attack"]["eps"]
    assert eps == (8 / 255 if "eps" in options else 0.031)


def test_a_file_as_people_write_it(tmp_path):
    lines = ['method = "pgdat"', "batch-size = 10", "limit = 20", "[attack]", 'eps = "2/255"', "steps = 9"]
    (path := tmp_path / "mine.toml").write_text("\n".join(lines), "utf-8-sig", newline="\r\n")
    settings = fa.train(config=path, steps=1, epochs=1, out=tmp_path / "run").settings()
    assert [settings[name] for name in ("method", "batch_size", "eps", "steps")] == ["pgdat", 10, 2 / 255, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epochs = 1.5", "epochs must be an integer"),
        ("epoch = 1", "no option 'epoch'"),
        ('flip = "no"', "true or false"),
        ("lr = 1\n[optimizer]\nlr = 2", "lr twice"),
        ("lr = ", "line 1|end of document"),
        (f'model = "{TROUBLED}"', "if you trust that"),
    ],
)
def test_a_wrong_file_is_named(text, message, tmp_path):
    (path := tmp_path / "mine.toml").write_text(text)
    with pytest.raises(ValueError, match=f"mine.toml.*({message})"):
        fa.train(config=path, out=tmp_path / "run")


def test_every_option_is_known_to_format_1_or_has_a_value_for_it():
    old = next(iter(stored("commands.json").values()))["config"]
    assert set(DEFINING) <= {*old, *ADDED_SETTINGS}


@pytest.mark.parametrize("command", stored("commands.json"), ids=lambda text: text.split("--method ")[1])
def test_each_command_of_format_1_finds_its_folder(command, tmp_path, monkeypatch):
    from fastaug.training import trainer

    monkeypatch.chdir(tmp_path)
    for each in stored("commands.json").values():
        (folder := Path("runs", each["folder"])).mkdir(parents=True)
        (folder / "config.json").write_text(json.dumps(each["config"]))
        (folder / "checkpoint.safetensors").touch()

    def found(start, *_):
        raise SystemExit(start.run.folder.name)

    monkeypatch.setattr(trainer, "_fit", found)
    with pytest.raises(SystemExit, match=stored("commands.json")[command]["folder"]):
        main(["train", *command.split()])


def test_a_command_resumes_its_run_after_the_defaults_change(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = ["train", *SMALL, "--method", "standard", "--model", TROUBLED]
    assert main([*command, "--out", "whole"]) == 0
    with monkeypatch.context() as patch:
        patch.setenv("TROUBLE", "SIGTERM 3 0")
        assert main(command) == 143
    (folder,) = Path("runs").iterdir()
    before, row = identity(resolve(method="standard")), registry.METHODS["standard"]
    monkeypatch.setitem(registry.METHODS, "standard", replace(row, defaults={"lr": 0.5, "nesterov": True}))
    assert identity(resolve(method="standard")) != before
    assert main(command) == 0 and list(Path("runs").iterdir()) == [folder]
    assert_same_run(folder, Path("whole"))
    assert main([*command, "--out", "whole"]) == 0 and len(metrics_of(Path("whole"))) == 2

    finished = contents(folder)
    assert main([*command, "--seed", "1"]) == 0
    assert len(list(Path("runs").iterdir())) == 2 and contents(folder) == finished


def test_a_study_refuses_an_option_that_no_run_would_follow(capsys):
    assert main(["study", "dualaug-small", "--epochs", "1"]) == 1
    assert "sets --epochs itself" in capsys.readouterr().err
