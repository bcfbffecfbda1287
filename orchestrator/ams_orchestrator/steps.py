"""The steps that a domain's training takes, and the job for each. There is no I/O here."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path

from ams.data.names import folder_name
from ams.store.training import (
    MODEL_FILE,
    SELECTED_FILE,
    TRAINING_FILE,
    TrainingRequest,
    TrainingStep,
)
from ams_orchestrator.schedulers.interface import JobSpec, new_folder
from ams_orchestrator.tables import DomainTable, TrainingTable


@dataclass(frozen=True)
class ResourceBudget:
    """An amount of cores and GPUs."""

    cores: int = 0
    gpus: int = 0

    def __add__(self, other: "ResourceBudget") -> "ResourceBudget":
        return ResourceBudget(self.cores + other.cores, self.gpus + other.gpus)

    def covers(self, other: "ResourceBudget") -> bool:
        return other.cores <= self.cores and other.gpus <= self.gpus


def steps_of(recipe: DomainTable) -> list[TrainingStep]:
    """The steps of a round, which depend on the jobs that the user has named."""
    select = [TrainingStep.SELECT] if recipe.select else []
    if recipe.train.command:
        return [TrainingStep.DIVIDE, *select, TrainingStep.TRAIN, TrainingStep.VALIDATE]
    return [TrainingStep.DIVIDE, *select, TrainingStep.FIT] if select else [TrainingStep.FIT]


def resources_of(recipe: DomainTable) -> ResourceBudget:
    """What a round reserves until it ends: enough for its largest step."""
    wanted = [table.resources for table in (recipe.select, recipe.train) if table]
    return ResourceBudget(
        max(r.tasks * r.cores for r in wanted), max(r.tasks * r.gpus for r in wanted)
    )


def trainer_spec(store: Path, table: TrainingTable, memory: int | None) -> JobSpec:
    """The built-in trainer's job. It serves many rounds, so it has no time limit of its own."""
    spec = _built_in(store, TrainingStep.FIT, table, None)
    return replace(spec, resources=replace(spec.resources, seconds=None, memory=memory))


def step_spec(
    store: Path, step: TrainingStep, recipe: DomainTable, request: TrainingRequest
) -> JobSpec:
    """The job for any step but FIT. It exits when the step is done."""
    if step in (TrainingStep.DIVIDE, TrainingStep.VALIDATE):
        return _built_in(store, step, TrainingTable(), request.folder)
    table, files = recipe.train, (SELECTED_FILE if recipe.select else TRAINING_FILE, MODEL_FILE)
    if step is TrainingStep.SELECT and recipe.select:
        table, files = recipe.select, (TRAINING_FILE, SELECTED_FILE)
    values = {"store": store, "domain": request.domain}
    values |= {"input": request.folder / files[0], "output": request.folder / files[1]}
    output = store / "logs" / f"{step}-{folder_name(request.domain)}.log"
    return table.spec(new_folder(store / "work" / "jobs", step), output, values)


def _built_in(
    store: Path, step: TrainingStep, table: TrainingTable, requests: Path | None
) -> JobSpec:
    folder = new_folder(store / "work" / "jobs", step)
    # -P keeps the user's own modules, in the working directory, off the path.
    command = (sys.executable, "-P", "-m", "ams_train", step, str(store), str(requests or folder))
    spec = table.spec(folder, store / "logs" / "train.log")
    return replace(spec, command=command, may_use_mpi=False)
