"""The catalog: which files count, behind SQLAlchemy."""

import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sql

from ams.domain.schema import Schema
from ams.domain.stats import Stats
from ams.domain.tolerance import Tolerance, tolerance_from_json
from ams.errors import InputError, StoreError
from ams.store import frame_ids, reports, tables
from ams.store.database import in_pieces, open_database
from ams.store.history import History
from ams.store.run_order import RunOrder, Sighting
from ams.transport.frame import FrameId
from ams.transport.messages import Origin, Readings, Report


class EntryType(StrEnum):
    """Staged rows, rows selected for training, and models. Each is also a folder."""

    CANDIDATES = "candidates"
    DATA = "data"
    MODELS = "models"


def entry_type(word: object) -> EntryType:
    """The entry type that a user names."""
    if word not in list(EntryType):
        raise InputError(f"entry is {word!r}, but must be {', '.join(EntryType)}")
    return EntryType(str(word))


@dataclass(frozen=True)
class Entry:
    """A committed file. Versions count from 1 for each domain and type."""

    domain: str
    type: EntryType
    version: int
    path: Path
    rows: int
    metadata: dict[str, Any]
    created: float


@dataclass(frozen=True)
class Domain:
    name: str
    schema: Schema
    tolerance: Tolerance | None


class ModelInUse(NamedTuple):
    """A model's version, or 0 for none, and the sequence number of the publication that says so."""

    version: int = 0
    sequence: int = 0


