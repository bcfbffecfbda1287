"""`ams.session()` and `pretrain`, in scripts and in a real Jupyter kernel."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from jupyter_client.manager import KernelManager

import ams
from support import ROOT, run, wait_for

PRELUDE = """
import json, math, os, time, numpy as np, ams

def exact(x, y):
    return np.exp(0.4 * x) * (2 + np.sin(x + 2 * y))

@ams.surrogate("d", rtol=1e-3)
def f(x, y):
    time.sleep(2e-5 * len(x))
    return exact(x, y)

def until_learnt(f, inputs=2):
    answered = f.stats().surrogate_rows
    while f.stats().surrogate_rows < answered + 5000:
        result = f(*(x := np.random.random((inputs, 500))))
    return x, result
"""


def script(code):
    return [sys.executable, "-W", "error", "-c", PRELUDE + code]


def services():
    """The processes that have this test's folder in their command."""
    found = psutil.process_iter(["cmdline"])
    return [each for each in found if str(Path.cwd()) in " ".join(each.info["cmdline"] or ())]


def test_a_session_learns_what_was_called_before_it_and_leaves_nothing_behind():
    done = run(
        script("""
f(*np.ones((2, 3)))
executor = ams.Executor("e", 1e-3)
with ams.session(store="my store") as session:
    until_learnt(f)
    executor.execute(lambda a, b, c: None, [np.ones(4)], [], [np.ones(4)])
assert "by the surrogate" in session.summary and not [x for x in os.environ if "AMS_" in x]
before = f.stats().surrogate_rows
assert before >= 5000
assert f(*np.ones((2, 99)))[0] == exact(1, 1) and f.stats().surrogate_rows == before

frozen = ams.session("my store", "frozen").start()
f(*np.random.random((2, 1000)))
assert f.stats().surrogate_rows > before + 500
""")
    )
    assert done.stderr.count("ams: summary") == 2 and "the promise" in done.stderr
    assert len(ams.Store("my store").read("e")[0]) == 4 and not services()


def test_the_services_end_when_the_process_is_killed(spawn):
    code = "ams.session().start(); until_learnt(f); print(flush=True); time.sleep(100)"
    process = spawn(script(code), stdout=subprocess.PIPE)
    process.stdout.readline()
    assert len(services()) > 2
    process.kill()
    wait_for(lambda: not services())


def test_a_session_joins_ams_run_and_names_a_bad_setting():
    joined = run(
        [
            sys.executable,
            "-m",
            "ams_deploy",
            "run",
            "--",
            *script("""
with ams.session("other"):
    f(*np.ones((2, 3)))
"""),
        ]
    )
    assert joined.stderr.count("ams: summary") == 1 and not Path("other").exists()
    Path("file").touch()
    with pytest.raises(ams.AMSError, match="cannot create a store"):
        ams.session("file").start()
    with pytest.raises(ams.AMSError, match="mode must be"):
        ams.session(mode="lern")
    assert "AMS_RUN" not in os.environ


def test_pretraining_leaves_out_what_raises_and_says_what_share_is_answered():
    done = run(
        script("""
@ams.surrogate("cell", rtol=1e-3)
def g(x, y, shift=0.0):
    time.sleep(1e-4)
    return math.sqrt(1.1 - x) * math.log(y) + 10 + shift if x < 1 else 1 / 0

result = g.pretrain(x=(0, 1.1), y=(1, 2), time_limit=100)
before, wrong = g.stats().surrogate_rows, 0
for x, y in np.random.random((2000, 2)).tolist():
    wrong += abs(g(x, 1 + y) / g.__wrapped__(x, 1 + y) - 1) > 1e-3
try:
    g(1.08, 1.5)
except ZeroDivisionError:
    print(json.dumps([vars(result), g.stats().surrogate_rows - before, wrong]))
""")
    )
    result, answered, wrong = json.loads(done.stdout)
    assert result["share"] > 0.9 and answered > 1700 and wrong < 30
    assert 100 < result["failed_rows"] < result["physics_rows"]
    assert "on" in done.stderr and "of which it failed" in done.stderr and not services()


