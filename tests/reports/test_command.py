"""`fastaug report`, on good and bad folders."""

import json
from pathlib import Path

import pytest

from fastaug.cli.main import main
from fastaug.evaluation import evaluate_runs
from fastaug.reports import write_report
from fastaug.training.trainer import train
from tests.reports import parsers
from tests.reports.folders import evaluation, make_run


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_same_runs_give_the_same_bytes_from_anywhere(tmp_path, monkeypatch, capsys):
    run = make_run(tmp_path / "a", evaluation(only=["clean", "worst_case"]), done=1)
    write_report([run], tmp_path / "first")
    monkeypatch.chdir(run)
    assert main(["report", "."]) == 0
    assert "report.html" in capsys.readouterr().out
    assert contents(run / "report") == contents(tmp_path / "first")


def test_no_weights_are_read_and_no_code_is_run(tmp_path, monkeypatch):
    run = make_run(tmp_path / "a", done=0, model="planted:model")
    (run / "planted.py").write_text("open('ran', 'w')")
    (run / "model.safetensors").write_bytes(b"not tensors")
    monkeypatch.chdir(run)
    assert main(["report", ".", "--out", "../out"]) == 0
    assert not (run / "ran").exists()
    (record,) = parsers.records((tmp_path / "out/report.csv").read_text("utf-8"))
    assert (record["run"], record["model"], record["measure"]) == ("a", "planted:model", "")
    assert "Not evaluated: #1 a" in parsers.words(
        parsers.html((tmp_path / "out/report.html").read_text("utf-8"))
    )


def test_namesakes_are_told_apart_and_a_folder_counts_once(tmp_path, read):
    folders = [make_run(tmp_path / name) for name in ("x/run", "y/run", "p/runs/b", "q/runs/b", "x/alone")]
    (tmp_path / "link").symlink_to(folders[0])
    (table,) = read(*folders, tmp_path / "link", f"{folders[1]}/").tables["Runs"]
    assert list(table) == ["#1 x/run", "#2 y/run", "#3 p/…/b", "#4 q/…/b", "#5 alone"]


def test_files_saved_on_windows_read_the_same(tmp_path, read):
    run = make_run(tmp_path / "a", evaluation())
    clean = read(run)
    for path in run.iterdir():
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert read(run).tables == clean.tables


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("config.json", lambda text: text[:20], "config.json is damaged"),
        (
            "config.json",
            lambda text: json.dumps(json.loads(text) | {"epochs": "3"}),
            "epochs must be an integer",
        ),
        ("config.json", lambda text: text.replace('"method"', '"way"'), "lacks 'method'"),
        ("metrics.jsonl", lambda text: text[:-9], "metrics.jsonl is damaged"),
        ("metrics.jsonl", lambda text: text.replace("2.0", "NaN"), "loss must be finite"),
        ("metrics.jsonl", lambda text: "[]", "metrics.jsonl is damaged"),
        ("eval.json", lambda text: text[:20], "eval.json is damaged"),
    ],
)
def test_a_damaged_file_is_named_and_the_old_report_stays(tmp_path, capsys, name, damage, message):
    path, out = make_run(tmp_path / "a", evaluation()) / name, tmp_path / "out"
    path.write_text(damage(path.read_text()))
    out.mkdir()
    (out / "report.html").write_text("earlier")
    assert main(["report", str(path.parent), "--out", str(out)]) == 1
    error = capsys.readouterr().err
    assert message in error and str(path) in error and error.count("\n") == 1
    assert contents(out) == {"report.html": b"earlier"}


def test_wrong_arguments_name_their_cause(tmp_path):
    run = make_run(tmp_path / "a")
    with pytest.raises(FileNotFoundError, match="does not exist"):
        write_report([run, tmp_path / "typo"], tmp_path / "out")
    with pytest.raises(FileNotFoundError, match="not a run folder"):
        write_report([tmp_path], tmp_path / "out")
    with pytest.raises(ValueError, match="at least one run"):
        write_report([], tmp_path / "out")
    with pytest.raises(TypeError, match="list of folders"):
        write_report(str(run), tmp_path / "out")
    with pytest.raises(NotADirectoryError, match="is a file"):
        write_report([run], run / "config.json")
    assert not (tmp_path / "out").exists()


def test_runs_from_train_and_eval(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate("ab"):
        train(method="standard", epochs=1, limit=10, seed=seed, out=Path(name), backend="kornia")
    evaluations = evaluate_runs(["a", "b"], measures=("pgd20", "transfer"), limit=10)
    assert main(["report", "a", "b"]) == 0
    page = parsers.html(Path("report/report.html").read_text("utf-8"))
    summary, matrix = (
        parsers.rows(page.find(f".//*[@id='{key}']//table")) for key in ("summary", "black-box")
    )
    for row, stored in zip(summary.values(), evaluations, strict=True):
        assert float(row["PGD-20"].split()[0]) == pytest.approx(100 * stored["pgd20"])
    assert float(matrix["1 a"]["#2 b"].split()[0]) == pytest.approx(
        100 * evaluations[0].transfer[0].score.accuracy
    )
    assert page.find(".//ul[@class='cautions']") is None
    assert "Held-out accuracy (%)" in parsers.svg_texts(Path("report/curves.svg").read_text("utf-8"))
