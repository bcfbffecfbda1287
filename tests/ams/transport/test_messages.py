import json
from contextlib import suppress
from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ams.data.meter import Meter, Timer
from ams.data.stats import Stats
from ams.errors import FormatError
from ams.transport.frame import FrameId, Kind, decode_frame, encode_frame
from ams.transport.messages import Publication, Readings, Report, Stamp, decode_from_rank
from support import message_of, numbered, rows_of

MESSAGE = message_of(numbered(0, 3), id=FrameId("ab" * 16, 7))
DATA = MESSAGE.encode()
FRAME = decode_frame(DATA)

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=5,
)


def with_header(**changes):
    header = json.dumps(json.loads(FRAME.header) | changes).encode()
    return encode_frame(Kind.ROWS, FRAME.id, header, [bytes(FRAME.payload)])


@given(st.integers(1, 50), st.integers(1, 7), st.sampled_from("fd"), st.sampled_from("fd"))
def test_rows_arrive_bit_for_bit(count, width, input_type, output_type):
    def noise(columns, dtype):
        size = count * columns * np.dtype(dtype).itemsize
        return np.frombuffer(np.random.default_rng(count).bytes(size), dtype).reshape(count, -1)

    sent = message_of(rows_of(noise(width, input_type), noise(2, output_type)), "état")
    came = decode_from_rank(sent.encode())
    assert (came.id, came.stream) == (sent.id, sent.stream)
    for ours, theirs in zip(astuple(came.rows), astuple(sent.rows), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert ours.tobytes() == theirs.tobytes()


def test_reports_and_publications_arrive():
    report = Report(MESSAGE.id, MESSAGE.stream, Stats(rows=5, models=[1, 3], total_seconds=0.5))
    assert decode_from_rank(report.encode()) == report
    meter = Meter({"é": Timer(2, 0.5, 0.3)}, {"n": 4})
    readings = Readings(MESSAGE.id, "run", meter, 3, Stamp("node", 5.0, 6.5))
    assert decode_from_rank(readings.encode()) == readings
    publication = Publication(9, "d", MESSAGE.stream.schema, 4, b"model")
    assert Publication.decode(publication.encode()) == publication


def test_every_cut_and_every_changed_byte_is_refused():
    for index in range(len(DATA)):
        for damaged in (DATA[:index], DATA[:index] + bytes([DATA[index] ^ 4]) + DATA[index + 1 :]):
            with pytest.raises(FormatError):
                decode_from_rank(damaged)


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (DATA[:4] + b"\x02" + DATA[5:], "format 2, and this version of AMS reads format 1"),
        (with_header(domain="../x"), "must not contain a slash"),
        (
            encode_frame(Kind.ROWS, FRAME.id, FRAME.header, [b"\xff\xff\xff\xff\x08\x08"]),
            "4294967295 rows need",
        ),
        (encode_frame(Kind.REPORT, FRAME.id, FRAME.header, [b'{"rows": -1}']), "not a count"),
        (encode_frame(Kind.REPORT, FRAME.id, FRAME.header, [b'{"errors": [[1]]}']), "wrong shape"),
    ],
    ids=["version", "domain", "rows", "report", "errors"],
)
def test_the_refusal_names_the_cause(data, problem):
    with pytest.raises(FormatError, match=problem):
        decode_from_rank(data)


@given(st.sampled_from(["domain", "schema", "tolerance", "run"]), JSON)
def test_a_sound_envelope_with_any_header_is_read_or_refused(key, value):
    with suppress(FormatError):
        assert len(decode_from_rank(with_header(**{key: value})).rows) == 3


@pytest.mark.parametrize("kind", [Kind.REPORT, Kind.READINGS])
@given(
    key=st.sampled_from(
        ["timers", "counts", "began", "time", "host", "checks", "errors", "models"]
    ),
    value=JSON,
)
def test_any_counts_are_refused_or_can_be_summed_and_stored(kind, key, value):
    counts = {"timers": {}, "counts": {}, "began": 1, "time": 2, "host": ""} | {key: value}
    with suppress(FormatError):
        came = decode_from_rank(
            encode_frame(kind, FRAME.id, FRAME.header, [json.dumps(counts).encode()])
        )
        total = came.stats if kind is Kind.REPORT else came.meter
        total.merge(total.since(type(total)()))
        assert json.dumps([total.to_json(), astuple(came.stamp)], allow_nan=False)
