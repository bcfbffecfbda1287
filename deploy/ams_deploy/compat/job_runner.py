"""Runs the selection and training jobs of LLNL AMS.

Such jobs take no input file and leave no model to calibrate: they read and fill the store
themselves. So they run beside the orchestrator's rounds, and need no tolerance.
"""

import logging
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from ams.compat.documents import Section
from ams.data.names import check_name, folder_name
from ams.errors import AMSError, InputError
from ams.store.catalog import EntryType
from ams.store.writer import StoreWriter
from ams_deploy.compat.jobs import CLI_KEYS, JOB_KEYS, job_table
from ams_orchestrator.schedulers.interface import Scheduler, new_folder
from ams_orchestrator.schedulers.job import Job
from ams_orchestrator.tables import JobTable

log = logging.getLogger("ams.orchestrator")

STEPS = ("sub_select", "train")
_GRACE_SECONDS = 2


@dataclass
class _DomainJobs:
    """A domain's registered jobs, and the progress of its current sequence of them."""

    tables: dict[str, JobTable] = field(default_factory=dict)
    due: bool = False
    steps: list[str] = field(default_factory=list)  # that are left; `job` does the first
    job: Job | None = None
    seen: dict[EntryType, int] = field(default_factory=dict)  # the highest versions


class LlnlJobRunner:
    """Runs a domain's jobs in order when it has new candidates, and then calls `trained`."""

    def __init__(
        self, store: StoreWriter, trained: Callable[[str], None], *, single_process: bool
    ) -> None:
        """With `single_process`, each job is one process, whatever it asks for."""
        self._store, self._trained, self._single_process = store, trained, single_process
        self._domains: dict[str, _DomainJobs] = defaultdict(_DomainJobs)
        self.terminated, self.failures = False, 0

    def take(self, data: Any, *, trusted: bool) -> None:
        """Handle a request, or raise `InputError`. Only a `trusted` one may register a job."""
        request = Section(data)
        kind = request.choice("request_type", ("register_job_spec", "new_candidates", "terminate"))
        if kind == "terminate":
            self.terminated = True
            return
        name = check_name(request.get("domain_name", str))
        if kind == "new_candidates":
            if name not in self._domains or not self._domains[name].tables:
                raise InputError(f"no job is registered for the domain {name!r}")
            self._domains[name].due = True
        elif trusted:
            step, spec = request.choice("job_type", STEPS), request.section("spec")
            table = job_table(spec.only((*JOB_KEYS, *CLI_KEYS)), spec, self._store.root)
            if self._single_process:
                table = table.model_copy(update={"nodes": None, "tasks": 1, "gpus_per_task": 0})
            self._domains[name].tables[step] = table
        else:
            raise InputError("it names a job; --allow-remote-jobs would let that run")

    def scan_store(self) -> None:
        """Treat new rows as `new_candidates`, and announce the native trainer's new models."""
        with_new_models = []
        with self._store.catalog.reading() as catalog:
            for name in catalog.domains():
                domain = self._domains[name]
                for type in (EntryType.CANDIDATES, EntryType.MODELS):
                    entries = catalog.entries(name, type, domain.seen.get(type, 0))
                    if type is EntryType.CANDIDATES:
                        domain.due |= bool(entries)
                    elif type in domain.seen and any("answered" in e.metadata for e in entries):
                        with_new_models.append(name)
                    domain.seen[type] = entries[-1].version if entries else domain.seen.get(type, 0)
        for name in with_new_models:
            self._trained(name)

    def poll(self, scheduler: Scheduler) -> bool:
        """Advance each domain's jobs. Returns whether any domain has work left."""
        for name, domain in self._domains.items():
            if domain.due and "train" in domain.tables and not domain.steps:
                domain.due, domain.steps = False, [step for step in STEPS if step in domain.tables]
            try:
                self._advance(name, domain, scheduler)
            except AMSError as error:
                log.error("%s: %s; the jobs run again with new candidates", name, error)
                domain.steps, domain.job, self.failures = [], None, self.failures + 1
        return any(d.steps or (d.due and "train" in d.tables) for d in self._domains.values())

    def _advance(self, name: str, domain: _DomainJobs, scheduler: Scheduler) -> None:
        if (job := domain.job) and (status := job.status).code is not None:
            job.close()
            step, domain.job = domain.steps.pop(0), None
            if status.code:
                raise AMSError(f"the {step} job {status}: {job.log_tail()}")
            if not domain.steps:
                self._trained(name)
        if domain.steps and not domain.job:
            root, step = self._store.root, domain.steps[0]
            output = root / "logs" / f"{step}-{folder_name(name)}.log"
            spec = domain.tables[step].spec(new_folder(root / "work" / "jobs", step), output)
            log.info("%s: starting the %s job", name, step)
            environment = {"AMS_STORE": str(root), **spec.environment}
            domain.job = Job(scheduler, replace(spec, environment=environment))

    def close(self) -> None:
        for domain in self._domains.values():
            if domain.job:
                domain.job.close(_GRACE_SECONDS)
