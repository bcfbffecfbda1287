"""The database behind a catalog: SQLite in the store, or PostgreSQL if the store names it."""

import json
import re
import uuid
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import sqlalchemy as sql
from sqlalchemy.exc import ArgumentError, DBAPIError

from ams.errors import InputError, StoreError
from ams.files import write_private
from ams.store import POSTGRES_FILE

SQLITE_FILE = "catalog.sqlite"
_LOCK_WAIT_SECONDS = 60
_URL_FORM = "postgresql://USER:PASSWORD@HOST[:PORT]/DATABASE"
_KEYS_IN_A_QUERY = 300  # of three values each, since some builds of SQLite take only 999

_Key = TypeVar("_Key")


class DamagedCatalog(StoreError):
    """The catalog's file is not a sound database."""


class Database:
    """Begins transactions. Writers take turns, so what one has read stays true until it commits."""

    def __init__(self, engine: sql.Engine, name: str, read: list[str], write: list[str]) -> None:
        self.name = name  # without any password
        self._engine, self._openings = engine, {False: read, True: write}
        weakref.finalize(self, engine.dispose)

    @contextmanager
    def begin(self, *, write: bool) -> Iterator[sql.Connection]:
        try:
            with self._engine.begin() as connection:
                for statement in self._openings[write]:
                    connection.exec_driver_sql(statement)
                yield connection
        except DBAPIError as error:
            problem = f"cannot use the catalog {self.name}: {str(error.orig).splitlines()[0]}"
            if getattr(error.orig, "sqlite_errorname", "") in ("SQLITE_CORRUPT", "SQLITE_NOTADB"):
                raise DamagedCatalog(f"{problem}; `ams store rebuild` makes a new one") from None
            raise StoreError(problem) from None


def in_pieces(keys: Sequence[_Key]) -> Iterator[Sequence[_Key]]:
    """As many keys at a time as one query can name."""
    for start in range(0, len(keys), _KEYS_IN_A_QUERY):
        yield keys[start : start + _KEYS_IN_A_QUERY]


def open_database(root: Path) -> Database:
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
    """Give a store an empty schema of its own, so that stores can share a database."""
    schema = f"ams_{uuid.uuid4().hex[:15]}"
    with _postgres(url, schema).begin(write=True) as connection:
        connection.execute(sql.schema.CreateSchema(schema))
    write_private(root / POSTGRES_FILE, json.dumps({"url": url, "schema": schema}))


def _sqlite(path: Path) -> Database:
    # No WAL: it fails on shared file systems. The driver begins no transaction of its own.
    engine = sql.create_engine(
        sql.URL.create("sqlite", database=str(path)),
        poolclass=sql.NullPool,
        connect_args={"timeout": _LOCK_WAIT_SECONDS, "isolation_level": None},
    )
    return Database(engine, str(path), ["BEGIN"], ["BEGIN IMMEDIATE"])


def _postgres(text: str, schema: str) -> Database:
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
    place = f"SET LOCAL search_path TO {schema}"
    return Database(
        engine,
        url.set(query={}).render_as_string(hide_password=True),
        ["SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", place],
        [place, f"SELECT pg_advisory_xact_lock({int(schema[4:], 16)})"],
    )
