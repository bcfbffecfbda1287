"""`ams stage` and `ams import`."""

import signal
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from ams.errors import InputError
from ams.settings import DEFAULT_NAMESPACE
from ams_deploy import adapters
from ams_deploy.commands.options import (
    DEFAULT_STORE,
    BrokerOption,
    NamespaceOption,
    StoreOption,
    signal_event,
)


class WriterPolicy(StrEnum):
    """The values of `--policy`."""

    SEQUENTIAL = "sequential"
    THREAD = "thread"
    PROCESS = "process"


def stage(
    store: StoreOption = DEFAULT_STORE,
    broker: BrokerOption = None,
    namespace: NamespaceOption = DEFAULT_NAMESPACE,
    queue: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: the namespace's data queue.")
    ] = None,
    until_idle: Annotated[
        bool, typer.Option("--until-idle", help="Exit when no frame is waiting.")
    ] = False,
    load: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The Python file of a user action.")
    ] = None,
    name: Annotated[str | None, typer.Option("--class", metavar="NAME", help="Its class.")] = None,
    policy: Annotated[
        WriterPolicy, typer.Option(help="Where rows are written.")
    ] = WriterPolicy.THREAD,
) -> None:
    """Commit the ranks' frames to shards.

    On SIGTERM, SIGUSR1 or the message `terminate`, it takes in what is waiting and exits.

    Example: ams stage --store ams-store --broker credentials.json --until-idle
    """
    stop = signal_event(signal.SIGTERM, signal.SIGINT, signal.SIGUSR1)
    if bool(load) != bool(name):
        raise InputError("--load and --class go together")
    if queue and not broker:
        raise InputError("--queue needs --broker")
    from ams.rabbit.address import Address
    from ams_deploy.staging import BrokerSource, run_stager
    from ams_stage.action import ActionSource
    from ams_stage.writer import WriterConfig

    action = ActionSource(load.absolute(), name) if load and name else None
    config = WriterConfig(action, adapters.frame_decoder())
    also_read = frozenset([adapters.namespace_of_queue(queue)] if queue else [])
    source = BrokerSource(Address.of(broker), namespace, queue, also_read) if broker else None
    print(run_stager(store, source, config, policy, stop, until_idle=until_idle))


class Decimal(StrEnum):
    """The values of `--decimal`."""

    POINT = "point"
    COMMA = "comma"


ColumnsOption = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMNS", help="Names, or numbers from 1: `rho,T` or `1-3,5`."),
]


def import_(
    files: Annotated[list[str], typer.Argument(metavar="FILE...")],
    store: StoreOption = DEFAULT_STORE,
    domain: Annotated[
        str | None, typer.Option(metavar="NAME", help="In place of the files' own.")
    ] = None,
    inputs: ColumnsOption = None,
    outputs: ColumnsOption = None,
    decimal: Annotated[
        Decimal | None, typer.Option(help="A table's decimal mark, if its numbers do not show it.")
    ] = None,
    application: Annotated[
        str | None, typer.Option(metavar="NAME", help="The one to take from an LLNL AMS catalog.")
    ] = None,
) -> None:
    """Stage tables, NumPy and HDF5 files, frames, and the files and catalogs of LLNL AMS.

    A folder is searched. The files stay, and none is stored twice. Exits with 1 if any is
    refused or quarantined.

    Example: ams import --domain eos --inputs rho,T --outputs p table.csv
    """
    from ams.data.names import check_name
    from ams.store.writer import StoreWriter
    from ams_deploy.importing import BulkImport
    from ams_stage.importer import Importer
    from ams_stage.readers.columns import ColumnSelection

    domain = None if domain is None else check_name(domain)
    mark = {None: "", Decimal.POINT: ".", Decimal.COMMA: ","}[decimal]
    columns = ColumnSelection(tuple(inputs or ()), tuple(outputs or ()), mark)
    importer = Importer(StoreWriter(store), domain, columns, adapters.file_reader())
    job = BulkImport(importer, adapters.foreign_sources(application))
    job.run(files)
    print(job.staged)
    raise typer.Exit(1 if job.staged.quarantined or job.failures else 0)
