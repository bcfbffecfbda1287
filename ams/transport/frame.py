"""The envelope of every message. docs/formats.md gives the layout."""

import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from ams.core import binding

MAGIC = b"AMSF"
MAX_HEADER_BYTES = 1 << 20
MAX_FRAME_BYTES = 1 << 24

_ENVELOPE = struct.Struct("<10xH24xI12x")  # with the kind and the rank; the core reads all of it


class Kind(IntEnum):
    ROWS = 1
    REPORT = 2
    PUBLICATION = 3
    READINGS = 4
    PART = 5  # of a publication
    BATCH = 6  # of frames, from a relay


class FrameId(NamedTuple):
    """A random id of the sending process, as 32 hex digits, and its count of frames."""

    producer: str
    sequence: int


class Frame(NamedTuple):
    """A checked envelope. `header` is JSON."""

    kind: Kind
    id: FrameId
    rank: int
    header: bytes
    payload: memoryview


def encode_frame(
    kind: Kind, id: FrameId, header: bytes, payload: Sequence[bytes | memoryview], rank: int = 0
) -> bytes:
    """Wrap a header and the pieces of a payload."""
    frame = bytearray().join((bytes(_ENVELOPE.size), header, *payload))
    binding.seal_frame(frame, kind, bytes.fromhex(id.producer), id.sequence, rank, len(header))
    return bytes(frame)


def claimed_kind(data: bytes) -> int:
    """The kind that a frame's start names, unchecked, or 0 if it is no frame."""
    return _claims(data)[0]


def claimed_rank(data: bytes) -> int:
    """The same for the rank."""
    return _claims(data)[1]


def _claims(data: bytes) -> tuple[int, ...]:
    is_frame = len(data) >= _ENVELOPE.size and data[: len(MAGIC)] == MAGIC
    return _ENVELOPE.unpack_from(data) if is_frame else (0, 0)


def decode_frame(data: bytes, limit: int = MAX_FRAME_BYTES) -> Frame:
    """Check an envelope without copying its payload."""
    kind, producer, sequence, rank, header_bytes = binding.open_frame(data, limit)
    split, id = _ENVELOPE.size + header_bytes, FrameId(producer.hex(), sequence)
    return Frame(Kind(kind), id, rank, data[_ENVELOPE.size : split], memoryview(data)[split:])
