"""`ams.AMSMonitor`. A process reads its settings once, so what records runs in its own."""

import asyncio
import inspect
import os

import pytest

import ams
from ams.data.meter import MAX_NAMES, OTHERS
from support import ams_command, drain, run, script


def monitors(store_writer):
    with store_writer.catalog.reading() as catalog:
        (only,) = catalog.history.runs()
        return catalog.history.monitors(only.id)


PROGRAM = """
    import asyncio, contextlib, os, sys, threading, numpy as np, ams

    shared = ams.AMSMonitor("block")

    class Mesh:
        @ams.AMSMonitor
        def advance(self):
            with shared, shared:
                ams.AMSMonitor.count("cells", np.int64(2))

    @ams.AMSMonitor("raises")
    async def fail():
        await asyncio.sleep(0)
        raise KeyError

    def work():
        for _ in range(2000):
            Mesh().advance()

    with ams.Executor("d", rtol=1e-3) as executor:
        executor.execute(lambda *_: work(), [np.ones(2)], outs=[np.ones(2)])
    sys.setswitchinterval(1e-5)
    threads = [threading.Thread(target=work) for _ in range(3)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    with contextlib.suppress(KeyError):
        asyncio.run(fail())
    if not (child := os.fork()):
        work()
        sys.exit()
    os.waitpid(child, 0)
    print({"h5py", "sqlalchemy", "scipy"} & set(sys.modules))
"""


@pytest.mark.parametrize("transport", ["directory", "broker"])
def test_threads_forks_and_coroutines_are_each_counted_once(store_writer, request, transport):
    if transport == "broker":
        request.getfixturevalue("broker")
    alone = {"AMS_STORE": ""} if transport == "broker" else {}
    assert run(script(PROGRAM), env=os.environ | alone).stdout == "set()\n"
    ams_command("stage", "--until-idle")
    meter = monitors(store_writer)
    calls = {tag: timer.calls for tag, timer in meter.timers.items()}
    assert calls == {"Mesh.advance": 10_000, "block": 20_000, "raises": 1}
    assert meter.counts == {"cells": 20_000}
    assert all(0 < timer.longest <= timer.seconds for timer in meter.timers.values())
    with store_writer.catalog.reading() as catalog:
        (stager,) = catalog.history.services()
    assert stager.stopped and stager.waiting == (0 if transport == "broker" else None)
    assert stager.meter.counts["rows"] == 2 and "write shards" in stager.meter.timers


def test_tags_beyond_the_limit_share_one_timer(store_writer):
    run(script("import ams\nfor n in range(1000):\n  with ams.AMSMonitor(f'step {n}'): pass"))
    drain(store_writer.root)
    timers = monitors(store_writer).timers
    assert len(timers) == MAX_NAMES + 1 and timers[OTHERS].calls == 1000 - MAX_NAMES


@pytest.mark.parametrize("settings", [{}, {"AMS_STORE": "store", "AMS_MODE": "off"}])
def test_with_nowhere_to_record_it_starts_and_writes_nothing(tmp_path, settings):
    program = """
        import threading, ams
        with ams.AMSMonitor("a"):
            ams.AMSMonitor.count("b")
            print(ams.AMSMonitor()(abs)(-3), threading.active_count())
    """
    assert run(script(program), env=os.environ | settings).stdout == "3 1\n"
    assert [path.name for path in tmp_path.iterdir()] == ["program.py"]


def test_a_decorated_function_is_still_itself():
    @ams.AMSMonitor(tag="t")
    async def double(x, *, times=2):
        """Doubles."""
        return times * x

    assert (double.__name__, double.__doc__) == ("double", "Doubles.")
    assert str(inspect.signature(double)) == "(x, *, times=2)"
    assert inspect.iscoroutinefunction(double) and asyncio.run(double(2, times=3)) == 6


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: ams.AMSMonitor(3), "a string of 1 to 100 characters, but got 3"),
        (lambda: ams.AMSMonitor("x" * 101), "1 to 100 characters"),
        (lambda: ams.AMSMonitor().__enter__(), "a block needs a tag"),
        (lambda: ams.AMSMonitor(dict), "decorates a function, but got <class 'dict'>"),
        (lambda: ams.AMSMonitor("g")(lambda: (yield)), "g: a generator does its work after"),
        (lambda: ams.AMSMonitor.count("n", float("nan")), "n: an amount is a number .* got nan"),
        (lambda: ams.AMSMonitor.count("n", "1"), "but got '1'"),
    ],
)
def test_misuse_is_refused_even_with_no_store(misuse, message):
    with pytest.raises(ams.AMSError, match=message):
        misuse()
