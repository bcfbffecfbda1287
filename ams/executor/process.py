"""The one place that handles a Python rank's forks, its exit and its signals.

It also gives the core its way into Python: to the log, the allocators and the physics.
"""

import atexit
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

import ams
from ams.arrays import Array
from ams.core import binding
from ams.executor.callback import call_on_plain_arrays
from ams.logs import configure_logging
from ams.memory.allocators import Resource
from ams.memory.buffer import Buffer
from ams.rabbit.address import Address
from ams.settings import Settings

log = logging.getLogger("ams.core")

_REPEAT_SECONDS = 0.2

# Other modules add what must happen in a forked child, and at exit before the rows are delivered.
after_fork: list[Callable[[], object]] = []
before_exit: list[Callable[[], object]] = []

# Whether the program is a compiled one. No signal is then caught: a handler in Python might never
# get to run.
embedded = False


def prepare(settings: Settings) -> None:
    """Set up the log, and refuse a broker's address that no relay could use."""
    configure_logging()
    if settings.connects and settings.broker:
        Address.of(settings.broker).check()


def _log(level: int, message: bytes) -> None:
    log.log(level, "%s", message.decode(errors="surrogateescape"))


def _find_python() -> tuple[bytes, bytes]:
    return os.fsencode(sys.executable), os.fsencode(Path(ams.__file__).parent.parent)


def _allocate(nbytes: int, use: str) -> Array:
    memory: Array = Buffer(Resource.HOST, nbytes, use).bytes
    return memory


def _client_started(rank: int, ranks: int, supervised: int) -> None:
    """Runs at a process's first call, on the thread that makes it."""
    _deliver_without_atexit(supervised=bool(supervised))
    mpi = sys.modules.get("mpi4py.MPI")
    running = mpi and mpi.Is_initialized() and not mpi.Is_finalized()
    if ranks > 1:
        binding.check_world(rank, ranks, mpi.COMM_WORLD.size if mpi and running else 0)


def _deliver_without_atexit(*, supervised: bool) -> None:
    """Deliver when a multiprocessing worker ends, and before SIGTERM ends a process.

    A handler in Python has to wait for compiled code to return. So SIGTERM is caught only where
    it is the ordinary way to stop and would otherwise be fatal: in the workers of a pool, and in a
    `supervised` process, whose launcher follows it up with SIGKILL.
    """
    pooled = False
    if (processes := sys.modules.get("multiprocessing")) and processes.parent_process():
        processes.util.Finalize(None, _deliver_undisturbed, exitpriority=0)
        pooled = processes.current_process().daemon
    if embedded or threading.current_thread() is not threading.main_thread():
        return
    if (supervised or pooled) and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _terminate)
    if pooled and signal.getsignal(signal.SIGTERM) is _terminate:
        _repeat_missed_sigterm()


def _deliver_undisturbed() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # the process is on its way out
    binding.deliver()


def _terminate(*_: object) -> None:
    _deliver_undisturbed()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.kill(os.getpid(), signal.SIGTERM)


def _repeat_missed_sigterm() -> None:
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
    after_fork.append(lambda: signal.set_wakeup_fd(-1))
    main = threading.get_ident()

    def watch() -> None:
        while signal.SIGTERM not in os.read(arrivals, 64):
            pass
        while signal.getsignal(signal.SIGTERM) is _terminate:
            signal.pthread_kill(main, signal.SIGTERM)
            time.sleep(_REPEAT_SECONDS)

    threading.Thread(target=watch, name="ams-signals", daemon=True).start()


def _run_after_fork() -> None:
    for function in after_fork:
        function()


def _run_at_exit() -> None:
    try:
        for function in before_exit:
            function()
    finally:
        binding.deliver()


binding.set_hooks(_log, _client_started, _find_python, _allocate, call_on_plain_arrays)
os.register_at_fork(after_in_child=_run_after_fork)
atexit.register(_run_at_exit)
