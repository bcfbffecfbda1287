"""The services' access to a store. Every write puts the file first and the catalog second."""

import os
import time
import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from ams.data.names import folder_name
from ams.errors import FormatError, StoreError
from ams.files import atomic_write
from ams.model.file import decode_model, encode_model, read_model
from ams.model.network import Model
from ams.store.catalog import Catalog, Domain, Entry, EntryType, Transaction
from ams.store.entry_files import add_shard_entry
from ams.store.publications import Publications
from ams.store.recovery import recover_catalog
from ams.store.shard import Shard, write_shard
from ams.transport.directory import DirectoryTransport
from ams.transport.frame import FrameId
from ams.transport.messages import Publication, StreamHeader


class StoreWriter:
    """An open store, through which services commit shards and store and publish models.

    The store is created on first use. With `recover`, a lost or empty catalog is rebuilt from the
    store's files.
    """

    def __init__(self, root: str | os.PathLike[str], *, recover: bool = True) -> None:
        self.root = Path(root).absolute()
        try:
            for type in EntryType:
                (self.root / type).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise StoreError(f"cannot create a store at {self.root}: {error.strerror}") from None
        self.catalog = Catalog(self.root)
        self.directory = DirectoryTransport(self.root)
        self.publications = Publications(self.directory)
        if recover:
            recover_catalog(self.root, self.catalog, self.publications)

    def domain(self, name: str) -> Domain:
        """A registered domain. Raises `StoreError` for an unknown name."""
        with self.catalog.reading() as catalog:
            known = catalog.domains(name) or catalog.domains()
        if name not in known:
            others = f"it has {', '.join(map(repr, known))}" if known else "it is empty"
            raise StoreError(f"the store {self.root} has no domain {name!r}; {others}")
        return known[name]

    def work_folder(self, domain: str) -> Path:
        """The folder of the trainer's checkpoints for a domain. Losing it costs only time."""
        return self.root / "work" / folder_name(domain)

    def register(self, stream: StreamHeader, stated_at: float | None = None) -> str | None:
        """Make a domain known to the catalog and the ranks. Returns any conflict in words."""
        with self.catalog.writing() as catalog:
            return self.publications.register(catalog, stream, stated_at)

    def commit_shard(self, shard: Shard, type: EntryType = EntryType.CANDIDATES) -> Entry | None:
        """Store a shard of a registered domain, leaving out frames that are already stored."""
        return next(iter(self.commit_shards([shard], type)), None)

    def commit_shards(
        self, shards: Sequence[Shard], type: EntryType = EntryType.CANDIDATES
    ) -> list[Entry]:
        """Store several shards in one transaction.

        A shard with frames that another stager has committed is written again without them, and
        goes into a further transaction.
        """
        entries = []
        while files := self._write([shard for shard in shards if len(shard.rows)], type):
            lost = {}
            with self.catalog.writing() as catalog:
                known = catalog.known_frames(id for each in files.values() for id in each.frames)
                new: set[FrameId] = set()
                for path, shard in files.items():
                    if known.isdisjoint(shard.frames) and new.isdisjoint(shard.frames):
                        new.update(shard.frames)
                        entries.append(add_shard_entry(catalog, shard, type, path))
                    elif not catalog.has_file(path):  # a rebuild may have found the file
                        lost[path] = shard
                catalog.add_frames(new)
            for path in lost:
                path.unlink()
            known |= new
            shards = [shard.without(known) for shard in lost.values()]
        return entries

    def new_shard_path(self, domain: str, type: EntryType) -> Path:
        return self.root / type / folder_name(domain) / f"{_unique_stem()}.h5"

    def _write(self, shards: list[Shard], type: EntryType) -> dict[Path, Shard]:
        """Write every shard's file, or after an error none."""
        files = {}
        with ExitStack() as undo:
            for shard in shards:
                path = self.new_shard_path(shard.stream.domain, type)
                write_shard(path, shard)
                undo.callback(path.unlink)
                files[path] = shard
            undo.pop_all()
        return files

    def add_model(self, domain: str, model: Model, metadata: dict[str, Any]) -> Entry:
        """Store a model of a registered domain under the next version."""
        with self.catalog.writing() as catalog:
            version, path = self._claim_model_file(catalog, domain)
            card = replace(model.card, domain=domain, version=version, metadata=metadata)
            atomic_write(path, encode_model(replace(model, card=card)))
            return catalog.add_entry(domain, EntryType.MODELS, version, path, metadata)

    def _claim_model_file(self, catalog: Transaction, domain: str) -> tuple[int, Path]:
        """The next version whose file does not exist. A restored catalog may not list all files."""
        while True:
            version = catalog.claim_version(domain, EntryType.MODELS)
            path = self.root / EntryType.MODELS / folder_name(domain) / f"{version:06}.safetensors"
            if not path.exists():
                return version, path

    def publish(self, domain: str, entry: Entry | None) -> None:
        """Put a stored model into use on all ranks. With None, withdraw the model in use."""
        self.publish_model(domain, read_model(entry.path) if entry else None)

    def publish_model(self, domain: str, model: Model | None) -> None:
        """Like `publish`, for a model in memory, whose threshold may have been changed."""
        publication = Publication(0, domain, self.domain(domain).schema)
        if model:
            version = model.card.version
            publication = replace(publication, version=version, model=encode_model(model))
        with self.catalog.writing() as catalog:
            self.publications.publish(catalog, publication)

    def pins(self) -> dict[str, int]:
        """The pinned version of each domain whose model a user has pinned."""
        with self.catalog.reading() as catalog:
            return dict(catalog.note("pins") or {})

    def pin(self, domain: str, version: int | None) -> None:
        """Keep training from replacing `version`. None releases the pin."""
        with self.catalog.writing() as catalog:
            pins = (catalog.note("pins") or {}) | {domain: version}
            catalog.set_note("pins", {name: each for name, each in pins.items() if each})

    def version_in_use(self, domain: str) -> int | None:
        """The version of the domain's model in use, if it has one. Normally no model is read."""
        with self.catalog.reading() as catalog:
            return self.publications.in_use(catalog, domain).version or None

    def model_in_use(self, domain: str) -> Model | None:
        """The model as ranks load it. None if there is none or its publication is damaged."""
        publication = self.publications.latest(domain)
        try:
            return decode_model(publication.model) if publication and publication.version else None
        except FormatError:
            return None

    def quarantine(self, data: bytes, reason: str) -> None:
        """Keep a frame that cannot be stored, beside a text file with the reason."""
        path = self.root / "quarantine" / f"{_unique_stem()}.frame"
        atomic_write(path.with_suffix(".txt"), f"{reason}\n".encode(errors="replace"))
        atomic_write(path, data)


def _unique_stem() -> str:
    """A file name that no other process chooses, and that sorts by time."""
    return f"{time.time_ns():020}-{uuid.uuid4().hex[:12]}"
