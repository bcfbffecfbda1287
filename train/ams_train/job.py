"""A training job: from a request and the store to a result."""

import logging
import time
from pathlib import Path

import numpy as np
import torch

from ams.errors import FormatError, InputError
from ams.files import write_whole
from ams.model.file import encode_model, read_model
from ams.model.network import Model
from ams.store.archive import Archive
from ams.store.catalog import EntryType
from ams.store.training import REQUEST_FILE, RESULT_FILE, Request, Result
from ams_train.round import Task, train_round
from ams_train.sources import gather, leave_selection

log = logging.getLogger("ams.train")

_IDLE_SECONDS = 120
_POLL_SECONDS = 0.02


def train(archive: Archive, request: Request) -> Result:
    """Run one round. Its model becomes the next round's start, whether or not it is promoted."""
    began = time.perf_counter()
    torch.set_num_threads(1)  # the matrices are small, and the other cores are the simulation's
    domain, random = archive.domain(request.domain), np.random.default_rng()
    if domain.tolerance is None:
        raise InputError(f"{domain.name}: no tolerance is known; state one with --rtol")
    sources = gather(archive, domain, random)
    through = sources.through[EntryType.CANDIDATES]
    if sources.rows is None:
        return Result(through=through, seconds=0, problem="there are no rows")

    checkpoint = archive.work_folder(domain.name) / "latest.safetensors"
    parent, incumbent = _parent(checkpoint), archive.model_in_use(domain.name)
    task = Task(
        domain.schema,
        domain.tolerance,
        sources.rows,
        sources.new,
        parent,
        incumbent,
        request.effort,
    )
    with np.errstate(all="ignore"):
        outcome = train_round(task, random)
    if outcome.model and outcome.kept:
        write_whole(checkpoint, encode_model(outcome.model), durable=False)
        leave_selection(archive, domain, outcome.kept, sources.through)
    return Result(
        through=through,
        seconds=time.perf_counter() - began,
        trained=outcome.model is not None,
        model=checkpoint if outcome.candidate else None,
        candidate=outcome.candidate,
        incumbent=outcome.incumbent,
        problem=outcome.problem,
        advice=tuple(outcome.advice),
    )


def serve(archive: Archive, folder: Path) -> None:
    """Answer the requests that appear in `folder`, until none has come for a while.

    Importing torch takes longer than a round, so one job serves many.
    """
    deadline = time.monotonic() + _IDLE_SECONDS
    while time.monotonic() < deadline:
        if request := Request.take(folder / REQUEST_FILE):
            train(archive, request).write(folder / RESULT_FILE)
            deadline = time.monotonic() + _IDLE_SECONDS
        time.sleep(_POLL_SECONDS)


def _parent(checkpoint: Path) -> Model | None:
    try:
        return read_model(checkpoint) if checkpoint.exists() else None
    except FormatError as error:
        log.warning("training starts afresh: %s", error)
        return None