class Catalog:
    """Hands out transactions. Each begins with `fence`, which may refuse it by raising."""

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
        """Writers take turns, so what one has read stays true until it commits."""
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
    """Everything that is asked of the catalog or told to it."""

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

    def register(self, origin: Origin, stated_at: float | None = None) -> str | None:
        """Make a domain known, or say how `origin` conflicts with what is known of it.

        The tolerance is the latest run's, and the strictest within that run. `stated_at` is a time
        at which the origin's run was running, if one is known.
        """
        table, name = tables.domains, origin.domain
        known = self.domains(name).get(name)
        if known is None:
            self._execute(table.insert().values(name=name, schema=asdict(origin.schema), run=""))
        elif difference := origin.schema.difference(known.schema):
            return f"{difference} as in the store"
        elif not origin.schema.same_context(known.schema):
            return "the function had other arguments than the store knows it with"
        elif origin.schema.names not in ((), known.schema.names):
            renamed = asdict(known.schema.named(origin.schema.names))
            self._execute(table.update().filter_by(name=name).values(schema=renamed))
        if origin.tolerance:
            # A statement that names no run is a run of its own.
            sighting = Sighting(origin.run or uuid.uuid4().hex, stated_at)
            before = known.tolerance if known else None
            self._state_tolerance(name, origin.tolerance, before, sighting)
        return None

    def _state_tolerance(
        self, domain: str, stated: Tolerance, known: Tolerance | None, sighting: Sighting
    ) -> None:
        table, order = tables.domains, self._place_run(sighting)
        run: str = self._execute(sql.select(table.c.run).filter_by(name=domain)).scalar_one()
        if known and order.precedes(sighting.run, run):
            return
        if known and run == sighting.run:
            both = stated.strictest(known)
            # A purely relative and a purely absolute one have none that covers both.
            stated = both if all(map(max, both.rtol, both.atol)) else known
        if (stated, sighting.run) != (known, run):
            change = table.update().filter_by(name=domain)
            self._execute(change.values(tolerance=asdict(stated), run=sighting.run))

    def note_launch(self, run: str, began: float) -> None:
        """Place a run that is running now after every known one, whatever the clocks say."""
        self._place_run(Sighting(run, began), launched=True)

    def _place_run(self, sighting: Sighting, *, launched: bool = False) -> RunOrder:
        known = self.note("run order") or [(run.id, run.began) for run in self.history.runs()][::-1]
        order = RunOrder(known)
        if order.add(sighting, launched=launched):
            self.set_note("run order", order.sightings)
        return order

    def configure_tolerances(self, tolerances: dict[str, Tolerance]) -> None:
        """Record the orchestrator's own, which stand in where no run has stated one."""
        self.set_note("tolerances", {name: asdict(each) for name, each in tolerances.items()})

    def tolerance(self, domain: Domain) -> Tolerance | None:
        """The one that the domain is trained for."""
        if domain.tolerance:
            return domain.tolerance
        configured = (self.note("tolerances") or {}).get(domain.name)
        try:
            return tolerance_from_json(configured, domain.schema)
        except InputError:  # it does not fit the outputs, as the orchestrator's log says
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
        """Those above a version, in order."""
        table = tables.entries
        wanted = {key: value for key, value in (("domain", domain), ("type", type)) if value}
        query = table.select().filter_by(**wanted).where(table.c.version > after)
        return self._entries(query.order_by("domain", "type", "version").limit(limit))

    def chosen(self, domain: str, type: EntryType, versions: Iterable[int]) -> list[Entry]:
        """Those of these versions that exist, in order."""
        query = tables.entries.select().filter_by(domain=domain, type=type).order_by("version")
        return [
            entry
            for piece in in_pieces(sorted(set(versions)))
            for entry in self._entries(query.where(tables.entries.c.version.in_(piece)))
        ]

    def sizes(self, domain: str, type: EntryType, after: int) -> dict[int, int]:
        """The rows of each version above one, in order. Far quicker than `entries`."""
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

    def lists(self, path: Path) -> bool:
        query = tables.entries.select().filter_by(path=path.relative_to(self._root).as_posix())
        return self._execute(query).first() is not None

    def latest(self, domain: str, type: EntryType) -> Entry | None:
        query = sql.select(sql.func.max(tables.entries.c.version))
        last = self._execute(query.filter_by(domain=domain, type=type)).scalar()
        return self.entries(domain, type, last - 1)[0] if last else None

    def arrivals(self, domain: str, after: int) -> tuple[int, int]:
        """Rows, and those of them that are not audits, in candidates above a version."""
        c = tables.entries.c
        query = sql.select(sql.func.sum(c.rows), sql.func.sum(c.misses)).where(
            c.domain == domain, c.type == EntryType.CANDIDATES, c.version > after
        )
        rows, misses = self._execute(query).one()
        return int(rows or 0), int(misses or 0)

    def last_versions(self, type: EntryType) -> dict[str, int]:
        """The highest version that each domain has given out."""
        rows = self._execute(tables.versions.select().filter_by(type=type))
        return {row.domain: row.last for row in rows}

    def claim_version(self, domain: str, type: EntryType, found: int | None = None) -> int:
        """The next version, or the one `found` in a file, which is then never given out."""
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
        """`counts` are a shard's rows, and those of them that are not audits."""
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

    def add_reports(self, came: Iterable[Report | Readings]) -> None:
        """Keep each report, unless a later one of its process came first."""
        reports.add_reports(self._connection, came)

    def stats(self, run: str | None = None) -> dict[str, Stats]:
        """The ranks' counts for each domain, summed over one run or over all."""
        return reports.summed(self._connection, run)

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
        """The versions of the candidates that training has passed without reading them."""
        ranges = (self.note("skipped") or {}).get(domain, ())
        return {version for low, high in ranges for version in range(low, high + 1)}

    def add_skipped(self, domain: str, versions: Iterable[int]) -> None:
        skipped = self.skipped(domain).union(versions)
        lows = sorted(version for version in skipped if version - 1 not in skipped)
        highs = sorted(version for version in skipped if version + 1 not in skipped)
        ranges = list(zip(lows, highs, strict=True))
        self.set_note("skipped", (self.note("skipped") or {}) | {domain: ranges})

    def trainings(self) -> dict[str, Any]:
        return {row.domain: row.state for row in self._execute(tables.trainings.select())}

    def set_training(self, domain: str, state: Any) -> None:
        self._put(tables.trainings, {"domain": domain}, state=state)

    def forget_training(self, domain: str) -> None:
        self._execute(tables.trainings.delete().filter_by(domain=domain))

    def note(self, name: str) -> Any:
        return self._execute(sql.select(tables.notes.c.content).filter_by(name=name)).scalar()

    def set_note(self, name: str, content: Any) -> None:
        self._put(tables.notes, {"name": name}, content=content)

    def _put(self, table: sql.Table, key: dict[str, Any], **values: Any) -> None:
        if not self._execute(table.update().filter_by(**key).values(**values)).rowcount:
            self._execute(table.insert().values(**key, **values))
