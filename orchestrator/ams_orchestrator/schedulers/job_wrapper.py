"""A script that runs the job described in a folder, and records its exit code there.

It also forwards signals, enforces the time limit and kills leftover processes. Every job pays for
its start-up, so it imports nothing of AMS and little else.
"""

import ctypes
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

CONFIG_FILE = "job.json"
# These are symbolic links, because a link is created with its content atomically.
PID_LINK, EXIT_LINK = "pid", "exit"
TIME_LIMIT = "time limit"

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_FORWARDED = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1)


def process_control(option: int, value: int) -> Callable[[], None]:
    """A call of Linux's `prctl` that is safe between fork and exec. Elsewhere it does nothing."""
    prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else lambda *_: None
    return lambda: prctl(option, value, 0, 0, 0)


def ending_with_parent(number: int) -> Callable[[], None]:
    """A `preexec_fn`: the child gets this signal when the thread that started it dies."""
    return process_control(_PR_SET_PDEATHSIG, int(number))


def adopt_orphans() -> None:
    """Descendants whose parents die become this process's children, so that they can be found."""
    process_control(_PR_SET_CHILD_SUBREAPER, 1)()


def _signal_all(number: int) -> None:
    import psutil

    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            process.send_signal(number)


def _has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _run(command: list[str], seconds: float | None, grace: float, tidy: bool) -> str:
    """Run the command. Returns its exit code as text, followed by `TIME_LIMIT` if it timed out.

    With `tidy`, orphaned descendants are adopted, so that they are ended too.
    """
    group, received, parent = 0, list[int](), os.getppid()

    def forward(number: int, _: object = None) -> None:
        received.append(number)
        if number == signal.SIGTERM and os.getppid() != parent:  # no parent is left to send SIGKILL
            signal.signal(signal.SIGALRM, lambda *_: forward(signal.SIGKILL))
            signal.setitimer(signal.ITIMER_REAL, grace)
        elif number == signal.SIGALRM:
            signal.setitimer(signal.ITIMER_REAL, grace)
            number = signal.SIGTERM if received.count(number) == 1 else signal.SIGKILL
        if group:
            with suppress(ProcessLookupError):
                os.killpg(group, number)

    for number in (*_FORWARDED, signal.SIGALRM):
        signal.signal(number, forward)
    if tidy:
        adopt_orphans()
    try:
        child = subprocess.Popen(
            command, process_group=0, preexec_fn=ending_with_parent(signal.SIGKILL)
        )
    except OSError as error:
        print(f"cannot start {command[0]}: {error.strerror}", file=sys.stderr)
        return "127"
    group, early = child.pid, received[:]
    for each in early:
        forward(each)
    signal.setitimer(signal.ITIMER_REAL, seconds or 0)
    code = child.wait()
    signal.setitimer(signal.ITIMER_REAL, 0)

    # End leftover processes with SIGTERM, and with SIGKILL after the grace period. If they were
    # signalled already, they first get 2 s to exit.
    deadline = time.monotonic() + grace
    next_signal = time.monotonic() + (2 if received else 0)
    while _has_children():
        if time.monotonic() >= next_signal:
            _signal_all(signal.SIGKILL if next_signal >= deadline else signal.SIGTERM)
            next_signal = deadline
        time.sleep(0.02)
    code = 128 - code if code < 0 else code
    return (
        f"{code or 128 + signal.SIGTERM} {TIME_LIMIT}" if signal.SIGALRM in received else str(code)
    )


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    with suppress(FileExistsError, FileNotFoundError):  # it was submitted twice, or is not wanted
        (folder / PID_LINK).symlink_to(str(os.getpid()))
        (folder / EXIT_LINK).symlink_to(_run(**json.loads((folder / CONFIG_FILE).read_bytes())))
