"""The database behind a catalog: SQLite in the store, or PostgreSQL if the store names it."""

import json
import re
import sqlite3
import uuid
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import sqlalchemy as sql
from sqlalchemy.exc import ArgumentError, DBAPIError

from ams.errors import InputError, StoreError
from ams.files import atomic_write
from ams.store import POSTGRES_FILE, sqlite

SQLITE_FILE = "catalog.sqlite"
_URL_FORM = "postgresql://USER:PASSWORD@HOST[:PORT]/DATABASE"
_KEYS_PER_QUERY = 300  # a key has up to 3 parameters, and some SQLite builds allow 999

_Key = TypeVar("_Key")


class DamagedCatalog(StoreError):
    """Raised when the catalog's SQLite file is corrupt or is not a database."""


class _Access(NamedTuple):
    """The engine for one kind of transaction, and the SQL statements that begin it."""

    engine: sql.Engine
    opening: tuple[str, ...] = ()


class CatalogDatabase:
    """An SQLite or PostgreSQL database that runs transactions, with writers serialised.

    `name` is for messages and has no password. The `creation` statements run before the tables are
    created.
    """

    def __init__(
        self, name: str, read: _Access, write: _Access, creation: tuple[str, ...] = ()
    ) -> None:
        self.name, self._read, self._write, self._creation = name, read, write, creation
        for access in (read, write):
            weakref.finalize(self, access.engine.dispose)

    @contextmanager
    def begin(self, *, write: bool, create: bool = False) -> Iterator[sql.Connection]:
        engine, opening = self._write if write else self._read
        try:
            with engine.begin() as connection:
                for statement in opening + self._creation * create:
                    connection.exec_driver_sql(statement)
                yield connection
        except DBAPIError as error:
            problem = f"cannot use the catalog {self.name}: {str(error.orig).splitlines()[0]}"
            if getattr(error.orig, "sqlite_errorname", "") in ("SQLITE_CORRUPT", "SQLITE_NOTADB"):
                raise DamagedCatalog(f"{problem}; `ams store rebuild` makes a new one") from None
            raise StoreError(problem) from None


def in_batches(keys: Sequence[_Key]) -> Iterator[Sequence[_Key]]:
    """Split keys into batches that stay within a query's limit on parameters."""
    for start in range(0, len(keys), _KEYS_PER_QUERY):
        yield keys[start : start + _KEYS_PER_QUERY]


def has_catalog(root: Path) -> bool:
    return any((root / name).exists() for name in (SQLITE_FILE, POSTGRES_FILE))


def open_database(root: Path) -> CatalogDatabase:
    pointer = root / POSTGRES_FILE
    if not pointer.exists():
        return _sqlite(root / SQLITE_FILE)
    try:
        named = json.loads(pointer.read_bytes())
        url, schema = str(named["url"]), str(named["schema"])
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise StoreError(f"cannot read {pointer}: {type(error).__name__}") from None
    if not re.fullmatch("ams_[0-9a-f]{15}", schema):
        raise StoreError(f"{pointer} names a schema that AMS did not make")
    return _postgres(url, schema)


def use_postgres(root: Path, url: str) -> None:
    """Point a store at a new, empty PostgreSQL schema. Several stores can share a database."""
    schema = f"ams_{uuid.uuid4().hex[:15]}"
    with _postgres(url, schema).begin(write=True, create=True) as connection:
        used = connection.engine.url
    pointer = json.dumps({"url": url, "schema": schema}).encode()
    secret = used.password or any("password" in key for key in used.query)
    atomic_write(root / POSTGRES_FILE, pointer, mode=0o600 if secret else 0o666)


def _sqlite(path: Path) -> CatalogDatabase:
    """Open an SQLite catalog with a rollback journal, since WAL fails on shared file systems."""

    def engine(connect: Callable[[], sqlite3.Connection]) -> sql.Engine:
        return sql.create_engine("sqlite://", creator=connect, poolclass=sql.NullPool)

    try:
        sqlite.create(path)
    except OSError as error:
        raise StoreError(f"cannot create the catalog {path}: {error.strerror}") from None
    read = _Access(engine(partial(sqlite.begin_reading, path)))
    write = _Access(engine(partial(sqlite.connect, path, "rw")), ("BEGIN IMMEDIATE",))
    return CatalogDatabase(str(path), read, write)


def _postgres(text: str, schema: str) -> CatalogDatabase:
    try:
        url = sql.make_url(text)
    except (ArgumentError, ValueError):
        url = sql.URL.create("none")
    if url.get_backend_name() not in ("postgresql", "postgres") or "@" in (url.host or ""):
        raise InputError(f"a catalog's URL must look like {_URL_FORM}, with @ in a password as %40")
    try:
        engine = sql.create_engine(
            url.set(drivername="postgresql+psycopg"),
            pool_size=1,
            pool_pre_ping=True,
            connect_args={"connect_timeout": 10},
        )
    except ImportError:
        raise StoreError(
            "PostgreSQL needs psycopg: install AMS with the extra `postgres`"
        ) from None
    search_path = f"SET LOCAL search_path TO {schema}"
    return CatalogDatabase(
        url.set(query={}).render_as_string(hide_password=True),
        _Access(engine, ("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", search_path)),
        _Access(engine, (search_path, f"SELECT pg_advisory_xact_lock({int(schema[4:], 16)})")),
        (f"CREATE SCHEMA IF NOT EXISTS {schema}",),
    )
