"""Reading the outputs back, with parsers that share nothing with the writers."""

import base64
import csv
import io
from xml.etree import ElementTree

import html5lib
from markdown_it import MarkdownIt
from pylatexenc.latex2text import LatexNodes2Text, MacroTextSpec, get_default_latex_context_db
from pylatexenc.latexwalker import LatexWalker
from pylatexenc.latexwalker import get_default_latex_context_db as default_grammar
from pylatexenc.macrospec import MacroSpec


def html(text):
    """Strictly: any parse error raises."""
    return html5lib.HTMLParser(strict=True, namespaceHTMLElements=False).parse(text)


def markdown(text):
    return html("<!DOCTYPE html>" + MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text))


def words(element):
    return " ".join("".join(element.itertext()).split())


def rows(table):
    """The text of each cell, under the run's heading and the column's title."""
    _, *titles = map(words, table.findall("thead/tr")[-1])
    body = [list(map(words, row)) for row in table.findall("tbody/tr")]
    return {name: dict(zip(titles, cells, strict=True)) for name, *cells in body}


def svg_texts(drawing):
    return [text.text for text in ElementTree.fromstring(drawing).findall(".//{*}text")]


def embedded_drawings(page):
    return [base64.b64decode(image.get("src").split(",")[1]).decode() for image in page.iter("img")]


def records(text):
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff")), strict=True))


def latex_text(source):
    """What a piece of LaTeX prints. Unbalanced braces raise."""
    grammar, meanings = default_grammar(), get_default_latex_context_db()
    grammar.add_context_category("report", [MacroSpec("estimate", "{{")], prepend=True)
    symbols = {"textbar": "|", "textless": "<", "textgreater": ">", "textquotedbl": '"', "/": ""}
    symbols |= {"textasciicircum": "^", "estimate": "%s %s"}
    meanings.add_context_category("report", [MacroTextSpec(*each) for each in symbols.items()], prepend=True)
    nodes, _, _ = LatexWalker(source, grammar, tolerant_parsing=False).get_latex_nodes()
    return LatexNodes2Text(meanings).nodelist_to_text(nodes)


def latex_tables(text):
    """For each table, its rows of cells."""
    bodies = [part.split("\\bottomrule")[0].strip() for part in text.split("\\midrule")[1:]]
    return [
        [[latex_text(cell) for cell in row.removesuffix(r" \\").split(" & ")] for row in body.split("\n")]
        for body in bodies
    ]