def test_pretraining_keeps_its_time_limit_and_names_what_is_wrong(monkeypatch):
    monkeypatch.setenv("AMS_MODE", "frozen")
    f = ams.surrogate("d", 1e-3)(lambda x, y: x[:, 0] / y[:])
    result = f.pretrain(([0, 1], [1, 2]), y=(1e-3, 1e3), time_limit=1e-9)
    assert (result.share, result.physics_rows, result.timed_out) == (0, 1, True)
    for ranges, words in [
        ({"x": (0, 1)}, "missing a required argument: 'y'"),
        ({"x": (1, 0), "y": 1}, r"x must be a finite range \(low, high\)"),
        ({"x": 1, "y": 1}, "needs a range"),
        ({"x": (0, 1), "y": (0, 1)}, "failed on all of 64 rows .* IndexError"),
    ]:
        with pytest.raises(ams.AMSError, match=words):
            f.pretrain(**ranges)


def test_a_stiff_flow_converges_as_it_does_with_the_physics():
    def solve(mode):
        program = ROOT / "examples/implicit_flow/sim.py"
        command = [sys.executable, program, "--cells", 30, "--save", "saved.json"]
        done = run(command, env=os.environ | {"AMS_MODE": mode})
        return json.loads(Path("saved.json").read_text())["solvers"], done.stderr

    (plain, _), (learnt, said) = solve("off"), solve("learn")
    assert float(said.partition("the model answers ")[2].partition("%")[0]) > 90
    for name, exact in plain.items():
        assert learnt[name]["calls"] <= 1.2 * exact["calls"]
        assert learnt[name]["state"] == pytest.approx(exact["state"], rel=3e-3)


class Notebook:
    def __init__(self):
        self.manager = KernelManager(transport="ipc", ip=str(Path("kernel").absolute()))
        self.manager.start_kernel()
        self.client, self.shown = self.manager.client(), []
        self.client.start_channels()
        self.client.wait_for_ready(60)

    def run(self, code, interrupt_at=None):
        """The cell's status. All that the kernel displays goes to `shown`."""

        def output(message):
            content = message["content"]
            self.shown.append(content.get("data", {}).get("text/html") or content.get("text", ""))
            if interrupt_at and interrupt_at in self.shown[-1]:
                self.manager.interrupt_kernel()

        reply = self.client.execute_interactive(code, output_hook=output, timeout=150)["content"]
        return reply.get("ename", "ok")


def test_a_notebook_survives_an_interrupted_cell_and_a_redefined_function():
    notebook = Notebook()
    try:
        assert notebook.run(PRELUDE + "session = ams.session('<b>store').start()") == "ok"
        endless = "until_learnt(f); print('learnt', flush=True)\nwhile True: until_learnt(f)"
        assert notebook.run(endless, interrupt_at="learnt") == "KeyboardInterrupt"
        other_physics = """
@ams.surrogate("d", rtol=1e-3)
def f(x, y):
    time.sleep(2e-5 * len(x))
    return 2 * exact(x, y)
x, result = until_learnt(f)
assert np.mean(abs(result / exact(*x) - 2) > 2e-3) < 0.05
"""
        other_fields = """
@ams.surrogate("d", rtol=1e-3)
def f(x, y, z):
    time.sleep(2e-5 * len(x))
    return exact(x, y) + z
assert f.pretrain((0, 1), (0, 1), (0, 1)).share > 0.9
"""
        assert notebook.run(other_physics) == notebook.run(other_fields) == "ok"
        assert notebook.run("session.stop()") == "ok"
        shown = "\n".join(notebook.shown)
        assert "so it is learnt as d-" in shown and "% answered" in shown
        assert "rows, " in shown and "<pre>ams: summary" in shown and "&lt;b&gt;store" in shown
        assert notebook.run("ams.session('<b>store').start()") == "ok"
    finally:
        notebook.client.stop_channels()
        notebook.manager.shutdown_kernel()
    wait_for(lambda: not services())
