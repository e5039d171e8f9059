"""`fastaug eval`, and what it stores."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import fastaug as fa
from fastaug.cli.main import main
from fastaug.evaluation import check_corruptions, evaluate_runs, read_evaluations
from fastaug.evaluation.measures import corruptions_generated
from fastaug.pipelines.sources.synthetic import CLASSES
from tests.evaluation.problems import LINEAR, Linear, linear_run, problem, save_arrays
from tests.evaluation.test_corruptions import save_cifar_c

IMAGES, LABELS, PATTERNS = problem(41)
OTHER_PATTERNS = PATTERNS + 0.7 * PATTERNS.flip(2)


@pytest.fixture
def runs(tmp_path):
    data = save_arrays(tmp_path / "data.npz", IMAGES, LABELS)
    return linear_run(tmp_path / "[a]", data, PATTERNS), linear_run(tmp_path / "b", data, OTHER_PATTERNS)


@pytest.fixture
def passes(monkeypatch):
    """The size of each batch that a model sees, apart from the blank one that tells its number of outputs."""
    sizes, forward = [], Linear.forward
    monkeypatch.setattr(
        Linear, "forward", lambda m, x: sizes.extend([len(x)] * bool(x.any())) or forward(m, x)
    )
    return sizes


def command(*arguments):
    return main(["eval", *map(str, arguments), "--model", LINEAR])


def test_the_command_prints_and_stores_what_python_gives(runs, capsys):
    a, b = runs
    assert command(a.folder, b.folder) == 0
    printed, stored = capsys.readouterr().out, json.loads(a.evaluation.read_text())
    expected = fa.evaluate(Linear(), (IMAGES, LABELS), transfer_from={"b": Linear(OTHER_PATTERNS)})
    assert read_evaluations(a.evaluation) == [expected]
    for name in ("clean", "fgsm", "pgd10", "pgd20", "cw20", "worst_case", "occlusion"):
        assert stored[name] == expected[name] == stored["scores"][name]["accuracy"]
        assert stored["scores"][name]["low"] < stored[name] < stored["scores"][name]["high"]
        assert stored["scores"][name]["samples"] == 41
        assert f"{expected[name]:.1%}" in printed
    (on_b,) = read_evaluations(b.evaluation)[0].transfer
    assert (on_b.source, on_b.weights) == ("[a]", expected.setting.weights)
    assert [line.split() for line in printed.splitlines()[-2:]] == [
        ["1", "[a]", "-", f"{expected.transfer[0].score.accuracy:.1%}"],
        ["2", "b", f"{on_b.score.accuracy:.1%}", "-"],
    ]


def test_measures_add_up_and_none_is_taken_twice(runs, passes):
    a, b = (run.folder for run in runs)
    evaluate_runs([a], measures=["pgd20", "worst_case"], model=LINEAR)
    passes.clear()
    (second,) = evaluate_runs([a], measures=["fgsm", "pgd20"], model=LINEAR)
    assert passes == [41, 41]  # FGSM's one step, and its score
    assert second.worst_case_of == ["fgsm", "pgd20", "strong"]
    gradual = evaluate_runs([a, b], model=LINEAR)
    passes.clear()
    assert evaluate_runs([b, a], model=LINEAR, batch_size=7) == gradual[::-1]
    assert passes == []
    assert evaluate_runs([a, b], model=LINEAR, fresh=True) == gradual
    assert len(passes) > 100


@pytest.mark.parametrize("change", ["limit", "eps", "seed", "pixels", "labels", "weights"])
def test_another_setting_is_neither_mixed_in_nor_destroys_anything(runs, tmp_path, change, capsys):
    run, options = runs[0], {"limit": ["--limit", 8], "eps": ["--eps", 0.1], "seed": ["--seed", 1]}
    (costly,) = evaluate_runs([run.folder], measures=["pgd20"], model=LINEAR)
    if change == "weights":
        run.save_results(Linear(OTHER_PATTERNS), [])
    images, labels = IMAGES.clone(), LABELS.clone()
    images[-1, 0, 0, 0] ^= change == "pixels"
    labels[-1] ^= change == "labels"
    save_arrays(tmp_path / "data.npz", images, labels)
    assert command(run.folder, "--measures", "fgsm", *options.get(change, [])) == 0
    assert '"earlier"' in capsys.readouterr().err
    latest, earlier = read_evaluations(run.evaluation)
    assert earlier == costly and list(latest.scores) == ["clean", "fgsm"]


def test_an_earlier_setting_comes_back_at_no_cost_even_if_the_data_has_moved(runs, tmp_path, passes):
    folders, options = [runs[0].folder], {"measures": ["pgd20"], "model": LINEAR}
    (full,), (limited,) = evaluate_runs(folders, **options), evaluate_runs(folders, limit=8, **options)
    passes.clear()
    evaluate_runs(folders, (tmp_path / "data.npz").rename(tmp_path / "moved.npz"), **options)
    assert passes == [] and read_evaluations(runs[0].evaluation) == [full, limited]


def test_each_set_of_corruptions_is_kept(runs, tmp_path, passes):
    save_cifar_c(tmp_path / "C", IMAGES[:8], LABELS[:8], ["fog"])
    options = {"measures": [], "corruptions": tmp_path / "C", "model": LINEAR}
    for limit, kept in ((None, [8]), (4, [4, 8]), (None, [8, 4])):
        passes.clear()
        evaluate_runs([runs[0].folder], corruption_limit=limit, **options)
        assert [each.mean.samples for each in read_evaluations(runs[0].evaluation)[0].corruptions] == kept
    assert passes == []


def test_corruptions_can_be_checked_before_there_is_a_run(tmp_path):
    save_cifar_c(tmp_path / "C", IMAGES[:8], LABELS[:8], ["fog"])
    check_corruptions(tmp_path / "C", str(save_arrays(tmp_path / "data.npz", IMAGES, LABELS)))
    with pytest.raises(ValueError, match="has 4 classes, but the model's data has 10"):
        check_corruptions(tmp_path / "C", None)


def test_corruptions_are_generated_once_for_all_runs(tmp_path, extra, monkeypatch):
    extra("imagecorruptions")
    images, labels, patterns = problem(4, side=32)
    data, made, make = (
        save_arrays(tmp_path / "data.npz", images, labels),
        [],
        corruptions_generated._corrupted,
    )
    folders = [linear_run(tmp_path / str(sign), data, sign * patterns).folder for sign in (1, -1)]
    monkeypatch.setattr(
        corruptions_generated, "_corrupted", lambda *arguments: made.append(1) or make(*arguments)
    )
    monkeypatch.setattr(Linear.__init__, "__defaults__", (patterns, 4))
    good, bad = evaluate_runs(folders, measures=[], corruptions="generated", corruption_limit=2, model=LINEAR)
    assert len(made) == 2 * 19 * 5
    assert good["mce"] < bad["mce"]


def test_an_interrupted_evaluation_keeps_its_finished_measures(runs, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("fastaug.evaluation.measures.strong.StrongAttack.run", interrupt)
    assert command(runs[0].folder) == 130
    scores = read_evaluations(runs[0].evaluation)[0].scores
    assert "cw20" in scores and "worst_case" not in scores


def test_a_built_in_model_on_the_synthetic_data(tmp_path, capsys):
    run = linear_run(tmp_path, "", PATTERNS, model="wrn-10-1", classes=CLASSES)
    run.config.write_text(json.dumps(run.settings() | {"data": None}))
    run.save_results(fa.create_model("wrn-10-1"), [])
    assert main(["eval", str(tmp_path), "--limit", "10", "--measures", "fgsm"]) == 0
    assert "10 held-out images of synthetic data" in capsys.readouterr().out


def test_bad_requests_get_one_line_and_change_nothing(runs, tmp_path, capsys):
    a, b = runs
    other_eps = linear_run(tmp_path / "c", tmp_path / "data.npz", PATTERNS, eps=0.1)
    b.evaluation.write_text("{")
    for arguments, message in [
        ([], "one or more run folders"),
        ([tmp_path / "absent"], "does not exist"),
        ([a.folder, a.folder], "given twice"),
        ([a.folder, other_eps.folder], "differ in eps; choose one with --eps"),
        ([a.folder, b.folder], "eval.json is damaged"),
        ([a.folder, "--corruptions", tmp_path / "data.npz"], "unpack it"),
        ([a.folder, "--measures", "pgd"], "unknown measure"),
    ]:
        assert command(*arguments) == 1
        assert message in capsys.readouterr().err.splitlines()[-1]
    assert main(["eval", str(a.folder)]) == 1
    assert "name it as --model" in capsys.readouterr().err
    assert not a.evaluation.exists() and b.evaluation.read_text() == "{"


def test_two_ranks_give_the_figures_of_one_process(runs, tmp_path, extra, capsys):
    """41 images make uneven shares. One image leaves a rank with none."""
    extra("pyautoattack")
    save_cifar_c(tmp_path / "C", IMAGES[:9], LABELS[:9], ["fog", "snow"])
    both = [str(run.folder) for run in runs]
    commands = [
        [both[0], "--limit", "5", "--measures", "autoattack", "--batch-size", "3"],
        [*both, "--limit", "1", "--autoattack", "--eps", "0.2", "--corruptions", str(tmp_path / "C")],
        [*both, "--batch-size", "8", "--corruptions", str(tmp_path / "C")],
    ]
    commands = [["eval", *arguments, "--model", LINEAR, "--device", "cpu"] for arguments in commands]
    assert [main(arguments) for arguments in commands] == [0, 0, 0]
    expected = capsys.readouterr().out, [run.evaluation.read_text() for run in runs]
    for run in runs:
        run.evaluation.unlink()

    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    result = subprocess.run(
        [*launcher, "--nproc-per-node", "2", "-m", "tests.evaluation.ranks", json.dumps(commands)],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    assert (result.stdout, [run.evaluation.read_text() for run in runs]) == expected


def test_a_rank_outside_a_process_group_evaluates_everything(monkeypatch):
    expected = fa.evaluate(Linear(), (IMAGES, LABELS), measures=["fgsm"])
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert not torch.distributed.is_initialized()
    assert fa.evaluate(Linear(), (IMAGES, LABELS), measures=["fgsm"]) == expected


def test_the_l2_norm_is_a_setting_of_its_own(runs, capsys):
    folder = runs[0].folder
    assert command(folder, "--norm", "l2") == 1 and "give --eps too" in capsys.readouterr().err
    for norm in ("linf", "l2"):
        assert command(folder, "--norm", norm, "--eps", "1/10", "--measures", "pgd10") == 0
    l2, linf = read_evaluations(runs[0].evaluation)
    assert (l2.setting.norm, l2.setting.eps) == ("l2", 0.1) and l2["pgd10"] > linf["pgd10"]
