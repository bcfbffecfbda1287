"""`ams store`."""

import json
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from ams.errors import InputError, StoreError
from ams_deploy.commands.options import DEFAULT_STORE, StoreOption

app = typer.Typer(
    help="List, add and remove entries, or rebuild the catalog.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

DomainOption = Annotated[str, typer.Option("--domain", metavar="NAME")]
EntryOption = Annotated[str | None, typer.Option("--entry", help="candidates, data or models.")]


def _existing(store: Path) -> Path:
    if not store.is_dir():
        raise StoreError(f"there is no store at {store.absolute()}; name one with --store")
    return store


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

    entries = Store(_existing(store)).entries(domain, entry)
    if as_json:
        print(json.dumps([asdict(item) for item in entries], indent=2, default=str))
        return
    width = max((len(item.domain) for item in entries), default=0) + 2
    print(
        f"{'domain':<{max(width, 8)}}{'entry':<12}{'version':>7}{'rows':>12}  {'created':<21}file"
    )
    for item in entries:
        created = datetime.fromtimestamp(item.created).isoformat(" ", "seconds")
        print(
            f"{item.domain:<{max(width, 8)}}{item.type:<12}{item.version:>7}{item.rows:>12,}  "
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

    Example: ams store add --domain eos --metadata '{"source": "table"}' rows.h5
    """
    from ams.store.archive import Archive
    from ams.store.catalog import entry_type
    from ams_stage.files import add_file

    type, notes = entry_type(entry), _json_object(metadata)
    archive = Archive(store)
    for path in files:
        for added in add_file(archive, domain, path, type, notes):
            print(f"{path}: added to {domain} as {added.type} version {added.version}")


def _json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError as error:
        raise InputError(f"--metadata is not JSON: {error}") from None
    if not isinstance(value, dict) or any(key.startswith("ams_") for key in value):
        raise InputError(f"--metadata must be a JSON object with no key like ams_*, but is {text}")
    return value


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
    from ams.store.archive import Archive
    from ams.store.catalog import entry_type
    from ams.store.upkeep import remove_domain, remove_entries

    if everything == bool(entry) or (everything and version):
        raise InputError("give either --entry, with or without --version, or --all")
    archive = Archive(_existing(store))
    archive.domain(domain)
    if everything:
        remove_domain(archive, domain)
        print(f"removed the domain {domain}")
        return
    with archive.catalog.reading() as catalog:
        entries = catalog.entries(domain, entry_type(entry))
    if missing := set(version or ()) - {item.version for item in entries}:
        raise StoreError(f"{domain}: there are no {entry} of version {min(missing)}")
    entries = [item for item in entries if not version or item.version in version]
    remove_entries(archive, domain, entries)
    print(f"removed {len(entries)} of the {entry} of {domain}")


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
    from ams.store import upkeep

    if catalog:
        outcome = upkeep.move_to_postgres(store.absolute(), catalog)
    else:
        outcome = upkeep.rebuild(_existing(store).absolute())
    for line in outcome.problems:
        typer.echo(f"ams: {line}", err=True)
    print(f"added {outcome.added} entries and dropped {outcome.dropped}")
    raise typer.Exit(1 if outcome.problems else 0)
