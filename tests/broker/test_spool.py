import fcntl
from contextlib import ExitStack, closing

from ams.rabbit.spool import MAX_LIVE_PROBES, Spool


def test_a_rank_looks_at_few_live_spools_but_alone_takes_over_all_dead_ones(tmp_path, monkeypatch):
    frames, tried, flock = {b"%d" % n for n in range(3 * MAX_LIVE_PROBES)}, [], fcntl.flock
    with closing(Spool(tmp_path, 1000)) as late:
        with ExitStack() as ranks:
            for frame in frames:
                ranks.enter_context(closing(Spool(tmp_path, 1000))).put(frame)
            monkeypatch.setattr(fcntl, "flock", lambda *a: tried.append(a) or flock(*a))
            late.adopt()
            assert len(tried) == MAX_LIVE_PROBES and len(late) == 0
        late.adopt()
        assert {late.take()[1] for _ in frames} == frames and late.take() is None
