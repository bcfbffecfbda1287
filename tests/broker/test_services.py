"""Stagers, the printer and the loop, over a broker."""

import json
import os
import re
import signal
import subprocess
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest

import ams
from ams.rabbit.publisher import Publisher
from ams.rabbit.topology import DATA, Topology
from ams.transport.frame import Kind, decode_frame, encode_frame
from support import (
    AMS,
    Recorder,
    ams_command,
    dear,
    linear_model,
    message_of,
    numbered,
    publish,
    rows_of,
    run,
    script,
    wait_for,
)

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def send(broker, *bodies):
    with closing(Publisher(broker.address, Topology(broker.namespace))) as publisher:
        for body in bodies:
            publisher.put(DATA, body)
        assert publisher.flush(60)


def frames(start, stop):
    return [message_of(numbered(n, n + 1)).encode() for n in range(start, stop)]


def numbers(store):
    entries = ams.Store(store).entries("d", "candidates")
    return sorted(ams.Store(store).read("d")[0][:, 0].tolist()) if entries else []


def test_bad_messages_are_quarantined_with_their_reasons_and_the_stager_goes_on(broker, store):
    good = frames(0, 1)[0]
    frame = decode_frame(good)
    escaping = frame.header.replace(b'"domain": "d"', b'"domain": "../x"')
    bad = {
        b"": "0 came",
        good[:-3]: "claims",
        good[:-1] + b"\xff": "checksum",
        good[:4] + b"\x09" + good[5:]: "format 9",
        encode_frame(Kind.ROWS, frame.id, escaping, [bytes(frame.payload)]): "slash",
        message_of(rows_of(np.ones((2, 3)), np.ones(2))).encode(): "3 columns, not 2",
    }
    send(broker, good, *bad, *frames(1, 2))
    assert "staged 2 rows in 1 shards; 6 quarantined" in ams_command("stage", "--until-idle").stdout
    for path in store.glob("quarantine/*.frame"):
        assert bad.pop(path.read_bytes()) in path.with_suffix(".txt").read_text()
    assert not bad and broker.depth(broker.queue) == 0 and not Path("x").exists()


def test_many_small_frames_then_large_ones(broker, store):
    large = [message_of(numbered(n, n + 25_000)).encode() for n in range(5000, 2_505_000, 25_000)]
    send(broker, *frames(0, 5000), *large)
    ams_command("stage", "--until-idle")
    assert numbers(store) == list(range(2_505_000)) and broker.depth(broker.queue) == 0


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGUSR1, "terminate"])
def test_stagers_drain_and_exit(broker, store, spawn, how):
    stagers = [spawn([*AMS, "stage"], **PIPES) for _ in range(2)]
    send(broker, *frames(0, 1))

    def consumers():
        with broker.channel() as channel:
            return channel.queue_declare(broker.queue, passive=True).method.consumer_count

    wait_for(lambda: consumers() == 2)
    send(broker, *frames(1, 3000))
    if how == "terminate":
        ams_command("broker", "send", how)
    else:
        for stager in stagers:
            stager.send_signal(how)
    assert [(stager.wait(), stager.stderr.read()) for stager in stagers] == [(0, "")] * 2
    assert numbers(store) == list(range(3000)) and broker.depth(broker.queue) == 0


def test_a_queue_by_name(broker, store):
    name = f"mine {broker.namespace}"
    assert "staged 0 rows" in ams_command("stage", "--queue", name, "--until-idle").stdout
    with broker.channel() as channel:
        channel.basic_publish("", name, frames(0, 1)[0])
    wait_for(lambda: broker.depth(name))
    assert "staged 1 rows" in ams_command("stage", "--queue", name, "--until-idle").stdout


