"""Rows from a table in a text file."""

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import chardet
import numpy as np

from ams.domain.schema import Schema
from ams.errors import FormatError, InputError
from ams_stage.readers.arrays import Piece
from ams_stage.readers.columns import Columns
from ams_stage.readers.layout import Layout, Line, find_layout, split, trimmed
from ams_stage.readers.numbers import Numbers, is_number
from ams_stage.readers.preamble import strip_preamble
from ams_stage.readers.sections import only_table

_MAX_LINE = 1 << 20
_HEAD_LINES, _HEAD_CHARACTERS = 1000, 1 << 18
_PIECE_CELLS = 1 << 18
_ENCODINGS = (
    "cp1252",
    "utf-8",
    "utf-8-sig",
    *(f"utf-{n}{x}" for n in (16, 32) for x in ("", "-le", "-be")),
)
_SUMS = ("total", "totals", "sum", "subtotal", "grand total")


def read_table(path: Path, columns: Columns) -> Iterator[Piece]:
    try:
        with path.open(encoding=_encoding(path), errors="replace") as file:
            texts = _lines(file)
            head, names = strip_preamble(_head(texts))
            layout = find_layout(head, columns, names)
            inputs, outputs = columns.choose(layout.names)
            Schema.of_columns(len(inputs), len(outputs))
            lines = only_table(split(chain(head, texts), layout.delimiter), layout, columns)
            rows = _rows(lines, layout, inputs + outputs, columns.decimal)
            while block := list(islice(rows, 1 + _PIECE_CELLS // len(inputs + outputs))):
                values = np.array(block)
                yield Piece(values[:, : len(inputs)], values[:, len(inputs) :])
    except (FormatError, InputError) as error:
        raise FormatError(f"cannot read {path}: {error}") from None


def _encoding(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(_HEAD_CHARACTERS).rstrip(b"\x1a")
    if encoding := chardet.detect(start, include_encodings=_ENCODINGS)["encoding"]:
        return encoding
    raise FormatError("it is not a frame, an HDF5 or NumPy file, or text")


def _lines(file: TextIO) -> Iterator[str]:
    for number, text in enumerate(iter(lambda: file.readline(_MAX_LINE), ""), start=1):
        if len(text) == _MAX_LINE:
            raise FormatError(f"line {number} is longer than the limit of {_MAX_LINE} characters")
        yield text.lstrip("\ufeff").rstrip("\x1a")  # also where files were joined


def _head(texts: Iterator[str]) -> list[str]:
    head, size = [], 0
    for text in texts:
        head.append(text)
        size += len(text)
        if len(head) == _HEAD_LINES or (size > _HEAD_CHARACTERS and len(head) > 8):
            break
    return head


def _rows(
    lines: Iterator[Line], layout: Layout, places: list[int], decimal: str
) -> Iterator[list[float]]:
    numbers, width = Numbers(layout.sample, layout.delimiter, decimal), len(layout.names)
    for number, cells, _ in lines:
        if len(cells) != width and not len(trimmed(cells)) <= width < len(cells):
            raise FormatError(_misfit(number, cells, layout))
        if cells[0].strip(" :").casefold() in _SUMS:
            raise FormatError(f"line {number} is a sum of other rows; delete it")
        chosen = [cells[place] for place in places]
        if (row := numbers.row(chosen)) is None:
            if trimmed(cells) == layout.names:
                continue
            row = []
            for place, cell in zip(places, chosen, strict=True):
                try:
                    row.append(numbers.cell(cell))
                except ValueError as error:
                    column = layout.names[place][:40] or place + 1
                    raise FormatError(f"line {number}, column {column!r}: {error}") from None
        yield row


def _misfit(number: int, cells: list[str], layout: Layout) -> str:
    width, count = len(layout.names), len(trimmed(cells))
    problem = f"line {number} has {count} cells, but the table has {width} columns"
    if count > width and layout.delimiter == "," and all(map(is_number, trimmed(cells))):
        return f"{problem}; numbers with commas in them need quotes, or another delimiter"
    return problem
