"""The user's command, and how it is stopped."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil

from ams.errors import AMSError
from ams_orchestrator.schedulers.interface import GRACE_SECONDS, shell_code
from ams_orchestrator.schedulers.shepherd import adopt_orphans

# A SIGINT that was sent to the whole process group has reached the command already, and a
# second one would cut its clean-up short.
_FORWARD_SECONDS = 1.0
# Set for the command alone, and so for all that it starts. The services share every other variable.
_MARK = "AMS_FOREGROUND"


class NotExecutable(AMSError):
    """The system cannot start the command's file, such as a script whose interpreter is missing."""


def _owns_terminal() -> bool:
    with suppress(OSError), Path("/dev/tty").open("rb") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


class Simulation:
    """Runs in this process's group, so that it keeps the terminal."""

    def __init__(self, command: list[str], environment: dict[str, str]) -> None:
        adopt_orphans()
        self._run = environment["AMS_RUN"]
        whole = os.environ | environment | {_MARK: self._run}
        # Descriptors that the launcher inherited, such as MPI's, are the command's too.
        try:
            self._process = subprocess.Popen(command, env=whole, close_fds=False)
        except OSError as error:
            raise NotExecutable(error.strerror) from None
        self._plan: list[tuple[float, int]] = []
        self._interrupts = 0

    def exit_code(self) -> int | None:
        """None while the command, or after a signal any of its processes, still runs."""
        while self._plan and time.monotonic() >= self._plan[0][0]:
            number = self._plan.pop(0)[1]
            for process in self._processes():
                with suppress(psutil.Error):
                    process.send_signal(number)
        code = self._process.poll()
        if code is None:
            return None
        if self._interrupts and self._processes():
            if self._plan and self._plan[0][1] == signal.SIGTERM:  # no need to wait for that
                self._plan[0] = (min(self._plan[0][0], time.monotonic() + 2), signal.SIGTERM)
            return None
        return shell_code(code)

    def forward(self, number: int) -> None:
        """Send a signal to the command alone, as if it had been started without a launcher."""
        self._process.send_signal(number)

    def interrupt(self, number: int) -> None:
        """Pass a signal on, and follow it with stronger ones. Each repeat moves one step on."""
        self._interrupts += 1
        now = time.monotonic()
        if self._interrupts == 1 and number == signal.SIGINT:
            self._plan = [] if _owns_terminal() else [(now + _FORWARD_SECONDS, number)]
            self._plan += [(now + GRACE_SECONDS, signal.SIGTERM)]
            self._plan += [(now + 2 * GRACE_SECONDS, signal.SIGKILL)]
        elif self._interrupts <= 2:
            self._plan = [(now, signal.SIGTERM), (now + GRACE_SECONDS, signal.SIGKILL)]
        else:
            self._plan = [(now, signal.SIGKILL)]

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
