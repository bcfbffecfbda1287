"""Runs the command of `ams run` in the foreground, and stops it with escalating signals."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil

from ams.errors import AMSError
from ams_orchestrator.schedulers.interface import GRACE_SECONDS, shell_code
from ams_orchestrator.schedulers.job_wrapper import adopt_orphans

# A SIGINT that was sent to the whole process group has reached the command already, and a
# second one would cut its clean-up short.
_FORWARD_SECONDS = 1.0
# A variable that marks the command and its descendants. The services share every other one.
_MARK = "AMS_FOREGROUND"


class NotExecutable(AMSError):
    """Raised when the system cannot start a command, such as a script without its interpreter."""


def _owns_terminal() -> bool:
    with suppress(OSError), Path("/dev/tty").open("rb") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


class ForegroundCommand:
    """The user's command. It runs in this process's group, so that it keeps the terminal."""

    def __init__(self, command: list[str], environment: dict[str, str]) -> None:
        adopt_orphans()
        self._run = environment["AMS_RUN"]
        full = os.environ | environment | {_MARK: self._run}
        # Descriptors that the launcher inherited, such as MPI's, are the command's too.
        try:
            self._process = subprocess.Popen(command, env=full, close_fds=False)
        except OSError as error:
            raise NotExecutable(error.strerror) from None
        self._pending_signals: list[tuple[float, int]] = []
        self._interrupts = 0

    def exit_code(self) -> int | None:
        """None while the command, or after a signal any of its processes, still runs."""
        while self._pending_signals and time.monotonic() >= self._pending_signals[0][0]:
            number = self._pending_signals.pop(0)[1]
            for process in self._processes():
                with suppress(psutil.Error):
                    process.send_signal(number)
        code = self._process.poll()
        if code is None:
            return None
        if self._interrupts and self._processes():
            if (
                self._pending_signals and self._pending_signals[0][1] == signal.SIGTERM
            ):  # only its children are left
                self._pending_signals[0] = (
                    min(self._pending_signals[0][0], time.monotonic() + 2),
                    signal.SIGTERM,
                )
            return None
        return shell_code(code)

    def forward(self, number: int) -> None:
        """Send a signal to the command alone, as if it had been started without a launcher."""
        self._process.send_signal(number)

    def interrupt(self, number: int) -> None:
        """Forward a stop signal, and schedule SIGTERM and SIGKILL.

        Only a third signal kills at once, since a SIGTERM can come both from the scheduler and
        from a script that passes it on.
        """
        self._interrupts += 1
        now = time.monotonic()
        if self._interrupts == 1 and number == signal.SIGINT:
            self._pending_signals = [] if _owns_terminal() else [(now + _FORWARD_SECONDS, number)]
            self._pending_signals += [(now + GRACE_SECONDS, signal.SIGTERM)]
            self._pending_signals += [(now + 2 * GRACE_SECONDS, signal.SIGKILL)]
        elif self._interrupts <= 2:
            self._pending_signals = [(now, signal.SIGTERM), (now + GRACE_SECONDS, signal.SIGKILL)]
        else:
            self._pending_signals = [(now, signal.SIGKILL)]

    def _processes(self) -> list[psutil.Process]:
        """The live descendants of this process that are not services or their jobs."""
        found = []
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error, OSError):
                ours = process.pid == self._process.pid or os.getsid(process.pid) == os.getsid(0)
                ours = ours or process.environ().get(_MARK) == self._run
                if ours and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found
