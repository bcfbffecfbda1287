"""The keys of a workflow file. docs/clusters.md explains them."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from ams.data.names import check_namespace
from ams.settings import Mode
from ams_deploy.commands.options import DEFAULT_STORE
from ams_orchestrator.schedulers.target import SchedulerKind
from ams_orchestrator.tables import (
    Command,
    ConfigTable,
    Count,
    DomainName,
    DomainTable,
    FilePath,
    JobTable,
    Seconds,
    Text,
    did_you_mean,
)


def _file_name(name: str) -> str:
    if re.search(r"[/\x00-\x1f]", name):
        raise ValueError(f"it names a file, so {name!r} must have no slash or control character")
    return name


class SimulationTable(JobTable):
    """A simulation job."""

    name: Annotated[str, Field(max_length=100), AfterValidator(_file_name)] = ""
    command: Command
    domains: list[str] | None = Field(default=None, description="Default: all.")


class StagersTable(ConfigTable):
    """The options of `ams stage`, and how many run."""

    count: Count = 1
    cores: Count = 1
    policy: Literal["sequential", "thread", "process"] = "thread"
    load: FilePath | None = None
    action: Text | None = Field(default=None, alias="class")

    @model_validator(mode="after")
    def _whole_action(self) -> Self:
        if bool(self.load) != bool(self.action):
            raise ValueError("`load` and `class` go together")
        return self


class InstanceTable(ConfigTable):
    """A partition that may be an existing Flux instance, which `uri` names."""

    uri: Text | None = None


class PartitionTable(InstanceTable):
    """A service's partition: whole nodes, cores on this node, or an existing instance."""

    nodes: Count | None = None
    cores: Count | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.uri and (self.nodes or self.cores):
            raise ValueError("an instance that exists has its size; give `uri` alone")
        return self


class PartitionsTable(ConfigTable):
    """The sizes of the partitions. The simulation gets what the others leave."""

    simulation: InstanceTable = InstanceTable()
    ml: PartitionTable = PartitionTable()
    stage: PartitionTable = PartitionTable()


class Domains(ConfigTable):
    """The part of a workflow that an orchestrator needs."""

    domains: dict[DomainName, DomainTable]


class Workflow(Domains):
    """Simulation jobs, and the services that learn from them."""

    store: FilePath = Field(default=DEFAULT_STORE, validate_default=True)
    broker: Text | None = Field(default=None, description="A URL, a credentials file or `private`.")
    namespace: Annotated[str, AfterValidator(check_namespace)] | None = None
    mode: Mode = Mode.LEARN
    scheduler: SchedulerKind | None = Field(default=None, description="Default: detected.")
    uri: Text | None = Field(default=None, description="The Flux instance to divide.")
    time_limit: Seconds | None = Field(default=None, description="Default: the allocation's.")
    margin: Seconds | None = Field(default=None, description="Stop this long before the limit.")
    queue_limit: Seconds | None = Field(default=None, description="Give up if nothing starts.")
    allow_remote_jobs: bool = False
    jobs: list[SimulationTable] = Field(min_length=1)
    stagers: StagersTable = StagersTable()
    partitions: PartitionsTable = PartitionsTable()

    @field_validator("mode", "scheduler", mode="before")
    @classmethod
    def _in_any_case(cls, word: object) -> object:
        """Ignore case, as the command line does."""
        return word.strip().lower() if isinstance(word, str) else word

    @field_validator("broker")
    @classmethod
    def _credentials_beside_file(cls, broker: str | None, info: ValidationInfo) -> str | None:
        if not broker or broker == "private" or "://" in broker:
            return broker
        return str(Path(info.context or "", Path(broker).expanduser()).absolute())

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for name, domain in self.domains.items():
            if not domain.tolerance():
                raise ValueError(f"domains.{name}: there is no tolerance; give `rtol` or `atol`")
        names = self.job_names()
        for index, job in enumerate(self.jobs):
            if names[index] in names[:index]:
                raise ValueError(f"jobs[{index}].name: two jobs are called {names[index]!r}")
            for name in job.domains or ():
                if name not in self.domains:
                    raise ValueError(
                        f"jobs[{index}].domains: {name!r} has no tolerance under `domains`; "
                        + did_you_mean(name, list(self.domains))
                    )
        return self

    def job_names(self) -> list[str]:
        return [job.name or f"job-{number}" for number, job in enumerate(self.jobs, 1)]
