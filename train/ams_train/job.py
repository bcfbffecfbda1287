"""One round of training, from a request and the store's rows to a result.

The round reads rows (`sources`), splits them (`data_split`), fits a model (`surrogate`) and
calibrates it (`validation`).
"""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from ams.data.meter import Meter
from ams.errors import FormatError
from ams.files import atomic_write
from ams.model.file import encode_model, read_model
from ams.model.network import Model
from ams.store.catalog import EntryType
from ams.store.training import MODEL_FILE, TrainingRequest, TrainingResult
from ams.store.writer import StoreWriter
from ams.transport.messages import StreamHeader
from ams_train import user_jobs
from ams_train.checkpoint import Checkpoint
from ams_train.data_split import DataSplit, TrainingTask, UnusableRows, split_rows, subsampled
from ams_train.fitting import FitProgress
from ams_train.memory_estimate import round_bytes
from ams_train.sizing import TrainingBudget
from ams_train.sources import read_training_data, save_selection
from ams_train.surrogate import make_surrogate
from ams_train.validation import ValidationResult, validate

log = logging.getLogger("ams.train")


class TrainingRound:
    """Carries out the built-in steps of one `TrainingRequest`."""

    def __init__(self, store: StoreWriter, request: TrainingRequest) -> None:
        self._store, self._request, self._began = store, request, time.perf_counter()
        domain = store.domain(request.domain)
        self._origin = StreamHeader(domain.name, domain.schema, request.tolerance)
        self._checkpoint = store.work_folder(domain.name) / "latest.safetensors"
        parent, incumbent = _read_if_present(self._checkpoint), store.model_in_use(domain.name)
        with store.catalog.reading() as catalog:
            latest = catalog.latest(domain.name, EntryType.MODELS)
        proven = (
            _read_if_present(latest.path) if latest and "last_call" in latest.metadata else None
        )
        self._task = TrainingTask(
            domain.schema,
            request.tolerance,
            parent,
            incumbent,
            request.effort,
            proven,
            TrainingBudget(request.seconds_per_row, request.cores, request.gpus),
        )
        self._random = np.random.default_rng()
        self._through: dict[str, int] = {}
        self._meter = Meter()

    def train(self) -> TrainingResult:
        """Run the built-in trainer. The next round starts from its model, promoted or not."""
        schema, tolerance = self._task.schema, self._task.tolerance
        paths = [self._checkpoint.with_name(f"unfinished-{m}.safetensors") for m in range(2)]
        unfinished = [Checkpoint(path, schema, tolerance, self._task.parent) for path in paths]
        resumed = {each.member: each for file in unfinished if (each := file.load())}
        trained_before = max((each.held_from for each in resumed.values()), default=0)
        self._task = replace(self._task, trained_before=trained_before)
        result = self._train(
            resumed, lambda progress: unfinished[progress.member].save_if_due(progress)
        )
        for file in unfinished:
            file.discard()
        return result

    def _train(
        self, resumed: dict[int, FitProgress], on_progress: Callable[[FitProgress], None]
    ) -> TrainingResult:
        try:
            split = (
                self._read_back_split() if self._request.selected else self._split(built_in=True)
            )
        except UnusableRows as problem:
            return self._result(str(problem))
        with self._meter.timing("select"):
            split = replace(split, training=subsampled(self._task, split.training))
        with np.errstate(all="ignore"), self._meter.timing("fit"):
            model = make_surrogate(self._task, split, self._random, resumed, on_progress)
        with np.errstate(all="ignore"), self._meter.timing("calibrate"):
            validation = validate(self._task, model, split)
        result = self._save_results(validation, split, self._checkpoint)
        return result.model_copy(update={"memory": round_bytes(self._task, model)})

    def export_split(self) -> TrainingResult | None:
        """Write the rows for the user's jobs. Returns a result only if the rows are unusable."""
        try:
            split = self._split(built_in=False)
        except UnusableRows as problem:
            return self._result(str(problem))
        if not self._request.selected:
            split = replace(split, training=subsampled(self._task, split.training))
        user_jobs.write_split(self._request.folder, self._origin, split, self._through)
        return None

    def validate_user_model(self) -> TrainingResult:
        """Calibrate and measure the model that the user's job has written."""
        split, folder = self._read_back_split(), self._request.folder
        with np.errstate(all="ignore"), self._meter.timing("calibrate"):
            model, thresholds = user_jobs.read_user_model(folder, self._task, split)
            validation = validate(self._task, model, split, thresholds)
        split = replace(split, training=subsampled(self._task, split.training))
        return self._save_results(validation, split, folder / f"calibrated-{MODEL_FILE}")

    def _split(self, *, built_in: bool) -> DataSplit:
        with self._meter.timing("read"):
            sources = read_training_data(self._store, self._origin, self._random)
        self._through = sources.through
        if sources.rows is None:
            raise UnusableRows("there are no rows")
        with np.errstate(all="ignore"), self._meter.timing("select"):
            return split_rows(
                self._task, sources.rows, sources.new, self._random, built_in=built_in
            )

    def _read_back_split(self) -> DataSplit:
        folder, selected = self._request.folder, self._request.selected
        split, self._through = user_jobs.read_split(folder, self._task, selected=selected)
        return split

    def _save_results(
        self, validation: ValidationResult, split: DataSplit, path: Path
    ) -> TrainingResult:
        with self._meter.timing("write"):
            atomic_write(path, encode_model(validation.model), durable=False)
            save_selection(self._store, self._origin, split.kept, self._through)
        record = validation.model.card.training
        found = {
            "trained": True,
            "model": path if validation.candidate else None,
            "candidate": validation.candidate,
            "incumbent": validation.incumbent,
            "advice": tuple(validation.advice),
            "curve": list(map(list, record.curve if record else ())),
        }
        return self._result(validation.problem).model_copy(update=found)

    def _result(self, problem: str) -> TrainingResult:
        seconds = time.perf_counter() - self._began
        phases = {name: timer.seconds for name, timer in self._meter.timers.items()}
        through = self._through[EntryType.CANDIDATES]
        return TrainingResult(through=through, seconds=seconds, problem=problem, phases=phases)


def _read_if_present(checkpoint: Path) -> Model | None:
    try:
        return read_model(checkpoint) if checkpoint.exists() else None
    except FormatError as error:
        log.warning("training starts afresh: %s", error)
        return None
