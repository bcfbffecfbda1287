"""No trouble beside the command ends `ams run` early, or changes its exit code."""

import os
import resource
import signal
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from support import AMS, ams_command, run, script, wait_for

EXIT_7 = ["sh", "-c", "echo ran; exit 7"]
# Names each signal that it gets in a file, and ends at SIGTERM.
LISTENER = """
    import pathlib, signal, sys, time

    for name in ("SIGUSR1", "SIGUSR2", "SIGQUIT"):
        signal.signal(signal.Signals[name], lambda *_, name=name: pathlib.Path(name).touch())
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
    pathlib.Path("ready").touch()
    while True:
        time.sleep(0.01)
"""


def program(name, text):
    Path(name).write_text(text)
    Path(name).chmod(0o755)
    return f"./{name}"


def test_a_program_in_this_folder_runs_and_one_that_cannot_gives_126():
    ams_command("run", "--mode", "off", "--", program("a.out", "#!/bin/sh\nexit 7"), code=7)
    broken = program("broken", "#!/no/such/shell\n")
    assert "a valid `#!` line" in ams_command("run", "--mode", "off", "--", broken, code=126).stderr


def test_a_disk_that_takes_no_byte(store):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    words = ["run", "--broker", "private", "--", *EXIT_7]
    server = Path(program("rabbitmq-server", "")).absolute()
    environment = os.environ | {"PATH": f"{server.parent}:{os.environ['PATH']}"}
    done = run([*AMS, *words], 7, preexec_fn=limit, env=environment)
    assert done.stdout == "ran\n" and "Traceback" not in done.stderr
    for trouble in ("rows go through the store", "`ams stage`", "`ams orchestrate`", "no summary"):
        assert trouble in done.stderr


def test_a_store_that_cannot_be_created():
    done = ams_command("run", "--store", "/proc/self/store", "--", *EXIT_7, code=7)
    assert "the command runs all the same" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("library", ["sqlalchemy", "psutil"])
def test_a_library_that_does_not_load(store, tmp_path, monkeypatch, library):
    Path(f"{library}.py").write_text("raise ValueError('built for another Python')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    done = run([*AMS, "run", "--", *EXIT_7], 7)
    assert done.stdout == "ran\n" and "Traceback" not in done.stderr
    assert "built for another Python" in done.stderr


@pytest.mark.parametrize("redirection", ["2>&-", "<&- >&- 2>&-", "2>/dev/full"])
def test_standard_streams_that_take_nothing(monkeypatch, redirection):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    command = [*AMS, "run", "--mode", "off", "--", "sh", "-c", "exit 7"]
    assert run(["sh", "-c", f'exec "$@" {redirection}', "sh", *command], 7).stdout == ""


def test_signals_reach_the_command_while_the_catalog_is_locked(store_writer, spawn):
    def ignore_quit():  # as a shell does for a job in the background
        signal.signal(signal.SIGQUIT, signal.SIG_IGN)

    command = [*AMS, "run", "--mode", "collect", "--", *script(LISTENER)]
    with closing(sqlite3.connect(store_writer.root / "catalog.sqlite")) as other:
        other.execute("BEGIN EXCLUSIVE")
        launcher = spawn(command, stderr=subprocess.PIPE, preexec_fn=ignore_quit)
        wait_for(Path("ready").exists)
        for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGQUIT):
            launcher.send_signal(number)
            wait_for(Path(number.name).exists, 20)
    launcher.terminate()
    assert "summary" in launcher.stderr.read() and launcher.wait() == 7


def test_a_workflow_outlasts_a_signal_that_it_cannot_pass_on(spawn):
    job = 'command = ["sh", "-c", "touch ready; until [ -e go ]; do sleep 0.01; done"]'
    Path("flow.toml").write_text(f'mode = "off"\ndomains.d.rtol = 0.1\n[[jobs]]\n{job}')
    launcher = spawn([*AMS, "deploy", "flow.toml"], stderr=subprocess.PIPE)
    wait_for(Path("ready").exists)
    launcher.send_signal(signal.SIGUSR1)
    assert any("SIGUSR1 is not passed on" in line for line in launcher.stderr)
    Path("go").touch()
    assert launcher.wait() == 0


@pytest.mark.parametrize(("umask", "mode"), [(0o002, 0o664), (0o077, 0o600)])
def test_every_file_follows_the_umask(store, umask, mode):
    code = f"""
import glob, time, numpy, ams
ams.surrogate("d", rtol=0.1)(abs)(numpy.ones(3))
while not glob.glob("{store}/logs/*.log"):  # a short run would start no service
    time.sleep(0.01)
"""
    run([*AMS, "run", "--mode", "collect", "--", *script(code)], umask=umask)
    modes = {path.suffix: path.stat().st_mode & 0o777 for path in store.rglob("*.*")}
    assert {".sqlite", ".h5", ".log"} <= modes.keys() and set(modes.values()) == {mode}
