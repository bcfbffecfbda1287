"""Turns a workflow into a plan, and finds what would go wrong before anything starts."""

import json
import os
import sys
from dataclasses import asdict, replace
from pathlib import Path

from ams.errors import AMSError, InputError
from ams.rabbit.address import Address
from ams_deploy.clock import Clock
from ams_deploy.partitions import ML, SIMULATION, STAGE, Demand, Partition, divide
from ams_deploy.plan import Plan, Services, Setting
from ams_deploy.workflow.schema import Domains, Workflow
from ams_orchestrator.schedulers.interface import JobSpec, Resources, new_folder, why_not_runnable
from ams_orchestrator.schedulers.local import mpi_launcher
from ams_orchestrator.schedulers.place import Backend, Place, detect_backend
from ams_orchestrator.tables import JobTable, nearest

_QUEUE_SECONDS = 600.0
_OWN_JOB_SECONDS = 3600.0  # that the end of a run waits for a user's job without a time limit


def plan_workflow(workflow: Workflow, source: Path) -> Plan:
    """An error names `source`, the file that the workflow came from."""
    # So `python` is the one that has AMS, whether or not its environment is activated.
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"
    try:
        return _plan(workflow)
    except AMSError as error:
        raise InputError(f"{source}: {error}") from None


def training_tables(domains: Domains) -> dict[str, JobTable]:
    """By their keys."""
    return {
        f"domains.{name}.{step}": table
        for name, domain in domains.domains.items()
        for step, table in (("select", domain.select), ("train", domain.train))
        if table
    }


def check_programs(tables: dict[str, JobTable], backend: Backend) -> None:
    """Each table's command must be able to start."""
    for key, table in tables.items():
        environment = {**os.environ, **table.environment}
        if not table.directory.is_dir():
            raise InputError(f"{key}.directory: {table.directory} does not exist")
        if not table.command:
            continue
        program = table.command[0]
        if problem := why_not_runnable(program, table.directory, environment):
            hint = _similar(program, table.directory, environment.get("PATH", ""))
            raise InputError(f"{key}.command: cannot run {program}: {problem}{hint}")
        script = table.command[1:2] if Path(program).name.startswith("python") else []
        if script and script[0].endswith(".py") and not (table.directory / script[0]).exists():
            hint = _similar(f"./{script[0]}", table.directory, "")
            raise InputError(f"{key}.command: {table.directory} has no {script[0]}{hint}")
        if backend is Backend.LOCAL and table.resources.tasks > 1:
            try:
                mpi_launcher(environment)
            except AMSError as error:
                raise InputError(f"{key}.tasks: {error}") from None


def _plan(workflow: Workflow) -> Plan:
    setting = Setting(workflow.store, workflow.mode, workflow.broker, workflow.namespace)
    parts, stagers = workflow.partitions, workflow.stagers
    uris = {SIMULATION: parts.simulation.uri, ML: parts.ml.uri, STAGE: parts.stage.uri}
    any_uri = next(filter(None, (workflow.uri, *uris.values())), None)
    root = Place(workflow.scheduler or detect_backend(any_uri))
    root = replace(root, uri=workflow.uri or (uris[SIMULATION] if all(uris.values()) else None))
    simulations = {f"jobs[{index}]": job for index, job in enumerate(workflow.jobs)}
    trainings = training_tables(workflow)
    check_programs({**simulations, **trainings}, root.backend)
    _check_services(workflow)

    scheduler = root.open()
    allocation = scheduler.allocation()
    existing = {
        name: Partition(Place(root.backend, uri).open().allocation().nodes, uri=uri)
        for name, uri in uris.items()
        if uri
    }
    staging = {"stagers": Resources(tasks=stagers.count, cores=stagers.cores)}
    training = {key: table.resources for key, table in trainings.items()} or {ML: Resources()}
    demands = {
        SIMULATION: Demand({key: job.resources for key, job in simulations.items()}),
        ML: Demand(training, parts.ml.nodes, parts.ml.cores),
        STAGE: Demand(staging, parts.stage.nodes, parts.stage.cores),
    }
    demands = {name: replace(each, existing=existing.get(name)) for name, each in demands.items()}
    spare = root.backend is not Backend.LOCAL
    layout = divide(allocation, demands, spare=spare, one_host=setting.one_host)

    action = ("--load", str(stagers.load), "--class", stagers.action) if stagers.action else ()
    own_seconds = sum(t.time_limit or _OWN_JOB_SECONDS for t in trainings.values() if t.command)
    services = Services(
        stagers.count,
        Resources(cores=stagers.cores),
        ("--policy", stagers.policy, *action),
        parts.ml.cores,
        ("--allow-remote-jobs",) if workflow.allow_remote_jobs else (),
        workflow.model_dump_json(include={"domains"}),
        Services.last_training_seconds + own_seconds,
    )
    return Plan(
        setting,
        root,
        allocation,
        layout,
        Clock(scheduler, allocation.seconds_left, workflow.time_limit, workflow.margin),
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
    return specs


def _check_services(workflow: Workflow) -> None:
    if workflow.broker not in (None, "", "private"):
        try:
            Address.of(str(workflow.broker))
        except AMSError as error:
            raise InputError(f"broker: {error}") from None
    if (load := workflow.stagers.load) and not load.is_file():
        raise InputError(f"stagers.load: {load} does not exist{_similar(str(load), Path(), '')}")
    if load and workflow.stagers.action:
        from ams_stage.action import ActionSource

        try:
            ActionSource(load, workflow.stagers.action).load()
        except AMSError as error:
            raise InputError(f"stagers.class: {error}") from None


def _similar(program: str, directory: Path, path: str) -> str:
    folders = [(directory / program).parent] if os.sep in program else path.split(os.pathsep)
    names = [file.name for folder in folders for file in Path(folder).glob("*")]
    if Path(program).name in names:
        return ""
    if (directory / program).is_file():
        return f"; did you mean './{program}'?"
    hint = nearest(Path(program).name, names)
    return f"; {hint}" if hint.startswith("did") else ""
