"""What the orchestrator and a training job tell each other, through files in a round's folder."""

import time
import uuid
from enum import StrEnum
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, Field

from ams.domain.tolerance import Tolerance
from ams.files import has_appeared, write_whole
from ams.store.catalog import Entry
from ams.store.shard import Shard

# The metadata key of a selection that the trainer wrote. Its value gives, for each entry type,
# the highest version that the selection stands for.
SELECTED_THROUGH = "ams_selected_through"

REQUEST_FILE = "request.json"
RESULT_FILE = "result.json"
# What users' own jobs read and write.
TRAINING_FILE, SELECTED_FILE, MODEL_FILE = "training.h5", "selected.h5", "model.safetensors"

WORKER_IDLE_SECONDS = 120

MIN_TRAINING_ROWS = 400
# Ranks find an ensemble's threshold themselves, so it is worth training on fewer held-out rows than
# calibration needs. Physics that takes this long for a row is looked at early, in case it gets one.
FEWEST_HELD_OUT, EXPENSIVE_ROW_SECONDS = 200, 5e-4


class Step(StrEnum):
    """SELECT and TRAIN are the user's jobs. FIT does all of a round that they leave."""

    DIVIDE = "divide"
    SELECT = "select"
    FIT = "fit"
    TRAIN = "train"
    VALIDATE = "validate"


def round_folder(store: Path) -> Path:
    """A path that no other round has."""
    return store / "work" / "rounds" / uuid.uuid4().hex[:16]


def is_selection(data: Entry | Shard) -> bool:
    return SELECTED_THROUGH in data.metadata


def held_out_rows(risk: float) -> int:
    """The fewest random rows with which a model can be calibrated and then compared.

    Three quarters of them set the threshold, which lets two of those violate.
    """
    return max(FEWEST_HELD_OUT, round(12.5 / risk))


class _Note(BaseModel):
    model_config = ConfigDict(frozen=True)

    def write(self, path: Path) -> None:
        write_whole(path, self.model_dump_json().encode(), durable=False)

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """None if the file is not there. Another host may have written it just now."""
        try:
            return cls.model_validate_json(path.read_bytes()) if has_appeared(path) else None
        except FileNotFoundError:
            return None


class Request(_Note):
    """`effort` multiplies the number of optimiser steps."""

    domain: str
    tolerance: Tolerance
    folder: Path
    effort: float = 1.0
    seconds_per_row: float = 0.0  # of the physics; 0 if it is not known
    cores: int = 1  # that the training job has
    gpus: int = 0
    selected: bool = False  # by the user's job
    memory: int | None = None  # the last result's estimate
    asked: float = Field(default_factory=time.time)


class Merit(_Note):
    """How a model did on the rows that are held out for comparing."""

    rows: int
    answered: int
    violations: int
    error: float  # the mean log of the error over the tolerance
    # Ranks correct it by their exact rows, so it answers other rows there than it did here.
    adaptive: bool = False


class Result(_Note):
    """`model` is a file to publish and `candidate` its merit. `problem` says what failed."""

    through: int  # the highest version of the candidates that were read
    seconds: float
    trained: bool = False
    model: Path | None = None
    candidate: Merit | None = None
    incumbent: Merit | None = None
    problem: str = ""
    advice: tuple[str, ...] = ()
    memory: int | None = None  # the bytes that the built-in trainer may need in its next round
    phases: dict[str, float] = {}  # the seconds of each
    curve: list[list[float]] = []  # of the fit, as in a model's card
