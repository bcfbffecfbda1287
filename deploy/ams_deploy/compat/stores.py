"""Maps a database URL and an application name, as LLNL AMS commands take them, to a store."""

from pathlib import Path
from typing import Any

import sqlalchemy as sql

from ams.data.names import folder_name
from ams.errors import InputError, StoreError
from ams.store.catalog import Entry, EntryType
from ams.store.writer import StoreWriter
from ams_deploy.streams import note
from ams_stage.compat.entries import connect, database_url, sqlite_file
from ams_stage.compat.torchscript import list_scripts

# The only table that is written to the user's database. Entries go in the store's own catalog.
_STORES = sql.Table(
    "ams_stores",
    sql.MetaData(),
    sql.Column("application_name", sql.String(255), primary_key=True),
    sql.Column("path", sql.Text, nullable=False),
)


def _recorded(connection: sql.Connection, application: str) -> Path | None:
    if not sql.inspect(connection).has_table(_STORES.name):
        return None
    path = connection.scalar(sql.select(_STORES.c.path).filter_by(application_name=application))
    return Path(path) if path else None


def recorded_store(url: str, application: str) -> Path | None:
    """The folder that `open_store` has recorded."""
    place = database_url(url)
    if (file := sqlite_file(place)) and not file.exists():
        return None
    with connect(place) as connection:
        return _recorded(connection, application)


def find_store(url: str, application: str) -> StoreWriter:
    if path := recorded_store(url, application):
        return StoreWriter(path)
    raise StoreError(
        f"{database_url(url).set(query={})} has no store for {application!r}; make one with "
        "`AMSStore create --path DIR`, and bring any entries over with `ams import --store DIR URL`"
    )


def open_store(url: str, application: str, folder: Path | None) -> StoreWriter:
    """Open the application's store. A new one goes in `folder`, or beside an SQLite database."""
    place = database_url(url)
    if file := sqlite_file(place):
        file.parent.mkdir(parents=True, exist_ok=True)
    if folder and folder.name in list(EntryType):
        folder = folder.parent
    with connect(place) as connection:
        if path := _recorded(connection, application):
            if folder and folder.resolve() != path.resolve():
                note(f"{application!r} has its store at {path}, so that is used")
            return StoreWriter(path)
        folder = folder or (file and file.parent / folder_name(application))
        if not folder:
            raise InputError(f"{application!r} has no store; make one with `AMSStore create`")
        store = StoreWriter(folder)
        if sql.inspect(connection).has_table("entries"):
            note(f"`ams import --store {folder} URL` brings the database's entries over")
        connection.execute(sql.schema.CreateTable(_STORES, if_not_exists=True))
        connection.execute(_STORES.insert().values((application, str(store.root))))
    return store


def all_entries(store: StoreWriter) -> list[Entry]:
    """The catalog's entries and the TorchScript models, oldest first."""
    with store.catalog.reading() as catalog:
        entries = catalog.entries()
    return sorted(entries + list_scripts(store.root), key=lambda entry: entry.created)


def latest(entries: list[Entry]) -> list[Entry]:
    """The highest version of each domain and type."""
    ordered = sorted(entries, key=lambda entry: entry.version)
    return list({(entry.domain, entry.type): entry for entry in ordered}.values())


def as_row(entry: Entry, application: str) -> dict[str, Any]:
    """An entry as a row of the LLNL AMS table `entries`."""
    return {
        "id": round(entry.created * 1e6),
        "application_name": application,
        "domain_name": entry.domain,
        "filename": str(entry.path),
        "entry_type": entry.type,
        "version": entry.version,
        "metadata": {k: v for k, v in entry.metadata.items() if not k.startswith("ams_")},
    }
