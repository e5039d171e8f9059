"""The tables show what was measured, and set side by side only what can be compared."""

import pytest
from scipy.stats import binomtest

from fastaug.evaluation.results import CORRUPTIONS, Score, file_content
from fastaug.runs.folder import Run
from tests.reports.folders import ATTACKS, corruptions, evaluation, make_run

DASH = "\N{EN DASH}"


def cell(count, samples):
    low, high = binomtest(count, samples).proportion_ci(method="wilson")
    return f"{100 * count / samples:.1f} {100 * low:.1f}{DASH}{100 * high:.1f}"


def plotted(panels):
    return [[entry.name for entry in panel.points or panel.curves] for panel in panels]


def test_one_run_fills_every_table(tmp_path, read):
    report = read(make_run(tmp_path / "a", evaluation()))
    assert report.tables["Summary"] == [
        {
            "#1 a": {
                "Clean": cell(900, 1000),
                "Under attack: FGSM": cell(600, 1000),
                "Under attack: PGD-10": cell(550, 1000),
                "Under attack: CW-20": cell(480, 1000),
                "Under attack: PGD-20": cell(500, 1000),
                "Under attack: Worst case": cell(400, 1000),
                "Under attack: Warning signs": "none",
                "Corrupted": cell(162, 200),
                "Partly hidden": cell(750, 1000),
            }
        }
    ]
    assert "1,000 held-out images of cifar10-jpeg" in report.text["Summary"]
    assert list(report.tables["Partly hidden images"][0]["#1 a"].values()) == [
        cell(n, 1000) for n in (700, 800, 750)
    ]
    by_group, by_type = (table["#1 a"] for table in report.tables["Noise, blur and other corruptions"])
    assert list(by_group.values()) == [cell(errors, 200) for errors in (38, 23, 32, 41, 51)]
    assert list(by_type.values()) == ["19.0", *(f"{percent}.0" for percent in range(10, 29))]
    assert (by_type["Noise: Gaussian"], by_type["Blur: Gaussian"]) == ("10.0", "18.0")
    assert not report.document.cautions
    assert not any("loss weights" in title for title in report.tables)


def test_bold_is_the_highest_accuracy_and_the_lowest_error(tmp_path, read):
    report = read(make_run(tmp_path / "a", evaluation("a", 0.5)), make_run(tmp_path / "b", evaluation("b")))
    tables = [table for section in report.document.sections[1:] for table in section.tables]
    columns = [column for table in tables for column in table.columns if column.title != "Warning signs"]
    assert {tuple(each.best for each in column.cells) for column in columns} == {(False, True)}


def test_missing_work_is_named(tmp_path, read):
    report = read(
        make_run(tmp_path / "whole", evaluation("a")),
        make_run(tmp_path / "partly", evaluation("b", only=["clean", "pgd20"]), done=1),
        make_run(tmp_path / "unevaluated"),
        make_run(tmp_path / "unstarted", done=0),
    )
    (runs,), (summary,) = report.tables["Runs"], report.tables["Summary"]
    assert [(row["Epochs"], row["Evaluated"]) for row in runs.values()] == [
        ("3 of 3", "yes"),
        ("1 of 3", "yes"),
        ("3 of 3", "no"),
        ("0 of 3", "no"),
    ]
    assert list(summary) == ["#1 whole", "#2 partly (unfinished)"]
    shown = [title for title, text in summary["#2 partly (unfinished)"].items() if text != DASH]
    assert shown == ["Clean", "Under attack: PGD-20"]
    assert "unfinished: #2 partly, #4 unstarted." in report.text["Report"]
    assert "Not evaluated: #3 unevaluated, #4 unstarted." in report.text["Report"]
    assert "Not measured for #2 partly, #3 unevaluated, #4 unstarted." in report.text["Partly hidden images"]
    assert "Attacks made for another model" not in report.text
    (weak,) = [panel for panel in report.panels("trade-off") if "PGD-20" in panel.y_label]
    assert plotted([weak]) == [["partly"]]
    assert plotted(report.panels("curves"))[0] == ["whole", "partly", "unevaluated"]


def test_pgd20_never_stands_without_the_worst_case(tmp_path, read):
    (table,) = read(make_run(tmp_path / "a", evaluation(only=["pgd20"]))).tables["Attacks on each model"]
    assert table["#1 a"]["Under attack: Worst case"] == table["#1 a"]["Under attack: Warning signs"] == DASH


