"""The one place where the adapters for LLNL AMS are plugged into the `ams` command.

The commands call these functions and hand the results to the services, which know no adapter. Each
function imports its adapter when it is called, so that `ams --help` stays quick.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

if TYPE_CHECKING:
    from ams.store.catalog import Entry
    from ams_deploy.importing import ForeignSources
    from ams_stage.readers.detect import Reader
    from ams_stage.writer import Decoder


def add_store_commands(store_app: typer.Typer) -> None:
    from ams_deploy.compat.export_command import export

    store_app.command()(export)


def frame_decoder() -> "Decoder":
    """Decodes native frames and those of every adapter."""
    from ams_stage.compat.frames import decode_any

    return decode_any


def file_reader() -> "Reader":
    """Reads the rows of native files and of every adapter's."""
    from ams_stage.compat.files import read_any

    return read_any


def foreign_sources(application: str | None) -> "ForeignSources":
    from ams_stage.compat.sources import LlnlSources

    return LlnlSources(application)


def namespace_of_queue(queue: str) -> str:
    """The namespace to which native ranks send when their AMS_OBJECTS file names this queue."""
    from ams.rabbit.compat.config import namespace_of

    return namespace_of(queue)


def foreign_models(store: Path, domain: str | None) -> list["Entry"]:
    """The TorchScript models that a store keeps outside its catalog."""
    from ams_stage.compat.torchscript import list_scripts

    return list_scripts(store, domain)


def remove_foreign_model(entry: "Entry") -> None:
    from ams_stage.compat.torchscript import remove_script

    remove_script(entry)


def is_foreign_workflow(tables: Mapping[str, Any]) -> bool:
    return "domain-jobs" in tables


def deploy_foreign_workflow(path: Path, overrides: dict[str, Any], *, dry_run: bool) -> int:
    """Returns the exit code. `overrides` are native workflow keys from the command line."""
    from ams_deploy.compat.deployment import deploy_file

    return deploy_file(path, overrides, dry_run=dry_run)
