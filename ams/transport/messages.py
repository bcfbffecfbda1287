"""What frames carry: rows and reports from the ranks, publications to them."""

import json
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from ams.domain.evidence import STAKES
from ams.domain.names import check_name
from ams.domain.rows import PROVENANCE, Rows
from ams.domain.schema import Schema
from ams.domain.stats import ERROR_BINS, ERROR_COLUMNS, Stats
from ams.domain.tolerance import Tolerance, tolerance_from_json
from ams.errors import FormatError
from ams.transport.frame import Frame, FrameId, Kind, decode_frame, encode_frame

_ROWS = struct.Struct("<IBB")  # rows, bytes in an input value, bytes in an output value


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except (
        ArithmeticError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
        struct.error,
    ) as error:
        raise FormatError(f"the {what} is malformed: {error}") from None


@dataclass(frozen=True)
class Origin:
    """Where rows come from. A domain's frames share it throughout a run, so it is parsed once."""

    domain: str
    schema: Schema
    tolerance: Tolerance | None = None
    run: str = ""

    def __hash__(self) -> int:
        return hash(self.header)  # far quicker than hashing each field

    @cached_property
    def header(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @staticmethod
    @lru_cache(maxsize=256)
    def from_header(header: bytes) -> "Origin":
        with _reading("description of the domain"):
            data = json.loads(header)
            schema = Schema.from_json(data["schema"])
            tolerance = tolerance_from_json(data["tolerance"], schema)
            run = ascii(data["run"])[1:-1][:64]
            return Origin(check_name(data["domain"]), schema, tolerance, run)


@dataclass(frozen=True)
class RowsMessage:
    """Rows that the physics computed."""

    id: FrameId
    origin: Origin
    rows: Rows
    rank: int = 0

    def encode(self) -> bytes:
        rows = self.rows
        lead = _ROWS.pack(len(rows), rows.inputs.itemsize, rows.outputs.itemsize)
        arrays = (rows.inputs, rows.outputs, rows.provenance)
        payload = [lead, *(array.tobytes() for array in arrays)]
        return encode_frame(Kind.ROWS, self.id, self.origin.header, payload, self.rank)


@dataclass(frozen=True)
class Report:
    """A process's counts for a domain so far. A later one replaces it."""

    id: FrameId
    origin: Origin
    stats: Stats
    rank: int = 0

    def encode(self) -> bytes:
        payload = json.dumps(asdict(self.stats)).encode()
        return encode_frame(Kind.REPORT, self.id, self.origin.header, [payload], self.rank)


@dataclass(frozen=True)
class Publication:
    """A domain's fields and the model to use: version 0 and no bytes if there is none.

    The highest `sequence` counts, so a late or repeated publication does no harm.
    """

    sequence: int
    domain: str
    schema: Schema | None  # None once the domain has been removed
    version: int = 0
    model: bytes = b""

    def encode(self) -> bytes:
        schema = self.schema and asdict(self.schema)
        header = {"domain": self.domain, "schema": schema, "version": self.version}
        id = FrameId("0" * 32, self.sequence)
        return encode_frame(Kind.PUBLICATION, id, json.dumps(header).encode(), [self.model])

    @classmethod
    def decode(cls, data: bytes) -> "Publication":
        frame = decode_frame(data)
        with _reading("publication"):
            header = json.loads(frame.header)
            domain, version = check_name(header["domain"]), int(header["version"])
            schema = None if header["schema"] is None else Schema.from_json(header["schema"])
            return cls(frame.id.sequence, domain, schema, version, bytes(frame.payload))


def decode_from_rank(data: bytes) -> RowsMessage | Report:
    """Check and unpack a frame that a rank sent."""
    frame = decode_frame(data)
    if frame.kind is Kind.PUBLICATION:
        raise FormatError("a publication is not for a stager")
    origin = Origin.from_header(frame.header)
    with _reading("payload"):
        if frame.kind is Kind.ROWS:
            return RowsMessage(frame.id, origin, _rows(frame, origin.schema), frame.rank)
        stats = stats_from_json(json.loads(bytes(frame.payload)))
        return Report(frame.id, origin, stats, frame.rank)


def stats_from_json(data: Any) -> Stats:
    """The inverse of `dataclasses.asdict`. Counts that this version does not know are left out."""
    stats = Stats()
    for name in (item.name for item in fields(stats) if item.name in data):
        kind = type(getattr(stats, name))
        if kind is dict:
            stats.checks = {str(int(key)): (a, b, c) for key, (a, b, c) in dict(data[name]).items()}
            values = [count for counts in stats.checks.values() for count in counts]
        elif name == "errors":
            values = [count for column in data[name] for count in column]
        else:
            values = data[name] if kind is list else [data[name]]
        if not all(type(x) in (int, float) and 0 <= x < 1e30 for x in values):
            raise ValueError(f"{name} is not a count")
        if kind is not dict:
            setattr(stats, name, kind(data[name]))
    if len(stats.penalties) not in (0, len(STAKES)):
        raise ValueError("penalties has the wrong length")
    if len(stats.errors) > ERROR_COLUMNS or any(len(bins) != ERROR_BINS for bins in stats.errors):
        raise ValueError("errors has the wrong shape")
    return stats


def _rows(frame: Frame, schema: Schema) -> Rows:
    count, input_size, output_size = _ROWS.unpack_from(frame.payload)
    if not {input_size, output_size} <= {4, 8}:
        raise ValueError("values must be float32 or float64")
    row_types = _row_types(input_size, schema.n_inputs, output_size, schema.n_outputs)
    wanted = _ROWS.size + count * sum(row.itemsize for row in row_types)
    if wanted != len(frame.payload):
        raise ValueError(f"{count} rows need {wanted} bytes, but there are {len(frame.payload)}")
    arrays, offset = [], _ROWS.size
    for row in row_types:
        arrays.append(np.frombuffer(frame.payload, row, count, offset))
        offset += count * row.itemsize
    return Rows(*arrays)


@lru_cache(maxsize=256)
def _row_types(input_size: int, n_in: int, output_size: int, n_out: int) -> list[np.dtype[Any]]:
    return [
        np.dtype((f"<f{input_size}", (n_in,))),
        np.dtype((f"<f{output_size}", (n_out,))),
        PROVENANCE,
    ]
