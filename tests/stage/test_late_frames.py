"""A domain's tolerance is that of the latest run, in whatever order the frames arrive."""

import uuid
from dataclasses import replace

import pytest

from ams.data.stats import Stats
from ams.transport.frame import FrameId
from ams.transport.messages import Report, Stamp
from support import drain, message_of, numbered, send, stream_of


def send_run(store_writer, run, rtol, began=None):
    """A frame of rows, and a report if the time is given."""
    stream = replace(stream_of(numbered(0, 1), rtol=rtol), run=run)
    send(store_writer, replace(message_of(numbered(0, 1)), stream=stream).encode())
    if began:
        id, stamp = FrameId(uuid.uuid4().hex, 1), Stamp("", began, began + 1)
        send(store_writer, Report(id, stream, Stats(rows=1), 0, stamp).encode())


def staged_rtol(store_writer):
    drain(store_writer.root)
    return store_writer.domain("d").tolerance.rtol[0]


@pytest.mark.parametrize("later", ["b", ""])
@pytest.mark.parametrize(("old", "new"), [(1e-1, 1e-3), (1e-3, 1e-1)])
def test_a_run_that_was_staged_before(store_writer, later, old, new):
    for run, rtol, wanted in (("a", old, old), (later, new, new), ("a", old, new)):
        send_run(store_writer, run, rtol)
        assert staged_rtol(store_writer) == wanted
    with store_writer.catalog.reading() as catalog:
        assert catalog.count_candidates("d", 0)[0] == 3


@pytest.mark.parametrize(("earlier", "later"), [("a", "b"), ("", "b"), ("", "")])
def test_a_run_that_is_known_only_by_its_reports(store_writer, earlier, later):
    send_run(store_writer, later, 1e-3, began=2000)
    assert staged_rtol(store_writer) == 1e-3
    send_run(store_writer, earlier, 1e-1, began=1000)
    assert staged_rtol(store_writer) == 1e-3
    send_run(store_writer, later and "c", 1e-2, began=3000)
    assert staged_rtol(store_writer) == 1e-2


def test_launched_runs_keep_their_order_when_the_clock_steps_back(store_writer):
    with store_writer.catalog.writing() as catalog:
        catalog.record_launch("a", 2000)
        catalog.record_launch("b", 1000)
    send_run(store_writer, "b", 1e-3, began=1000)
    send_run(store_writer, "a", 1e-1, began=2000)
    assert staged_rtol(store_writer) == 1e-3
