import pytest
from hypothesis import given
from hypothesis import strategies as st

from ams.data.stats import Stats
from ams.errors import FormatError
from ams.transport.batch import BATCH_BYTES, pack, unpack
from ams.transport.frame import FrameId, Kind, encode_frame
from ams.transport.interface import Delivery
from ams.transport.messages import Report
from ams_stage.writer import ShardWriter
from support import message_of, numbered, stored_rows, stream_of


def packed(frames):
    return list(pack(Delivery(tag, frame) for tag, frame in enumerate(frames)))


def report(producer, sequence, domain="d"):
    stream = stream_of(numbered(0, 1), domain)
    return Report(FrameId(producer * 32, sequence), stream, Stats(calls=sequence)).encode()


@given(st.lists(st.sampled_from([1, 30, 4000, 9000]), max_size=20))
def test_every_frame_of_rows_travels_once_in_a_bounded_message(sizes):
    frames = [message_of(numbered(0, size)).encode() for size in sizes]
    batches = packed(frames)
    assert sorted(frame for body, _ in batches for frame in unpack(body)) == sorted(frames)
    assert sorted(tag for _, tags in batches for tag in tags) == list(range(len(frames)))
    assert all(len(body) < BATCH_BYTES + 1000 for body, _ in batches)


def test_only_the_last_report_of_a_process_on_a_domain_is_sent():
    last = [report("a", 3), report("b", 1), report("a", 4, "e")]
    ((body, tags),) = packed([report("a", 1), *last, report("a", 2)])
    assert unpack(body) == last and sorted(tags) == [0, 1, 2, 3, 4]


def test_a_damaged_frame_travels_alone():
    good = [message_of(numbered(n, n + 1)).encode() for n in range(2)]
    alone, together = packed([good[0], good[1][:-1], good[1]])
    assert alone == (good[1][:-1], [1]) and unpack(together.body) == good


@pytest.mark.parametrize("payload", [b"\1", b"\0\0\0\0", b"\5\0\0\0abcd"])
def test_a_malformed_batch_is_refused(payload):
    with pytest.raises(FormatError, match="batch is malformed"):
        unpack(encode_frame(Kind.BATCH, FrameId("0" * 32, 0), b"", [payload]))


def test_a_stager_judges_each_frame_of_a_batch_alone_and_stores_none_twice(store):
    first, second = (message_of(numbered(n, n + 2)).encode() for n in (0, 2))
    bad = encode_frame(Kind.ROWS, FrameId("c" * 32, 1), b"{}", [b""])
    ((body, _),) = packed([first, bad, second])
    staged = ShardWriter(store).write([body, second])
    assert (staged.rows["d"], staged.quarantined) == (4, 1) and len(stored_rows(store)) == 4
    assert [path.read_bytes() for path in store.glob("quarantine/*.frame")] == [bad]
