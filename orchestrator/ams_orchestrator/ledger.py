"""What the catalog keeps of an orchestrator's work, so that the next one can take it over."""

from pydantic import BaseModel

from ams.store.archive import Archive
from ams.store.training import Request, Step
from ams_orchestrator.schedulers.interface import JobSpec
from ams_orchestrator.tables import DomainTable, TrainingTable


class Round(BaseModel):
    """A training under way. `job` does the first of the `steps` that are left."""

    request: Request
    recipe: DomainTable
    steps: list[Step]
    job: str = ""
    seconds: float = 0.0  # that the earlier steps took


class Ledger(BaseModel):
    """A job is written here before it is submitted. One that no round names is an idle trainer."""

    jobs: dict[str, JobSpec] = {}
    rounds: dict[str, Round] = {}  # by domain
    received: dict[str, dict[str, TrainingTable]] = {}  # over the broker, by domain and step

    @classmethod
    def read(cls, archive: Archive) -> "Ledger":
        with archive.catalog.reading() as catalog:
            return cls.model_validate(catalog.note("ledger") or {})

    def write(self, archive: Archive) -> None:
        with archive.catalog.writing() as catalog:
            catalog.set_note("ledger", self.model_dump(mode="json"))
