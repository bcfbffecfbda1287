"""The orchestrator's rounds and jobs, kept in the catalog so that a successor can take over."""

from pydantic import BaseModel

from ams.store.training import TrainingRequest, TrainingStep
from ams.store.writer import StoreWriter
from ams_orchestrator.schedulers.interface import JobSpec
from ams_orchestrator.tables import DomainTable, TrainingTable


class ActiveRound(BaseModel):
    """A round of training in progress. `job` runs the first of the remaining `steps`."""

    request: TrainingRequest
    recipe: DomainTable
    steps: list[TrainingStep]
    job: str = ""
    seconds: float = 0.0  # that the earlier steps took


class OrchestratorState(BaseModel):
    """The orchestrator's jobs and active rounds, stored as the catalog's note "ledger".

    A job is recorded before it is submitted. A job that no round names is an idle trainer.
    """

    jobs: dict[str, JobSpec] = {}
    rounds: dict[str, ActiveRound] = {}  # by domain
    received: dict[str, dict[str, TrainingTable]] = {}  # jobs from the broker, by domain and step

    @classmethod
    def read(cls, store: StoreWriter) -> "OrchestratorState":
        with store.catalog.reading() as catalog:
            return cls.model_validate(catalog.note("ledger") or {})

    def write(self, store: StoreWriter) -> None:
        with store.catalog.writing() as catalog:
            catalog.set_note("ledger", self.model_dump(mode="json"))
