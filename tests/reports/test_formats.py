"""Every format holds the same figures, and names stay text in each."""

import os
import re
import shutil
import subprocess

import matplotlib
import pytest

from fastaug.evaluation.results import Score
from fastaug.reports import write_report
from tests.reports import parsers
from tests.reports.folders import evaluation, make_run

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
NAMES = [
    "<script>alert(1)<b>&amp;\"'",
    "*a* _b_ `c` [d](e) ~~f~~ | \\| #",
    "$\\frac{x$ $y^2$ 5% {{1}} \\input",
    "=1+1",
    "@a;-2,,--",
    "模型 модель نموذج é 🙂",
    "_hidden 1.23456",
]
UNPRINTABLE = {"a\nb\x1b\u202ec": "a\\nb\\x1b\\u202ec", os.fsdecode(b"caf\xe9"): "caf\\udce9"}
SHOWN = [*NAMES, *UNPRINTABLE.values()]
LABELS = [f"#{number} {name}" for number, name in enumerate(SHOWN, 1)]
CLASSES = {name: {"clean": Score.of(0.5, 10)} for name in (NAMES[0], NAMES[1], NAMES[3])}
TITLE = "<i>T</i> & *t* 100% #"


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    root, names = tmp_path_factory.mktemp("private"), [*NAMES, *UNPRINTABLE]
    runs = [
        make_run(
            root / name,
            evaluation(f"w{n}", 1 - n / 20, transfer={"w0": 0.7, "gone": 0.6} if n else {}, by_class=CLASSES),
            data=f"/private/{NAMES[2]}" if n else "C:\\private\\cats",
            model=NAMES[0],
        )
        for n, name in enumerate(names)
    ]
    with matplotlib.rc_context({"text.usetex": True}):  # a user's own setting, which must not apply
        return write_report(runs, root / "out", title=TITLE).parent


def text(out, name):
    return (out / name).read_text("utf-8")


def test_the_page_is_valid_and_self_contained(out):
    page = parsers.html(text(out, "report.html"))
    assert parsers.words(page.find(".//h1")) == page.findtext(".//title") == TITLE
    assert not {"script", "link", "iframe", "object", "i"} & {element.tag for element in page.iter()}
    anchors = {f"#{element.get('id')}" for element in page.iter("section")}
    assert {link.get("href") for link in page.iter("a")} == anchors
    assert all(image.get("src").startswith("data:") and image.get("alt") for image in page.iter("img"))
    assert not re.search(r"url\(|@import", page.findtext(".//style"))
    assert (out / "report.html").stat().st_size < 200_000


def test_names_are_text_on_the_page(out):
    page = parsers.html(text(out, "report.html"))
    for table in page.findall("body/section[@id='summary']//table") + page.findall(".//ul[@class='key']"):
        assert [name.text for name in table.iter("bdi")][-len(SHOWN) :] == SHOWN
    assert {row["Model"] for row in parsers.rows(page.find(".//table")).values()} == {NAMES[0]}


def test_names_are_text_in_markdown(out):
    page = parsers.markdown(text(out, "report.md"))
    assert page.findtext(".//h1") == TITLE
    assert list(parsers.rows(page.find(".//table"))) == LABELS
    assert not {"script", "a", "b", "i", "em", "code", "s"} & {element.tag for element in page.iter()}
    assert not re.search(r"(?<!\\)\$", text(out, "report.md"))  # GitHub would start a formula
    assert [(out / image.get("src")).exists() for image in page.iter("img")] == [True, True]


def test_names_are_text_in_plots(out):
    for name in ("trade-off.svg", "curves.svg"):
        assert parsers.svg_texts(text(out, name))[-len(LABELS) :] == LABELS
    drawings = parsers.embedded_drawings(parsers.html(text(out, "report.html")))
    assert {"Clean (%)", *map(str, range(1, len(SHOWN) + 1))} <= set(parsers.svg_texts(drawings[0]))
    assert NAMES[2] in parsers.svg_texts(drawings[-1])


def test_names_are_text_in_latex(out):
    assert [row[0] for row in parsers.latex_tables(text(out, "report.tex"))[0]] == LABELS


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(out, tmp_path):
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-draftmode", out / "report.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=60)
    assert done.returncode == 0, done.stdout[-2000:]


def test_names_are_text_in_csv(out):
    assert (out / "report.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    names = list(dict.fromkeys(record["run"] for record in parsers.records(text(out, "report.csv"))))
    assert names == [{"=1+1": "'=1+1", "@a;-2,,--": "'@a;'-2,,--"}.get(name, name) for name in SHOWN]


def test_all_formats_hold_the_same_figures(out):
    def cells(page):
        tables = [table.findall("tbody/tr") for table in page.iter("table")]
        return [[[parsers.words(cell) for cell in row[1:]] for row in table] for table in tables]

    on_page = cells(parsers.html(text(out, "report.html")))
    assert len(on_page) == 8
    assert cells(parsers.markdown(text(out, "report.md"))) == on_page
    assert [[row[1:] for row in table] for table in parsers.latex_tables(text(out, "report.tex"))] == on_page


def test_the_csv_has_every_figure_with_its_sample_and_interval(out):
    records = [record for record in parsers.records(text(out, "report.csv")) if record["number"] == "2"]
    assert len(records) == 9 + 2 + 4 + 19 + 2 + 3  # scores, two means, groups, types, attackers, classes
    assert all(float(each["low"]) < float(each["percent"]) < float(each["high"]) for each in records)
    found = {each["measure"]: (float(each["percent"]), each["samples"]) for each in records}
    assert (found["pgd20"], found["mce"], found["fog_error"]) == (
        (47.5, "1000"),
        (23.05, "200"),
        (24.95, "200"),
    )
    assert [(each["detail"], each["percent"]) for each in records[-5:]] == [
        (f"from {LABELS[0]}", "70.0"),
        ("from gone (gone)", "60.0"),
        *((name, "50.0") for name in (*NAMES[:2], "'=1+1")),
    ]


def test_no_file_has_a_path_or_calls_generated_corruptions_cifar_c(out):
    files = {path.name: text(out, path.name) for path in out.iterdir()}
    assert len(files) == 6
    drawings = parsers.embedded_drawings(parsers.html(files["report.html"]))
    assert not any(re.search("private|someone|CIFAR", each) for each in (*files.values(), *drawings))
    assert all("generated" in files[name].lower() for name in files.keys() - {"curves.svg"})
