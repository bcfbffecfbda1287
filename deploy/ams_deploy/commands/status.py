"""`ams status` and `ams report`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from ams.errors import InputError
from ams.files import atomic_write
from ams_deploy.commands.options import DEFAULT_STORE, StoreOption, existing_store

RunOption = Annotated[
    str | None, typer.Option("--run", metavar="ID", help="Or its start. Default: the newest run.")
]


def status(
    store: StoreOption = DEFAULT_STORE,
    run: RunOption = None,
    watch: Annotated[
        bool, typer.Option("--watch", help="Show it every 2 s, until a run ends or Ctrl-C.")
    ] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="For programs. With --watch, a line each time.")
    ] = False,
) -> None:
    """Say how a run stands or ended, and what limits its speed-up.

    Example: ams status --store ams-store --watch
    """
    existing_store(store)
    from ams_deploy.status import formatting, json_output, watching
    from ams_deploy.status.reading import open_to_inspect, read_status

    store_writer = open_to_inspect(store)
    if watch:
        watching.watch(store_writer, run, as_lines=as_json)
    elif as_json:
        print(json.dumps(json_output.as_json(read_status(store_writer, run)), indent=2))
    else:
        print(formatting.as_text(read_status(store_writer, run), watching.width()))


def report(
    store: StoreOption = DEFAULT_STORE,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="It is replaced if it exists.")
    ] = Path("ams-report.html"),
    run: RunOption = None,
) -> None:
    """Write a run's plots and model cards to one HTML file.

    It needs no network and no other file, so it can be copied off a cluster.

    Example: ams report --store ams-store -o report.html
    """
    existing_store(store)
    if output.exists() and not output.is_file():
        raise InputError(f"cannot write the report to {output}: it is not a regular file")
    from ams_deploy.report.page import render
    from ams_deploy.status.reading import open_to_inspect

    page = render(open_to_inspect(store), run)
    try:
        atomic_write(output.resolve(), page.encode(), durable=False)
    except OSError as error:
        raise InputError(f"cannot write the report to {output}: {error.strerror}") from None
    print(f"wrote {output}")
