"""`ams deploy`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from ams.errors import InputError
from ams_deploy import adapters
from ams_deploy.commands.options import SchedulerOption


def deploy(
    workflow: Annotated[Path | None, typer.Argument(help="A TOML, YAML or JSON file.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the workflow, and print the plan.")
    ] = False,
    store: Annotated[
        Path | None, typer.Option(metavar="DIR", help="In place of the workflow's.")
    ] = None,
    broker: Annotated[
        str | None, typer.Option(metavar="URL", help="In place of the workflow's.")
    ] = None,
    scheduler: SchedulerOption = None,
    schema: Annotated[
        bool, typer.Option("--schema", help="Print the JSON Schema of workflow files.")
    ] = False,
) -> None:
    """Run a workflow's jobs with the services that learn from them, here or in an allocation.

    Exits with the code of the first job that failed.

    Example: ams deploy configs/laptop.toml
    """
    from ams_deploy.display import open_display
    from ams_deploy.launcher import launch
    from ams_deploy.plan import describe
    from ams_deploy.workflow.planning import plan_workflow
    from ams_deploy.workflow.reading import read_workflow
    from ams_deploy.workflow.schema import Workflow
    from ams_deploy.workflow.syntax import read_tables

    if schema:
        print(json.dumps(Workflow.model_json_schema(), indent=2))
        return
    if workflow is None:
        raise InputError("name a workflow file, as in `ams deploy workflow.toml`")
    given = {"store": store and store.absolute(), "broker": broker, "scheduler": scheduler}
    changes = {key: value for key, value in given.items() if value}
    if adapters.is_foreign_workflow(read_tables(workflow)):
        raise typer.Exit(adapters.deploy_foreign_workflow(workflow, changes, dry_run=dry_run))
    plan = plan_workflow(read_workflow(workflow).model_copy(update=changes), workflow)
    if dry_run:
        print(describe(plan))
        return
    raise typer.Exit(launch(plan, open_display()))
