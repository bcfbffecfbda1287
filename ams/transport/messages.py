"""What frames carry: rows and reports from the ranks, publications to them."""

import json
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from ams.domain.names import check_name
from ams.domain.rows import PROVENANCE, Rows
from ams.domain.schema import Schema
from ams.domain.stats import Stats
from ams.domain.tolerance import Tolerance, tolerance_from_json
from ams.errors import FormatError
from ams.transport.frame import Frame, FrameId, Kind, decode_frame, encode_frame

_ROWS = struct.Struct("<IBB")  # rows, bytes in an input value, bytes in an output value


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, RecursionError, struct.error) as error:
        raise FormatError(f"the {what} is malformed: {error}") from None


@dataclass(frozen=True)
class Origin:
    """Where rows come from. It is the same in each frame of an executor, so it is parsed once."""

    domain: str
    schema: Schema
    tolerance: Tolerance | None = None
    run: str = ""
    rank: int = 0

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
            return Origin(check_name(data["domain"]), schema, tolerance, run, int(data["rank"]))


@dataclass(frozen=True)
class RowsMessage:
    """Rows that the physics computed."""

    id: FrameId
    origin: Origin
    rows: Rows

    def encode(self) -> bytes:
        rows = self.rows
        lead = _ROWS.pack(len(rows), rows.inputs.itemsize, rows.outputs.itemsize)
        arrays = (rows.inputs, rows.outputs, rows.provenance)
        payload = [lead, *(array.tobytes() for array in arrays)]
        return encode_frame(Kind.ROWS, self.id, self.origin.header, payload)


@dataclass(frozen=True)
class Report:
    """A process's counts for a domain so far. A later one replaces it."""

    id: FrameId
    origin: Origin
    stats: Stats

    def encode(self) -> bytes:
        payload = json.dumps(asdict(self.stats)).encode()
        return encode_frame(Kind.REPORT, self.id, self.origin.header, [payload])


@dataclass(frozen=True)
class Publication:
    """A domain's fields and the model to use: version 0 and no bytes if there is none.

    The highest `sequence` counts, so a late or repeated publication does no harm.
    """

    sequence: int
    domain: str
    schema: Schema
    version: int = 0
    model: bytes = b""

    def encode(self) -> bytes:
        header = {"domain": self.domain, "schema": asdict(self.schema), "version": self.version}
        id = FrameId("0" * 32, self.sequence)
        return encode_frame(Kind.PUBLICATION, id, json.dumps(header).encode(), [self.model])

    @classmethod
    def decode(cls, data: bytes) -> "Publication":
        frame = decode_frame(data)
        with _reading("publication"):
            header = json.loads(frame.header)
            domain, schema = check_name(header["domain"]), Schema.from_json(header["schema"])
            version = int(header["version"])
            return cls(frame.id.sequence, domain, schema, version, bytes(frame.payload))


def decode_from_rank(data: bytes) -> RowsMessage | Report:
    """Check and unpack a frame that a rank sent."""
    frame = decode_frame(data)
    if frame.kind is Kind.PUBLICATION:
        raise FormatError("a publication is not for a stager")
    origin = Origin.from_header(frame.header)
    with _reading("payload"):
        if frame.kind is Kind.ROWS:
            return RowsMessage(frame.id, origin, _rows(frame, origin.schema))
        return Report(frame.id, origin, stats_from_json(json.loads(bytes(frame.payload))))


def stats_from_json(data: Any) -> Stats:
    """The inverse of `dataclasses.asdict`. Counts that this version does not know are left out."""
    stats = Stats()
    for name in (item.name for item in fields(stats) if item.name in data):
        kind = type(getattr(stats, name))
        values = data[name] if kind is list else [data[name]]
        if not all(type(x) in (int, float) and 0 <= x < math.inf for x in values):
            raise ValueError(f"{name} is not a count")
        setattr(stats, name, kind(data[name]))
    return stats


def _rows(frame: Frame, schema: Schema) -> Rows:
    count, input_size, output_size = _ROWS.unpack_from(frame.payload)
    if not {input_size, output_size} <= {4, 8}:
        raise ValueError("values must be float32 or float64")
    row_types = (
        np.dtype((f"<f{input_size}", (schema.n_inputs,))),
        np.dtype((f"<f{output_size}", (schema.n_outputs,))),
        PROVENANCE,
    )
    wanted = _ROWS.size + count * sum(row.itemsize for row in row_types)
    if wanted != len(frame.payload):
        raise ValueError(f"{count} rows need {wanted} bytes, but there are {len(frame.payload)}")
    arrays, offset = [], _ROWS.size
    for row in row_types:
        arrays.append(np.frombuffer(frame.payload, row, count, offset))
        offset += count * row.itemsize
    return Rows(*arrays)
