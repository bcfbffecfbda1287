"""Rebuilds a catalog from the store's files, which describe themselves."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path

from ams.errors import FormatError
from ams.model.file import read_model
from ams.store.catalog import Catalog, EntryType, Transaction
from ams.store.entry_files import add_shard_entry, check_file, stored_files
from ams.store.publications import Publications
from ams.store.shard import read_shard, write_shard
from ams.store.training import is_selection
from ams.transport.frame import FrameId
from ams.transport.messages import StreamHeader

log = logging.getLogger(__name__)

_Register = Callable[[StreamHeader], str | None]


@dataclass
class RebuildReport:
    """The numbers of entries that a rebuild added and dropped, and why it left files out."""

    added: int = 0
    dropped: int = 0
    problems: list[str] = field(default_factory=list)


def recover_catalog(root: Path, database: Catalog, publications: Publications) -> None:
    """Rebuild the catalog if it lists no domain although the store has files.

    The rebuild is one transaction, so no other process sees part of it or adds an entry first.
    """
    with database.reading() as catalog:
        empty = catalog.is_empty()
    if not (empty and any(any(stored_files(root, type)) for type in EntryType)):
        return
    with database.writing() as catalog:
        if not catalog.is_empty():  # another process was quicker
            return
        report = reconcile(root, catalog, publications)
    found = f"a rebuild found {report.added:,} files"
    log.warning("%s: the catalog was lost or empty; %s", root, found)
    for problem in report.problems:
        log.warning("%s", problem)


def reconcile(root: Path, catalog: Transaction, publications: Publications) -> RebuildReport:
    """Drop the entries whose files are unreadable, and list the files that have no entry."""
    report, stored, listed = RebuildReport(), set[FrameId](), set[Path]()
    for entry in catalog.entries():
        listed.add(entry.path)
        try:
            stored.update(check_file(entry))
        except FormatError as error:
            report.problems.append(
                str(error) if entry.path.exists() else f"{entry.path} is missing"
            )
            report.dropped += 1
            catalog.remove_entry(entry)

    # Consecutive shards mostly share their origin, which need be registered only once.
    register = lru_cache(maxsize=1)(partial(publications.register, catalog))
    for type in EntryType:
        for path in sorted(set(stored_files(root, type)) - listed):
            try:
                if type is EntryType.MODELS:
                    report.added += _adopt_model(catalog, register, path)
                else:
                    report.added += _adopt_shard(catalog, register, path, type, stored)
            except FormatError as error:
                report.problems.append(str(error))
    for domain in catalog.domains():
        publications.update_record(catalog, domain)
    return report


def _adopt_shard(
    catalog: Transaction, register: _Register, path: Path, type: EntryType, stored: set[FrameId]
) -> bool:
    """List a shard that has no entry, less any frames already `stored`. False if it is deleted."""
    shard = read_shard(path)
    if repeated := stored.intersection(shard.frames):
        shard = shard.without(repeated)
        if len(shard.rows):
            write_shard(path, shard)
    # A selection names its sources by version, and a rebuild may have renumbered them.
    if not len(shard.rows) or is_selection(shard):
        path.unlink()
        return False
    if conflict := register(shard.stream):
        raise FormatError(f"cannot list {path}: {conflict}")
    catalog.add_frames(shard.frames)
    add_shard_entry(catalog, shard, type, path)
    stored.update(shard.frames)
    return True


def _adopt_model(catalog: Transaction, register: _Register, path: Path) -> bool:
    model = read_model(path)
    domain, version = model.card.domain, model.card.version
    if domain is None:
        raise FormatError(f"cannot list {path}: it names no domain; use `ams store add`")
    known = catalog.domains(domain)
    taken = catalog.entries_by_version(domain, EntryType.MODELS, [version])
    conflict = register(StreamHeader(domain, model.schema, None if known else model.tolerance))
    if conflict or taken:
        raise FormatError(f"cannot list {path}: {conflict or f'version {version} is taken'}")
    catalog.claim_version(domain, EntryType.MODELS, version)
    catalog.add_entry(domain, EntryType.MODELS, version, path, model.card.metadata)
    return True
