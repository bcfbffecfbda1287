"""Deploys a workflow of LLNL AMS, or a native one with that project's command-line options."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from ams.errors import InputError
from ams.files import write_private
from ams.rabbit.compat.config import BrokerConfig, is_llnl_config
from ams.store.writer import StoreWriter
from ams_deploy.compat.action import LlnlActionFactory
from ams_deploy.compat.broker import read_broker
from ams_deploy.compat.objects import write_objects
from ams_deploy.compat.stage_command import check_options
from ams_deploy.compat.stores import open_store, recorded_store
from ams_deploy.compat.workflow import TranslatedWorkflow, translate
from ams_deploy.display import open_display
from ams_deploy.launcher import launch
from ams_deploy.plan import DeploymentPlan, describe
from ams_deploy.workflow.planning import plan_workflow
from ams_deploy.workflow.programs import check_programs
from ams_deploy.workflow.reading import check
from ams_deploy.workflow.schema import Workflow
from ams_deploy.workflow.syntax import read_tables
from ams_stage.action import ActionSource


def deploy_file(path: Path, changes: dict[str, Any], *, dry_run: bool) -> int:
    """Deploy an LLNL AMS or a native workflow. `changes` override native workflow keys."""
    changes = {key: value for key, value in changes.items() if value}
    for key in changes.keys() & {"store", "broker"}:
        if key == "store" or not ("://" in changes[key] or changes[key] == "private"):
            changes[key] = str(Path(changes[key]).absolute())
    tables, llnl = read_tables(path), None
    if not {"domain-jobs", "train-jobs", "stage-job"}.isdisjoint(tables):
        llnl = translate(path, Path(changes["store"]) if "store" in changes else None)
        tables = llnl.tables
    if "partitions" in changes and isinstance(tables.get("partitions"), dict):
        changes["partitions"] = tables["partitions"] | changes["partitions"]
    workflow = check(Workflow, tables | changes, path)
    plan = plan_workflow(workflow, path)
    if llnl:
        _check_programs(path, llnl, plan)
        broker = _llnl_broker(workflow.broker)
        plan = _adapted(plan, llnl, broker)
        if (load := workflow.stagers.load) and (name := workflow.stagers.action):
            check_options(
                LlnlActionFactory(ActionSource(load, name), tuple(llnl.stage_options)).parse()[2]
            )
        else:
            check_options(llnl.stage_options)
        if not dry_run:
            _write_files(plan, llnl, broker)
    if dry_run:
        print(describe(plan))
        return 0
    return launch(plan, open_display())


def _check_programs(path: Path, llnl: TranslatedWorkflow, plan: DeploymentPlan) -> None:
    try:
        check_programs(llnl.programs, plan.root.backend)
    except InputError as error:
        raise InputError(f"{path}: {str(error).replace('.command', '.executable', 1)}") from None


def _llnl_broker(given: str | None) -> BrokerConfig | None:
    """The broker, if `given` is an LLNL AMS credentials file. Only that names the data queue."""
    if not given or "://" in given or given == "private":
        return None
    try:
        if not is_llnl_config(json.loads(Path(given).read_bytes())):
            return None
    except ValueError:
        return None  # a bare URL
    broker = read_broker(Path(given))
    if not broker.data_queue:
        raise InputError(f"{given}: the key 'rabbitmq-queue-physics' is missing")
    return broker


def _adapted(
    plan: DeploymentPlan, llnl: TranslatedWorkflow, broker: BrokerConfig | None
) -> DeploymentPlan:
    """The plan with the LLNL AMS services in place of the native ones, and with `AMS_OBJECTS`."""
    folder, services, credentials = plan.settings.store / "tmp", plan.services, plan.settings.broker
    stage = [*llnl.stage_options, "--mechanism", "network"]
    stage += [
        f"--application-name={llnl.application}",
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


def _write_files(
    plan: DeploymentPlan, llnl: TranslatedWorkflow, broker: BrokerConfig | None
) -> None:
    store = StoreWriter(plan.settings.store)
    if llnl.url and not recorded_store(llnl.url, llnl.application):
        open_store(llnl.url, llnl.application, store.root)
    write_private(store.root / "tmp" / "jobs.json", json.dumps(llnl.requests))
    for spec, domains in zip(plan.jobs.values(), llnl.job_domains, strict=True):
        path = Path(spec.environment["AMS_OBJECTS"])
        write_objects(path, store, domains, broker, old=not llnl.url)
