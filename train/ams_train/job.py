"""The built-in steps of a round: from a request and the store to a result."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from ams.domain.meter import Meter
from ams.errors import FormatError
from ams.files import write_whole
from ams.model.file import encode_model, read_model
from ams.model.network import Model
from ams.store.archive import Archive
from ams.store.catalog import EntryType
from ams.store.training import MODEL_FILE, Request, Result
from ams.transport.messages import Origin
from ams_train import handover
from ams_train.checkpoint import Checkpoint
from ams_train.division import Division, NoRound, Task, divide, thinned
from ams_train.estimate import round_bytes
from ams_train.fitting import Progress
from ams_train.sizing import Budget
from ams_train.sources import gather, leave_selection
from ams_train.surrogate import make_surrogate
from ams_train.validation import Outcome, validate

log = logging.getLogger("ams.train")


class Round:
    """One request."""

    def __init__(self, archive: Archive, request: Request) -> None:
        self._archive, self._request, self._began = archive, request, time.perf_counter()
        domain = archive.domain(request.domain)
        self._origin = Origin(domain.name, domain.schema, request.tolerance)
        self._checkpoint = archive.work_folder(domain.name) / "latest.safetensors"
        parent, incumbent = _parent(self._checkpoint), archive.model_in_use(domain.name)
        with archive.catalog.reading() as catalog:
            latest = catalog.latest(domain.name, EntryType.MODELS)
        proven = _parent(latest.path) if latest and "last_call" in latest.metadata else None
        self._task = Task(
            domain.schema,
            request.tolerance,
            parent,
            incumbent,
            request.effort,
            proven,
            Budget(request.seconds_per_row, request.cores, request.gpus),
        )
        self._random = np.random.default_rng()
        self._through: dict[str, int] = {}
        self._meter = Meter()

    def train(self) -> Result:
        """Its model becomes the next round's start, whether or not it is promoted."""
        schema, tolerance = self._task.schema, self._task.tolerance
        paths = [self._checkpoint.with_name(f"unfinished-{m}.safetensors") for m in range(2)]
        unfinished = [Checkpoint(path, schema, tolerance, self._task.parent) for path in paths]
        resumed = {each.member: each for file in unfinished if (each := file.load())}
        trained_before = max((each.held_from for each in resumed.values()), default=0)
        self._task = replace(self._task, trained_before=trained_before)
        result = self._train(resumed, lambda progress: unfinished[progress.member].keep(progress))
        for file in unfinished:
            file.discard()
        return result

    def _train(self, resumed: dict[int, Progress], keep: Callable[[Progress], None]) -> Result:
        try:
            division = (
                self._handed_back() if self._request.selected else self._divide(built_in=True)
            )
        except NoRound as problem:
            return self._result(str(problem))
        with self._meter.timing("select"):
            division = replace(division, training=thinned(self._task, division.training))
        with np.errstate(all="ignore"), self._meter.timing("fit"):
            model = make_surrogate(self._task, division, self._random, resumed, keep)
        with np.errstate(all="ignore"), self._meter.timing("calibrate"):
            outcome = validate(self._task, model, division)
        result = self._conclude(outcome, division, self._checkpoint)
        return result.model_copy(update={"memory": round_bytes(self._task, model)})

    def hand_over(self) -> Result | None:
        """Write the rows for the user's jobs. A result says that there is nothing for them."""
        try:
            division = self._divide(built_in=False)
        except NoRound as problem:
            return self._result(str(problem))
        if not self._request.selected:
            division = replace(division, training=thinned(self._task, division.training))
        handover.write_division(self._request.folder, self._origin, division, self._through)
        return None

    def take_over(self) -> Result:
        """Calibrate and measure the model that the user's job has left."""
        division, folder = self._handed_back(), self._request.folder
        with np.errstate(all="ignore"), self._meter.timing("calibrate"):
            model, thresholds = handover.users_model(folder, self._task, division)
            outcome = validate(self._task, model, division, thresholds)
        division = replace(division, training=thinned(self._task, division.training))
        return self._conclude(outcome, division, folder / f"calibrated-{MODEL_FILE}")

    def _divide(self, *, built_in: bool) -> Division:
        with self._meter.timing("read"):
            sources = gather(self._archive, self._origin, self._random)
        self._through = sources.through
        if sources.rows is None:
            raise NoRound("there are no rows")
        with np.errstate(all="ignore"), self._meter.timing("select"):
            return divide(self._task, sources.rows, sources.new, self._random, built_in=built_in)

    def _handed_back(self) -> Division:
        folder, selected = self._request.folder, self._request.selected
        division, self._through = handover.read_division(folder, self._task, selected=selected)
        return division

    def _conclude(self, outcome: Outcome, division: Division, path: Path) -> Result:
        with self._meter.timing("write"):
            write_whole(path, encode_model(outcome.model), durable=False)
            leave_selection(self._archive, self._origin, division.kept, self._through)
        record = outcome.model.card.training
        found = {
            "trained": True,
            "model": path if outcome.candidate else None,
            "candidate": outcome.candidate,
            "incumbent": outcome.incumbent,
            "advice": tuple(outcome.advice),
            "curve": list(map(list, record.curve if record else ())),
        }
        return self._result(outcome.problem).model_copy(update=found)

    def _result(self, problem: str) -> Result:
        seconds = time.perf_counter() - self._began
        phases = {name: timer.seconds for name, timer in self._meter.timers.items()}
        through = self._through[EntryType.CANDIDATES]
        return Result(through=through, seconds=seconds, problem=problem, phases=phases)


def _parent(checkpoint: Path) -> Model | None:
    try:
        return read_model(checkpoint) if checkpoint.exists() else None
    except FormatError as error:
        log.warning("training starts afresh: %s", error)
        return None
