"""`ams store`."""

import json
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from ams.data.names import check_name
from ams.errors import InputError, StoreError
from ams.escapes import printable
from ams_deploy import adapters
from ams_deploy.commands.options import (
    DEFAULT_STORE,
    DomainOption,
    StoreOption,
    existing_store,
    json_object,
)
from ams_deploy.commands.view import view
from ams_deploy.streams import note

app = typer.Typer(
    help="""List, add, remove and export entries, or rebuild the catalog.

    Example: ams store list --store ams-store
    """,
    no_args_is_help=True,
    rich_markup_mode=None,
)

EntryOption = Annotated[str | None, typer.Option("--entry", help="candidates, data or models.")]


@app.command("list")
def list_entries(
    store: StoreOption = DEFAULT_STORE,
    domain: Annotated[str | None, typer.Option(metavar="NAME")] = None,
    entry: EntryOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="With the metadata.")] = False,
) -> None:
    """List the catalog's entries.

    Example: ams store list --domain eos --entry models
    """
    from ams.store.store import Store

    entries = Store(existing_store(store)).entries(domain and check_name(domain), entry)
    if entry in (None, "models"):
        entries += adapters.foreign_models(store.absolute(), domain)
    if as_json:
        print(json.dumps([asdict(item) for item in entries], indent=2, default=str))
        return
    width = max((len(printable(item.domain)) for item in entries), default=0) + 2
    print(
        f"{'domain':<{max(width, 8)}}{'entry':<12}{'version':>7}{'rows':>12}  {'created':<21}file"
    )
    for item in entries:
        created = datetime.fromtimestamp(item.created).isoformat(" ", "seconds")
        print(
            f"{printable(item.domain):<{max(width, 8)}}"
            f"{item.type:<12}{item.version:>7}{item.rows:>12,}  "
            f"{created:<21}{item.path.relative_to(store.absolute())}"
        )


@app.command()
def add(
    files: Annotated[list[Path], typer.Argument(exists=True, dir_okay=False, metavar="FILE...")],
    domain: DomainOption,
    store: StoreOption = DEFAULT_STORE,
    entry: EntryOption = "candidates",
    metadata: Annotated[str, typer.Option(help="A JSON object to keep with each.")] = "{}",
) -> None:
    """Copy in HDF5 files with datasets `inputs` and `outputs`, or native models.

    Example: ams store add --domain eos --metadata '{"run": 7}' rows.h5
    """
    from ams.store.catalog import entry_type
    from ams.store.writer import StoreWriter
    from ams_stage.importer import Importer

    type, extra = entry_type(entry), json_object(metadata)
    importer = Importer(StoreWriter(store), domain, once=False)
    for path in files:
        entries = importer.add(path, type, extra).entries
        if not entries:
            raise InputError(f"{path} holds no rows")
        for added in entries:
            print(f"{path}: added to {domain} as {added.type} version {added.version}")


@app.command()
def remove(
    domain: DomainOption,
    store: StoreOption = DEFAULT_STORE,
    entry: EntryOption = None,
    version: Annotated[list[int] | None, typer.Option(help="Default: all of --entry.")] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="The whole domain, so that its name is free again.")
    ] = False,
) -> None:
    """Delete entries and their files.

    Example: ams store remove --domain eos --entry models --version 3
    """
    from ams.store.catalog import entry_type
    from ams.store.maintenance import remove_domain, remove_entries
    from ams.store.writer import StoreWriter

    if everything == bool(entry) or (everything and version):
        raise InputError("give either --entry, with or without --version, or --all")
    store_writer = StoreWriter(existing_store(store))
    scripts = (
        adapters.foreign_models(store_writer.root, domain) if entry in (None, "models") else []
    )
    if not scripts:
        store_writer.domain(domain)
    with store_writer.catalog.reading() as catalog:
        entries = catalog.entries(domain, entry_type(entry) if entry else None) + scripts
    if missing := set(version or ()) - {item.version for item in entries}:
        raise StoreError(f"{domain}: there are no {entry} of version {min(missing)}")
    entries = [item for item in entries if not version or item.version in version]
    if everything:
        remove_domain(store_writer, domain)
    else:
        remove_entries(store_writer, domain, [item for item in entries if item not in scripts])
    for item in scripts:
        if item in entries:
            adapters.remove_foreign_model(item)
    what = "the domain" if everything else f"{len(entries)} of the {entry} of"
    print(f"removed {what} {domain}")


app.command()(view)
adapters.add_store_commands(app)


@app.command()
def rebuild(
    store: StoreOption = DEFAULT_STORE,
    catalog: Annotated[
        str | None,
        typer.Option(metavar="URL", help="From now on, keep it in this PostgreSQL database."),
    ] = None,
) -> None:
    """Make the catalog agree with the files. Exits with 1 if it has to leave a file out.

    Example: ams store rebuild --store ams-store
    """
    from ams.store import maintenance

    if catalog:
        report = maintenance.move_to_postgres(store.absolute(), catalog)
    else:
        report = maintenance.rebuild(existing_store(store).absolute())
    for line in report.problems:
        note(line)
    print(f"added {report.added} entries and dropped {report.dropped}")
    raise typer.Exit(1 if report.problems else 0)
