"""What a rank reads from its environment."""

import json
import math
import os
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING

from ams.domain.names import check_namespace
from ams.errors import InputError

if TYPE_CHECKING:
    from ams.domain.tolerance import Tolerance

DEFAULT_NAMESPACE = "default"
_DEFAULT_SPOOL_MB = 4096.0
_DEFAULT_KEEP_MB = 10240.0
# Rows a second that a large job collects in all. That is more than training reads, and far less
# than one stager writes. A job of few ranks cannot flood the store, and keeps every row.
_JOB_COLLECT_RATE = 100_000
_FEW_RANKS = 50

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


def _amount(name: str, default: float) -> float:
    text = os.environ.get(name, "").strip()
    try:
        if not text or 0 < float(text) < math.inf:
            return float(text or default)
    except ValueError:
        pass
    raise InputError(f"{name} must be a number above 0, but is {text!r}")


def _collect_rate(ranks: int) -> float:
    if os.environ.get("AMS_COLLECT_RATE", "").strip().lower() == "inf":
        return math.inf
    default = _JOB_COLLECT_RATE / ranks if ranks > _FEW_RANKS else math.inf
    return _amount("AMS_COLLECT_RATE", default)


def _job_size() -> int:
    # In a batch script SLURM_NTASKS counts what was allocated, not what has been started.
    in_script = os.environ.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in os.environ
    names = tuple(name for name in _SIZE_VARIABLES if not (in_script and name == "SLURM_NTASKS"))
    return max(1, _first_number(names, 1))


def spool_folder(store: Path | None) -> Path:
    """Where frames wait while the broker cannot take them."""
    default = store / "spool" if store else "ams-spool"
    return Path(os.environ.get("AMS_SPOOL") or default).absolute()


def retention_bytes() -> float:
    """How much of a domain's rows the store keeps once training has read them."""
    return _amount("AMS_KEEP_MB", _DEFAULT_KEEP_MB) * 2**20


def stated_tolerance(domain: str) -> "Tolerance | None":
    """The tolerance that a workflow states for a domain, in place of the program's."""
    from ams.domain.tolerance import Tolerance  # with NumPy, which `ams --help` need not load

    try:
        stated = json.loads(os.environ.get("AMS_TOLERANCES") or "{}").get(domain)
        return stated and Tolerance.of(stated["rtol"], stated["atol"], stated["risk"])
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"AMS_TOLERANCES is unusable for {domain}: {error!r}") from None


def detect_rank() -> int:
    """This process's rank under Flux, MPI or Slurm, or 0."""
    return _first_number(_RANK_VARIABLES, 0)


@dataclass(frozen=True)
class Settings:
    """How this process takes part in a run."""

    store: Path | None
    broker: str = field(repr=False)  # it may hold a password
    namespace: str
    spool: Path
    spool_bytes: int
    collect_rate: float  # rows a second
    mode: Mode
    run: str
    rank: int
    ranks: int

    @classmethod
    def from_environment(cls) -> "Settings":
        """Read the variables that docs/commands.md lists, and the launcher's."""
        word = os.environ.get("AMS_MODE", "").strip() or Mode.LEARN
        try:
            mode = Mode(word.lower())
        except ValueError:
            raise InputError(f"AMS_MODE is {word!r}, but must be {', '.join(Mode)}") from None
        store = Path(name).absolute() if (name := os.environ.get("AMS_STORE")) else None
        ranks = _job_size()
        return cls(
            store=store,
            broker=os.environ.get("AMS_BROKER", ""),
            namespace=check_namespace(os.environ.get("AMS_NAMESPACE") or DEFAULT_NAMESPACE),
            spool=spool_folder(store),
            spool_bytes=int(_amount("AMS_SPOOL_MB", _DEFAULT_SPOOL_MB) * 2**20),
            collect_rate=_collect_rate(ranks),
            mode=mode,
            run=os.environ.get("AMS_RUN", ""),
            rank=detect_rank(),
            ranks=ranks,
        )