@pytest.mark.parametrize(
    ("change", "problem"),
    [({"password": "wr0ng"}, "refused the user name or password"), ({"vhost": "x"}, "host 'x'")],
)
def test_a_wrong_login_gives_one_line(broker, store, monkeypatch, change, problem):
    address = replace(broker.address, **change)
    monkeypatch.setenv("AMS_BROKER", address.secret_url())
    for words in ("broker check", "stage", "orchestrate", "messages", "run -- touch ran"):
        (line,) = ams_command(*words.split(), code=1).stderr.splitlines()
        assert problem in line and address.password not in line
    program = 'import numpy, ams; ams.surrogate("d", rtol=0.1)(abs)(numpy.ones(3))'
    first, last = run(script(program)).stderr.splitlines()
    assert problem in first and "could not be delivered" in last and not Path("ran").exists()


def test_until_idle_fails_without_a_broker_and_a_run_does_not(broker, store, cable, monkeypatch):
    monkeypatch.setenv("AMS_BROKER", cable.url)
    assert "Connection refused" in ams_command("stage", "--until-idle", code=1).stderr
    program = 'import numpy, ams; ams.surrogate("d", rtol=0.1)(abs)(numpy.ones((3, 1)))'
    assert "did not reach the broker" in ams_command("run", "--", *script(program)).stderr
    cable.plug()
    assert "did not reach" not in ams_command("run", "--", *script(program)).stderr
    assert len(numbers(store)) == 6


def test_the_printer_shows_copies_and_no_control_characters(broker, store, spawn):
    def printer(*words):
        process = spawn([*AMS, "messages", *words], **PIPES)
        assert "listening" in process.stderr.readline()
        return process

    text = printer("--count", "4")
    lines = printer("--json", "--rank", "7", "--domain", "d", "--kind", "rows", "--count", "1")
    rows = numbered(1, 4)
    rows.provenance["model"] = 5
    send(broker, *frames(0, 1), replace(message_of(rows), rank=7).encode(), b"\x1b[2J" * 20)
    ams_command("broker", "send", '{"type": "\\u001b]0;x\\u0007\u009b\u202e", "domain": "\\r"}')

    shown = text.communicate()[0]
    assert "domain=d rank=7 rows=3 inputs=[3, 2] outputs=[3, 1] models=[5]" in shown
    kinds = [line.split()[0] for line in shown.splitlines()]
    assert kinds == ["rows", "rows", "unreadable", "control", "summary"]
    assert shown.replace("\n", "").isprintable()
    record, summary = map(json.loads, lines.communicate()[0].splitlines())
    assert (record["rank"], summary["rows"]) == (7, 3) and summary["rows_per_second"] > 0
    ams_command("stage", "--until-idle")
    assert numbers(store) == [0, 1, 2, 3]


LEARNER = """
    import sys, time, numpy as np, ams

    @ams.surrogate("d", rtol=1e-3)
    def f(x):
        time.sleep(1e-4 * len(x))  # the cost of the physics
        return 2 + np.sin(x)

    rng = np.random.default_rng(0)
    while True:
        x = rng.random(300)
        assert np.mean(np.abs(f(x) / (2 + np.sin(x)) - 1) > 1e-3) < 0.05
        if f.stats().surrogate_rows or "once" in sys.argv:
            break
    print(f.stats().surrogate_rows, f.stats().physics_rows)
"""


def learner(*words, **environment):
    done = run([*script(LEARNER), *words], env=os.environ | {"AMS_STORE": ""} | environment)
    return [int(word) for word in done.stdout.split()]


def test_parts_started_by_hand_close_the_loop_for_ranks_with_no_store(broker, store, spawn):
    printer = spawn([*AMS, "messages", "--kind", "control", "--count", "1"], **PIPES)
    assert "listening" in printer.stderr.readline()
    services = [spawn([*AMS, name], **PIPES) for name in ("stage", "orchestrate")]
    computed = learner()[1]
    assert '"type": "new_data"' in printer.communicate()[0]
    ams_command("broker", "send", "terminate")
    assert [service.wait() for service in services] == [0, 0]
    assert len(numbers(store)) == computed

    # With every service gone, the broker still has the model, for this namespace alone.
    assert learner()[0] > 0 and learner("once", AMS_MODE="frozen")[0] > 200
    assert learner("once", AMS_MODE="frozen", AMS_NAMESPACE=f"{broker.namespace}.2") == [0, 300]


