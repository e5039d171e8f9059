"""Reports of DualAug, FixMatch and SimSiam runs, and of runs repeated over seeds."""

import json
import math

import numpy as np
import pytest
from matplotlib.figure import Figure

from fastaug.reports import plots, write_report
from fastaug.reports.runs import Scores
from fastaug.runs.folder import Run
from tests.reports import parsers
from tests.reports.folders import evaluation, make_run

DASH = "\N{EN DASH}"
SCORES = {"epoch": 3, "basic": [0.1005, 0.1009], "heavy": [0.1003, 0.1007], "threshold": [0.1004, 0.1005]}


def clean(scale=1.0, **options):
    return evaluation(only=["clean"], scale=scale, **options)


def detector_run(folder, scores=SCORES, **settings):
    logged = {"heavy_kept": [0.0, 0.5, 0.625]}
    Run(make_run(folder, clean(), logged=logged, **{"method": "dualaug"} | settings)).save_scores(scores)
    return folder


def probe_of(folder, scale=1.0, **settings):
    backbone = f"/moved/private/{folder.name}"
    return make_run(folder / "linear-probe", clean(scale), method="linear", backbone=backbone, **settings)


def test_the_method_column_names_the_options_in_use_and_they_raise_no_caution(tmp_path, read):
    cases = {
        "dualaug": {},
        "dualaug, basic only": {"selection": "basic", "sigmas": 2.0, "extra_ops": 3, "magnitude": 5},
        "dualaug, heavy only, extra_ops=3": {"selection": "heavy", "extra_ops": 3, "sigmas": 2.0},
        "dualaug, policy=randaugment, magnitude=14": {"policy": "randaugment", "magnitude": 14},
        "dualaug, policy=p.json (abcdef01)": {"policy": "/private/p.json", "policy_sha256": "abcdef0123"},
        "dualaug, cutout=0, sigmas=2, scorer=old": {"cutout": 0.0, "sigmas": 2.0, "scorer": "/private/old"},
    }
    runs = [make_run(tmp_path / str(n), clean(), method="dualaug", **o) for n, o in enumerate(cases.values())]
    report = read(*runs, make_run(tmp_path / "plain", clean(), nesterov=True, clip=5.0))
    assert [row["Method"] for row in report.tables["Runs"][0].values()] == [*cases, "standard"]
    assert not report.document.cautions
    assert list(report.tables) == ["Report", "Runs", "Summary", "Training curves"]
    assert not any(word in text for text in report.text.values() for word in ("AugRmixAT", "ε", "Corrupted"))


def test_fewer_labels_are_a_caution_that_names_the_runs_trained_alike(tmp_path, read):
    runs = [make_run(tmp_path / str(n), clean(), labels=40 if n == 3 else None) for n in range(5)]
    report = read(*runs)
    (caution,) = report.document.cautions
    assert "differs in labels," in caution and caution.endswith("Trained alike: #1 to #3, #5.")
    assert report.tables["Summary"][0]["#4 3"]["Method"] == "standard, 40 labels"


def test_augrmixat_with_dualaug_is_no_part_of_a_sweep_without_it(tmp_path, read):
    report = read(
        make_run(tmp_path / "a", evaluation("a"), method="augrmixat"),
        make_run(tmp_path / "b", evaluation("b"), method="augrmixat", selection="detector", lambda2=8.0),
    )
    assert report.tables["Runs"][0]["#2 b"]["Method"] == "augrmixat λ₁=1 λ₂=8, with DualAug"
    assert not any("loss weights" in title for title in report.tables)


def test_only_finished_runs_that_differ_in_nothing_but_their_seed_are_averaged(tmp_path, read):
    def run(name, seed, scale, **options):
        return make_run(tmp_path / name, clean(scale), method="dualaug", seed=seed, **options)

    report = read(
        *(run(f"a{seed}", seed, scale) for seed, scale in enumerate((1.0, 0.9, 0.5))),
        *(run(f"b{seed}", seed, 0.5, selection="heavy") for seed in (0, 1)),
        run("again", 0, 0.1, precision="fp32"),
        run("unfinished", 3, 0.1, done=1),
        run("slower", 4, 0.1, lr=0.01),
        *(run(f"c{seed}", seed, 0.1, scorer=f"/{seed}/scorer") for seed in (0, 1)),
        make_run(tmp_path / "other", clean(0.1, setting={"images": "other"}), method="dualaug", seed=5),
    )
    (table,) = report.tables["Variation between seeds"]
    spread = f"{np.std([90, 81, 45], ddof=1):.2f}"
    assert {method: list(row.values()) for method, row in table.items()} == {
        "dualaug": ["#1 to #3", "3", "72.00", spread, f"45.00{DASH}90.00"],
        "dualaug, heavy only": ["#4, #5", "2", "45.00", "0.00", f"45.00{DASH}45.00"],
    }


