"""`ams.session`: what `ams run` does, from inside a script or a notebook.

The launcher runs as a process of its own, ams_deploy/attached.py, whose "simulation" waits for a
line on its standard input. So it also stops the services if this process is killed.
"""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Self

from ams.errors import AMSError, InputError
from ams.executor import process
from ams.executor.runner import follow_environment
from ams.settings import Mode, Settings
from ams.status_line import StatusLine, as_html

_running: "Session | None" = None


class Session:
    """The services that learn from this process's wrapped routines. `ams.session` makes one.

    Attributes:
        summary: What `ams run` prints at its end, once the session has stopped.
    """

    def __init__(self, store: Path, mode: Mode) -> None:
        self._store, self._mode, self.summary = store, mode, ""
        self._launcher: subprocess.Popen[str] | None = None
        self._replaced: dict[str, str | None] = {}  # the variables as they were

    def start(self) -> Self:
        """Start the services. A session that is still running is stopped first.

        Under `ams run` it does nothing, since that run is already learning.
        """
        global _running
        if _running:
            _running.stop()
        if os.environ.get("AMS_RUN"):
            return self
        before = Settings.from_environment()
        self._messages: list[str] = []
        command = [sys.executable, "-P", "-m", "ams_deploy.attached", str(self._store), self._mode]
        # In a session of its own, so that Ctrl-C or an interrupted cell does not reach it.
        self._launcher = launcher = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        )
        self._line, ready = StatusLine(overwrites=False), threading.Event()
        self._variables: dict[str, str] = {}
        self._reader = threading.Thread(
            target=self._read, args=(launcher, ready), name="ams-session", daemon=True
        )
        self._reader.start()
        _running = self
        ready.wait()
        if not self._variables:
            self.stop()
            raise AMSError(f"the session cannot start: {self.summary.removeprefix('ams: ')}")
        self._replaced = {name: os.environ.get(name) for name in self._variables}
        os.environ.update(self._variables)
        follow_environment(before)
        return self

    def _read(self, launcher: "subprocess.Popen[str]", ready: threading.Event) -> None:
        """Each of the launcher's lines is a JSON pair of a kind and a value, or else an error."""
        assert launcher.stdout
        for line in launcher.stdout:
            try:
                kind, value = json.loads(line)
            except (TypeError, ValueError):
                kind, value = "message", line.rstrip()
            if kind == "variables":
                self._variables = value
                ready.set()
            elif kind == "progress":
                self._line.show(value)
            else:
                self._messages.append(value)
        ready.set()

    def stop(self) -> None:
        """Store the last rows, end the services, and show the summary.

        A routine that has no model yet gets one last training, which an interrupt cuts short. From
        then on the physics answers.
        """
        global _running
        launcher, self._launcher = self._launcher, None
        if not (launcher and _running is self):
            return
        _running, before = None, Settings.from_environment()
        for name, value in self._replaced.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})
        try:
            follow_environment(before)
        finally:
            self._end(launcher)

    def _end(self, launcher: "subprocess.Popen[str]") -> None:
        assert launcher.stdin and launcher.stdout
        with suppress(OSError), launcher.stdin:  # a forked child may hold the pipe open
            launcher.stdin.write("\n")
        try:
            launcher.wait()
        except KeyboardInterrupt:
            launcher.send_signal(signal.SIGINT)
            launcher.wait()
            raise
        finally:
            self._reader.join()
            launcher.stdout.close()
            self.summary = "\n".join(self._messages)
        if self._variables:
            if self._line.in_notebook:  # the summary belongs to the cell that stops the session
                self._line.finish("ams: the session has ended")
            StatusLine(overwrites=False).finish(self.summary)

    def __enter__(self) -> Self:
        return self if _running is self else self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        state = "running" if _running is self else "stopped"
        return f"<ams session, {state}, with the store {str(self._store)!r}>"

    def _repr_html_(self) -> str:
        return as_html(self.summary or repr(self))


def session(store: str | os.PathLike[str] | None = None, mode: str | None = None) -> Session:
    """What `ams run` does, from inside Python.

    Use it as `with ams.session():`, or call its `start()` and `stop()`. Meanwhile every wrapped
    routine and executor of the process takes part, and so do the processes that it starts.

    Args:
        store: The store's folder. By default `AMS_STORE`, or else `ams-store`.
        mode: `learn`, `collect`, `frozen` or `off`. By default `AMS_MODE`, or else `learn`.
    """
    own = _running._replaced if _running else {}
    usual = {name: own.get(name, os.environ.get(name)) for name in ("AMS_STORE", "AMS_MODE")}
    mode = mode or usual["AMS_MODE"] or Mode.LEARN
    if str(mode).strip().lower() not in list(Mode):
        raise InputError(f"mode must be learn, collect, frozen or off, but is {mode!r}")
    folder = Path(store or usual["AMS_STORE"] or "ams-store").expanduser().absolute()
    return Session(folder, Mode(mode.strip().lower()))


def running_id() -> str:
    """The id of the session that this process has started, or ""."""
    return _running._variables.get("AMS_RUN", "") if _running else ""


def ensure_running() -> None:
    """Start a session that lasts as long as the process, unless a run is learning already."""
    if not os.environ.get("AMS_RUN"):
        session().start()


def _stop_at_exit() -> None:
    if _running:
        _running.stop()


def _forget() -> None:
    """A forked child takes part in the session, but it is the parent's to stop."""
    global _running
    _running = None


process.before_exit.append(_stop_at_exit)
process.after_fork.append(_forget)
