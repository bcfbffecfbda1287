"""The workspace, alone and in an executor, and the memory log."""

import gc
import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch

import ams
from ams.compat.allocators import AMSRegisterAllocator, AMSSetAllocator
from ams.memory.summary import summarise
from ams.memory.workspace import Workspace
from devices import device  # noqa: F401
from pools import Pool, fresh_allocators  # noqa: F401
from support import linear_model, run, save, script

FLOAT = np.dtype(float)


def executor(**options):
    return ams.Executor("d", model=save(linear_model([[2]])), threshold=0.5, **options)


def call(executor, x, watch=lambda _: None):
    def physics(ins, inouts, outs):
        watch(ins[0])
        watch(outs[0])
        outs[0][:] = 2 * ins[0]

    y = x * 0
    executor.execute(physics, [x], outs=[y])
    assert abs(y - 2 * x).max() < 1e-6


def rows(count, seed=0):
    return np.random.default_rng(seed).random(count)


@pytest.fixture
def records(monkeypatch):
    monkeypatch.setenv("AMS_MEMORY_LOG", "logs/memory.jsonl")
    return lambda: list(map(json.loads, Path("logs/memory.jsonl").read_text().splitlines()))


def test_buffers_are_reused_grown_and_released():
    pool, workspace = Pool("pool"), Workspace("d")
    for shape in [(1000, 3), (10,), (3100,)]:
        assert workspace.array("a", shape, FLOAT).shape == shape
    workspace.array(("b", 0), (0, 3), FLOAT)
    assert len(pool.requests) == 2
    workspace.array("a", (9000,), FLOAT).fill(1)
    assert len(pool.requests) == 3 and sorted(pool.live.values()) == pool.requests[1:]
    workspace.release("a")
    assert list(pool.live.values()) == [pool.requests[1]]
    workspace.release_all()
    assert not pool.live


def test_allocating_twice_and_releasing_the_unknown_are_errors():
    workspace = Workspace("d")
    workspace.allocate(("ins", 1), 64)
    with pytest.raises(ams.AMSError, match=re.escape("d: ins[1] has a buffer already")):
        workspace.allocate(("ins", 1), 64)
    workspace.release(("ins", 1))
    with pytest.raises(ams.AMSError, match=re.escape("d: ins[1] has no buffer to release")):
        workspace.release(("ins", 1))


def test_the_physics_sees_the_applications_memory_and_a_steady_run_asks_for_none(monkeypatch):
    monkeypatch.setenv("AMS_MODE", "frozen")  # which does not step aside for such cheap physics
    pool, inside = Pool("pool"), []
    with executor(rtol=1e-3) as running:
        call(running, rows(20_000))
        asked = len(pool.requests)
        for seed in range(50):
            x = rows(20_000 - 300 * seed, seed)
            call(running, x, lambda field: inside.append(pool.holds(field.ctypes.data)))
        assert len(pool.requests) == asked and inside == [True] * 100
    assert not pool.live


def test_the_same_on_a_device(device, store):  # noqa: F811
    made, freed, inside, pinned = [], [], [], Pool("staging", "pinned")

    def allocate(nbytes):
        made.append(torch.empty(nbytes, dtype=torch.uint8))
        return made[-1]

    def watch(field):
        inside.append(field.data_ptr() in [block.data_ptr() for block in made])

    AMSRegisterAllocator("device", "pool", allocate, freed.append)
    with executor(rtol=1e-3) as running:
        call(running, torch.tensor(rows(20_000), device=device))
        asked = len(made), len(pinned.requests)
        for seed in range(5):
            call(running, torch.tensor(rows(20_000, seed), device=device), watch)
    assert (len(made), len(pinned.requests)) == asked and all(asked) and inside == [True] * 10
    assert sorted(map(id, freed)) == sorted(map(id, made)) and not pinned.live


def test_another_allocator_takes_over_at_the_next_call():
    first, second, running = Pool("first", priority=1), Pool("second"), executor()
    call(running, rows(100))
    assert first.live and not second.requests
    AMSSetAllocator("host", "second")
    call(running, rows(100))
    assert not first.live and second.live
    del running
    gc.collect()
    assert not second.live


def test_an_allocator_that_runs_dry_leaves_the_fields_and_the_executor_sound():
    running, state = executor(), rows(100)
    AMSRegisterAllocator("host", "dry", lambda nbytes: 0)
    with pytest.raises(ams.AMSError, match="the host allocator dry gave no 4096 bytes for d: "):
        running.execute(print, [state], outs=[state])
    assert (state == rows(100)).all()
    AMSSetAllocator("host", "HOST")
    call(running, state)


def test_the_log_tells_each_step_allocation_release_and_tensor(records):
    pool, kept = Pool("pool"), []
    with executor() as running:
        call(running, np.array([0.25, 0.75, 0.875]), kept.append)
        address = kept.pop().ctypes.data
        call(running, rows(9000))
    assert kept[0].tolist() == [0.75, 0.875] and len(pool.live) == 1
    assert [leak["operation"] for leak in summarise(Path("logs").iterdir()).leaks] == ["d: ins[0]"]
    kept.clear()

    log = records()
    steps = [record for record in log if record["event"] == "step"]
    assert [(step["operation"], step["rows"]) for step in steps] == [("d", 3), ("d", 9000)]
    made, handed, released = [r for r in log if r.get("operation") == "d: outs[0]"][:3]
    shared = {"address": address, "allocator": "pool", "allocation": made["allocation"]}
    assert made == made | shared | {"event": "allocation", "bytes": 4096, "step": steps[0]["step"]}
    assert handed == handed | shared | {"event": "tensor", "bytes": 16, "shape": [2]}
    assert released == released | shared | {"event": "release", "step": steps[1]["step"]}
    assert [record for record in log if record.get("deferred")] == log[-1:]
    assert not summarise(Path("logs").iterdir()).leaks and not pool.live


def test_buffers_for_a_failed_audit_are_not_kept(records):
    running = ams.Executor("d", rtol=1e-3, model=save(linear_model([[3]])))
    call(running, rows(5000))
    events = [r["event"] for r in records() if r.get("operation") == "d: recomputed ins[0]"]
    assert running.stats().recomputed and events == ["allocation", "tensor", "release"]


def test_exit_releases_what_is_open_and_a_forked_process_logs_as_itself(monkeypatch):
    monkeypatch.setenv("AMS_MEMORY_LOG", "memory<RID>.jsonl")
    monkeypatch.setenv("PMI_RANK", "7")
    program = f"""
        import os, numpy as np, ams
        function = ams.surrogate("d", model={str(save(linear_model([[2]])))!r})(lambda x: 2 * x)
        function(np.ones(9)), function(np.ones(9))
        child = os.fork()
        function(np.ones(9))
        if child:
            os.waitpid(child, 0)
    """
    run(script(program))
    summary = summarise([Path("memory7.jsonl")])
    (use,) = summary.allocators
    assert (summary.processes, summary.steps, summary.leaks) == (2, 4, [])
    assert use.allocations == use.releases == 10 and use.peak_bytes == 5 * 4096


def test_a_log_that_cannot_be_written_does_not_stop_the_run(monkeypatch, caplog):
    for name in ("/dev/full", "."):
        monkeypatch.setenv("AMS_MEMORY_LOG", name)
        call(executor(), rows(10))
    assert caplog.text.count("cannot write the memory log") == 2