def test_a_rank_that_reconnects_gets_the_model_that_it_missed(
    broker, store_writer, cable, monkeypatch
):
    def relay():
        publish(store_writer, linear_model([[2]], 1))
        ams_command("orchestrate", "--until-trained", "--broker", broker.url)

    def uses(version):
        executor.execute(Recorder(lambda x: dear(x, 1)), [np.zeros(50)], outs=[np.empty(50)])
        return version in executor.stats().models

    relay()
    cable.plug()
    with monkeypatch.context() as patch:
        patch.setenv("AMS_BROKER", cable.url)
        patch.delenv("AMS_STORE")
        executor = ams.Executor("d", rtol=1e-3)
    with executor:
        wait_for(lambda: uses(1))
        cable.close()
        relay()
        assert not uses(2)
        cable.plug()
        wait_for(lambda: uses(2))


def test_ams_run_keeps_stores_apart_and_the_password_to_itself(broker, spawn, monkeypatch):
    monkeypatch.delenv("AMS_NAMESPACE")
    monkeypatch.delenv("AMS_BROKER")
    monkeypatch.setenv("AMS_LOG_LEVEL", "debug")
    launcher = spawn(
        [*AMS, "run", "--store", "a", "--broker", broker.url, "--", *script(LEARNER)], **PIPES
    )
    wait_for(lambda: len(psutil.Process(launcher.pid).children(recursive=True)) >= 4)
    said = [str(child.cmdline()) for child in psutil.Process(launcher.pid).children(recursive=True)]
    output, errors = launcher.communicate()
    said += [errors, *(path.read_text() for path in Path("a/logs").iterdir())]
    assert broker.address.password not in "".join(said)
    assert launcher.returncode == 0 and "model versions        1" in errors
    assert len(numbers("a")) == int(output.split()[1]) and not list(
        Path("a").glob("exchange/frames/*")
    )

    words = ["--broker", broker.credentials, "--", *script(LEARNER), "once"]
    assert ams_command("run", "--store", "b", *words).stdout == "0 300\n"
    assert int(ams_command("run", "--store", "a", *words).stdout.split()[0]) > 200
    assert len(numbers("b")) == 300


def test_a_forked_child_has_connections_of_its_own(broker, store):
    program = """
        import os, sys, numpy as np, ams
        f = ams.surrogate("d", rtol=1e-3)(lambda x: 2 * x)
        f(np.arange(10.0))
        if not (child := os.fork()):
            f(np.arange(10.0, 20))
            sys.exit()
        os.waitpid(child, 0)
        f(np.arange(20.0, 30))
    """
    run(script(program))
    assert not list(store.glob("spool/**/*.frame"))
    ams_command("stage", "--until-idle")
    assert numbers(store) == list(range(30))


@pytest.mark.parametrize("named", [False, True])
def test_the_printer_finds_the_namespace_of_a_store_s_run(broker, spawn, monkeypatch, named):
    monkeypatch.delenv("AMS_NAMESPACE")
    words = ["--store", "s", "--mode", "collect", *["--namespace", broker.namespace] * named]
    said = ams_command("run", *words, "--", "true").stderr
    namespace = re.search(r"the namespace on the broker is (\S+)", said)[1]
    assert (namespace == broker.namespace) == named
    printer = spawn([*AMS, "messages", "--store", "s", "--count", "1"], **PIPES)
    assert f"the namespace {namespace} on" in printer.stderr.readline()
    broker.namespace = namespace
    send(broker, *frames(0, 1))
    assert printer.communicate()[0].startswith("rows ")
