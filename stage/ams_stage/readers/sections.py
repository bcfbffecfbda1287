"""Refuses a file with several tables, whose columns need not mean the same."""

import re
from collections.abc import Iterator
from itertools import pairwise

from ams.errors import FormatError
from ams_stage.readers.columns import Columns
from ams_stage.readers.layout import Layout, Line, trimmed
from ams_stage.readers.numbers import is_number

_ANOTHER = "another table; give each table a file of its own"
_UNIT = re.compile(r"\[.*?\]|\(.*?\)")
_PLAIN_WORD = re.compile(r"([A-Za-z][a-z]+|[aAI])[.:!]?")


def only_table(lines: Iterator[Line], layout: Layout, columns: Columns) -> Iterator[Line]:
    """The lines that hold the rows. One that starts with a comment's mark is a comment."""
    _check_above(layout, columns)
    previous, after_blank, header = layout.first, False, 0
    for line in lines:
        if line.number < layout.first:
            continue
        after_blank = line.comment and (after_blank or line.number > previous + 1)
        previous = line.number
        if line.comment:
            header = line.number if _is_new_header(line, layout, after_blank) else header
        elif header:
            raise FormatError(f"line {header} looks like the header of {_ANOTHER}")
        else:
            yield line


def _check_above(layout: Layout, columns: Columns) -> None:
    """A narrower table must not be skipped as a title, unless the names say which one is meant."""
    headers = sum(columns.mentions(trimmed(line.cells)) > 0 for line in layout.above)
    if headers == 1 and columns.mentions(layout.names):
        return
    numeric = [x for x in layout.above if not x.comment and all(map(is_number, trimmed(x.cells)))]
    for a, b in pairwise(numeric):
        if b.number == a.number + 1 and len(trimmed(a.cells)) == len(trimmed(b.cells)) > 1:
            raise FormatError(f"line {a.number} begins the rows of {_ANOTHER}")


def _is_new_header(comment: Line, layout: Layout, after_blank: bool) -> bool:
    """Whether a comment among the rows resembles a line above them, without repeating one."""
    cells, words, width = trimmed(comment.cells), _words(comment), len(layout.names)
    if len(words) < width or any(is_number(word) or "=" in word for word in words):
        return False
    if any(cells == trimmed(line.cells) for line in layout.above):
        return False
    for known in (x for x in map(_words, layout.above) if len(x) >= width):
        if words[:2] == known[:2] or (layout.delimiter != " " and len(cells) == width):
            return True
        # Plain words may be a remark. They are names if the first table's are plain words too.
        same_style = _is_plain(words) == _is_plain(known) and (after_blank or not _is_plain(words))
        if len(words) == len(known) == width and (same_style or {*words} & {*known}):
            return True
    return False


def _words(line: Line) -> list[str]:
    return re.findall(r"[^\s,;|]+", _UNIT.sub(" ", " ".join(line.cells)))


def _is_plain(words: list[str]) -> bool:
    return all(map(_PLAIN_WORD.fullmatch, words))
