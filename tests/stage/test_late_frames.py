"""A domain's tolerance is that of the latest run, in whatever order the frames arrive."""

import uuid
from dataclasses import replace

import pytest

from ams.data.stats import Stats
from ams.transport.frame import FrameId
from ams.transport.messages import Report, Stamp
from support import drain, message_of, numbered, origin_of
from support import send as deliver


def send(archive, run, rtol, began=None):
    """A frame of rows, and a report if the time is given."""
    origin = replace(origin_of(numbered(0, 1), rtol=rtol), run=run)
    deliver(archive, replace(message_of(numbered(0, 1)), origin=origin).encode())
    if began:
        id, stamp = FrameId(uuid.uuid4().hex, 1), Stamp("", began, began + 1)
        deliver(archive, Report(id, origin, Stats(rows=1), 0, stamp).encode())


def staged_rtol(archive):
    drain(archive.root)
    return archive.domain("d").tolerance.rtol[0]


@pytest.mark.parametrize("later", ["b", ""])
@pytest.mark.parametrize(("old", "new"), [(1e-1, 1e-3), (1e-3, 1e-1)])
def test_a_run_that_was_staged_before(archive, later, old, new):
    for run, rtol, wanted in (("a", old, old), (later, new, new), ("a", old, new)):
        send(archive, run, rtol)
        assert staged_rtol(archive) == wanted
    with archive.catalog.reading() as catalog:
        assert catalog.count_candidates("d", 0)[0] == 3


@pytest.mark.parametrize(("earlier", "later"), [("a", "b"), ("", "b"), ("", "")])
def test_a_run_that_is_known_only_by_its_reports(archive, earlier, later):
    send(archive, later, 1e-3, began=2000)
    assert staged_rtol(archive) == 1e-3
    send(archive, earlier, 1e-1, began=1000)
    assert staged_rtol(archive) == 1e-3
    send(archive, later and "c", 1e-2, began=3000)
    assert staged_rtol(archive) == 1e-2


def test_launched_runs_keep_their_order_when_the_clock_steps_back(archive):
    with archive.catalog.writing() as catalog:
        catalog.record_launch("a", 2000)
        catalog.record_launch("b", 1000)
    send(archive, "b", 1e-3, began=1000)
    send(archive, "a", 1e-1, began=2000)
    assert staged_rtol(archive) == 1e-3
