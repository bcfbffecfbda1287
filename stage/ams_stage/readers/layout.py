"""Finds the delimiter, the header and the first row of a table from its first lines."""

import csv
import re
from collections.abc import Iterable, Iterator
from statistics import mode
from typing import NamedTuple

from ams.errors import FormatError
from ams_stage.readers.columns import ColumnSelection
from ams_stage.readers.numbers import interpretations

_COMMENT = re.compile(r"\s*(#(?![A-Z/0]+[!?]|N/A)|!|%|//)+")  # but not a spreadsheet's #NUM!
_RULE = re.compile(r"[\s,;:|=+_\"-]*")
_NUMBERS = re.compile(r"(?i)\s*[-+]?\.?\d([-+\d\s.,;de]|nan|inf)*$")
_SETTING = re.compile(r"(?i)\s*(@\s|@type\s|N\s+\d+\b)")  # of GROMACS and LAMMPS
_TECPLOT = re.compile(r"(?im)^\s*(VARIABLES\s*=|ZONE\s.*=|DATAPACKING\s*=)")
_VARIABLES = re.compile(r'(?im)^\s*VARIABLES\s*=\s*(.*(?:\n\s*".*)*)')
_PACKING = re.compile(r"(?i)\b((F|DATAPACKING|ZONETYPE) *= *(BLOCK|FE\w+)|VARLOCATION|ET *= *\w+)")


class TableLine(NamedTuple):
    """One line of a text table, split into cells."""

    number: int
    cells: list[str]  # stripped, and without the empty ones at the end
    width: int  # the number of cells, counting the empty ones at the end
    comment: bool


class TableLayout(NamedTuple):
    """A text table's delimiter, its column names, and what precedes its rows."""

    delimiter: str
    names: list[str]  # "" for each column if there is no header
    above: list[TableLine]  # the lines before the rows
    sample: list[str]  # cells of the first rows


def split(texts: Iterable[str], delimiter: str) -> Iterator[TableLine]:
    """Split lines into cells, skipping blank lines and rules. A quoted cell may span lines."""
    number, mark, inside = 0, None, False

    def feed() -> Iterator[str]:
        nonlocal number, mark, inside
        for number, text in enumerate(texts, start=1):  # noqa: B007
            if not inside and (mark := _COMMENT.match(text)):
                text = text[mark.end() :].replace('"', "")
            if inside := inside or not _RULE.fullmatch(text):
                yield text.replace("\t", " ").strip() if delimiter == " " else text

    try:
        for row in csv.reader(feed(), delimiter=delimiter, skipinitialspace=True):
            inside, cells = False, list(map(str.strip, row))
            while cells and not cells[-1]:
                cells.pop()
            yield TableLine(number, cells, len(row), bool(mark))
    except csv.Error as error:
        raise FormatError(f"line {number}: {error}; is a quotation mark not closed?") from None


def count_numbers(line: TableLine) -> int:
    return sum(bool(interpretations(cell)) for cell in line.cells)


def strip_settings(head: list[str]) -> tuple[list[str], list[str]]:
    """Blank the settings that a program wrote above its table. Also returns Tecplot's names."""
    end = next((i for i, line in enumerate(head) if _NUMBERS.match(line)), 0)
    text, setting = "".join(head[:end]), _SETTING
    listed = _VARIABLES.search(text)
    if _TECPLOT.search(text):
        setting = re.compile(r'(?i).*=|\s*("|ZONE\b)' if listed else ".*=")
        for number, line in enumerate(head[:end], start=1):
            if packing := _PACKING.search(re.sub(r'"(\w+)"|".*?"|#.*', r"\1", line)):
                problem = f"line {number}: Tecplot's {packing[0]} does not give a row on each line"
                raise FormatError(f"{problem}; save an ordered zone with DATAPACKING=POINT")
    names = list(map("".join, re.findall(r'"(.*?)"|([^\s,"]+)', listed[1] if listed else "")))
    return ["\n" if setting.match(line) else line for line in head[:end]] + head[end:], names


def find_layout(head: list[str], columns: ColumnSelection, names: list[str]) -> TableLayout:
    """Try each delimiter and keep the best. `names` are the format's own, such as Tecplot's."""
    stated = re.fullmatch(r'(?i)"?sep=(.)"?\s*', "".join(head[:1]))
    trials = [
        _score_delimiter(head, each, columns) for each in (stated[1] if stated else "\t;:,| ")
    ]
    score, layout = max(trials, key=lambda trial: trial[0])
    if not score:
        other = "not a frame, an HDF5 or NumPy file, or a table with two or more numbers in a row"
        raise FormatError(f"it is {other if any(map(str.strip, head)) else 'empty'}")
    spaced = layout.delimiter == "," and any(" " in cell for cell in layout.sample)
    if spaced and not stated and trials[-1][0] == score:  # as "1,5 200,5" may be 1, 5200 and 5
        raise FormatError("commas or spaces may divide its cells; add a header that shows which")
    own = any(x.cells == layout.names and not x.comment for x in layout.above)
    given = len(names) > 1 and columns.mentions(names) >= columns.mentions(layout.names) + own
    return layout._replace(names=names) if given else layout


def _score_delimiter(
    head: list[str], delimiter: str, columns: ColumnSelection
) -> tuple[float, TableLayout]:
    """The layout under one delimiter, with a score for how much it looks like a table."""
    try:
        lines = list(split(head, delimiter))
    except FormatError:
        lines = []
    counts = {x.number: 0 if x.comment else count_numbers(x) for x in lines}
    rows = [x for x in lines if counts[x.number] >= 2]
    width = mode(len(x.cells) for x in rows[::-1]) if rows else 0
    if rows and interpretations(
        rows[len(rows) // 2].cells[0]
    ):  # then such a line as "grid 10 20" is a title
        worded = (x for x in lines if re.match(r"(?i)(?!nan|inf)[a-z]", "".join(x.cells[:1])))
        counts |= {x.number: 0 for x in worded if width not in (len(x.cells), x.width)}
    usual = mode(counts[x.number] for x in rows[::-1]) if rows else 1
    full = next((i for i, x in enumerate(lines) if counts[x.number] >= max(2, usual)), None)
    above = [x for x in lines[:full] if len(x.cells) >= 2]

    header = max(above[::-1], key=lambda x: columns.mentions(x.cells), default=None)
    if not (header and columns.mentions(header.cells)):
        words = [x for x in above if not count_numbers(x)]
        fitting = (x for x in words if len(x.cells) == width and sum(map(bool, x.cells)) >= usual)
        # Decimal commas may have split the cells, which the width of the header then shows.
        whole = rows and all(re.fullmatch(r"-?\d*", cell) for x in rows for cell in x.cells)
        header = next(fitting, words[-1] if words and whole and delimiter == "," else None)

    def begins(line: TableLine) -> bool:
        """Whether the rows start here. A damaged first row must not pass for a title."""
        if not header:
            return counts[line.number] >= (1 if len(line.cells) == width else 2)
        numbers = counts[line.number] if header.comment or line.comment else count_numbers(line)
        return line.number > header.number and numbers > 0

    first = next((i for i, line in enumerate(lines) if begins(line)), len(lines))
    names = header.cells if header else [""] * width
    sample = [cell for x in lines[first:] if counts[x.number] >= 2 for cell in x.cells if cell]
    score = sum(bool(interpretations(cell)) for cell in sample) / max(1, len(sample))
    score += 0.25 * (bool(header) and len(names) == width)
    score += columns.mentions(names) / (1 + columns.mentions(names))
    return score, TableLayout(delimiter, names, lines[:first], sample)
