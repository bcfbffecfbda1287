"""Finds the delimiter, the header and the first row of a table from its first lines."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from statistics import mode
from typing import NamedTuple

from ams.errors import FormatError
from ams_stage.readers.columns import Columns
from ams_stage.readers.numbers import is_number

_DELIMITERS = "\t;:,| "
_COMMENT = re.compile(r"\s*(#(?![A-Z/0]+[!?]|N/A)|!|%|//)+")  # but not a spreadsheet's #NUM!
_RULE = re.compile(r"[\s,;:|=+_\"-]*")


class Line(NamedTuple):
    number: int
    cells: list[str]
    comment: bool


@dataclass(frozen=True)
class Layout:
    delimiter: str
    names: list[str]  # "" for each column if there is no header
    first: int  # the number of the line on which the rows begin
    sample: list[str]  # cells of the first rows
    above: list[Line]  # the lines before them


def split(texts: Iterable[str], delimiter: str) -> Iterator[Line]:
    """The lines that hold anything. A quoted cell may span several."""
    number, comment, inside = 0, False, False

    def feed() -> Iterator[str]:
        nonlocal number, comment, inside
        for number, text in enumerate(texts, start=1):  # noqa: B007
            if not inside:
                if _RULE.fullmatch(text):
                    continue
                mark = _COMMENT.match(text)
                comment = bool(mark)
                text = text[mark.end() :].replace('"', "") if mark else text
            inside = True
            yield text.replace("\t", " ").strip() if delimiter == " " else text

    try:
        for cells in csv.reader(feed(), delimiter=delimiter, skipinitialspace=True):
            inside = False
            yield Line(number, cells, comment)
    except csv.Error as error:
        raise FormatError(f"line {number}: {error}; is a quotation mark not closed?") from None


def trimmed(cells: list[str]) -> list[str]:
    """Without the empty cells at the end."""
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def find_layout(head: list[str], columns: Columns, names: list[str]) -> Layout:
    """`names` are those of the columns, where the file's format has given them."""
    stated = re.fullmatch(r'"?sep=(.)"?\s*', head[0], re.IGNORECASE) if head else None
    trials = [_try(head, each, columns) for each in (stated[1] if stated else _DELIMITERS)]
    merit, layout = max(trials, key=lambda trial: trial[0])
    if not merit:
        raise FormatError(
            "it is not a frame, an HDF5 or NumPy file, or a table: no line begins rows of two or "
            "more numbers"
            if any(map(str.strip, head))
            else "it is empty"
        )
    given = len(names) > 1 and columns.mentions(names) >= columns.mentions(layout.names)
    return replace(layout, names=names) if given else layout


def _is_parameters(cells: list[str], width: int) -> bool:
    """Such as "grid 10 20": it begins with a word, and does not have the width of a row."""
    first = cells[0].strip() if cells else ""
    word = first[:1].isalpha() and not is_number(first)
    return word and width not in (len(cells), len(trimmed(cells)))


def _try(head: list[str], delimiter: str, columns: Columns) -> tuple[float, Layout]:
    """The layout with one delimiter, and how much it looks like a table."""
    try:
        lines = list(split(head, delimiter))
    except FormatError:
        lines = []
    counts = {x.number: 0 if x.comment else sum(map(is_number, x.cells)) for x in lines}
    rows = [line for line in lines if counts[line.number] >= 2]
    width = mode(len(trimmed(line.cells)) for line in rows[::-1]) if rows else 0
    if rows and is_number(rows[-1].cells[0]):
        counts |= {line.number: 0 for line in lines if _is_parameters(line.cells, width)}
        rows = [line for line in rows if counts[line.number]]
    usual = mode(counts[line.number] for line in rows[::-1]) if rows else 1
    full = next((x.number for x in rows if counts[x.number] >= usual), len(head) + 1)
    above = [line for line in lines if line.number < full and len(trimmed(line.cells)) >= 2]

    header = max(above[::-1], key=lambda line: columns.mentions(trimmed(line.cells)), default=None)
    named = bool(header and columns.mentions(trimmed(header.cells)))
    if not named:
        words = [line for line in above if not any(map(is_number, line.cells))]
        fitting = [line for line in words if sum(map(bool, trimmed(line.cells))) >= usual]
        header = next((line for line in fitting if len(trimmed(line.cells)) == width), None)
        whole = all(re.fullmatch(r"\s*-?\d*\s*", cell) for row in rows for cell in row.cells)
        if not header and words and rows and whole and delimiter == ",":
            header = words[-1]  # decimal commas may have split the cells, which the width shows

    def begins(line: Line) -> bool:
        """A damaged first row must be reported, not taken for a title."""
        if header:
            suspect = not (header.comment or line.comment) and any(map(is_number, line.cells))
            return line.number > header.number and (suspect or counts[line.number] > 0)
        return counts[line.number] >= (1 if len(trimmed(line.cells)) == width else 2)

    first = next((line.number for line in lines if begins(line)), len(head) + 1)
    names = trimmed(header.cells) if header else [""] * width
    sample = [cell for line in rows if line.number >= first for cell in line.cells]
    merit = sum(map(is_number, sample)) / sum(map(bool, sample)) if sample else 0
    merit += 0.25 * (bool(header) and len(names) == width)
    merit += columns.mentions(names) / (1 + columns.mentions(names))
    return merit, Layout(delimiter, names, first, sample, [x for x in lines if x.number < first])
