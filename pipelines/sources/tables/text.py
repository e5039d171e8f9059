"""The rows of a CSV file, as people and spreadsheets save one."""

import csv
import io
import re
from pathlib import Path

from fastaug.pipelines.decode.picture import naming
from fastaug.pipelines.sources.layout import zips
from fastaug.pipelines.sources.layout.names import suffix_of

Row = tuple[str, ...]  # not a list, which the garbage collector would visit again and again
SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
# Windows-1252 fits nearly any bytes, but other scripts come out as words or long runs with no plain letter.
_GARBLED = re.compile(r"(?<![A-Za-z])[^\0-\x7f\xa0]{2,}(?![A-Za-z])|[^\0-\x7f\xa0]{4}|ƒ")
_SEPARATORS = "\t;|,"  # a comma comes last, since it may be a decimal one
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\t]*[\r\n]', re.IGNORECASE)
_SAMPLE_LINES = 50


def _text(path: Path) -> str:
    from charset_normalizer import from_bytes

    found = from_bytes(zips.read_bytes(path), cp_isolation=_ENCODINGS, threshold=1).best()
    if found is None or (found.encoding == "cp1252" and _GARBLED.search(str(found))):
        raise ValueError("it is not text in a known encoding; save it as CSV UTF-8")
    return str(found).removeprefix("\ufeff")


def _separator(text: str, suffix: str) -> str:
    if hint := _EXCEL_HINT.match(text):
        return hint[1]
    lines = [line for line in text[: 1 << 16].splitlines() if line.strip(_SEPARATORS + ' "')]
    middle = lines[len(lines) // 2 : -1][:_SAMPLE_LINES] or lines[-1:]  # away from titles and totals
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS + " " * (suffix == ".txt"))
    try:
        return str(sniffer.sniff("\n".join(middle), "".join(sniffer.preferred)).delimiter)
    except csv.Error:  # a single column, or rows of several lengths
        return "," if suffix == ".csv" else "\t"


def rows_of(path: Path) -> tuple[list[int], list[Row]]:
    """The number of each line that is not empty, and its cells."""
    with naming(str(path)):
        text = _text(path)
        separator = _separator(text, suffix_of(path.name))
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
        numbers, rows = [], []
        for row in reader:
            if any(cells := tuple(map(str.strip, row))):
                numbers.append(reader.line_num)
                rows.append(cells)
    skipped = bool(_EXCEL_HINT.match(text))
    return numbers[skipped:], rows[skipped:]