def test_a_probe_is_named_described_and_compared_by_its_pretraining(tmp_path, read):
    def probe(name, seed, **settings):
        return probe_of(detector_run(tmp_path / name, method="simsiam", seed=seed, **settings), seed=seed)

    report = read(
        probe("x/dual", 0, selection="detector"),
        probe("y/dual", 1, selection="detector"),
        probe("faster", 2, selection="detector", lr=0.5),
        probe_of(make_run(tmp_path / "plain", method="simsiam")),
        make_run(tmp_path / "random", clean(), method="linear"),
    )
    assert {name: row["Method"] for name, row in report.tables["Runs"][0].items()} == {
        "#1 x/dual/linear-probe": "linear on simsiam, with DualAug",
        "#2 y/dual/linear-probe": "linear on simsiam, with DualAug",
        "#3 faster/linear-probe": "linear on simsiam, with DualAug",
        "#4 plain/linear-probe": "linear on simsiam",
        "#5 random": "linear on a random backbone",
    }
    assert "Training differs in pre-training lr, so" in report.text["Report"]
    assert [row["Runs"] for row in report.tables["Variation between seeds"][0].values()] == ["#1, #2"]
    assert [row["Kept (%)"] for row in report.tables["Heavy augmentation"][0].values()] == ["62.5"] * 3


def test_the_section_shows_the_share_kept_and_each_detectors_scores(tmp_path, read):
    runs = [
        detector_run(
            tmp_path / "dual", SCORES | {"heavy": [*SCORES["heavy"], math.nan]}, scorer="/private/s"
        ),
        make_run(tmp_path / "all", method="dualaug", selection="heavy", logged={"heavy_kept": [0, 1, 1]}),
        make_run(tmp_path / "semi", method="fixmatch", logged={"confident": [0.125, 0.25, 0.5]}),
    ]
    report = read(*runs)
    assert {name: list(row.values())[1:] for name, row in report.tables["Heavy augmentation"][0].items()} == {
        "#1 dual": ["62.5", "0.100700", "0.100500", "0.100450", "2"],
        "#2 all": ["100.0", *[DASH] * 4],
    }
    assert list(report.panels("dualaug")[0].curves.values()) == [[0, 50, 62.5], [0, 100, 100]]
    assert list(report.panels("curves")[-1].curves.values()) == [[12.5, 25, 50]]
    out = write_report(runs, tmp_path / "out").parent
    parsers.html((out / "report.html").read_text("utf-8"))
    texts = parsers.svg_texts((out / "dualaug.svg").read_text("utf-8"))
    assert {"#1 dual, epoch 3", "Basic", "Heavy", "Threshold"} <= set(texts)
    assert len({text for text in texts if text.startswith("0.100")}) > 1  # ticks that tell scores apart
    assert not any("private" in path.read_text("utf-8") for path in out.iterdir())


@pytest.mark.parametrize("heavy", [[0.1003] * 3 + [0.1009], [0.1009]])
def test_the_histograms_and_the_threshold_are_drawn_where_they_lie(heavy):
    axes = Figure().add_subplot()
    plots._draw_scores(axes, Scores(1, [0.1009], heavy, [0.1004, 0.1006]))
    for patch, values in zip(axes.patches, ([0.1009], heavy), strict=False):
        shares, edges, _ = patch.get_data()
        assert shares.sum() == pytest.approx(100)
        assert shares @ edges[:-1] / 100 <= np.mean(values) <= shares @ edges[1:] / 100
    assert axes.lines[0].get_xdata()[0] == pytest.approx(0.1005)


@pytest.mark.parametrize(
    "text", ["{", "[]", *(json.dumps(SCORES | {"heavy": bad}) for bad in ([], ["a"], 1))]
)
def test_damaged_scores_are_named(tmp_path, read, text):
    (make_run(tmp_path / "a") / "scores.json").write_text(text)
    with pytest.raises(ValueError, match=r"scores\.json is damaged"):
        read(tmp_path / "a")
