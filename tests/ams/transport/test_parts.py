"""Publications in parts."""

from dataclasses import replace

import numpy as np
import pytest

from ams.data.schema import Schema
from ams.errors import FormatError
from ams.transport.messages import Publication, decode_from_rank
from ams.transport.parts import (
    MAX_WHOLE_BYTES,
    PART_BYTES,
    Assembler,
    decode_announcement,
    split,
)
from ams_deploy.broker.printer import describe


def publication(sequence, size=3 * PART_BYTES):
    model = np.random.default_rng(sequence).bytes(size)
    return Publication(sequence, "d", Schema.of_columns(1, 1), 7, model)


def parts_of(whole):
    return [decode_announcement(frame) for frame in split(whole)]


def completed(parts):
    return list(filter(None, map(Assembler().add, parts)))


def test_only_a_publication_above_the_limit_is_cut():
    room = MAX_WHOLE_BYTES - len(publication(1, 0).encode())
    assert split(publication(1, room)) == [publication(1, room).encode()]
    assert parts_of(publication(1, room)) == [publication(1, room)]
    assert [len(part.data) for part in parts_of(publication(1, room + 1))] == [*[PART_BYTES] * 2, 1]


def test_parts_may_come_in_any_order_and_more_than_once():
    a, b, c, d = parts_of(publication(1))
    assert completed([d, b, b, a]) == []
    assert completed([d, b, b, a, c]) == [publication(1)]


def test_a_newer_publication_displaces_an_unfinished_one():
    old, new = parts_of(publication(1)), parts_of(publication(2))
    assert completed([*old[:3], new[0], *old, *new[1:]]) == [publication(2)]


def test_parts_that_do_not_belong_together_are_refused_and_a_repeat_mends_it():
    parts, assembler = parts_of(publication(1)), Assembler()
    with pytest.raises(FormatError, match="checksum"):
        list(map(assembler.add, [replace(parts[1], data=bytes(PART_BYTES)), parts[0], *parts[2:]]))
    assert list(map(assembler.add, parts))[-1] == publication(1)
    with pytest.raises(FormatError, match="make up another"):
        completed([replace(part, sequence=2) for part in parts])


@pytest.mark.parametrize(
    "changes",
    [{"index": 4}, {"index": -1}, {"count": 10**6}, {"count": None}, {"data": bytes(1 << 21)}],
)
def test_a_malformed_part_is_refused(changes):
    with pytest.raises(FormatError, match="part of a publication is malformed"):
        decode_announcement(replace(parts_of(publication(1))[0], **changes).encode())


def test_a_part_is_not_for_a_stager_and_is_shown_as_a_model():
    frame = split(publication(1))[1]
    with pytest.raises(FormatError, match="not for a stager"):
        decode_from_rank(frame)
    shown = {"kind": "model", "domain": "d", "version": 7, "part": 2, "parts": 4}
    assert describe("parts.4.d", frame) == [shown | {"bytes": len(frame)}]
