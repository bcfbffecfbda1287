"""Turns a batch of frames into committed shards."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from ams.data.meter import Meter
from ams.data.rows import Rows
from ams.data.schema import Schema
from ams.errors import FormatError
from ams.store import quarantine
from ams.store.catalog import EntryType
from ams.store.shard import Shard
from ams.store.writer import StoreWriter
from ams.transport.batch import unpack
from ams.transport.frame import FrameId
from ams.transport.messages import (
    FromRank,
    Readings,
    Report,
    RowsMessage,
    StreamHeader,
    decode_from_rank,
)
from ams_stage.action import ActionRunner

log = logging.getLogger("ams.stage")

Decoder = Callable[[bytes], list[FromRank]]


@dataclass
class StagingTotals:
    """Counts what was staged: rows by domain, shards and quarantined frames, with timers."""

    rows: Counter[str] = field(default_factory=Counter)
    shards: int = 0
    quarantined: int = 0
    meter: Meter = field(default_factory=Meter)

    def add(self, other: "StagingTotals") -> None:
        self.rows.update(other.rows)
        self.shards += other.shards
        self.quarantined += other.quarantined
        self.meter.merge(other.meter)

    def __str__(self) -> str:
        return (
            f"staged {self.rows.total():,} rows in {self.shards:,} shards; "
            f"{self.quarantined:,} quarantined"
        )


def _decode_native(data: bytes) -> list[FromRank]:
    return [decode_from_rank(data)]


@dataclass(frozen=True)
class WriterConfig:
    """A shard writer's user action and frame decoder. It must pickle, for the process policy."""

    action: Callable[[], ActionRunner] | None = None
    decode: Decoder = _decode_native


class ShardWriter:
    """Decodes frames, applies the user action, and commits the rows and the reports.

    If `domain` is given, it replaces the domain that each frame names.
    """

    def __init__(
        self, store: Path, config: WriterConfig | None = None, domain: str | None = None
    ) -> None:
        config = config or WriterConfig()
        self._store, self._domain, self._decode = StoreWriter(store), domain, config.decode
        self._action = config.action() if config.action else None
        self._models: dict[str, int] = {}
        self._conflicts: dict[StreamHeader, str | None] = {}
        # Both describe the current batch. Only reports carry a time, by which runs are ordered.
        self._meter, self._reported_at = Meter(), dict[StreamHeader, float]()

    def write(self, frames: list[bytes]) -> StagingTotals:
        """Stage a batch. On return, each frame is committed or in quarantine."""
        self._meter = meter = Meter()
        staged, reports = StagingTotals(meter=meter), list[Report | Readings]()
        groups: dict[StreamHeader, dict[FrameId, Rows]] = defaultdict(dict)
        self._notify_new_models()
        if not frames:
            return staged
        with meter.timing("decode"):
            for message in self._decode_frames(frames, staged):
                if isinstance(message, RowsMessage):
                    groups[message.stream][message.id] = message.rows
                else:
                    reports.append(message)

        if groups:
            with meter.timing("write shards"):
                self._commit(groups, staged)
        if reports:
            with meter.timing("record reports"), self._store.catalog.writing() as catalog:
                catalog.add_reports(reports)
        meter.count("frames", len(frames))
        meter.count("bytes", sum(map(len, frames)))
        meter.count("rows", staged.rows.total())
        meter.count("shards", staged.shards)
        meter.count("quarantined frames", staged.quarantined)
        return staged

    def _decode_frames(self, frames: list[bytes], staged: StagingTotals) -> Iterator[FromRank]:
        """Yield the messages to store. Frames that fail go to quarantine."""
        decoded = []
        for data in self._unpack(frames, staged):
            try:
                decoded.append((data, self._decode(data)))
            except FormatError as error:
                self._quarantine(data, [], error, staged)
        self._reported_at = {
            self._renamed(message.stream): message.stamp.time
            for _, messages in decoded
            for message in messages
            if isinstance(message, Report)
        }
        for data, messages in decoded:
            try:
                yield from list(filter(None, map(self._admit, messages)))
            except FormatError as error:
                self._quarantine(data, messages, error, staged)

    def _unpack(self, frames: list[bytes], staged: StagingTotals) -> Iterator[bytes]:
        """Unpack the relays' batches, so that one bad frame does not spoil the others."""
        for data in frames:
            try:
                yield from unpack(data)
            except FormatError as error:
                self._quarantine(data, [], error, staged)

    def _quarantine(
        self, data: bytes, messages: list[FromRank], error: FormatError, staged: StagingTotals
    ) -> None:
        log.warning("a frame goes to quarantine: %s", ascii(str(error))[1:-1])
        rows = Counter[str]()
        for message in messages:
            if isinstance(message, RowsMessage):
                rows[self._domain or message.stream.domain] += len(message.rows)
        self._store.quarantine(data, quarantine.format_note(str(error), rows))
        staged.quarantined += 1

    def _commit(
        self, groups: dict[StreamHeader, dict[FrameId, Rows]], staged: StagingTotals
    ) -> None:
        shards = []
        for stream, group in groups.items():
            counts = {id: len(rows) for id, rows in group.items()}
            shards.append(Shard(stream, Rows.concatenate(list(group.values())), counts))
        for entry in self._store.commit_shards(shards):
            log.debug("%s: committed %d rows", entry.domain, entry.rows)
            staged.rows[entry.domain] += entry.rows
            staged.shards += 1

    def _conflict(self, stream: StreamHeader) -> str | None:
        if stream not in self._conflicts:
            self._conflicts[stream] = self._store.register(stream, self._reported_at.get(stream))
        return self._conflicts[stream]

    def _admit(self, message: FromRank) -> FromRank | None:
        """Apply the user action, and check the schema. None if no row is left.

        Raises `FormatError` for a message that must go to quarantine.
        """
        if isinstance(message, Readings):
            return message
        if self._domain:
            message = replace(message, stream=self._renamed(message.stream))
        if isinstance(message, RowsMessage) and len(message.rows):
            message = self._apply_action(message)
            if not len(message.rows):
                return None
        conflict = self._conflict(message.stream)
        if conflict and isinstance(message, RowsMessage):
            raise FormatError(f"{message.stream.domain}: {conflict}")
        return message

    def _renamed(self, stream: StreamHeader) -> StreamHeader:
        return replace(stream, domain=self._domain) if self._domain else stream

    def _apply_action(self, message: RowsMessage) -> RowsMessage:
        if not self._action:
            return message
        stream = message.stream
        # Plain columns without a tolerance do not come from a native executor. No rank then expects
        # a model of their shape, so the action may change it.
        bare = stream.schema.flat and not stream.tolerance
        try:
            with self._meter.timing("user action"):
                rows = self._action.apply(stream.domain, message.rows, any_columns=bare)
            if bare:
                schema = Schema.of_columns(rows.inputs.shape[1], rows.outputs.shape[1])
                stream = replace(stream, schema=schema)
        except Exception as error:
            raise FormatError(f"{stream.domain}: the user action failed: {error!r}") from None
        return replace(message, stream=stream, rows=rows)

    def _notify_new_models(self) -> None:
        if not self._action:
            return
        with self._store.catalog.reading() as catalog:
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
