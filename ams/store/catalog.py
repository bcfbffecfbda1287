"""The catalog: the database that lists a store's domains, committed files and models in use."""

import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sql

from ams.data.schema import Schema
from ams.data.stats import Stats
from ams.data.tolerance import Tolerance, tolerance_from_json
from ams.errors import InputError, StoreError
from ams.store import frame_ids, reports, tables
from ams.store.database import in_batches, open_database
from ams.store.history import History
from ams.store.run_order import RunOrder, RunStart
from ams.transport.frame import FrameId
from ams.transport.messages import Readings, Report, StreamHeader


class EntryType(StrEnum):
    """The kinds of file in a store: staged rows, rows selected for training, and models.

    Each value is also the name of a folder.
    """

    CANDIDATES = "candidates"
    DATA = "data"
    MODELS = "models"


def entry_type(word: object) -> EntryType:
    """Parse an entry type that a user has given."""
    if word not in list(EntryType):
        raise InputError(f"entry is {word!r}, but must be {', '.join(EntryType)}")
    return EntryType(str(word))


@dataclass(frozen=True)
class Entry:
    """A committed file, as the catalog lists it.

    Attributes:
        domain: The domain's name.
        type: "candidates", "data" or "models".
        version: Counts from 1 for each domain and type.
        path: The file's absolute path.
        rows: The number of rows; 0 for a model.
        metadata: What the user or the trainer has stored with it.
        created: The time of the commit, in seconds since 1970.
    """

    domain: str
    type: EntryType
    version: int
    path: Path
    rows: int
    metadata: dict[str, Any]
    created: float


@dataclass(frozen=True)
class Domain:
    """A registered domain: its fields, and the tolerance that its latest run stated."""

    name: str
    schema: Schema
    tolerance: Tolerance | None


class ModelInUse(NamedTuple):
    """A model's version, or 0 for none, and the sequence number of the publication that says so."""

    version: int = 0
    sequence: int = 0


class Catalog:
    """A store's catalog, which opens transactions and creates its tables on first use.

    If `fence` is set, every transaction calls it first, and is aborted if it raises.
    """

    def __init__(self, root: Path) -> None:
        self._root, self._database = root, open_database(root)
        self.fence: Callable[[Transaction], None] | None = None
        with self._database.begin(write=False) as connection:
            version = _format(connection)
        if version is None:
            with self._database.begin(write=True, create=True) as connection:
                if (version := _format(connection)) is None:
                    version = tables.FORMAT_VERSION
                    tables.metadata.create_all(connection)
                    connection.execute(tables.about.insert().values(format=version))
        if version != tables.FORMAT_VERSION:
            raise StoreError(
                f"{self._database.name} has catalog format {version}, and this version of AMS "
                f"reads format {tables.FORMAT_VERSION}"
            )

    @contextmanager
    def reading(self) -> Iterator["Transaction"]:
        with self._database.begin(write=False) as connection:
            yield self._transaction(connection)

    @contextmanager
    def writing(self) -> Iterator["Transaction"]:
        """A write transaction. Writers are serialised, so what one reads stays true."""
        with self._database.begin(write=True) as connection:
            yield self._transaction(connection)

    def _transaction(self, connection: sql.Connection) -> "Transaction":
        transaction = Transaction(connection, self._root)
        if fence := self.fence:
            fence(transaction)
        return transaction


def _format(connection: sql.Connection) -> int | None:
    if not sql.inspect(connection).has_table(tables.about.name):
        return None
    version: int | None = connection.scalar(sql.select(tables.about.c.format))
    return version


