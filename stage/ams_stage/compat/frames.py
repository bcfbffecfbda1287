"""Decodes the two frame layouts of the LLNL AMS library. The first byte tells them apart."""

import itertools
import math
import struct
import time
import uuid
from collections.abc import Iterator
from functools import partial

import numpy as np

from ams.arrays import Array, join
from ams.data.names import check_name
from ams.data.rows import Reason, Rows, whole_call
from ams.data.schema import Schema
from ams.errors import FormatError, InputError
from ams.transport.frame import FrameId
from ams.transport.messages import FromRank, RowsMessage, StreamHeader, decode_from_rank
from ams_stage.readers.arrays import RowChunk

_TENSORS = struct.Struct("<BHHHH3x")  # 2025: size, rank, name bytes, input and output tensors
_POINTS = struct.Struct("<BBHHIHH2x")  # 2024: size, value bytes, rank, name bytes, rows, columns
_MAX_AXES = 32
_MAX_REPEATED = 1 << 24  # the most values that strides of 0 may add to a message
# Consecutive ids from one producer, so that the catalog stores them as one range.
_ids = map(partial(FrameId, uuid.uuid4().hex), itertools.count(1))


def is_llnl_frame(data: bytes) -> bool:
    return len(data) > 0 and data[0] in (_TENSORS.size, _POINTS.size)


def decode_any(data: bytes) -> list[FromRank]:
    """Decode a native frame or an LLNL AMS message. The latter has no ids, so it gets new ones."""
    if not is_llnl_frame(data):
        return [decode_from_rank(data)]
    messages: list[FromRank] = []
    for inputs, outputs, domain, _ in read_frames(data):
        try:
            schema = Schema.of_columns(inputs.shape[1], outputs.shape[1])
            stream = StreamHeader(check_name(domain), schema)
        except InputError as error:
            raise FormatError(f"the LLNL AMS frame is malformed: {error}") from None
        rows = Rows(inputs, outputs, whole_call(len(inputs), time.time_ns(), Reason.IMPORTED))
        messages.append(RowsMessage(next(_ids), stream, rows))
    return messages


def read_frames(data: bytes) -> Iterator[RowChunk]:
    """The rows of each non-empty frame in one message, with the frame's domain."""
    body = _ByteReader(data)
    try:
        while body.left:
            if not is_llnl_frame(data[body.offset : body.offset + 1]):
                raise ValueError(f"byte {body.offset} begins no frame")
            chunk = _tensors(body) if data[body.offset] == _TENSORS.size else _points(body)
            if len(chunk.inputs):
                yield chunk
    except ValueError as error:
        raise FormatError(f"the LLNL AMS frame is malformed: {error}") from None


class _ByteReader:
    """A cursor over a message that checks every read against the message's end."""

    def __init__(self, data: bytes) -> None:
        self._view, self.offset, self.repeated = memoryview(data), 0, 0

    @property
    def left(self) -> int:
        return len(self._view) - self.offset

    def take(self, size: int, what: str) -> memoryview:
        if size > self.left:
            raise ValueError(f"{size} bytes are needed for {what}, but {self.left} are left")
        self.offset += size
        return self._view[self.offset - size : self.offset]

    def numbers(self, count: int, what: str) -> tuple[int, ...]:
        return struct.unpack(f"<{count}Q", self.take(8 * count, what))


def _points(body: _ByteReader) -> RowChunk:
    _, size, _, name_bytes, rows, n_in, n_out = _POINTS.unpack(
        body.take(_POINTS.size, "the header")
    )
    if size not in (4, 8):
        raise ValueError(f"values must have 4 or 8 bytes, but have {size}")
    domain = str(body.take(name_bytes, "the domain"), "utf-8")
    if rows and not (n_in and n_out):
        raise ValueError(f"it has {n_in} input and {n_out} output columns")
    data = body.take(rows * (n_in + n_out) * size, f"{rows} rows")
    values = np.frombuffer(data, f"<f{size}").reshape(rows, n_in + n_out)
    return RowChunk(values[:, :n_in].copy(), values[:, n_in:].copy(), domain)


def _tensors(body: _ByteReader) -> RowChunk:
    _, _, name_bytes, n_in, n_out = _TENSORS.unpack(body.take(_TENSORS.size, "the header"))
    domain = str(body.take(name_bytes, "the domain"), "utf-8")
    if not (n_in and n_out):
        raise ValueError(f"it has {n_in} input and {n_out} output tensors")
    tensors = [_tensor(body) for _ in range(n_in + n_out)]
    if len(counts := {len(tensor) for tensor in tensors}) > 1:
        raise ValueError(f"its tensors have from {min(counts)} to {max(counts)} rows")
    return RowChunk(join(tensors[:n_in]), join(tensors[n_in:]), domain)


def _tensor(body: _ByteReader) -> Array:
    axes, size = body.numbers(2, "a tensor's header")
    if not 1 <= axes <= _MAX_AXES:
        raise ValueError(f"a tensor has 1 to {_MAX_AXES} axes, not {axes}")
    shape, strides = body.numbers(axes, "a shape"), body.numbers(axes, "strides")
    data = body.take(size, f"a tensor of shape {shape}")
    if not shape[0]:
        return np.empty((0, 1), np.float32)
    # The stride of an axis of length 1 means nothing, and may be anything.
    steps = [4 * stride if length > 1 else 0 for length, stride in zip(shape, strides, strict=True)]
    extent = 4 + sum((length - 1) * step for length, step in zip(shape, steps, strict=True))
    if 0 in shape or extent > size:
        raise ValueError(f"the shape {shape} with strides {strides} does not fit {size} bytes")
    body.repeated += max(0, math.prod(shape) - size // 4)
    if body.repeated > _MAX_REPEATED:
        raise ValueError(f"its strides repeat more than {_MAX_REPEATED} values")
    return np.ndarray(shape, "<f4", data, strides=steps)
