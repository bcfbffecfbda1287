"""Under each fault, the store ends with every row once, bit for bit, and the rank goes on."""

import os
import random
import subprocess
from pathlib import Path

import numpy as np
import pytest

import ams
from ams.store.maintenance import move_to_postgres
from support import AMS, COMMIT_STEPS, ams_command, killed_at, run, script, wait_for

# Each line of input is a number of rows to compute, or a number of seconds to hold the GIL for.
# It answers each with the rows so far.
RANK = """
    import ctypes, sys, numpy as np, ams

    f, done = ams.surrogate("d", rtol=1e-3)(lambda x: np.sqrt(x + 0.1)), 0
    for line in sys.stdin:
        if line.startswith("hold"):
            ctypes.PyDLL(None).sleep(int(line.split()[1]))
        else:
            f(np.arange(done, done + int(line), dtype=float))
            done += int(line)
        print(done, flush=True)
"""


class Rank:
    def __init__(self, spawn, **environment):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        environment = os.environ | {"AMS_MODE": "collect", "AMS_STORE": ""} | environment
        self.process, self.rows = spawn(script(RANK), env=environment, **pipes), 0

    def do(self, order):
        """Returns only if the call does, so a call that waited for the network would hang."""
        print(order, file=self.process.stdin, flush=True)
        self.rows = int(self.process.stdout.readline())

    def finish(self):
        errors = self.process.communicate()[1]
        assert self.process.returncode == 0 and "Traceback" not in errors, errors
        return errors


def stored(store):
    return sum(entry.rows for entry in ams.Store(store).entries())


def spooled():
    return list(Path("ams-spool").rglob("*.frame"))


def assert_exactly_once(store, rows):
    ams_command("stage", "--until-idle")
    inputs, outputs = (array[:, 0] for array in ams.Store(store).read("d"))
    order, wanted = np.argsort(inputs), np.arange(rows, dtype=float)
    assert len(inputs) == rows and inputs[order].tobytes() == wanted.tobytes()
    assert outputs[order].tobytes() == np.sqrt(wanted + 0.1).tobytes()
    assert not list(store.glob("quarantine/*"))


@pytest.mark.parametrize("catalog", ["sqlite", "postgres"])
def test_two_stagers_killed_at_random_moments(broker, store, spawn, request, catalog):
    if catalog == "postgres":
        move_to_postgres(store, request.getfixturevalue("postgres"))
    rng, rank = random.Random(0), Rank(spawn)

    def stager():
        return spawn([*AMS, "stage", "--policy", rng.choice(["sequential", "thread", "process"])])

    stagers = [stager(), stager()]
    for turn in range(8):
        before = stored(store)
        while stored(store) == before:
            rank.do(rng.randrange(1, 3000))
        for _ in range(rng.randrange(12)):
            rank.do(rng.randrange(1, 30_000))
        stagers[turn % 2].kill()
        stagers[turn % 2] = stager()
    rank.finish()
    for each in stagers:
        each.kill()
        each.wait()
    assert_exactly_once(store, rank.rows)


@pytest.mark.parametrize("step", [*COMMIT_STEPS, "ams.rabbit.downlink:RabbitDownlink.acknowledge"])
def test_two_stagers_killed_at_each_step_of_the_commit(broker, store, spawn, step):
    rank = Rank(spawn)
    rank.do(10)
    wait_for(lambda: "staged 10 rows" in ams_command("stage", "--until-idle").stdout)
    stagers = [spawn([*killed_at(step), "stage"]) for _ in range(2)]
    while any(stager.poll() is None for stager in stagers):
        rank.do(50)
    rank.finish()
    assert [stager.returncode for stager in stagers] == [-9, -9]
    assert_exactly_once(store, rank.rows)


def test_the_broker_killed_and_restarted(broker, store, spawn):
    rank, stager = Rank(spawn), spawn([*AMS, "stage"])
    rank.do(1000)
    wait_for(lambda: stored(store) == 1000)
    rank.do(1_000_000)
    broker.kill()
    for _ in range(20):
        rank.do(10_000)
    wait_for(spooled)
    broker.revive()
    rank.do(1000)
    wait_for(lambda: stored(store) == rank.rows)
    assert "no connection to the broker" in rank.finish() and not spooled()
    stager.terminate()
    assert stager.wait() == 0
    assert_exactly_once(store, rank.rows)


def test_confirmed_rows_outlive_a_killed_broker_with_no_stager(broker, store, spawn):
    rank = Rank(spawn)
    rank.do(300_000)
    assert rank.finish() == ""
    broker.kill()
    broker.revive()
    assert_exactly_once(store, rank.rows)


