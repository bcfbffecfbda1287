"""Refuses a file with several tables, whose columns need not mean the same."""

import re
from collections.abc import Iterator

from ams.errors import FormatError
from ams_stage.readers.columns import Columns
from ams_stage.readers.layout import Layout, Line, trimmed
from ams_stage.readers.numbers import is_number

_ANOTHER = "line {} looks like the header of another table; give each table a file of its own"
_UNIT = re.compile(r"\[.*?\]|\(.*?\)")
_PLAIN_WORD = re.compile(r"[A-Za-z][a-z]+[.:!]?")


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
            raise FormatError(_ANOTHER.format(header))
        else:
            yield line


def _check_above(layout: Layout, columns: Columns) -> None:
    """A narrower table must not be skipped as a title, unless the names say which one is meant."""
    headers = sum(columns.mentions(trimmed(line.cells)) > 0 for line in layout.above)
    if headers == 1 and columns.mentions(layout.names):
        return
    for header, *rows in zip(layout.above, layout.above[1:], layout.above[2:], strict=False):
        width = len(trimmed(header.cells))
        counts = [sum(map(is_number, line.cells)) for line in (header, *rows)]
        if width > 1 and counts == [0, width, width] and not rows[0].comment:
            raise FormatError(_ANOTHER.format(header.number))


def _is_new_header(comment: Line, layout: Layout, after_blank: bool) -> bool:
    """Whether a comment among the rows resembles a line above them, without repeating one."""
    cells, words, width = trimmed(comment.cells), _words(comment), len(layout.names)
    if len(words) < width or any(is_number(word) or "=" in word for word in words):
        return False
    if any(cells == trimmed(line.cells) for line in layout.above):
        return False
    # Plain words may be a remark, unless they are set out as the first table's names are.
    delimited = layout.delimiter != " " and len(cells) == width
    for known in (x for x in map(_words, layout.above) if len(x) >= width):
        names = delimited or not _is_plain(words) or (after_blank and _is_plain(known))
        alike = len(words) == len(known) == width and (names or {*words} & {*known})
        if alike or words[:2] == known[:2]:
            return True
    return False


def _words(line: Line) -> list[str]:
    return re.findall(r"[^\s,;|]+", _UNIT.sub(" ", " ".join(line.cells)))


def _is_plain(words: list[str]) -> bool:
    """Whether most are words of a sentence, as against symbols such as T, rho_0 or x."""
    return 2 * sum(bool(_PLAIN_WORD.fullmatch(word)) for word in words) > len(words)
