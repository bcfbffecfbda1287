"""Turns a batch of frames into committed shards."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from ams.domain.meter import Meter
from ams.domain.rows import Rows
from ams.domain.schema import Schema
from ams.errors import FormatError
from ams.store import quarantine
from ams.store.archive import Archive
from ams.store.catalog import EntryType
from ams.store.shard import Shard
from ams.transport.batch import unpack
from ams.transport.frame import FrameId
from ams.transport.messages import FromRank, Origin, Readings, Report, RowsMessage, decode_from_rank
from ams_stage.action import UserAction

log = logging.getLogger("ams.stage")

Decoder = Callable[[bytes], list[FromRank]]


@dataclass
class Staged:
    """What was committed: `rows` for each domain."""

    rows: Counter[str] = field(default_factory=Counter)
    shards: int = 0
    quarantined: int = 0
    meter: Meter = field(default_factory=Meter)

    def add(self, other: "Staged") -> None:
        self.rows.update(other.rows)
        self.shards += other.shards
        self.quarantined += other.quarantined
        self.meter.merge(other.meter)

    def __str__(self) -> str:
        return (
            f"staged {self.rows.total():,} rows in {self.shards:,} shards; "
            f"{self.quarantined:,} quarantined"
        )


def _native(data: bytes) -> list[FromRank]:
    return [decode_from_rank(data)]


@dataclass(frozen=True)
class Handling:
    """What happens to a message on its way to a shard. It must pickle, for a writing process."""

    action: Callable[[], UserAction] | None = None
    decode: Decoder = _native


class Writer:
    """When `write` returns, each frame is in a shard or in quarantine. `domain` renames them."""

    def __init__(
        self, store: Path, handling: Handling | None = None, domain: str | None = None
    ) -> None:
        handling = handling or Handling()
        self._archive, self._domain, self._decode = Archive(store), domain, handling.decode
        self._action = handling.action() if handling.action else None
        self._models: dict[str, int] = {}
        self._conflicts: dict[Origin, str | None] = {}
        # Of the batch in hand. Only reports have a time, which places a run among the others.
        self._meter, self._reported_at = Meter(), dict[Origin, float]()

    def write(self, frames: list[bytes]) -> Staged:
        self._meter = meter = Meter()
        staged, reports = Staged(meter=meter), list[Report | Readings]()
        groups: dict[Origin, dict[FrameId, Rows]] = defaultdict(dict)
        self._tell_of_models()
        if not frames:
            return staged
        with meter.timing("decode"):
            for message in self._open(frames, staged):
                if isinstance(message, RowsMessage):
                    groups[message.origin][message.id] = message.rows
                else:
                    reports.append(message)

        if groups:
            with meter.timing("write shards"):
                self._commit(groups, staged)
        if reports:
            with meter.timing("record reports"), self._archive.catalog.writing() as catalog:
                catalog.add_reports(reports)
        meter.count("frames", len(frames))
        meter.count("bytes", sum(map(len, frames)))
        meter.count("rows", staged.rows.total())
        meter.count("shards", staged.shards)
        meter.count("quarantined frames", staged.quarantined)
        return staged

    def _open(self, frames: list[bytes], staged: Staged) -> Iterator[FromRank]:
        """What is to be stored of the frames. The others go to quarantine."""
        decoded = []
        for data in self._unpack(frames, staged):
            try:
                decoded.append((data, self._decode(data)))
            except FormatError as error:
                self._quarantine(data, [], error, staged)
        self._reported_at = {
            self._renamed(message.origin): message.stamp.time
            for _, messages in decoded
            for message in messages
            if isinstance(message, Report)
        }
        for data, messages in decoded:
            try:
                yield from list(filter(None, map(self._admit, messages)))
            except FormatError as error:
                self._quarantine(data, messages, error, staged)

    def _unpack(self, frames: list[bytes], staged: Staged) -> Iterator[bytes]:
        """Opens the relays' batches, so that each frame in them is judged alone."""
        for data in frames:
            try:
                yield from unpack(data)
            except FormatError as error:
                self._quarantine(data, [], error, staged)

    def _quarantine(
        self, data: bytes, messages: list[FromRank], error: FormatError, staged: Staged
    ) -> None:
        log.warning("a frame goes to quarantine: %s", ascii(str(error))[1:-1])
        rows = Counter[str]()
        for message in messages:
            if isinstance(message, RowsMessage):
                rows[self._domain or message.origin.domain] += len(message.rows)
        self._archive.quarantine(data, quarantine.note(str(error), rows))
        staged.quarantined += 1

    def _commit(self, groups: dict[Origin, dict[FrameId, Rows]], staged: Staged) -> None:
        shards = []
        for origin, group in groups.items():
            counts = {id: len(rows) for id, rows in group.items()}
            shards.append(Shard(origin, Rows.concatenate(list(group.values())), counts))
        for entry in self._archive.commit_shards(shards):
            log.debug("%s: committed %d rows", entry.domain, entry.rows)
            staged.rows[entry.domain] += entry.rows
            staged.shards += 1

    def _conflict(self, origin: Origin) -> str | None:
        if origin not in self._conflicts:
            self._conflicts[origin] = self._archive.register(origin, self._reported_at.get(origin))
        return self._conflicts[origin]

    def _admit(self, message: FromRank) -> FromRank | None:
        """What is to be stored of a message, if anything. Raises `FormatError`."""
        if isinstance(message, Readings):
            return message
        if self._domain:
            message = replace(message, origin=self._renamed(message.origin))
        if isinstance(message, RowsMessage) and len(message.rows):
            message = self._act(message)
            if not len(message.rows):
                return None
        conflict = self._conflict(message.origin)
        if conflict and isinstance(message, RowsMessage):
            raise FormatError(f"{message.origin.domain}: {conflict}")
        return message

    def _renamed(self, origin: Origin) -> Origin:
        return replace(origin, domain=self._domain) if self._domain else origin

    def _act(self, message: RowsMessage) -> RowsMessage:
        if not self._action:
            return message
        origin = message.origin
        # Bare columns come from no executor of ours, so none waits for a model that fits them.
        bare = origin.schema.flat and not origin.tolerance
        try:
            with self._meter.timing("user action"):
                rows = self._action.apply(origin.domain, message.rows, any_columns=bare)
            if bare:
                schema = Schema.of_columns(rows.inputs.shape[1], rows.outputs.shape[1])
                origin = replace(origin, schema=schema)
        except Exception as error:
            raise FormatError(f"{origin.domain}: the user action failed: {error!r}") from None
        return replace(message, origin=origin, rows=rows)

    def _tell_of_models(self) -> None:
        if not self._action:
            return
        with self._archive.catalog.reading() as catalog:
            entries = [
                entry
                for domain in catalog.domains()
                for entry in catalog.entries(domain, EntryType.MODELS, self._models.get(domain, 0))
            ]
        for domain, entry in {entry.domain: entry for entry in entries}.items():
            self._models[domain] = entry.version
            try:
                self._action.new_model(domain, entry)
            except Exception as error:
                log.warning("%s: update_model_cb failed: %r", domain, error)
