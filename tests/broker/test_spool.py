import errno
import fcntl
import os
import socket
from contextlib import ExitStack, closing

import pytest

from ams.rabbit.spool import MAX_LIVE_PROBES, Spool
from ams.transport.directory import FrameWriter
from support import wait_for


def test_a_rank_looks_at_few_live_spools_but_alone_takes_over_all_dead_ones(tmp_path, monkeypatch):
    frames, tried, flock = {b"%d" % n for n in range(3 * MAX_LIVE_PROBES)}, [], fcntl.flock
    with closing(Spool(tmp_path)) as late:
        with ExitStack() as ranks:
            for frame in frames:
                ranks.enter_context(closing(Spool(tmp_path))).put(frame)
            monkeypatch.setattr(fcntl, "flock", lambda *a: tried.append(a) or flock(*a))
            late.adopt()
            assert len(tried) == MAX_LIVE_PROBES and len(late) == 0
        late.adopt()
        assert {late.take()[1] for _ in frames} == frames and late.take() is None


@pytest.fixture(params=["another host", "no locks"])
def out_of_reach(request, tmp_path, monkeypatch):
    """The spool of a live rank whose lock other processes cannot see."""

    def unsupported(*_):
        raise OSError(errno.ENOSYS, "no locks")

    elsewhere = request.param == "another host"
    monkeypatch.setattr(fcntl, "flock", (lambda *_: None) if elsewhere else unsupported)
    with monkeypatch.context() as patch:
        if elsewhere:
            patch.setattr(socket, "gethostname", lambda: "node7")
        spool = Spool(tmp_path)
        spool.put(b"first")
    with closing(spool):
        yield spool


def adopted(root):
    with closing(Spool(root)) as late:
        late.adopt()
        taken = list(iter(late.take, None))
        for path, _ in taken:
            late.remove(path)
    return [frame for _, frame in taken]


def age(root):
    for path in root.rglob("*"):
        os.utime(path, (0, 0))


def test_a_live_spool_is_left_alone_until_its_rank_ends(out_of_reach, tmp_path):
    assert adopted(tmp_path) == []
    out_of_reach.close()
    assert adopted(tmp_path) == [b"first"]


def test_a_silent_spool_is_adopted_and_its_rank_can_go_on(out_of_reach, tmp_path):
    age(tmp_path)
    assert adopted(tmp_path) == [b"first"]
    out_of_reach.put(b"second")
    assert adopted(tmp_path) == []
    out_of_reach.close()
    assert adopted(tmp_path) == [b"second"]


def test_an_idle_rank_keeps_up_its_heartbeat(tmp_path, monkeypatch):
    monkeypatch.setattr("ams.rabbit.spool._HEARTBEAT_SECONDS", 0.01)
    with closing(Spool(tmp_path)) as spool:
        spool.put(b"frame")
        age(tmp_path)
        assert wait_for(lambda: next(tmp_path.glob("*/lock")).stat().st_mtime)


def test_old_frames_without_a_lock_are_adopted(tmp_path):
    FrameWriter(tmp_path / "stranded").write(b"frame")
    assert adopted(tmp_path) == []
    age(tmp_path)
    assert adopted(tmp_path) == [b"frame"]