@pytest.mark.parametrize("change", [{"eps": 0.1}, {"images": "other pixels"}, {"split": "train"}])
def test_other_settings_share_no_table_or_panel(tmp_path, read, change):
    report = read(
        make_run(tmp_path / "a", evaluation("a")),
        make_run(tmp_path / "b", evaluation("b", setting=change)),
        make_run(tmp_path / "c", evaluation("c", setting={"data": "/moved/elsewhere"})),
    )
    for section in ("Summary", "Attacks on each model", "Partly hidden images"):
        assert [list(table) for table in report.tables[section]] == [["#1 a", "#3 c"], ["#2 b"]]
    assert plotted(report.panels("trade-off")) == [["a", "c"]] * 4 + [["b"]] * 4
    assert "cannot be compared" in report.text["Report"]
    assert ("figures are too high: #2 b" in report.text["Report"]) == ("split" in change)


@pytest.mark.parametrize(
    "other",
    [
        corruptions(0.5, source="CIFAR-10-C", path="/data/CIFAR-10-C"),
        corruptions(0.5, samples=50),
        corruptions(0.5, types=CORRUPTIONS[:15]),
    ],
)
def test_other_corruptions_are_kept_apart(tmp_path, read, other):
    report = read(
        make_run(tmp_path / "a", evaluation("a")),
        make_run(tmp_path / "b", evaluation("b", corruptions=[other])),
    )
    assert [list(table) for table in report.tables["Noise, blur and other corruptions"]] == [["#1 a"]] * 2 + [
        ["#2 b"]
    ] * 2
    (summary,) = report.document.sections[1].tables
    (corr,) = [column for column in summary.columns if column.title == "Corrupted"]
    assert [(each.mark, each.best) for each in corr.cells] == [("a", False), ("b", False)]
    assert "(a) Corrupted: corruptions generated by" in report.text["Summary"]
    assert ("(b) Corrupted: CIFAR-10-C" in report.text["Summary"]) == (not other.generated)
    assert plotted(report.panels("trade-off")).count(["a", "b"]) == 2  # those without corruptions


def test_worst_cases_of_other_attacks_and_smaller_samples_are_marked(tmp_path, read):
    stronger = evaluation("b", worst_case_of=[*ATTACKS, "autoattack"])
    stronger.scores["autoattack"] = Score.of(0.3, 100)
    report = read(make_run(tmp_path / "a", evaluation("a")), make_run(tmp_path / "b", stronger))
    (table,) = report.tables["Attacks on each model"]
    assert [row["Under attack: Worst case"][:7] for row in table.values()] == ["40.0(a)", "40.0(b)"]
    assert (
        "the long search, AutoAttack. Comparable only with figures marked (b)"
        in report.text["Attacks on each model"]
    )
    assert "AutoAttack: on 100 images" in report.text["Attacks on each model"]


def test_worst_cases_that_took_examples_from_other_models_are_marked(tmp_path, read):
    def attacked(weights, attacker):
        evaluated = evaluation(weights, transfer={attacker: 0.7}, worst_case_of=[*ATTACKS, "transfer"])
        return make_run(tmp_path / weights, evaluated)

    (table,) = read(attacked("a", "b"), attacked("b", "a"), attacked("c", "d")).tables["Summary"]
    assert [row["Under attack: Worst case"][4:7] for row in table.values()] == ["(a)", "(a)", "(b)"]


def test_signs_of_masking_are_flagged(tmp_path, read):
    report = read(make_run(tmp_path / "a", evaluation(masking={"gap": "FGSM beats PGD-20"})))
    assert report.tables["Summary"][0]["#1 a"]["Under attack: Warning signs"] == "1 sign"
    assert "#1 a: FGSM beats PGD-20." in report.text["Attacks on each model"]
    assert "warning signs: #1 a" in report.text["Report"]


def test_attackers_are_matched_by_weights_and_not_by_name(tmp_path, read):
    report = read(
        make_run(tmp_path / "renamed", evaluation("a", transfer={"b": 0.1, "c": 0.2})),
        make_run(tmp_path / "b", evaluation("b", transfer={"a": 0.3}), method="pgdat"),
        make_run(tmp_path / "c", evaluation("retrained"), method="mixup"),
    )
    titles = [
        "Attack made for: #1 renamed",
        "Attack made for: #2 b",
        "Made for a model not in this report: c (c)",
    ]
    assert report.tables["Attacks made for another model"] == [
        {
            "#1 renamed": dict(zip(titles, [DASH, cell(100, 1000), cell(200, 1000)], strict=True)),
            "#2 b": dict(zip(titles, [cell(300, 1000), DASH, DASH], strict=True)),
        }
    ]
    assert report.tables["Summary"][0]["#2 b"]["Attack made for: #1 renamed"] == cell(300, 1000)


