"""The steps that a domain's training takes, and the job for each. There is no I/O here."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path

from ams.domain.names import folder_name
from ams.store.training import MODEL_FILE, SELECTED_FILE, TRAINING_FILE, Request, Step
from ams_orchestrator.schedulers.interface import JobSpec, new_folder
from ams_orchestrator.tables import DomainTable, TrainingTable


@dataclass(frozen=True)
class Budget:
    """Cores and GPUs."""

    cores: int = 0
    gpus: int = 0

    def __add__(self, other: "Budget") -> "Budget":
        return Budget(self.cores + other.cores, self.gpus + other.gpus)

    def holds(self, other: "Budget") -> bool:
        return other.cores <= self.cores and other.gpus <= self.gpus


def steps_of(recipe: DomainTable) -> list[Step]:
    select = [Step.SELECT] if recipe.select else []
    if recipe.train.command:
        return [Step.DIVIDE, *select, Step.TRAIN, Step.VALIDATE]
    return [Step.DIVIDE, *select, Step.FIT] if select else [Step.FIT]


def need_of(recipe: DomainTable) -> Budget:
    """What a round keeps for itself until it ends: enough for each of its steps."""
    wanted = [table.resources for table in (recipe.select, recipe.train) if table]
    return Budget(max(r.tasks * r.cores for r in wanted), max(r.tasks * r.gpus for r in wanted))


def trainer_spec(store: Path, table: TrainingTable, memory: int | None) -> JobSpec:
    """The built-in trainer. It serves many rounds, so the time limit is not its own."""
    spec = _built_in(store, Step.FIT, table, None)
    return replace(spec, resources=replace(spec.resources, seconds=None, memory=memory))


def step_spec(store: Path, step: Step, recipe: DomainTable, request: Request) -> JobSpec:
    """A job that ends with its step."""
    if step in (Step.DIVIDE, Step.VALIDATE):
        return _built_in(store, step, TrainingTable(), request.folder)
    table, files = recipe.train, (SELECTED_FILE if recipe.select else TRAINING_FILE, MODEL_FILE)
    if step is Step.SELECT and recipe.select:
        table, files = recipe.select, (TRAINING_FILE, SELECTED_FILE)
    values = {"store": store, "domain": request.domain}
    values |= {"input": request.folder / files[0], "output": request.folder / files[1]}
    output = store / "logs" / f"{step}-{folder_name(request.domain)}.log"
    return table.spec(new_folder(store / "work" / "jobs", step), output, values)


def _built_in(store: Path, step: Step, table: TrainingTable, requests: Path | None) -> JobSpec:
    folder = new_folder(store / "work" / "jobs", step)
    # -P keeps the user's own modules, in the working directory, off the path.
    command = (sys.executable, "-P", "-m", "ams_train", step, str(store), str(requests or folder))
    spec = table.spec(folder, store / "logs" / "train.log")
    return replace(spec, command=command, may_use_mpi=False)
