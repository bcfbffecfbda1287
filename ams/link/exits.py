"""The ways out of a process that skip `atexit`."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType

from ams.link.outbox import Outbox

_may_catch = True
_REPEAT_SECONDS = 0.2
_PUT_OFF_SECONDS = 0.002


def leave_signals_alone() -> None:
    """Catch nothing: in an embedded interpreter, a handler in Python might never get to run."""
    global _may_catch
    _may_catch = False


def deliver_at_exit(deliver: Callable[[], None], *, supervised: bool) -> None:
    """Have `deliver` run when a multiprocessing worker ends, and before SIGTERM ends a process.

    A handler in Python has to wait for compiled code to return. So SIGTERM is caught only where
    it is the ordinary way to stop and would otherwise be fatal: in the workers of a pool, and in a
    `supervised` process, whose launcher follows it up with SIGKILL.
    """

    def last_words() -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # the process is on its way out
        deliver()

    def terminated(_: int, frame: FrameType | None) -> None:
        if _hands_over_rows(frame):  # with a lock, which the delivery would wait for in vain
            threading.Timer(
                _PUT_OFF_SECONDS, signal.pthread_kill, (threading.get_ident(), signal.SIGTERM)
            ).start()
            return
        last_words()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.kill(os.getpid(), signal.SIGTERM)

    pooled = False
    if (processes := sys.modules.get("multiprocessing")) and processes.parent_process():
        processes.util.Finalize(None, last_words, exitpriority=0)
        pooled = processes.current_process().daemon
    in_main = threading.current_thread() is threading.main_thread()
    wanted = _may_catch and (supervised or pooled)
    if wanted and in_main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, terminated)
    if (
        pooled
        and in_main
        and getattr(signal.getsignal(signal.SIGTERM), "__module__", "") == __name__
    ):
        _insist()


def _hands_over_rows(frame: FrameType | None) -> bool:
    while frame and frame.f_code is not Outbox.add.__code__:
        frame = frame.f_back
    return frame is not None


def _insist() -> None:
    """Repeat a SIGTERM that came just before the main thread blocked, or to another thread.

    Python would leave its handler pending, and a pool waits for its workers for ever.
    """
    arrivals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    if (theirs := signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)) != -1:
        signal.set_wakeup_fd(theirs)
        os.close(arrivals)
        os.close(wakeup)
        return
    os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))
    main, handler = threading.get_ident(), signal.getsignal(signal.SIGTERM)

    def watch() -> None:
        while signal.SIGTERM not in os.read(arrivals, 64):
            pass
        while signal.getsignal(signal.SIGTERM) is handler:
            signal.pthread_kill(main, signal.SIGTERM)
            time.sleep(_REPEAT_SECONDS)

    threading.Thread(target=watch, name="ams-signals", daemon=True).start()
