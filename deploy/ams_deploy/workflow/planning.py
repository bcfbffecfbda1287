"""Turns a workflow into a plan."""

import json
import os
import sys
from dataclasses import asdict, replace
from pathlib import Path

from ams.errors import AMSError, InputError
from ams_deploy.deadline import RunDeadline
from ams_deploy.partitions import (
    ML,
    SIMULATION,
    STAGE,
    Partition,
    PartitionRequest,
    partition_allocation,
)
from ams_deploy.plan import DeploymentPlan, RunSettings, ServiceConfig
from ams_deploy.workflow.programs import check_programs, check_services, training_tables
from ams_deploy.workflow.schema import Workflow
from ams_orchestrator.schedulers.interface import JobSpec, Resources, new_folder
from ams_orchestrator.schedulers.target import JobTarget, SchedulerKind, detect_scheduler

_QUEUE_SECONDS = 600.0
_OWN_JOB_SECONDS = 3600.0  # that the end of a run waits for a user's job without a time limit


def plan_workflow(workflow: Workflow, source: Path) -> DeploymentPlan:
    """The plan for a workflow. An error names `source`, the workflow's file."""
    # So `python` is the one that has AMS, whether or not its environment is activated.
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"
    try:
        return _plan(workflow)
    except AMSError as error:
        raise InputError(f"{source}: {error}") from None


def _plan(workflow: Workflow) -> DeploymentPlan:
    settings = RunSettings(workflow.store, workflow.mode, workflow.broker, workflow.namespace)
    parts, stagers = workflow.partitions, workflow.stagers
    uris = {SIMULATION: parts.simulation.uri, ML: parts.ml.uri, STAGE: parts.stage.uri}
    any_uri = next(filter(None, (workflow.uri, *uris.values())), None)
    root = JobTarget(workflow.scheduler or detect_scheduler(any_uri))
    root = replace(root, uri=workflow.uri or (uris[SIMULATION] if all(uris.values()) else None))
    simulations = {f"jobs[{index}]": job for index, job in enumerate(workflow.jobs)}
    trainings = training_tables(workflow)
    check_programs({**simulations, **trainings}, root.backend)
    check_services(workflow)

    scheduler = root.open()
    allocation = scheduler.allocation()
    existing = {
        name: Partition(JobTarget(root.backend, uri).open().allocation().nodes, uri=uri)
        for name, uri in uris.items()
        if uri
    }
    staging = {"stagers": Resources(tasks=stagers.count, cores=stagers.cores)}
    training = {key: table.resources for key, table in trainings.items()} or {ML: Resources()}
    requests = {
        SIMULATION: PartitionRequest({key: job.resources for key, job in simulations.items()}),
        ML: PartitionRequest(training, parts.ml.nodes, parts.ml.cores),
        STAGE: PartitionRequest(staging, parts.stage.nodes, parts.stage.cores),
    }
    requests = {name: replace(each, existing=existing.get(name)) for name, each in requests.items()}
    spare = root.backend is not SchedulerKind.LOCAL
    layout = partition_allocation(allocation, requests, spare=spare, one_host=settings.one_host)

    action = ("--load", str(stagers.load), "--class", stagers.action) if stagers.action else ()
    own_seconds = sum(t.time_limit or _OWN_JOB_SECONDS for t in trainings.values() if t.command)
    services = ServiceConfig(
        stagers.count,
        Resources(cores=stagers.cores),
        ("--policy", stagers.policy, *action),
        parts.ml.cores,
        ("--allow-remote-jobs",) if workflow.allow_remote_jobs else (),
        workflow.model_dump_json(include={"domains"}),
        ServiceConfig.last_training_seconds + own_seconds,
    )
    return DeploymentPlan(
        settings,
        root,
        allocation,
        layout,
        RunDeadline(scheduler, allocation.seconds_left, workflow.time_limit, workflow.margin),
        services,
        jobs=_jobs(workflow),
        queue_limit=workflow.queue_limit or (None if allocation.queued else _QUEUE_SECONDS),
    )


def _jobs(workflow: Workflow) -> dict[str, JobSpec]:
    specs = {}
    for name, job in zip(workflow.job_names(), workflow.jobs, strict=True):
        tolerances = {
            domain: asdict(tolerance)
            for domain in job.domains or workflow.domains
            if (tolerance := workflow.domains[domain].tolerance())
        }
        folder = new_folder(workflow.store / "work" / "jobs", "simulation")
        spec = job.spec(folder, workflow.store / "logs" / f"{name}.out")
        environment = {"AMS_TOLERANCES": json.dumps(tolerances), **spec.environment}
        specs[name] = replace(spec, environment=environment)
        for word in (str(spec.output), *spec.command, *environment, *environment.values()):
            os.fsencode(word)  # if the locale cannot spell it, fail before any job has started
    return specs
