import struct
import uuid
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ams
from ams.errors import FormatError
from ams_stage.compat.frames import decode_any
from llnl import (
    allows_transient_queues,
    assert_stored,
    credentials,
    frame_2024,
    frame_2025,
    physics,
    samples,
    tensor,
    write_json,
)
from support import ams_command, wait_for

X, Y = physics(4, 3, 2)
TENSORS = frame_2025("eos", [tensor(X[:, :2], "F"), tensor(X[:, 2])], [tensor(Y[:, None])])


def decoded(body):
    return [
        (each.stream.domain, each.rows.inputs.tolist(), each.rows.outputs.tolist())
        for each in decode_any(body)
    ]


def lone(shape, strides, size):
    numbers = [len(shape), size, *shape, *strides]
    raw = struct.pack(f"<{len(numbers)}Q", *numbers) + np.arange(size // 4, dtype="f4").tobytes()
    return frame_2025("d", [raw], [raw])


def test_the_documented_bytes():
    old = bytes.fromhex("10 04 0300 0300 01000000 0200 0100 0000 656f73 0000803f 00000040 00004040")
    new = (
        bytes.fromhex("0c 0300 0300 0100 0100 000000 656f73")
        + struct.pack("<6Q2f", 2, 8, 1, 2, 2, 1, 1, 2)
        + struct.pack("<6Qf", 2, 4, 1, 1, 1, 1, 3)
    )
    assert decoded(old) == decoded(new) == [("eos", [[1, 2]], [[3]])]


def test_each_frame_of_a_body_keeps_its_own_domain_and_empty_ones_are_dropped():
    empty = frame_2025("e", [tensor(X[:0])], [tensor(Y[:0])]) + frame_2024("e", X[:0], Y[:0])
    body = TENSORS + empty + frame_2024("é", X, Y)
    assert decoded(body) == [(name, X.tolist(), Y.tolist()) for name in ("eos", "é")]


def test_strides_that_skip_or_repeat():
    assert decoded(lone((2, 2), (4, 2), 28))[0][1] == [[0, 2], [4, 6]]
    assert decoded(lone((2, 1), (0, 2**63), 4))[0][1] == [[0], [0]]


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        (TENSORS[:-1], "32 bytes are needed for a tensor of shape"),
        (TENSORS + b"\0", f"byte {len(TENSORS)} begins no frame"),
        (frame_2024("../x", X, Y), "slash"),
        (frame_2024("d", X.astype("f2"), Y.astype("f2")), "4 or 8 bytes, but have 2"),
        (frame_2025("d", [tensor(X)], [tensor(Y[:1])]), "from 1 to 4 rows"),
        (lone((2, 2), (9, 1), 16), "does not fit 16 bytes"),
        (lone((2**40, 1), (0, 0), 4), "repeat more than"),
    ],
)
def test_a_malformed_body(body, problem):
    with pytest.raises(FormatError, match=problem):
        decode_any(body)


@given(st.sampled_from([TENSORS, frame_2024("eos", X, Y)]), st.integers(1, 70), st.binary())
def test_damage_raises_nothing_but_a_format_error(body, place, damage):
    with suppress(FormatError):
        for message in decode_any(body[:place] + damage + body[place + len(damage) :]):
            assert len(message.rows.inputs) == len(message.rows.outputs) > 0


def send(broker, bodies):
    """As their library does, where the broker still allows such a queue."""
    queue = uuid.uuid4().hex
    with broker.channel() as channel:
        channel.queue_declare(queue, durable=not allows_transient_queues())
        for body in bodies:
            channel.basic_publish("", queue, body)
    wait_for(lambda: broker.depth(queue) == len(bodies))
    return queue


def test_their_queue_is_staged_past_empty_and_bad_messages(broker, store, monkeypatch):
    bad = TENSORS + frame_2024("eos", Y, Y)
    queue = send(broker, [frame_2024("eos", X[:0], Y[:0]), TENSORS, bad, frame_2024("eos", X, Y)])
    login = write_json("login.json", credentials(broker.address, outbound_queue=queue))
    said = ams_command("stage", "--broker", login, "--queue", queue, "--until-idle").stdout
    assert "1 quarantined" in said and broker.depth(queue) == 0
    assert_stored(store, "eos", np.vstack([X, X]), np.vstack([Y, Y]))
    assert [path.read_bytes() for path in store.glob("quarantine/*.frame")] == [bad]


def test_a_stager_that_comes_first_leaves_a_queue_that_their_library_can_declare(broker, store):
    queue = uuid.uuid4().hex
    ams_command("stage", "--queue", queue, "--until-idle")
    with broker.channel() as channel:
        durable = not allows_transient_queues()
        channel.queue_declare(queue, passive=True)
        assert channel.queue_declare(queue, durable=durable).method.queue == queue


def test_the_samples_by_way_of_the_broker(broker, store):
    found = list(samples("rmq"))
    queue = send(broker, [path.read_bytes() for path, _, _ in found])
    assert "0 quarantined" in ams_command("stage", "--queue", queue, "--until-idle").stdout
    assert ams.Store(store).domains() == sorted({domain for _, domain, _ in found})
    for name in ams.Store(store).domains():
        sides = zip(*(rows for _, domain, rows in found if domain == name), strict=True)
        assert_stored(store, name, *map(np.vstack, sides))
