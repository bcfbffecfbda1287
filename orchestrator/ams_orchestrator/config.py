"""The orchestrator's configuration: its budget, and the recipe by which each domain is trained."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import ValidationError

from ams_orchestrator.steps import ResourceBudget
from ams_orchestrator.tables import ConfigTable, DomainName, DomainTable, TrainingTable

log = logging.getLogger("ams.orchestrator")

RemoteJobs = dict[str, dict[str, TrainingTable]]


class JobMessage(ConfigTable):
    """The control message that names a domain's selection or training job."""

    type: str
    domain: DomainName
    step: Literal["select", "train"]
    job: TrainingTable


@dataclass(frozen=True)
class OrchestratorConfig:
    """The settings from the command line and the workflow file."""

    budget: ResourceBudget
    domains: Mapping[str, DomainTable] = field(default_factory=dict)
    allow_remote_jobs: bool = False

    def recipe(self, domain: str, received: RemoteJobs) -> DomainTable:
        """A domain's recipe, with any jobs `received` from the broker if those are allowed."""
        recipe = self.domains.get(domain) or DomainTable()
        return recipe.model_copy(update=received.get(domain) if self.allow_remote_jobs else None)

    def accept_remote_job(self, message: Any, received: RemoteJobs) -> bool:
        """Validate a job message and add it to `received`, or log why it is refused."""
        if not self.allow_remote_jobs:
            log.warning("refused a job from the broker; --allow-remote-jobs would let it run")
            return False
        try:
            parsed = JobMessage.model_validate(message)
            DomainTable.model_validate({parsed.step: parsed.job})
        except ValidationError as error:
            first = error.errors()[0]
            log.warning("refused a job from the broker: %a: %a", first["loc"], first["msg"])
            return False
        received.setdefault(parsed.domain, {})[parsed.step] = parsed.job
        log.info("%s: took a %s job from the broker", parsed.domain, parsed.step)
        return True
