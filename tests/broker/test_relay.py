"""The relay of a node: who starts it, who may use it, and when it ends."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

import ams
from ams.files import private_temporary_folder
from ams.relay.server import batching_seconds
from support import AMS, ams_command, run, script, wait_for

# Each line of input is a number of rows to compute. The argument sets them apart from other ranks'.
RANK = """
    import sys, numpy as np, ams

    f, done = ams.surrogate("d", rtol=1e-3)(np.sqrt), 10**6 * int(sys.argv[1])
    for line in sys.stdin:
        f(np.arange(done, done + int(line), dtype=float))
        done += int(line)
        print("pika" in sys.modules, flush=True)
"""


@pytest.fixture(autouse=True)
def node(tmp_path, monkeypatch):
    """A temporary folder that no other test's relay is in."""
    (folder := tmp_path / "node").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setenv("AMS_MODE", "collect")
    return folder


def relays(node):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            words = process.cmdline()
            is_relay = words[:1] == [sys.executable] and {"relay", "ams.relay"} & set(words)
            if is_relay and process.environ().get("TMPDIR") == str(node):
                found.append(process)
    return found


def start_rank(spawn, number=0):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return spawn([*script(RANK, f"rank{number}.py"), str(number)], **pipes)


def compute(rank, rows):
    print(rows, file=rank.stdin, flush=True)
    assert rank.stdout.readline() == "False\n"  # a rank needs no AMQP


def finish(rank):
    errors = rank.communicate()[1]
    assert rank.returncode == 0, errors
    return errors


def stored_inputs(store):
    ams_command("stage", "--until-idle")
    return np.sort(ams.Store(store).read("d")[0][:, 0]).tolist()


def waiting_frames(node):
    return list(node.glob("*/*/exchange/frames/*.frame"))


def test_the_first_rank_starts_one_for_all_and_it_ends_after_the_last(broker, store, spawn, node):
    ranks = [start_rank(spawn, number) for number in range(3)]
    for rank in ranks:
        compute(rank, 2)
    (relay,) = wait_for(lambda: relays(node))
    assert broker.address.password not in str(relay.cmdline())
    assert [finish(rank) for rank in ranks[1:]] == ["", ""] and relays(node) == [relay]
    compute(ranks[0], 1)
    assert finish(ranks[0]) == ""
    wait_for(lambda: not relays(node))
    assert not list(node.glob("*/*"))
    assert stored_inputs(store) == [0, 1, 2, 1e6, 1e6 + 1, 2e6, 2e6 + 1]


def test_a_stalled_relay_holds_up_no_call_and_a_killed_one_is_replaced(broker, store, spawn, node):
    rank = start_rank(spawn)
    compute(rank, 10)
    (first,) = wait_for(lambda: relays(node))
    first.suspend()
    try:
        for _ in range(8):  # more than may wait on the node
            compute(rank, 100_000)
        wait_for(lambda: list(store.glob("spool/**/*.frame")))
        assert sum(path.stat().st_size for path in waiting_frames(node)) <= 16 << 20
    finally:
        first.kill()
    assert finish(rank) == "" and not list(store.glob("spool/**/*.frame"))
    assert stored_inputs(store) == list(range(800_010))


def test_it_delivers_for_a_rank_that_was_killed(broker, store, spawn, node):
    rank = start_rank(spawn)
    compute(rank, 0)
    (relay,) = wait_for(lambda: relays(node))
    relay.suspend()
    compute(rank, 1000)
    wait_for(lambda: any(path.stat().st_size > 16_000 for path in waiting_frames(node)))
    rank.kill()
    relay.resume()
    wait_for(lambda: not relays(node))
    assert stored_inputs(store) == list(range(1000))


