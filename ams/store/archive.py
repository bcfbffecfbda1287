"""A store as the services write to it: files first, then the catalog."""

import os
import time
import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from ams.domain.names import folder_name
from ams.errors import FormatError, StoreError
from ams.files import write_whole
from ams.model.file import decode_model, encode_model, read_model
from ams.model.network import Model
from ams.store.catalog import Catalog, Domain, Entry, EntryType, Transaction
from ams.store.entry_files import list_shard
from ams.store.publications import Publications
from ams.store.recovery import recover_catalog
from ams.store.shard import Shard, write_shard
from ams.transport.directory import DirectoryTransport
from ams.transport.frame import FrameId
from ams.transport.messages import Origin, Publication


class Archive:
    """The folders and the catalog of a store, which is created on first use.

    With `recover`, a catalog that is lost or empty is rebuilt from the store's files.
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
        with self.catalog.reading() as catalog:
            known = catalog.domains(name) or catalog.domains()
        if name not in known:
            others = f"it has {', '.join(map(repr, known))}" if known else "it is empty"
            raise StoreError(f"the store {self.root} has no domain {name!r}; {others}")
        return known[name]

    def work_folder(self, domain: str) -> Path:
        """The trainer's files for a domain. Losing them costs only time."""
        return self.root / "work" / folder_name(domain)

    def register(self, origin: Origin, stated_at: float | None = None) -> str | None:
        """Make a domain known to the catalog and the ranks, or say why it conflicts."""
        with self.catalog.writing() as catalog:
            return self.publications.register(catalog, origin, stated_at)

    def commit_shard(self, shard: Shard, type: EntryType = EntryType.CANDIDATES) -> Entry | None:
        """Store the rows of a registered domain, less those of frames that are stored already."""
        return next(iter(self.commit_shards([shard], type)), None)

    def commit_shards(
        self, shards: Sequence[Shard], type: EntryType = EntryType.CANDIDATES
    ) -> list[Entry]:
        """The same for several, in one transaction unless some have to be written again."""
        entries = []
        while files := self._write([shard for shard in shards if len(shard.rows)], type):
            lost = {}
            with self.catalog.writing() as catalog:
                known = catalog.known_frames(id for each in files.values() for id in each.frames)
                new: set[FrameId] = set()
                for path, shard in files.items():
                    if known.isdisjoint(shard.frames) and new.isdisjoint(shard.frames):
                        new.update(shard.frames)
                        entries.append(list_shard(catalog, shard, type, path))
                    elif not catalog.lists(path):  # a rebuild may have found the file
                        lost[path] = shard
                catalog.add_frames(new)
            for path in lost:
                path.unlink()
            known |= new
            shards = [shard.without(known) for shard in lost.values()]
        return entries

    def _write(self, shards: list[Shard], type: EntryType) -> dict[Path, Shard]:
        """Write the files of all, or of none."""
        files = {}
        with ExitStack() as undo:
            for shard in shards:
                name = f"{time.time_ns():020}-{uuid.uuid4().hex[:12]}.h5"
                path = self.root / type / folder_name(shard.origin.domain) / name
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
            write_whole(path, encode_model(replace(model, card=card)))
            return catalog.add_entry(domain, EntryType.MODELS, version, path, metadata)

    def _claim_model_file(self, catalog: Transaction, domain: str) -> tuple[int, Path]:
        """Skips the versions of files that the catalog does not know, as after a restore."""
        while True:
            version = catalog.claim_version(domain, EntryType.MODELS)
            path = self.root / EntryType.MODELS / folder_name(domain) / f"{version:06}.safetensors"
            if not path.exists():
                return version, path

    def publish(self, domain: str, entry: Entry | None) -> None:
        """Put a model into use everywhere, or take the one in use out of it."""
        self.publish_model(domain, read_model(entry.path) if entry else None)

    def publish_model(self, domain: str, model: Model | None) -> None:
        """The same for a stored model that has been read, and perhaps changed."""
        publication = Publication(0, domain, self.domain(domain).schema)
        if model:
            version = model.card.version
            publication = replace(publication, version=version, model=encode_model(model))
        with self.catalog.writing() as catalog:
            self.publications.publish(catalog, publication)

    def pins(self) -> dict[str, int]:
        """The domains whose model a user has fixed, with its version."""
        with self.catalog.reading() as catalog:
            return dict(catalog.note("pins") or {})

    def pin(self, domain: str, version: int | None) -> None:
        with self.catalog.writing() as catalog:
            pins = (catalog.note("pins") or {}) | {domain: version}
            catalog.set_note("pins", {name: each for name, each in pins.items() if each})

    def version_in_use(self, domain: str) -> int | None:
        """The version of the domain's model in use, if it has one. Normally no model is read."""
        with self.catalog.reading() as catalog:
            return self.publications.in_use(catalog, domain).version or None

    def model_in_use(self, domain: str) -> Model | None:
        """The published model, unless there is none or no rank could read it."""
        publication = self.publications.latest(domain)
        try:
            return decode_model(publication.model) if publication and publication.version else None
        except FormatError:
            return None

    def quarantine(self, data: bytes, reason: str) -> None:
        """Keep what cannot be stored, beside a text file that says why."""
        path = self.root / "quarantine" / f"{time.time_ns():020}-{uuid.uuid4().hex[:12]}.frame"
        write_whole(path.with_suffix(".txt"), f"{reason}\n".encode(errors="replace"))
        write_whole(path, data)
