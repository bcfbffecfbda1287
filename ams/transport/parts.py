"""Cuts a large publication into frames that any broker takes, and joins them again."""

import json
from dataclasses import dataclass

from ams.data.names import check_name
from ams.errors import FormatError
from ams.transport.frame import FrameId, Kind, decode_frame, encode_frame
from ams.transport.messages import MAX_PUBLICATION_BYTES, Publication, reading

MAX_WHOLE_BYTES = 2 << 20  # docs/broker.md asks no more of a broker's limit on a message
PART_BYTES = 1 << 20
_MAX_PARTS = MAX_PUBLICATION_BYTES // PART_BYTES


@dataclass(frozen=True)
class Part:
    """Piece `index` of the `count` that make up a publication's frame."""

    sequence: int
    domain: str
    version: int
    index: int
    count: int
    data: bytes | memoryview

    def encode(self) -> bytes:
        header = {name: getattr(self, name) for name in ("domain", "version", "index", "count")}
        id = FrameId("0" * 32, self.sequence)
        return encode_frame(Kind.PART, id, json.dumps(header).encode(), [self.data])


def split(publication: Publication) -> list[bytes]:
    """The publication's own frame if that is small, and otherwise those of its parts."""
    frame = publication.encode()
    if len(frame) <= MAX_WHOLE_BYTES:
        return [frame]
    pieces = [memoryview(frame)[at : at + PART_BYTES] for at in range(0, len(frame), PART_BYTES)]
    label = publication.sequence, publication.domain, publication.version
    return [Part(*label, index, len(pieces), data).encode() for index, data in enumerate(pieces)]


def decode_announcement(data: bytes) -> Publication | Part:
    """Check and unpack a frame that `split` made."""
    frame = decode_frame(data, MAX_PUBLICATION_BYTES)
    if frame.kind is not Kind.PART:
        return Publication.decode(data)
    with reading("part of a publication"):
        header = json.loads(frame.header)
        version, index, count = (int(header[name]) for name in ("version", "index", "count"))
        if not 0 <= index < count <= _MAX_PARTS or len(frame.payload) > PART_BYTES:
            raise ValueError(f"it is number {index} of {count}, with {len(frame.payload)} bytes")
        domain = check_name(header["domain"])
        return Part(frame.id.sequence, domain, version, index, count, frame.payload)


class Assembler:
    """Collects the parts of a domain's newest publication, in any order and with repeats."""

    def __init__(self) -> None:
        self._sequence = self._count = 0
        self._pieces: dict[int, bytes | memoryview] = {}

    def add(self, part: Part) -> Publication | None:
        """The publication, if this part completes it."""
        if part.sequence < self._sequence:
            return None
        if (part.sequence, part.count) != (self._sequence, self._count):
            self._sequence, self._count, self._pieces = part.sequence, part.count, {}
        self._pieces[part.index] = part.data
        if len(self._pieces) < part.count:
            return None
        frame = b"".join([self._pieces.pop(index) for index in range(part.count)])
        publication = Publication.decode(frame)
        if (publication.domain, publication.sequence) != (part.domain, part.sequence):
            raise FormatError("the parts of a publication make up another one")
        return publication
