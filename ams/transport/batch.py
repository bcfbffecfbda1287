"""Packs the small frames of a node's ranks into one message, and unpacks it again."""

import struct
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from ams.errors import FormatError
from ams.transport.frame import FrameId, Kind, claimed_kind, decode_frame, encode_frame
from ams.transport.interface import Delivery

BATCH_BYTES = 1 << 20
_ALONE_BYTES = BATCH_BYTES // 4  # a frame of this size gains little from company
_LENGTH = struct.Struct("<I")


class Batch(NamedTuple):
    """A message, and the tags of the deliveries that it stands for."""

    body: bytes
    tags: list[Hashable]


def pack(deliveries: Iterable[Delivery]) -> Iterator[Batch]:
    """Messages for the frames. Of a process's reports on one subject, only the last is sent.

    A damaged frame travels alone, so that it takes no other with it into quarantine.
    """
    slots: dict[Hashable, tuple[int, Batch]] = {}
    for tag, data in deliveries:
        if (place := _place(tag, data)) is None:
            yield Batch(data, [tag])
            continue
        subject, sequence = place
        newest, (body, tags) = slots.get(subject, (-1, Batch(b"", [])))
        slots[subject] = max(sequence, newest), Batch(body if newest > sequence else data, tags)
        tags.append(tag)
    group: list[Batch] = []
    size = 0
    for _, member in slots.values():
        if size + len(member.body) > BATCH_BYTES:
            yield _join(group)
            group, size = [], 0
        group.append(member)
        size += len(member.body)
    if group:
        yield _join(group)


def unpack(data: bytes) -> list[bytes]:
    """The frames of a batch. Any other message comes back as it is."""
    if claimed_kind(data) != Kind.BATCH:
        return [data]
    payload, frames, at = decode_frame(data).payload, [], 0
    while at < len(payload):
        start = at + _LENGTH.size
        at = start + int.from_bytes(payload[at:start], "little")
        if not start < at <= len(payload):
            raise FormatError("the batch is malformed: a frame is empty or runs past its end")
        frames.append(bytes(payload[start:at]))
    return frames


def _place(tag: Hashable, data: bytes) -> tuple[Hashable, int] | None:
    """What a frame is about, and its number. A frame replaces earlier ones of its subject."""
    if len(data) >= _ALONE_BYTES:
        return None
    try:
        frame = decode_frame(data)
    except FormatError:
        return None
    if frame.kind in (Kind.REPORT, Kind.READINGS):
        return (frame.kind, frame.id.producer, frame.header), frame.id.sequence
    return (tag, 0) if frame.kind is Kind.ROWS else None


def _join(group: list[Batch]) -> Batch:
    if len(group) == 1:
        return group[0]
    pieces = [piece for body, _ in group for piece in (_LENGTH.pack(len(body)), body)]
    tags = [tag for member in group for tag in member.tags]
    return Batch(encode_frame(Kind.BATCH, FrameId("0" * 32, 0), b"", pieces), tags)
