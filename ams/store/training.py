"""The request and the result that the orchestrator and a training job exchange as files."""

import time
import uuid
from enum import StrEnum
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, Field

from ams.data.tolerance import Tolerance
from ams.files import atomic_write, has_appeared
from ams.store.catalog import Entry
from ams.store.shard import Shard

# The metadata key that marks the trainer's selection. Its value gives, for each entry type, the
# highest version that the selection was drawn from.
SELECTED_THROUGH = "ams_selected_through"

REQUEST_FILE = "request.json"
RESULT_FILE = "result.json"
# What users' own jobs read and write.
TRAINING_FILE, SELECTED_FILE, MODEL_FILE = "training.h5", "selected.h5", "model.safetensors"

WORKER_IDLE_SECONDS = 120

MIN_TRAINING_ROWS = 400
# Ranks find an ensemble's threshold themselves, so an ensemble needs only FEWEST_HELD_OUT rows.
# Physics slower than EXPENSIVE_ROW_SECONDS is likely to get one, so its first round starts early.
FEWEST_HELD_OUT, EXPENSIVE_ROW_SECONDS = 200, 5e-4
# Physics slower than this always starts with an ensemble, and with the fewest rows that can give
# one. The ranks' audits keep the promise, however little its calibration knows.
COSTLY_ROW_SECONDS = 5e-3
_COSTLY_HELD_OUT, _COSTLY_TRAINING_ROWS = 20, 60


class TrainingStep(StrEnum):
    """The steps of a round, each of which is a job.

    SELECT and TRAIN run the user's commands. DIVIDE writes their input, and VALIDATE calibrates the
    user's model. FIT is the built-in trainer, which does everything that is left.
    """

    DIVIDE = "divide"
    SELECT = "select"
    FIT = "fit"
    TRAIN = "train"
    VALIDATE = "validate"


def round_folder(store: Path) -> Path:
    """A new, unique path for a round's files."""
    return store / "work" / "rounds" / uuid.uuid4().hex[:16]


def is_selection(data: Entry | Shard) -> bool:
    """Whether rows are the trainer's own selection, as opposed to data that a user added."""
    return SELECTED_THROUGH in data.metadata


def held_out_rows(risk: float) -> int:
    """The fewest held-out rows with which a model can be calibrated and then compared.

    Three quarters of them set the threshold. That many rows certify `risk` even if two violate.
    """
    return max(FEWEST_HELD_OUT, round(12.5 / risk))


def fewest_for_ensemble(seconds_per_row: float) -> tuple[int, int]:
    """The fewest rows to hold out and to train on with which an ensemble is published."""
    if seconds_per_row >= COSTLY_ROW_SECONDS:
        return _COSTLY_HELD_OUT, _COSTLY_TRAINING_ROWS
    return FEWEST_HELD_OUT, MIN_TRAINING_ROWS


def rows_for_first_round(risk: float, seconds_per_row: float) -> int:
    """The stored rows at which the built-in trainer starts. Pass 0 seconds for a user's trainer."""
    if seconds_per_row >= EXPENSIVE_ROW_SECONDS:
        return sum(fewest_for_ensemble(seconds_per_row))
    return held_out_rows(risk) + MIN_TRAINING_ROWS


class _JsonFile(BaseModel):
    """An immutable record that is passed as a JSON file."""

    model_config = ConfigDict(frozen=True)

    def write(self, path: Path) -> None:
        atomic_write(path, self.model_dump_json().encode(), durable=False)

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """Read the file, or return None if it is missing. Another host may have written it."""
        try:
            return cls.model_validate_json(path.read_bytes()) if has_appeared(path) else None
        except FileNotFoundError:
            return None


class TrainingRequest(_JsonFile):
    """The order for one round of training. `effort` multiplies the optimiser's steps."""

    domain: str
    tolerance: Tolerance
    folder: Path
    effort: float = 1.0
    seconds_per_row: float = 0.0  # of the physics; 0 if it is not known
    cores: int = 1  # that the training job has
    gpus: int = 0
    selected: bool = False  # whether the user's job has selected the rows
    memory: int | None = None  # in bytes, as the last result estimated it
    asked: float = Field(default_factory=time.time)


class Metrics(_JsonFile):
    """A model's accuracy and coverage on the held-out rows that are kept for comparing models."""

    rows: int
    answered: int
    violations: int
    error: float  # the mean log of the error over the tolerance
    # An ensemble: ranks correct it with their own exact rows, so it answers more there than here.
    adaptive: bool = False


class TrainingResult(_JsonFile):
    """What a round of training produced.

    `model` is the file to publish. `candidate` has its metrics, and `incumbent` those of the model
    in use. `problem` says what failed.
    """

    through: int  # the highest version of the candidates that were read
    seconds: float
    trained: bool = False
    model: Path | None = None
    candidate: Metrics | None = None
    incumbent: Metrics | None = None
    problem: str = ""
    advice: tuple[str, ...] = ()
    memory: int | None = None  # the bytes that the built-in trainer may need in its next round
    phases: dict[str, float] = {}  # the seconds of each
    curve: list[list[float]] = []  # the training curve, as in a model's card
