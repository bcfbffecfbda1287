"""What frames carry: rows, reports and readings from the ranks, publications to them."""

import json
import math
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any

import numpy as np

from ams.core.binding import BET_SIZES, ERROR_COLUMNS, TIMING_SUMS
from ams.data.meter import MAX_NAMES, Meter
from ams.data.names import check_name
from ams.data.rows import PROVENANCE, Rows
from ams.data.schema import Schema
from ams.data.stats import ERROR_BINS, Stats
from ams.data.tolerance import Tolerance, tolerance_from_json
from ams.errors import FormatError
from ams.model.file import MAX_MODEL_BYTES
from ams.transport.frame import MAX_HEADER_BYTES, Frame, FrameId, Kind, decode_frame, encode_frame

MAX_TAG_LETTERS = 100
MAX_PUBLICATION_BYTES = MAX_MODEL_BYTES + 2 * MAX_HEADER_BYTES  # with room for the envelope
_LAST_TIME = 2.0**35  # seconds since 1970: a date that can still be printed

_ROWS = struct.Struct("<IBB")  # rows, bytes in an input value, bytes in an output value


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Turns whatever a malformed `what` raises into a `FormatError`."""
    try:
        yield
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
        struct.error,
    ) as error:
        raise FormatError(f"the {what} is malformed: {error}") from None


def _plain(name: Any) -> str:
    """Short, and fit for any database or terminal."""
    return ascii(name)[1:-1][:64]


@dataclass(frozen=True)
class StreamHeader:
    """Describes a stream of rows: its domain, fields, tolerance and run.

    All frames of a domain in one run have the same header, so it is parsed once.
    """

    domain: str
    schema: Schema
    tolerance: Tolerance | None = None
    run: str = ""

    def __hash__(self) -> int:
        return hash(self.encoded)  # far quicker than hashing each field

    @cached_property
    def encoded(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @staticmethod
    @lru_cache(maxsize=256)
    def decode(header: bytes) -> "StreamHeader":
        with reading("description of the domain"):
            data = json.loads(header)
            schema = Schema.from_json(data["schema"])
            tolerance = tolerance_from_json(data["tolerance"], schema)
            return StreamHeader(check_name(data["domain"]), schema, tolerance, _plain(data["run"]))


@dataclass(frozen=True)
class RowsMessage:
    """Rows that the physics computed."""

    id: FrameId
    stream: StreamHeader
    rows: Rows
    rank: int = 0

    def encode(self) -> bytes:
        rows = self.rows
        lead = _ROWS.pack(len(rows), rows.inputs.itemsize, rows.outputs.itemsize)
        arrays = (rows.inputs, rows.outputs, rows.provenance)
        payload: list[bytes | memoryview] = [lead]
        payload += [np.ascontiguousarray(x).reshape(-1).view(np.uint8).data for x in arrays]
        return encode_frame(Kind.ROWS, self.id, self.stream.encoded, payload, self.rank)


@dataclass(frozen=True)
class Stamp:
    """Where a process counted, from when, and up to when, in seconds since 1970."""

    host: str = ""
    began: float = 0.0
    time: float = 0.0

    def encode_with(self, counts: dict[str, Any]) -> bytes:
        return json.dumps(counts | asdict(self)).encode()


@dataclass(frozen=True)
class Report:
    """A process's counts for a domain so far. A later one replaces it."""

    id: FrameId
    stream: StreamHeader
    stats: Stats
    rank: int = 0
    stamp: Stamp = Stamp()

    def encode(self) -> bytes:
        payload = self.stamp.encode_with(self.stats.to_json())
        return encode_frame(Kind.REPORT, self.id, self.stream.encoded, [payload], self.rank)


@dataclass(frozen=True)
class Readings:
    """What a process's monitors have measured so far. A later one replaces it."""

    id: FrameId
    run: str
    meter: Meter
    rank: int = 0
    stamp: Stamp = Stamp()

    def encode(self) -> bytes:
        header = json.dumps({"run": self.run}).encode()
        payload = self.stamp.encode_with(self.meter.to_json())
        return encode_frame(Kind.READINGS, self.id, header, [payload], self.rank)


