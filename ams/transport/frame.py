"""The envelope of every message. docs/formats.md gives the layout."""

import struct
import zlib
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from ams.errors import FormatError

MAGIC = b"AMSF"
FORMAT_VERSION = 1
MAX_HEADER_BYTES = 1 << 20
MAX_FRAME_BYTES = 1 << 24

_LEAD = struct.Struct("<4sHI")  # magic, format version, CRC-32 of all that follows
_FIXED = struct.Struct("<H16sQIIQ")  # kind, producer, sequence, rank, header bytes, payload bytes
_HEADER_START = _LEAD.size + _FIXED.size


class Kind(IntEnum):
    ROWS = 1
    REPORT = 2
    PUBLICATION = 3
    READINGS = 4
    PART = 5  # of a publication
    BATCH = 6  # of frames, from a relay


_KINDS = {kind.value: kind for kind in Kind}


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
    size = sum(map(len, payload))
    fixed = _FIXED.pack(kind, bytes.fromhex(id.producer), id.sequence, rank, len(header), size)
    crc = 0
    for piece in (fixed, header, *payload):
        crc = zlib.crc32(piece, crc)
    return b"".join((_LEAD.pack(MAGIC, FORMAT_VERSION, crc), fixed, header, *payload))


def claimed_kind(data: bytes) -> int:
    """The kind that a frame's start names, unchecked, or 0 if it is no frame."""
    return int(_claims(data)[0])


def claimed_rank(data: bytes) -> int:
    """The same for the rank."""
    return int(_claims(data)[3])


def _claims(data: bytes) -> tuple[Any, ...]:
    is_frame = len(data) >= _HEADER_START and data[: len(MAGIC)] == MAGIC
    return _FIXED.unpack_from(data if is_frame else bytes(_HEADER_START), _LEAD.size)


def decode_frame(data: bytes, limit: int = MAX_FRAME_BYTES) -> Frame:
    """Check an envelope without copying its payload."""
    if not _HEADER_START <= len(data) <= limit:
        raise FormatError(f"a frame has {_HEADER_START} to {limit} bytes: {len(data)} came")
    magic, version, crc = _LEAD.unpack_from(data)
    if magic != MAGIC:
        raise FormatError(f"not a frame: it starts with {magic!r}, not {MAGIC!r}")
    if version != FORMAT_VERSION:
        raise FormatError(
            f"the frame has format {version}, and this version of AMS reads format {FORMAT_VERSION}"
        )
    kind, producer, sequence, rank, header_bytes, payload_bytes = _FIXED.unpack_from(
        data, _LEAD.size
    )
    claimed = _HEADER_START + header_bytes + payload_bytes
    if claimed != len(data):
        raise FormatError(f"the frame claims {claimed} bytes, but has {len(data)}")
    view = memoryview(data)
    if zlib.crc32(view[_LEAD.size :]) != crc:
        raise FormatError("the frame's checksum does not match")
    if kind not in _KINDS:
        raise FormatError(f"the frame is of the unknown kind {kind}")
    if header_bytes > MAX_HEADER_BYTES or sequence >= 1 << 63:
        raise FormatError("the frame's header or sequence number is beyond the limit")
    split = _HEADER_START + header_bytes
    return Frame(
        _KINDS[kind],
        FrameId(producer.hex(), sequence),
        rank,
        data[_HEADER_START:split],
        view[split:],
    )