def test_at_sigterm_what_is_undelivered_moves_to_the_shared_spool(
    broker, store, spawn, node, cable, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setenv("AMS_BROKER", cable.url)  # which is not plugged in
        relay = spawn([*AMS, "relay", "--stay"])
        wait_for(lambda: list(node.glob("*/*/status.json")))
        relay.send_signal(signal.SIGSTOP)
        rank = start_rank(spawn)
    compute(rank, 1000)
    wait_for(lambda: any(path.stat().st_size > 16_000 for path in waiting_frames(node)))
    rank.kill()
    rank.wait()
    relay.terminate()
    relay.send_signal(signal.SIGCONT)
    assert relay.wait() == 0 and not list(node.glob("*/*"))
    assert "staged 1,000 rows" in ams_command("import", store / "spool").stdout


def test_by_hand_it_waits_for_a_rank_and_refuses_a_second(broker, store, spawn, node):
    relay = spawn([*AMS, "relay"])
    wait_for(lambda: list(node.glob("*/*/status.json")))
    assert "has a relay" in ams_command("relay").stdout
    rank = start_rank(spawn)
    compute(rank, 3)
    assert [each.pid for each in relays(node)] == [relay.pid]
    assert finish(rank) == "" and relay.wait() == 0 and stored_inputs(store) == [0, 1, 2]


def test_its_folder_is_closed_to_other_users(node):
    assert private_temporary_folder().stat().st_mode & 0o777 == 0o700
    private_temporary_folder().chmod(0o755)
    assert private_temporary_folder().stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("planted", ["link", "writable", "another's"])
def test_a_folder_that_is_not_the_users_own_gets_no_rows(broker, store, spawn, node, planted):
    (bait := node / "bait").mkdir(0o700)
    folder = node / f"ams-{os.geteuid()}"
    if planted == "link":
        folder.symlink_to(bait)
    elif planted == "writable":
        bait.rename(folder).chmod(0o777)
    elif os.geteuid():
        pytest.skip("only root can make a folder for another user")
    else:
        os.chown(bait.rename(folder), 65534, 65534)
    rank = start_rank(spawn)
    compute(rank, 5)
    errors = finish(rank)
    assert "not a private folder" in errors and "TMPDIR" in errors and not list(folder.iterdir())
    assert "staged 5 rows" in ams_command("import", store / "spool").stdout


def test_twenty_ranks_and_the_services_use_at_most_ten_connections(broker, store, spawn):
    program = """
        import pathlib, sys, time, numpy as np, ams
        f = ams.surrogate("d", rtol=1e-3)(lambda x: time.sleep(1e-4 * len(x)) or 2 + np.sin(x))
        while not f.stats().surrogate_rows:
            f(np.random.random(100))
            time.sleep(0.1)
        pathlib.Path(f"learned-{sys.argv[1]}").touch()
        while not pathlib.Path("stop").exists():
            time.sleep(0.1)
    """
    ranks = ["sh", "-c", 'for n in $(seq 20); do "$@" $n & done; wait', "sh", *script(program)]
    launcher = spawn([*AMS, "run", "--mode", "learn", "--broker", broker.url, "--", *ranks])
    wait_for(lambda: len(list(Path().glob("learned-*"))) == 20)
    ours = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("TMPDIR") == os.environ["TMPDIR"]:
                ours.add(process.pid)
    connections = [
        each
        for each in psutil.net_connections("tcp")
        if each.pid in ours and each.raddr and each.raddr.port == broker.address.port
    ]
    Path("stop").touch()
    assert launcher.wait() == 0 and 5 <= len(connections) <= 10
    assert not relays(Path(os.environ["TMPDIR"]))


def test_a_program_that_reaps_its_children_does_not_wait_for_the_relay(broker):
    program = """
        import os, numpy as np, ams
        ams.surrogate("d", rtol=1e-3)(np.sqrt)(np.ones(3))
        try:
            os.wait()
        except ChildProcessError:
            print("no child")
    """
    assert run(script(program), timeout=100).stdout == "no child\n"


def test_frames_wait_for_company_only_in_a_large_job_or_an_outage():
    waits = [batching_seconds(rank, spooling=False) for rank in (0, 10_000, 100_000)]
    assert waits == [0, 1, 3] and batching_seconds(0, spooling=True) == 0.5