def test_connections_cut_in_mid_message(broker, store, spawn, cable):
    cable.plug()
    rank = Rank(spawn, AMS_BROKER=cable.url)
    stager = spawn([*AMS, "stage"], env=os.environ | {"AMS_BROKER": cable.url})
    rank.do(10)
    wait_for(lambda: stored(store))
    for _ in range(4):
        goal = cable.carried + 2_500_000
        rank.do(200_000)
        wait_for(lambda goal=goal: cable.carried > goal)
        cable.cut()
    wait_for(lambda: stored(store) == rank.rows)
    rank.finish()
    assert stager.poll() is None
    assert_exactly_once(store, rank.rows)


def test_a_memory_alarm(broker, store, spawn):
    rank = Rank(spawn)
    rank.do(10)
    broker.control("set_vm_memory_high_watermark", "0.000001")
    try:
        while not spooled():
            rank.do(100_000)
        for _ in range(10):
            rank.do(100_000)
        wait_for(lambda: len(spooled()) > 20)
        wait_for(lambda: "blocked" in broker.control("list_connections", "state").split())
    finally:
        broker.control("set_vm_memory_high_watermark", "0.4")
    assert "short of memory or disk" in rank.finish() and not spooled()
    assert_exactly_once(store, rank.rows)


def test_physics_that_holds_the_gil_past_the_heartbeat(broker, store, spawn):
    rank = Rank(spawn, AMS_BROKER=f"{broker.url}?heartbeat=1")
    rank.do(10)
    wait_for(lambda: "staged 10 rows" in ams_command("stage", "--until-idle").stdout)
    for order in (100_000, "hold 5", 100_000):
        rank.do(order)
    assert rank.finish() == ""  # the heartbeats are the relay's
    assert_exactly_once(store, rank.rows)


def test_one_call_of_200_mb_under_a_message_limit_of_16_mib(broker, store, spawn):
    rank = Rank(spawn)
    rank.do(12_500_000)
    assert rank.finish() == "" and not spooled()
    assert_exactly_once(store, rank.rows)


def test_a_queue_that_is_deleted_under_a_rank(broker, store, spawn):
    rank = Rank(spawn)
    rank.do(10)
    wait_for(lambda: "staged 10 rows" in ams_command("stage", "--until-idle").stdout)
    with broker.channel() as channel:
        channel.queue_delete(broker.queue)
    rank.do(1000)
    rank.finish()
    assert_exactly_once(store, rank.rows)


@pytest.mark.parametrize("way", ["next run", "import", "both"])
def test_a_broker_that_is_down_for_the_whole_run(broker, store, spawn, cable, way):
    rank = Rank(spawn, AMS_BROKER=cable.url)
    rank.do(100_000)
    errors = rank.finish()
    assert f"{len(spooled())} frames could not be delivered" in errors and "ams import" in errors
    assert broker.address.password not in errors
    if way != "next run":
        assert "staged 100,000 rows" in ams_command("import", "ams-spool").stdout
    if way != "import":
        later = Rank(spawn)
        later.do(0)
        later.finish()
        assert not spooled()
    assert_exactly_once(store, rank.rows)


def test_a_broker_that_comes_up_late_and_a_rank_killed_while_it_was_down(
    broker, store, spawn, cable
):
    killed = Rank(spawn, AMS_BROKER=cable.url)
    killed.do(1000)
    wait_for(lambda: sum(path.stat().st_size for path in spooled()) > 30_000)
    killed.process.kill()
    killed.process.wait()
    stager = spawn([*AMS, "stage"], env=os.environ | {"AMS_BROKER": cable.url})
    rank = Rank(spawn, AMS_BROKER=cable.url)
    rank.do(0)
    cable.plug()
    wait_for(lambda: stored(store) == 1000)
    rank.finish()
    assert stager.poll() is None
    assert_exactly_once(store, 1000)


def test_beyond_memory_and_spool_rows_are_dropped_and_counted(broker, store, cable, monkeypatch):
    monkeypatch.setenv("AMS_BROKER", cable.url)
    monkeypatch.setenv("AMS_SPOOL_MB", "3")
    program = """
        import sys, numpy as np, ams
        with ams.Executor("d", rtol=1e-3) as executor:
            executor.execute(lambda *_: None, [np.ones(1_000_000)], outs=[np.ones(1_000_000)])
        print(executor.stats().dropped)
    """
    done = run(script(program))
    ams_command("import", store / "spool")
    assert 0 < stored(store) < 100_000 and stored(store) + int(done.stdout) == 1_000_000
