"""A stager's execution policies: where the shard writer and the user action run.

Each policy is a context manager that yields a function which submits a batch of frames.
"""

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
from ams_stage.writer import ShardWriter, StagingTotals, WriterConfig

Submit = Callable[[list[bytes]], "Future[StagingTotals]"]


@contextmanager
def sequential(store: Path, config: WriterConfig | None) -> Iterator[Submit]:
    """Write in the receiving thread, which is the easiest to debug."""
    yield partial(_write_now, ShardWriter(store, config))


@contextmanager
def thread(store: Path, config: WriterConfig | None) -> Iterator[Submit]:
    """Write in a second thread, so that receiving goes on during a commit."""
    with ThreadPoolExecutor(1, "ams-writer") as pool:
        writer = pool.submit(ShardWriter, store, config).result()
        yield lambda frames: pool.submit(writer.write, frames)


@contextmanager
def process(store: Path, config: WriterConfig | None) -> Iterator[Submit]:
    """Write in a second process, for a user action that would hold the GIL for long."""
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _prepare_worker) as pool:
            # This loads the action, so that a mistake shows at once.
            pool.submit(_start_writer, store, config).result()
            yield lambda frames: pool.submit(_write_in_worker, frames)
    except BrokenProcessPool:
        raise AMSError("the writing process died; its frames will be delivered again") from None


POLICIES = {"sequential": sequential, "thread": thread, "process": process}


def _write_now(writer: ShardWriter, frames: list[bytes]) -> "Future[StagingTotals]":
    future: Future[StagingTotals] = Future()
    future.set_result(writer.write(frames))
    return future


_writers: list[ShardWriter] = []  # in a writing process, holds its one writer


def _start_writer(store: Path, config: WriterConfig | None) -> None:
    _writers.append(ShardWriter(store, config))


def _write_in_worker(frames: list[bytes]) -> StagingTotals:
    return _writers[0].write(frames)


def _prepare_worker() -> None:
    """Make the writing process ignore stop signals, and exit when the stager does."""

    def follow() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    configure_logging()
    threading.Thread(target=follow, daemon=True).start()
