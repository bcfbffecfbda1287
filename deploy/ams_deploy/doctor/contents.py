"""Checks what a store holds: its catalog, and every shard, model and publication."""

from collections.abc import Iterator
from pathlib import Path

from ams.errors import AMSError, FormatError
from ams.model.file import decode_model
from ams.store.catalog import Catalog, Entry, EntryType
from ams.store.database import has_catalog
from ams.store.entry_files import check_file, stored_files
from ams.transport.directory import DirectoryTransport
from ams_deploy.doctor.result import CheckResult, Severity

_REBUILD = "run `ams store rebuild`"


def check_contents(store: Path) -> Iterator[CheckResult]:
    """Check the catalog against the files, without repairing anything."""
    # The files are listed before the catalog is read, so that only a commit in progress can look
    # like an unlisted file.
    files = {path for type in EntryType for path in stored_files(store, type)}
    if not has_catalog(store):
        if files:
            yield CheckResult(Severity.WARNING, "it has shards, but no catalog", _REBUILD)
        return
    try:
        catalog = Catalog(store)
        with catalog.reading() as transaction:
            entries, domains = transaction.entries(), transaction.domains()
    except AMSError as error:
        yield CheckResult(Severity.ERROR, str(error))
        return
    yield from _check_entries(catalog, entries)
    if unlisted := sorted(filter(Path.exists, files - {entry.path for entry in entries})):
        problem = f"{len(unlisted):,} files are not in the catalog, such as {unlisted[0]}"
        yield CheckResult(
            Severity.WARNING, problem, f"{_REBUILD}, which lists them or says why not"
        )
    for domain in domains:
        yield from _check_publication(store, domain)


def _check_entries(catalog: Catalog, entries: list[Entry]) -> Iterator[CheckResult]:
    missing, damaged = [], []
    for entry in entries:
        try:
            check_file(entry)
        except FormatError as error:
            if entry.path.exists():
                damaged.append(error)
            else:
                missing.append(entry.path)
    with catalog.reading() as transaction:  # a live run may have removed entries meanwhile
        missing = list(filter(transaction.has_file, missing))
    if missing:
        problem = f"{len(missing):,} of the catalog's files are missing, such as {missing[0]}"
        yield CheckResult(Severity.ERROR, problem, f"put them back, or {_REBUILD} to drop them")
    if damaged:
        problem = f"{len(damaged):,} of the catalog's files are damaged; the first: {damaged[0]}"
        yield CheckResult(Severity.ERROR, problem, f"restore them, or {_REBUILD} to drop them")
    if not (missing or damaged):
        yield CheckResult(
            Severity.OK, f"the catalog opens; files listed and present: {len(entries):,}"
        )


def _check_publication(store: Path, domain: str) -> Iterator[CheckResult]:
    try:
        publication = DirectoryTransport(store).latest(domain)
        if publication and publication.version:
            decode_model(publication.model)
    except (FormatError, OSError) as error:
        problem = f"{domain}: the publication is damaged, so no rank has a model: {error}"
        fix = "publish a model again with `ams store rollback --version N`, or `ams train`"
        yield CheckResult(Severity.ERROR, problem, fix)
