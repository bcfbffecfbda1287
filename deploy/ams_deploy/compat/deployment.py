"""Deploys a workflow of LLNL AMS, or a native one with that project's command-line options."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from ams.errors import InputError
from ams.files import write_private
from ams.rabbit.compat.config import BrokerConfig, is_theirs
from ams.store.archive import Archive
from ams_deploy.compat.action import TheirAction
from ams_deploy.compat.broker import read_broker
from ams_deploy.compat.objects import write_objects
from ams_deploy.compat.stage_command import check_words
from ams_deploy.compat.stores import open_store, recorded_store
from ams_deploy.compat.workflow import Translation, translate
from ams_deploy.display import open_display
from ams_deploy.launcher import launch
from ams_deploy.plan import Plan, describe
from ams_deploy.workflow.planning import plan_workflow
from ams_deploy.workflow.programs import check_programs
from ams_deploy.workflow.reading import check
from ams_deploy.workflow.schema import Workflow
from ams_deploy.workflow.syntax import read_tables
from ams_stage.action import ActionSource


def deploy_file(path: Path, changes: dict[str, Any], *, dry_run: bool) -> int:
    """Deploy a workflow of either kind. `changes` are keys of ours, from the command line."""
    changes = {key: value for key, value in changes.items() if value}
    for key in changes.keys() & {"store", "broker"}:
        if key == "store" or not ("://" in changes[key] or changes[key] == "private"):
            changes[key] = str(Path(changes[key]).absolute())
    tables, theirs = read_tables(path), None
    if not {"domain-jobs", "train-jobs", "stage-job"}.isdisjoint(tables):
        theirs = translate(path, Path(changes["store"]) if "store" in changes else None)
        tables = theirs.tables
    if "partitions" in changes and isinstance(tables.get("partitions"), dict):
        changes["partitions"] = tables["partitions"] | changes["partitions"]
    workflow = check(Workflow, tables | changes, path)
    plan = plan_workflow(workflow, path)
    if theirs:
        _check_programs(path, theirs, plan)
        broker = _their_broker(workflow.broker)
        plan = _adapted(plan, theirs, broker)
        if (load := workflow.stagers.load) and (name := workflow.stagers.action):
            check_words(TheirAction(ActionSource(load, name), tuple(theirs.stage_words)).parse()[2])
        else:
            check_words(theirs.stage_words)
        if not dry_run:
            _write_files(plan, theirs, broker)
    if dry_run:
        print(describe(plan))
        return 0
    return launch(plan, open_display())


def _check_programs(path: Path, theirs: Translation, plan: Plan) -> None:
    try:
        check_programs(theirs.programs, plan.root.backend)
    except InputError as error:
        raise InputError(f"{path}: {str(error).replace('.command', '.executable', 1)}") from None


def _their_broker(given: str | None) -> BrokerConfig | None:
    """Only their credentials name the queue that their library needs."""
    if not given or "://" in given or given == "private":
        return None
    try:
        if not is_theirs(json.loads(Path(given).read_bytes())):
            return None
    except ValueError:
        return None  # a bare URL
    broker = read_broker(Path(given))
    if not broker.data_queue:
        raise InputError(f"{given}: the key 'rabbitmq-queue-physics' is missing")
    return broker


def _adapted(plan: Plan, theirs: Translation, broker: BrokerConfig | None) -> Plan:
    """The services are those with their flags, and each job has an `AMS_OBJECTS`."""
    folder, services, credentials = plan.setting.store / "tmp", plan.services, plan.setting.broker
    stage = [*theirs.stage_words, "--mechanism", "network"]
    stage += [
        f"--application-name={theirs.application}",
        *[f"--creds={credentials}"] * bool(broker),
    ]
    orchestrate = ["--job-file", str(folder / "jobs.json")]
    orchestrate += [f"--ams-rmq-config={credentials}"] * bool(broker)
    services = replace(
        services,
        module="ams_deploy.compat",
        stage_flags=(*services.stage_flags, *stage),
        orchestrate_flags=(*services.orchestrate_flags, *orchestrate),
    )
    jobs = {}
    for name, spec in plan.jobs.items():
        objects = {"AMS_OBJECTS": str(folder / f"objects-{name}.json")}
        jobs[name] = replace(spec, environment={**spec.environment, **objects})
    return replace(plan, services=services, jobs=jobs)


def _write_files(plan: Plan, theirs: Translation, broker: BrokerConfig | None) -> None:
    archive = Archive(plan.setting.store)
    if theirs.url and not recorded_store(theirs.url, theirs.application):
        open_store(theirs.url, theirs.application, archive.root)
    write_private(archive.root / "tmp" / "jobs.json", json.dumps(theirs.requests))
    for spec, domains in zip(plan.jobs.values(), theirs.job_domains, strict=True):
        path = Path(spec.environment["AMS_OBJECTS"])
        write_objects(path, archive, domains, broker, old=not theirs.url)
