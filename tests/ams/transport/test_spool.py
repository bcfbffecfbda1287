import errno
import os
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from core_parts import Part, ffi, lib, with_bytes
from support import write_frame


class Spool(Part):
    def __init__(self, root):
        super().__init__("spool", os.fsencode(root))

    def put(self, frame):
        with_bytes(lib.spool_put, self.struct, frame)

    def take_all(self):
        frames, frame = [], ffi.new("Bytes *")
        while path := lib.spool_take(self.struct, frame):
            frames.append(ffi.buffer(frame.data, frame.size)[:])
            Path(os.fsdecode(ffi.string(path))).unlink()
        return frames


def test_a_rank_looks_at_few_live_spools_but_alone_takes_over_all_dead_ones(tmp_path):
    frames = {b"%d" % n for n in range(3 * lib.MAX_LIVE_PROBES)}
    with ExitStack() as ranks:
        for frame in frames:
            ranks.enter_context(closing(Spool(tmp_path))).put(frame)
        lib.fake.flocks = 0
        assert adopted(tmp_path) == [] and lib.fake.flocks == lib.MAX_LIVE_PROBES
    assert sorted(adopted(tmp_path)) == sorted(frames)


@pytest.fixture(params=["another host", "no locks"])
def out_of_reach(request, tmp_path):
    """The spool of a live rank whose lock other processes cannot see."""
    if request.param == "another host":
        lib.fake.locks_unseen, lib.fake.host = True, b"node7"
    else:
        lib.fake.flock_error = errno.ENOSYS
    with closing(Spool(tmp_path)) as spool:
        spool.put(b"first")
        lib.fake.host = b""
        yield spool
    lib.fake.locks_unseen, lib.fake.flock_error = False, 0


def adopted(root):
    with closing(Spool(root)) as late:
        late.adopt()
        return late.take_all()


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


def test_an_idle_rank_keeps_up_its_heartbeat(tmp_path):
    with closing(Spool(tmp_path)) as spool:
        spool.put(b"frame")
        age(tmp_path)
        spool.heartbeat()
        assert next(tmp_path.glob("*/lock")).stat().st_mtime


def test_old_frames_without_a_lock_are_adopted(tmp_path):
    write_frame(tmp_path / "stranded", b"frame")
    assert adopted(tmp_path) == []
    age(tmp_path)
    assert adopted(tmp_path) == [b"frame"]
