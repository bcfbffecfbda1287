"""Reads rows from a table in a text file."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import chardet
import numpy as np

from ams.data.schema import Schema
from ams.errors import FormatError, InputError
from ams_stage.readers.arrays import RowChunk
from ams_stage.readers.columns import ColumnSelection
from ams_stage.readers.layout import (
    TableLayout,
    TableLine,
    count_numbers,
    find_layout,
    split,
    strip_settings,
)
from ams_stage.readers.numbers import NumberParser, interpretations

_MAX_LINE, _CHUNK_CELLS = 1 << 20, 1 << 18
_HEAD_LINES, _HEAD_CHARACTERS = 1000, 1 << 18
_WIDE = [f"utf-{bits}{order}" for bits in (16, 32) for order in ("", "-le", "-be")]
_ENCODINGS = ("cp1252", "utf-8", "utf-8-sig", *_WIDE)
_SUMS = ("total", "totals", "sum", "subtotal", "grand total")
_SECOND_TABLE_ERROR = (
    "line {} looks like the header of another table; give each table a file of its own"
)


def read_table(path: Path, columns: ColumnSelection) -> Iterator[RowChunk]:
    try:
        texts = _decoded_lines(path)
        head, names = strip_settings(_head(texts))
        layout = find_layout(head, columns, names)
        inputs, outputs = columns.choose(layout.names)
        Schema.of_columns(len(inputs), len(outputs))
        lines = _only_table(split(chain(head, texts), layout.delimiter), layout, columns)
        rows = _rows(lines, layout, inputs + outputs, columns.decimal)
        while block := list(islice(rows, 1 + _CHUNK_CELLS // len(inputs + outputs))):
            values = np.array(block)
            yield RowChunk(values[:, : len(inputs)], values[:, len(inputs) :])
    except (FormatError, InputError) as error:
        raise FormatError(f"cannot read {path}: {error}") from None


def _decoded_lines(path: Path) -> Iterator[str]:
    with path.open("rb") as binary:
        start = binary.read(_HEAD_CHARACTERS).rstrip(b"\x1a")
    if not (encoding := chardet.detect(start, include_encodings=_ENCODINGS)["encoding"]):
        raise FormatError("it is not a frame, an HDF5 or NumPy file, or text")
    with path.open(encoding=encoding, errors="replace") as file:
        for number, text in enumerate(iter(lambda: file.readline(_MAX_LINE), ""), start=1):
            if len(text) == _MAX_LINE:
                raise FormatError(
                    f"line {number} is longer than the limit of {_MAX_LINE} characters"
                )
            yield text.lstrip("\ufeff").rstrip("\x1a")  # concatenated files have marks mid-file


def _head(texts: Iterator[str]) -> list[str]:
    head, size = list(islice(texts, 8)), 0
    while len(head) < _HEAD_LINES and size <= _HEAD_CHARACTERS and (text := next(texts, "")):
        head.append(text)
        size += len(text)
    return head


def _only_table(
    lines: Iterator[TableLine], layout: TableLayout, columns: ColumnSelection
) -> Iterator[TableLine]:
    """The lines that hold rows. A second table is an error, since its columns may differ."""
    above = layout.above
    if sum(columns.mentions(x.cells) > 0 for x in above) != 1:  # the names do not pick the table
        for top, *rows in zip(above, above[1:], above[2:], strict=False):
            full = all(count_numbers(x) == len(top.cells) > 1 and not x.comment for x in rows)
            if full and not count_numbers(top):
                raise FormatError(_SECOND_TABLE_ERROR.format(top.number))
    previous, after_blank, header = 0, False, 0
    for line in islice(lines, len(above), None):
        after_blank = line.comment and (after_blank or line.number > previous + 1)
        previous = line.number
        if line.comment:
            header = line.number if _is_new_header(line, layout, after_blank) else header
        elif header:
            raise FormatError(_SECOND_TABLE_ERROR.format(header))
        else:
            yield line


def _is_new_header(comment: TableLine, layout: TableLayout, after_blank: bool) -> bool:
    """Whether a comment among the rows is a header that differs from the table's own."""
    (words, plain), width, above = _words(comment), len(layout.names), layout.above
    if any(interpretations(x) or "=" in x for x in words) or comment.cells in (
        x.cells for x in above
    ):
        return False
    for line, (known, known_plain) in zip(above, map(_words, above), strict=True):
        shared = len({*words} & {*known})
        if 2 * shared > len(known) >= width and width <= len(words) <= len(known) + 1:
            return True
        # Prose may be just a remark, unless it is laid out like the first table's header.
        alike = line.comment and (shared or (after_blank and known_plain))
        if alike and len(words) == len(known) == width:
            return True
    delimited = layout.delimiter != " " and len(comment.cells) == width
    return delimited or (len(words) == width and not plain)


def _words(line: TableLine) -> tuple[list[str], bool]:
    """A line's words outside brackets, and whether most are prose and not symbols like rho_0."""
    words = re.findall(r"[^\s,;|]+", re.sub(r"\[.*?\]|\(.*?\)", " ", " ".join(line.cells)))
    return words, 2 * sum(bool(re.fullmatch(r"[A-Za-z][a-z]+[.:!]?", x)) for x in words) > len(
        words
    )


def _rows(
    lines: Iterator[TableLine], layout: TableLayout, indices: list[int], decimal: str
) -> Iterator[list[float]]:
    numbers, width = NumberParser(layout.sample, layout.delimiter, decimal), len(layout.names)
    for line in lines:
        number, cells = line.number, line.cells + [""] * (width - len(line.cells))
        if not len(line.cells) <= width <= line.width:
            problem = (
                f"line {number} has {len(line.cells)} cells, but the table has {width} columns"
            )
            if layout.delimiter == "," and count_numbers(line) == len(cells) > width:
                problem += "; numbers with commas in them need quotes, or another delimiter"
            raise FormatError(problem)
        if cells[0].strip(" :").casefold() in _SUMS:
            raise FormatError(f"line {number} is a sum of other rows; delete it")
        if (row := numbers.row([cells[index] for index in indices])) is None:
            if line.cells == layout.names:
                continue
            row = []
            for index in indices:
                try:
                    row.append(numbers.cell(cells[index]))
                except ValueError as error:
                    column = layout.names[index][:40] or index + 1
                    raise FormatError(f"line {number}, column {column!r}: {error}") from None
        yield row
