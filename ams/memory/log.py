"""The memory log: JSON lines in the file that `AMS_MEMORY_LOG` names."""

import itertools
import json
import logging
import os
import threading
import time
import weakref
from functools import lru_cache
from pathlib import Path

from ams.core.binding import detect_rank

log = logging.getLogger(__name__)

FORMAT_VERSION = 1

_steps = itertools.count(1)


_TOKEN = os.urandom(16).hex()[:6]  # process ids recur from run to run, and a log may hold several


class MemoryLog:
    """Each record is one write at the file's end, so processes may share it and may be killed."""

    def __init__(self, path: Path, rank: int) -> None:
        self._path, self._rank, self._host = path, rank, os.uname().nodename
        self._thread = threading.local()
        self._descriptor: int | None = None
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
            weakref.finalize(self, os.close, self._descriptor).atexit = False
        except OSError as error:
            self._give_up(error)

    def step(self, operation: str, rows: int) -> None:
        """Begin a step. This thread's records carry its id until it begins another."""
        self._thread.step = next(_steps)
        self.record("step", operation=operation, rows=rows)

    def record(self, event: str, **facts: object) -> None:
        if (descriptor := self._descriptor) is None:
            return
        line = {
            "event": event,
            "step": getattr(self._thread, "step", 0),
            **facts,
            "time": time.time(),
            "rank": self._rank,
            "process": f"{self._host}:{os.getpid()}:{_TOKEN}",
            "format": FORMAT_VERSION,
        }
        try:
            os.write(descriptor, f"{json.dumps(line)}\n".encode())
        except OSError as error:
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        self._descriptor = None
        log.warning("cannot write the memory log %s: %s", self._path, error.strerror)


def open_memory_log() -> MemoryLog | None:
    """The process's log, if the environment asks for one."""
    name = os.environ.get("AMS_MEMORY_LOG")
    if not name:
        return None
    rank = detect_rank()
    return _open(Path(name.replace("<RID>", str(rank))).absolute(), rank)


_open = lru_cache(maxsize=1)(MemoryLog)
