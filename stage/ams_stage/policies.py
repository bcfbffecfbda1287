"""Where the writer, and the user action in it, runs beside the receiving loop."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from ams.errors import AMSError
from ams.logs import configure_logging
from ams_stage.writer import Handling, Staged, Writer

Submit = Callable[[list[bytes]], "Future[Staged]"]


@contextmanager
def sequential(store: Path, handling: Handling | None) -> Iterator[Submit]:
    """In the receiving thread: the easiest to debug."""
    yield partial(_at_once, Writer(store, handling))


@contextmanager
def thread(store: Path, handling: Handling | None) -> Iterator[Submit]:
    """In a second thread, so that receiving goes on during a commit."""
    with ThreadPoolExecutor(1, "ams-writer") as pool:
        writer = pool.submit(Writer, store, handling).result()
        yield lambda frames: pool.submit(writer.write, frames)


@contextmanager
def process(store: Path, handling: Handling | None) -> Iterator[Submit]:
    """In a second process, for an action that computes much in Python."""
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _prepare_worker) as pool:
            # This loads the action, so that a mistake shows at once.
            pool.submit(_start_writer, store, handling).result()
            yield lambda frames: pool.submit(_write_in_worker, frames)
    except BrokenProcessPool:
        raise AMSError("the writing process died; its frames will be delivered again") from None


POLICIES = {"sequential": sequential, "thread": thread, "process": process}


def _at_once(writer: Writer, frames: list[bytes]) -> "Future[Staged]":
    future: Future[Staged] = Future()
    future.set_result(writer.write(frames))
    return future


_writers: list[Writer] = []  # in a writing process, its one


def _start_writer(store: Path, handling: Handling | None) -> None:
    _writers.append(Writer(store, handling))


def _write_in_worker(frames: list[bytes]) -> Staged:
    return _writers[0].write(frames)


def _prepare_worker() -> None:
    """The stager decides when to stop, and the worker never outlives it."""

    def follow() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    configure_logging()
    threading.Thread(target=follow, daemon=True).start()
