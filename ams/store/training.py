"""What the orchestrator and a training job tell each other, through files in the job's folder."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict

from ams.files import write_whole
from ams.store.catalog import Entry
from ams.store.shard import Shard

# The metadata key of a selection that the trainer wrote. Its value gives, for each entry type,
# the highest version that the selection stands for.
SELECTED_THROUGH = "ams_selected_through"

REQUEST_FILE = "request.json"
RESULT_FILE = "result.json"

MIN_TRAINING_ROWS = 400


def is_selection(data: Entry | Shard) -> bool:
    return SELECTED_THROUGH in data.metadata


def held_out_rows(risk: float) -> int:
    """The fewest random rows with which a model can be calibrated and then compared.

    Three quarters of them set the threshold, which lets two of those violate.
    """
    return max(200, round(12.5 / risk))


class _Note(BaseModel):
    model_config = ConfigDict(frozen=True)

    def write(self, path: Path) -> None:
        write_whole(path, self.model_dump_json().encode(), durable=False)

    @classmethod
    def take(cls, path: Path) -> Self | None:
        """Read the file and delete it, if it is there."""
        try:
            note = cls.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            return None
        path.unlink()
        return note


class Request(_Note):
    """`effort` multiplies the number of optimiser steps."""

    domain: str
    effort: float = 1.0


class Merit(_Note):
    """How a model did on the rows that are held out for comparing."""

    rows: int
    answered: int
    violations: int
    error: float  # the mean log of the error over the tolerance


class Result(_Note):
    """`model` is a calibrated file and `candidate` its merit; else `problem` says why not."""

    through: int  # the highest version of the candidates that were read
    seconds: float
    trained: bool = False
    model: Path | None = None
    candidate: Merit | None = None
    incumbent: Merit | None = None
    problem: str = ""
    advice: tuple[str, ...] = ()
