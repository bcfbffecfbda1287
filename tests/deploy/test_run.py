"""`ams run` as a launcher."""

import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import ams
from support import AMS, ams_command, run, script, wait_for

# Counts its rows in a file until it is interrupted, and leaves a child behind.
ENDLESS = """
    import pathlib, signal, subprocess, sys, time, numpy as np, ams

    stop = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: stop.append(number))
    subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"], start_new_session=True)
    f, rows = ams.surrogate("d", rtol=1e-3)(lambda x: time.sleep(0.01) or 2 * x), 0
    while not stop:
        rows += len(f(np.ones(1)))
        pathlib.Path("running").touch()
    pathlib.Path("rows").write_text(str(rows))
    sys.exit(128 + stop[0])
"""


def test_the_command_gets_its_arguments_input_and_store_and_gives_its_code(tmp_path):
    Path("typer.py").write_text("raise SystemExit('the services imported a file of the user')")
    code = "import os, sys; print(sys.argv[1:], input(), os.environ['AMS_STORE']); sys.exit(7)"
    launcher = Path(sys.executable).with_name("ams")
    done = run(
        [launcher, "run", "--", sys.executable, "-c", code, "--store", "$X y"], 7, input="hi"
    )
    assert done.stdout == f"['--store', '$X y'] hi {tmp_path / 'ams-store'}\n"
    assert "no wrapped routine reported a call" in done.stderr and "ended" not in done.stderr


def test_codes_for_a_signal_and_for_a_command_that_cannot_start(tmp_path):
    assert "not found" in ams_command("run", "--", "no-such-program", code=127).stderr
    Path("text").touch()
    assert "not executable" in ams_command("run", "--", "./text", code=126).stderr
    ams_command("run", "--mode", "off", "--", "sh", "-c", "kill -9 $$", code=137)
    assert not (tmp_path / "ams-store").exists()


def test_an_unusable_store_is_refused_before_the_command_starts():
    Path("file").touch()
    done = ams_command("run", "--store", "file", "--", "touch", "ran", code=1)
    assert "cannot create a store" in done.stderr and not Path("ran").exists()


@pytest.mark.parametrize(
    ("send", "number"),
    [(os.kill, signal.SIGTERM), (os.kill, signal.SIGINT), (os.killpg, signal.SIGINT)],
)
def test_a_signal_stops_everything_and_keeps_the_rows(store, send, number):
    command = [*AMS, "run", "--", *script(ENDLESS)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, start_new_session=True) as launcher:
        family = psutil.Process(launcher.pid).children
        wait_for(lambda: Path("running").exists() and len(family(recursive=True)) >= 5)
        started = family(recursive=True)
        send(launcher.pid, number)
        assert b"summary" in launcher.stderr.read()
    assert launcher.returncode == 128 + number
    assert not [p for p in started if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]
    assert len(ams.Store(store).read("d")[0]) == int(Path("rows").read_text())


def test_a_terminal_has_a_live_line_and_ctrl_c(store):
    master, terminal = pty.openpty()
    with subprocess.Popen(
        [*AMS, "run", "--", *script(ENDLESS)],
        env=os.environ | {"TERM": "xterm"},
        preexec_fn=lambda: os.login_tty(terminal),
        pass_fds=[terminal],
    ) as launcher:
        os.close(terminal)
        screen = b""
        while b"no model yet" not in screen:
            screen += os.read(master, 4096)
        os.write(master, b"\x03")
        with suppress(OSError):
            while data := os.read(master, 4096):
                screen += data
    os.close(master)
    assert launcher.returncode == 130
    reserved, released = screen.index(b"\x1b[1;23r"), screen.index(b"\x1b[r")
    assert reserved < released < screen.index(b"summary")


def test_a_log_has_plain_lines(store):
    with subprocess.Popen(
        [*AMS, "run", "--", *script(ENDLESS)], stderr=subprocess.PIPE
    ) as launcher:
        line = next(line for line in launcher.stderr if b"rows," in line)
        launcher.terminate()
        assert b"\x1b" not in line + launcher.stderr.read()
    assert b"0.0% by the surrogate" in line