def test_a_matrix_of_twenty_runs_is_headed_by_numbers(tmp_path, read):
    def attacked(row):
        return evaluation(f"w{row}", transfer={f"w{n}": (20 * row + n) / 1000 for n in range(20) if n != row})

    report = read(*(make_run(tmp_path / f"run{row}", attacked(row)) for row in range(20)))
    (matrix,) = report.tables["Attacks made for another model"]
    assert matrix["#13 run12"]["Attack made for: #6"] == "24.5"
    assert all(matrix[f"#{n + 1} run{n}"][f"Attack made for: #{n + 1}"] == DASH for n in range(20))


def test_the_sweep_holds_only_runs_that_differ_in_lambda(tmp_path, read):
    def swept(name, **settings):
        return make_run(tmp_path / name, evaluation(name), **{"method": "augrmixat"} | settings)

    report = read(
        swept("a", lambda2=32.0),
        swept("b", lambda1=2.0, seed=1),
        swept("c", precision="fp32"),
        swept("larger", lambda2=8.0, model="wrn-34-10", lr=0.05),
        swept("unused", lambda2=4.0, method="mixup"),
    )
    (table,) = report.tables["Effect of the loss weights"]
    assert [(name, row["λ₁"], row["λ₂"]) for name, row in table.items()] == [
        ("#3 c", "1", "1"),
        ("#2 b", "2", "1"),
        ("#1 a", "1", "32"),
    ]
    assert "Training differs in model, lr," in report.text["Report"]
    assert report.tables["Runs"][0]["#4 larger"]["lr"] == "0.05"


def test_the_latest_evaluation_is_shown(tmp_path, read):
    run = Run(make_run(tmp_path / "a"))
    run.save_evaluation(file_content([evaluation(scale=0.5, setting={"eps": 0.1}), evaluation()]))
    report = read(run.folder)
    assert report.tables["Summary"][0]["#1 a"]["Clean"] == cell(450, 1000)
    assert "ε = 0.1" in report.text["Summary"]


def test_plots_carry_the_stored_values(tmp_path, read):
    report = read(
        make_run(tmp_path / "a", evaluation()), make_run(tmp_path / "b", data=None, held_out=False, done=1)
    )
    points = [(x[0], y[0]) for panel in report.panels("trade-off") for x, y in panel.points.values()]
    assert points == [pytest.approx(point) for point in [(90, 40), (81, 40), (75, 40), (81, 75)]]
    first, second = report.panels("curves")[::3]
    assert list(first.curves.values()) == [pytest.approx([50, 200 / 3, 75])]
    assert (first.title, first.y_label) == ("cifar10-jpeg", "Held-out accuracy (%)")
    assert (second.title, second.y_label) == ("synthetic data", "Training accuracy (%)")


def by_class(*counts, tests=("clean", "worst_case")):
    """Each class has a number of images, and then the number that passed each test."""
    return {
        f"c{label}": {test: Score.of(right / size, size) for test, right in zip(tests, passed, strict=True)}
        for label, (size, *passed) in enumerate(counts)
    }


def test_a_model_that_guesses_the_majority_shows_in_its_classes(tmp_path, read):
    report = read(
        make_run(tmp_path / "a", evaluation("a", by_class=by_class((100, 0, 0), (900, 900, 900)))),
        make_run(tmp_path / "b", evaluation("b", by_class=by_class((100, 80, 40), (900, 810, 450)))),
        make_run(tmp_path / "earlier", evaluation("c")),
    )
    (table,), text = report.tables["Accuracy for each class"], report.text["Accuracy for each class"]
    assert table["c0"] == {
        "Images": "100",
        "Clean: #1 a": cell(0, 100),
        "Clean: #2 b": cell(80, 100),
        "Worst case: #1 a": cell(0, 100),
        "Worst case: #2 b": cell(40, 100),
    }
    assert list(table["Mean over all classes"].values()) == ["1,000", "50.0", "85.0", "50.0", "45.0"]
    assert "always answered 'c1' would score 90.0%" in text and "Not measured for #3 earlier." in text


def test_of_many_classes_the_weakest_are_shown_and_other_attacks_stand_apart(tmp_path, read):
    counts = [(40, 40, 39 - label) for label in range(25)]
    report = read(
        make_run(tmp_path / "a", evaluation("a", by_class=by_class(*counts))),
        make_run(tmp_path / "b", evaluation("b", by_class=by_class(*counts), worst_case_of=["strong"])),
    )
    first, _ = report.tables["Accuracy for each class"]
    assert list(first) == [*(f"c{label}" for label in range(24, 4, -1)), "Mean over all classes"]
    assert first["Mean over all classes"]["Worst case: #1 a"] == f"{100 * 27 / 40:.1f}"
