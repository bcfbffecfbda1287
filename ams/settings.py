"""What a rank reads from its environment."""

import os
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from ams.errors import InputError

# Innermost launcher first: Flux inside Slurm leaves Slurm's variables set.
_RANK_VARIABLES = (
    "FLUX_TASK_RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMIX_RANK",
    "PMI_RANK",
    "SLURM_PROCID",
    "JSM_NAMESPACE_RANK",
)
_SIZE_VARIABLES = ("FLUX_JOB_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_NTASKS")


class Mode(StrEnum):
    """What a rank does with models and with the rows that the physics computes."""

    LEARN = "learn"
    COLLECT = "collect"
    FROZEN = "frozen"
    OFF = "off"


def _first_number(names: tuple[str, ...], default: int) -> int:
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdecimal()), default)


def detect_rank() -> int:
    """This process's rank under Flux, MPI or Slurm, or 0."""
    return _first_number(_RANK_VARIABLES, 0)


@dataclass(frozen=True)
class Settings:
    """How this process takes part in a run."""

    store: Path | None
    mode: Mode
    run: str
    rank: int
    ranks: int

    @classmethod
    def from_environment(cls) -> "Settings":
        """Read `AMS_STORE`, `AMS_MODE`, `AMS_RUN` and the launcher's variables."""
        word = os.environ.get("AMS_MODE", "").strip() or Mode.LEARN
        try:
            mode = Mode(word.lower())
        except ValueError:
            raise InputError(f"AMS_MODE is {word!r}, but must be {', '.join(Mode)}") from None
        store = os.environ.get("AMS_STORE")
        return cls(
            store=Path(store).absolute() if store else None,
            mode=mode,
            run=os.environ.get("AMS_RUN", ""),
            rank=detect_rank(),
            ranks=max(1, _first_number(_SIZE_VARIABLES, 1)),
        )
