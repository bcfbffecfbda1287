"""What an interpreter does first when libams.so has started it inside another program."""

import importlib.util
import os
import signal
import sys
import threading
from pathlib import Path

_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL}


def _block_signals(*_: object) -> None:
    """The host's signals are for its own threads, and a lost broker must raise no SIGPIPE."""
    sys.setprofile(None)
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - _FAULTS)


def _import_numpy_without_threads() -> None:
    name = "OPENBLAS_NUM_THREADS"
    hosts = os.environ.get(name)
    os.environ[name] = "1"
    try:
        importlib.import_module("numpy")
    finally:
        del os.environ[name]
        if hosts is not None:
            os.environ[name] = hosts


def _prepare() -> None:
    # PYTHONPATH comes last, since the host's may be meant for another Python.
    sys.path += filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    if not importlib.util.find_spec("ams"):  # installed with --target or --prefix
        sys.path.append(str(Path(__file__).parents[2]))
    threading.setprofile(_block_signals)  # the one hook that runs first in every new thread
    _import_numpy_without_threads()
    importlib.import_module("ams.compiled.bridge").mark_embedded()


if __name__ == "__embedded__":
    _prepare()
