import re

import pytest

import fastaug as fa
from bench.publish import fast_training, plot, tables
from scripts import api_page

PAGES = sorted([*tables.ROOT.glob("*.md"), *tables.ROOT.glob("docs/**/*.md")])


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text("utf-8"))


def anchors(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"(?m)^#+ (.+)", re.sub(r"\]\(\S+\)", "", prose(page)))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", tables.PAGES, ids=lambda page: page.name)
def test_the_benchmark_tables_are_those_of_the_results(page):
    assert page.read_text() == tables.render(page), "run python -m bench.publish"


def test_the_fast_training_tables_are_those_of_the_results():
    assert fast_training.PAGE.read_text() == fast_training.render(), "run python -m bench.publish"


def test_the_plot_takes_its_jobs_from_what_a_machine_measured():
    for results in tables.machines(tables.HEADLINE):
        bars = plot.bars(results)
        assert 1 <= len(bars) <= 6
        lacking = results | {"suites": results["suites"] | {"step": {"rows": []}}}
        assert len(plot.bars(lacking)) == len(bars) - 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(tables.ROOT)))
def test_links_lead_to_files_and_headings(page):
    def leads_somewhere(path, anchor):
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose(page))
    assert [link for link in links if not leads_somewhere(*link)] == []


def test_the_api_page_is_that_of_the_docstrings():
    assert api_page.PAGE.read_text("utf-8") == api_page.render(), "run python scripts/api_page.py"
    assert {name.lower() for name in fa.__all__} <= anchors(api_page.PAGE)


def test_a_new_name_finds_its_topic_by_its_module():
    modules = ("fastaug.augment.new", "fastaug.augment.policies.new", "fastaug.augmented")
    assert [api_page.topic_of(module).title for module in modules] == [
        "Transforms",
        "Augmentation policies",
        "Training and using a model",
    ]