class Transaction:
    """The catalog's queries and updates, within one database transaction."""

    def __init__(self, connection: sql.Connection, root: Path) -> None:
        self._connection, self._execute, self._root = connection, connection.execute, root
        self.history = History(connection)

    def domains(self, name: str | None = None) -> dict[str, Domain]:
        query = tables.domains.select().order_by("name")
        found = {}
        for row in self._execute(query if name is None else query.filter_by(name=name)):
            schema = Schema.from_json(row.schema)
            found[row.name] = Domain(row.name, schema, tolerance_from_json(row.tolerance, schema))
        return found

    def is_empty(self) -> bool:
        return self._execute(sql.select(tables.domains.c.name).limit(1)).first() is None

    def register(self, stream: StreamHeader, stated_at: float | None = None) -> str | None:
        """Register a domain, or return in words how `stream` conflicts with its record.

        The domain's tolerance is the latest run's, and the strictest within that run. `stated_at`
        is a time at which the origin's run was running, if one is known.
        """
        table, name = tables.domains, stream.domain
        known = self.domains(name).get(name)
        if known is None:
            self._execute(table.insert().values(name=name, schema=asdict(stream.schema), run=""))
        elif difference := stream.schema.difference(known.schema):
            return f"{difference} as in the store"
        elif not stream.schema.same_context(known.schema):
            return "the function had other arguments than the store knows it with"
        elif (described := _described_as(known.schema, stream.schema)) != asdict(known.schema):
            self._execute(table.update().filter_by(name=name).values(schema=described))
        if stream.tolerance:
            # A tolerance that names no run counts as that of a new run.
            start = RunStart(stream.run or uuid.uuid4().hex, stated_at)
            before = known.tolerance if known else None
            self._update_tolerance(name, stream.tolerance, before, start)
        return None

    def _update_tolerance(
        self, domain: str, stated: Tolerance, known: Tolerance | None, start: RunStart
    ) -> None:
        table, order = tables.domains, self._order_run(start)
        run: str = self._execute(sql.select(table.c.run).filter_by(name=domain)).scalar_one()
        if known and order.precedes(start.run, run):
            return
        if known and run == start.run:
            both = stated.strictest(known)
            # The strictest of a purely relative and a purely absolute tolerance would allow no
            # error at all. In that case the known one stays.
            stated = both if all(map(max, both.rtol, both.atol)) else known
        if (stated, start.run) != (known, run):
            change = table.update().filter_by(name=domain)
            self._execute(change.values(tolerance=asdict(stated), run=start.run))

    def record_launch(self, run: str, began: float) -> None:
        """Record a run that is starting now as the latest, whatever the clocks say."""
        self._order_run(RunStart(run, began), launched=True)

    def _order_run(self, start: RunStart, *, launched: bool = False) -> RunOrder:
        known = self.note("run order") or [(run.id, run.began) for run in self.history.runs()][::-1]
        order = RunOrder(known)
        if order.add(start, launched=launched):
            self.set_note("run order", order.starts)
        return order

    def configure_tolerances(self, tolerances: dict[str, Tolerance]) -> None:
        """Record the orchestrator's tolerances, which apply where no run has stated one."""
        self.set_note("tolerances", {name: asdict(each) for name, each in tolerances.items()})

    def tolerance(self, domain: Domain) -> Tolerance | None:
        """The tolerance that a domain is trained for: a run's, or else the orchestrator's."""
        if domain.tolerance:
            return domain.tolerance
        configured = (self.note("tolerances") or {}).get(domain.name)
        try:
            return tolerance_from_json(configured, domain.schema)
        except InputError:  # it does not fit the outputs; the orchestrator logs that
            return None

    def forget_domain(self, name: str) -> None:
        for table in tables.metadata.tables.values():
            if "domain" in table.c:
                self._execute(table.delete().filter_by(domain=name))
        self._execute(tables.domains.delete().filter_by(name=name))
        skipped = self.note("skipped") or {}
        self.set_note("skipped", {other: skipped[other] for other in skipped if other != name})

    def entries(
        self,
        domain: str | None = None,
        type: EntryType | None = None,
        after: int = 0,
        limit: int | None = None,
    ) -> list[Entry]:
        """The entries with a version above `after`, sorted by domain, type and version."""
        table = tables.entries
        wanted = {key: value for key, value in (("domain", domain), ("type", type)) if value}
        query = table.select().filter_by(**wanted).where(table.c.version > after)
        return self._entries(query.order_by("domain", "type", "version").limit(limit))

    def entries_by_version(
        self, domain: str, type: EntryType, versions: Iterable[int]
    ) -> list[Entry]:
        """The entries that have one of these versions, sorted by version."""
        query = tables.entries.select().filter_by(domain=domain, type=type).order_by("version")
        return [
            entry
            for batch in in_batches(sorted(set(versions)))
            for entry in self._entries(query.where(tables.entries.c.version.in_(batch)))
        ]

    def row_counts(self, domain: str, type: EntryType, after: int) -> dict[int, int]:
        """The row count of each version above `after`, in order. Far quicker than `entries`."""
        c = tables.entries.c
        query = sql.select(c.version, c.rows).filter_by(domain=domain, type=type)
        return dict(self._execute(query.where(c.version > after).order_by("version")).all())

    def _entries(self, query: sql.Executable) -> list[Entry]:
        return [
            Entry(
                r.domain,
                EntryType(r.type),
                r.version,
                self._root / r.path,
                r.rows,
                r.metadata,
                r.created,
            )
            for r in self._execute(query)
        ]

    def has_file(self, path: Path) -> bool:
        """Whether an entry has this path."""
        query = tables.entries.select().filter_by(path=path.relative_to(self._root).as_posix())
        return self._execute(query).first() is not None

    def latest(self, domain: str, type: EntryType) -> Entry | None:
        query = sql.select(sql.func.max(tables.entries.c.version))
        last = self._execute(query.filter_by(domain=domain, type=type)).scalar()
        return self.entries(domain, type, last - 1)[0] if last else None

    def count_candidates(self, domain: str, after: int) -> tuple[int, int]:
        """The rows, and the rows that are not audits, of the candidates above version `after`."""
        c = tables.entries.c
        query = sql.select(sql.func.sum(c.rows), sql.func.sum(c.misses)).where(
            c.domain == domain, c.type == EntryType.CANDIDATES, c.version > after
        )
        rows, misses = self._execute(query).one()
        return int(rows or 0), int(misses or 0)

    def last_versions(self, type: EntryType) -> dict[str, int]:
        """The highest version ever assigned in each domain."""
        rows = self._execute(tables.versions.select().filter_by(type=type))
        return {row.domain: row.last for row in rows}

    def claim_version(self, domain: str, type: EntryType, found: int | None = None) -> int:
        """Reserve the next version, or the version `found` in an existing file."""
        table, key = tables.versions, {"domain": domain, "type": type}
        last: int = self._execute(sql.select(table.c.last).filter_by(**key)).scalar() or 0
        version = found or last + 1
        self._put(table, key, last=max(last, version))
        return version

    def add_entry(
        self,
        domain: str,
        type: EntryType,
        version: int,
        path: Path,
        metadata: dict[str, Any],
        counts: tuple[int, int] = (0, 0),
    ) -> Entry:
        """List a file. `counts` are a shard's rows and its rows that are not audits."""
        entry = Entry(domain, type, version, path, counts[0], metadata, time.time())
        values = asdict(entry) | {"path": path.relative_to(self._root).as_posix()}
        self._execute(tables.entries.insert().values(**values, misses=counts[1]))
        return entry

    def remove_entry(self, entry: Entry) -> None:
        key = {"domain": entry.domain, "type": entry.type, "version": entry.version}
        self._execute(tables.entries.delete().filter_by(**key))

    def known_frames(self, ids: Iterable[FrameId]) -> set[FrameId]:
        return frame_ids.known_frames(self._connection, ids)

    def add_frames(self, ids: Iterable[FrameId]) -> None:
        frame_ids.add_frames(self._connection, ids)

    def add_reports(self, incoming: Iterable[Report | Readings]) -> None:
        """Record the ranks' reports, ignoring any that is older than its process's last."""
        reports.add_reports(self._connection, incoming)

    def stats(self, run: str | None = None) -> dict[str, Stats]:
        """The ranks' counts for each domain, summed over one run or over all."""
        return reports.total_stats(self._connection, run)

    def model_in_use(self, domain: str) -> ModelInUse:
        """The recorded model. `Publications.in_use` also checks for a newer publication."""
        return ModelInUse(**(self.note("models in use") or {}).get(domain, {}))

    def set_model_in_use(self, domain: str, model: ModelInUse) -> None:
        """Record a domain's model. A domain without one has no record."""
        before = self.note("models in use") or {}
        records = {name: record for name, record in before.items() if name != domain}
        if model.version:
            records[domain] = model._asdict()
        if records != before:
            self.set_note("models in use", records)

    def skipped(self, domain: str) -> set[int]:
        """The versions of the candidates that training has skipped without reading them."""
        ranges = (self.note("skipped") or {}).get(domain, ())
        return {version for low, high in ranges for version in range(low, high + 1)}

    def add_skipped(self, domain: str, versions: Iterable[int]) -> None:
        skipped = self.skipped(domain).union(versions)
        lows = sorted(version for version in skipped if version - 1 not in skipped)
        highs = sorted(version for version in skipped if version + 1 not in skipped)
        ranges = list(zip(lows, highs, strict=True))
        self.set_note("skipped", (self.note("skipped") or {}) | {domain: ranges})

    def training_states(self) -> dict[str, Any]:
        """Each domain's `TrainingProgress`, as the orchestrator has stored it."""
        return {row.domain: row.state for row in self._execute(tables.trainings.select())}

    def set_training_state(self, domain: str, state: Any) -> None:
        self._put(tables.trainings, {"domain": domain}, state=state)

    def forget_training_state(self, domain: str) -> None:
        self._execute(tables.trainings.delete().filter_by(domain=domain))

    def note(self, name: str) -> Any:
        """The JSON value stored under a name in the table `notes`, or None."""
        return self._execute(sql.select(tables.notes.c.content).filter_by(name=name)).scalar()

    def set_note(self, name: str, content: Any) -> None:
        self._put(tables.notes, {"name": name}, content=content)

    def _put(self, table: sql.Table, key: dict[str, Any], **values: Any) -> None:
        if not self._execute(table.update().filter_by(**key).values(**values)).rowcount:
            self._execute(table.insert().values(**key, **values))


def _described_as(known: Schema, latest: Schema) -> dict[str, Any]:
    """The known fields, with what the latest program says that is only for display."""
    named = known.named(latest.names or known.names)
    return asdict(named) | {"compiled": (known if latest.flat else latest).compiled}