FromRank = RowsMessage | Report | Readings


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
        """One frame. A model that no rank could read from it is refused."""
        schema = self.schema and asdict(self.schema)
        described = {"domain": self.domain, "schema": schema, "version": self.version}
        header = json.dumps(described).encode()
        for what, size, limit in (
            ("its file", len(self.model), MAX_MODEL_BYTES),
            ("the description of its fields", len(header), MAX_HEADER_BYTES),
        ):
            if self.model and size > limit:
                raise FormatError(
                    f"{self.domain}: model {self.version} cannot be published: {what} has "
                    f"{size:,} bytes, and the limit is {limit >> 20} MiB"
                )
        id = FrameId("0" * 32, self.sequence)
        return encode_frame(Kind.PUBLICATION, id, header, [self.model])

    @classmethod
    def decode(cls, data: bytes) -> "Publication":
        frame = decode_frame(data, MAX_PUBLICATION_BYTES)
        with reading("publication"):
            header = json.loads(frame.header)
            domain, version = check_name(header["domain"]), int(header["version"])
            schema = None if header["schema"] is None else Schema.from_json(header["schema"])
            return cls(frame.id.sequence, domain, schema, version, bytes(frame.payload))


def decode_from_rank(data: bytes) -> FromRank:
    """Check and unpack a frame that a rank sent."""
    frame = decode_frame(data)
    if frame.kind in (Kind.PUBLICATION, Kind.PART):
        raise FormatError("a publication is not for a stager")
    if frame.kind is Kind.BATCH:
        raise FormatError("a batch cannot hold another")
    if frame.kind is Kind.READINGS:
        with reading("frame of a monitor"):
            run, counts = _plain(json.loads(frame.header)["run"]), json.loads(bytes(frame.payload))
            return Readings(frame.id, run, _meter(counts), frame.rank, _stamp(counts))
    stream = StreamHeader.decode(frame.header)
    with reading("payload"):
        if frame.kind is Kind.ROWS:
            return RowsMessage(frame.id, stream, _rows(frame, stream.schema), frame.rank)
        counts = json.loads(bytes(frame.payload))
        return Report(frame.id, stream, _stats(counts, stream.schema), frame.rank, _stamp(counts))


def _check_counts(name: str, values: Iterable[Any], limit: float = 1e30) -> None:
    if not all(type(x) in (int, float) and 0 <= x < limit for x in values):
        raise ValueError(f"{name} is not a count")


def _stats(data: Any, schema: Schema) -> Stats:
    stats = Stats.from_json(data)
    stats.checks = {str(int(sequence)): counts for sequence, counts in stats.checks.items()}
    for name, blank in Stats().to_json().items():
        value = getattr(stats, name)
        if name == "worst_audit":
            continue
        if name in ("bias_sums", "bias_variances", "magnitude_sums"):
            _check_counts(name, map(abs, value) if name == "bias_sums" else value, math.inf)
            if len(value) not in (0, schema.n_outputs):
                raise ValueError(f"{name} has the wrong length")
        elif name in ("checks", "errors"):
            _check_counts(name, chain(*(value.values() if name == "checks" else value)))
        else:
            _check_counts(name, value if isinstance(blank, list) else [value])
        setattr(stats, name, type(blank)(value))
    for name, length in (("penalties", len(BET_SIZES)), ("timing_sums", TIMING_SUMS)):
        if len(getattr(stats, name)) not in (0, length):
            raise ValueError(f"{name} has the wrong length")
    if worst := stats.worst_audit:
        values = [worst.error, worst.answer, worst.physics or 0, *worst.inputs]
        _check_counts("worst_audit", map(abs, values), math.inf)
        if type(worst.column) is not int or not 0 <= worst.column < schema.n_outputs:
            raise ValueError("worst_audit names no output")
    if len(stats.errors) > ERROR_COLUMNS or any(len(bins) != ERROR_BINS for bins in stats.errors):
        raise ValueError("errors has the wrong shape")
    return stats


def _meter(data: Any) -> Meter:
    meter = Meter.from_json(data)
    for tags in (meter.timers, meter.counts):
        if len(tags) > MAX_NAMES + 1 or any(len(tag) > MAX_TAG_LETTERS for tag in tags):
            raise ValueError("there are too many tags, or one is too long")
    _check_counts("a reading", chain(meter.counts.values(), *meter.timers.values()))
    return meter


def _stamp(data: Any) -> Stamp:
    _check_counts("the time", [data["began"], data["time"]], _LAST_TIME)
    return Stamp(_plain(data["host"]), float(data["began"]), float(data["time"]))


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
