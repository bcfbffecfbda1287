"""Reads the SQL table `entries`, in which LLNL AMS of 2025 lists the files of its store."""

import filecmp
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from ams.errors import InputError, StoreError
from ams.store.catalog import EntryType, entry_type
from ams_stage.compat.torchscript import add_script, list_scripts
from ams_stage.importer import Importer, ImportResult

_COLUMNS = ("application_name", "domain_name", "filename", "entry_type", "version", "metadata")


@dataclass(frozen=True)
class LlnlEntry:
    """One file that an LLNL AMS catalog lists."""

    application: str
    domain: str
    path: Path
    type: EntryType
    metadata: dict[str, Any]

    def add(self, importer: Importer) -> ImportResult:
        importer = replace(importer, domain=importer.domain or self.domain)
        assert importer.domain
        if not self.path.is_file():
            raise StoreError(f"{self.path} is in the catalog, but does not exist")
        if self.type is not EntryType.MODELS:
            return importer.add(self.path, self.type, self.metadata)
        for entry in list_scripts(importer.store.root, importer.domain):
            if filecmp.cmp(entry.path, self.path, shallow=False):
                return ImportResult([])
        return ImportResult([add_script(importer.store, importer.domain, self.path, self.metadata)])


def database_url(text: str) -> sql.URL:
    """Parse an SQLAlchemy URL, or the path of an SQLite file."""
    try:
        return sql.make_url(text) if "://" in text else sql.URL.create("sqlite", database=text)
    except (ArgumentError, ValueError):
        raise InputError(
            "a database's URL must look like sqlite:///FILE or KIND://HOST/NAME"
        ) from None


def sqlite_file(url: sql.URL) -> Path | None:
    return Path(url.database).absolute() if url.drivername == "sqlite" and url.database else None


@contextmanager
def connect(url: sql.URL) -> Iterator[sql.Connection]:
    """Open a transaction. Errors become a one-line `StoreError` without the password."""
    if url.drivername == "postgresql":
        url = url.set(drivername="postgresql+psycopg")  # the driver that the extra installs
    try:
        with sql.create_engine(url, poolclass=sql.NullPool).begin() as connection:
            yield connection
    except (SQLAlchemyError, ImportError) as error:
        cause = str(getattr(error, "orig", error)).splitlines()[0]
        raise StoreError(f"cannot use the database {url.set(query={})}: {cause}") from None


def read_entries(url: sql.URL, application: str | None) -> list[LlnlEntry]:
    """An application's entries, sorted by version. Nothing is written to the database."""
    file = sqlite_file(url)
    if file and not file.is_file():
        raise StoreError(f"there is no catalog at {file}")
    table = sql.table("entries", *map(sql.column, (*_COLUMNS, "id")))
    with connect(url) as connection:
        if not sql.inspect(connection).has_table("entries"):
            raise StoreError(
                f"{file or url} has no table `entries`; for a store of 2024, import the folders "
                "candidates and data"
            )
        rows = connection.execute(table.select().order_by("version", "id")).all()
    names = sorted({row.application_name for row in rows})
    if application is not None and application not in names:
        raise InputError(f"{file or url} has no application {application!r}, but {names}")
    listed = [
        _parse_entry(row, file) for row in rows if application in (None, row.application_name)
    ]
    owners = {item.domain: item.application for item in listed}
    if shared := [item.domain for item in listed if owners[item.domain] != item.application]:
        raise InputError(
            f"{file or url} has the domain {shared[0]!r} in several of {names}; give --application"
        )
    return listed


def _parse_entry(row: Any, catalog: Path | None) -> LlnlEntry:
    type, path = entry_type(str(row.entry_type).lower()), Path(str(row.filename))
    # LLNL AMS stores absolute paths, which go stale when a store is moved.
    if catalog and not path.exists() and (catalog.parent / type / path.name).exists():
        path = catalog.parent / type / path.name
    try:
        metadata = json.loads(row.metadata) if isinstance(row.metadata, str) else row.metadata
        metadata = {
            key: value for key, value in (metadata or {}).items() if not key.startswith("ams_")
        }
    except (ValueError, AttributeError):
        metadata = {"metadata": str(row.metadata)}
    metadata["llnl_version"] = row.version
    return LlnlEntry(row.application_name, row.domain_name, path, type, metadata)
