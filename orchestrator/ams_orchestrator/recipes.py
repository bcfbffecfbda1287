"""How each domain is trained: as the operator says, or as the broker does if that is allowed."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import ValidationError

from ams_orchestrator.steps import Budget
from ams_orchestrator.tables import DomainName, DomainTable, Table, TrainingTable

log = logging.getLogger("ams.orchestrator")

Received = dict[str, dict[str, TrainingTable]]


class JobMessage(Table):
    """The control message that names a domain's selection or training job."""

    type: str
    domain: DomainName
    step: Literal["select", "train"]
    job: TrainingTable


@dataclass(frozen=True)
class Orders:
    """What the operator has said."""

    budget: Budget
    domains: Mapping[str, DomainTable] = field(default_factory=dict)
    allow_remote_jobs: bool = False

    def recipe(self, domain: str, received: Received) -> DomainTable:
        recipe = self.domains.get(domain) or DomainTable()
        return recipe.model_copy(update=received.get(domain) if self.allow_remote_jobs else None)

    def admit(self, message: Any, received: Received) -> bool:
        """Add a message's job to those `received`, or log why not."""
        if not self.allow_remote_jobs:
            log.warning("refused a job from the broker; --allow-remote-jobs would let it run")
            return False
        try:
            told = JobMessage.model_validate(message)
            DomainTable.model_validate({told.step: told.job})
        except ValidationError as error:
            first = error.errors()[0]
            log.warning("refused a job from the broker: %a: %a", first["loc"], first["msg"])
            return False
        received.setdefault(told.domain, {})[told.step] = told.job
        log.info("%s: took a %s job from the broker", told.domain, told.step)
        return True
