"""The work of `ams import`: sorts its arguments by kind, and imports each."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Protocol

import typer

from ams.errors import AMSError, InputError
from ams.store.catalog import EntryType
from ams.store.locks import file_lock
from ams_deploy.failures import error_text
from ams_stage.frames import import_frames, is_frame
from ams_stage.importer import Importer, ImportResult
from ams_stage.stager import shared_stage_lock
from ams_stage.writer import ShardWriter, StagingTotals

_IN_FOLDERS = (".frame", ".h5", ".hdf5", ".npy", ".npz", ".csv", ".tsv")


class ForeignSources(Protocol):
    """Recognises the messages and catalogs of another tool, which an adapter reads."""

    def is_message(self, path: Path) -> bool:
        """Whether a file holds one of that tool's messages, and so is no native frame."""

    def is_catalog(self, path: Path) -> bool:
        """Whether a file is one of that tool's catalogs."""

    def entries(self, catalog: str) -> Iterator[tuple[Path, Callable[[Importer], ImportResult]]]:
        """Each file that the catalog at a path or URL lists, with the function that imports it."""


class BulkImport:
    """Imports many sources. One that fails is reported, and the others go on."""

    def __init__(self, importer: Importer, foreign: ForeignSources) -> None:
        self._importer, self._foreign = importer, foreign
        self.staged, self.failures = StagingTotals(), 0

    def run(self, sources: list[str]) -> None:
        """Import the sources, each of which is a file, a folder or the URL of a catalog."""
        root = self._importer.store.root
        urls = [source for source in sources if "://" in source and not Path(source).exists()]
        files = [file for source in sources if source not in urls for file in _files(Path(source))]
        frames = [file for file in files if is_frame(file) and not self._foreign.is_message(file)]
        with shared_stage_lock(root), file_lock(root, "import", "another import is running"):
            writer = ShardWriter(root, domain=self._importer.domain)
            self.staged.add(import_frames(writer, frames))
            for url in urls:
                self._import_catalog(url)
            framed = set(frames)
            for file in (file for file in files if file not in framed):
                if self._foreign.is_catalog(file):
                    self._import_catalog(str(file))
                else:
                    self._import_file(
                        file, partial(self._importer.add, file, EntryType.CANDIDATES, {})
                    )

    def _import_catalog(self, location: str) -> None:
        try:
            for path, add in self._foreign.entries(location):
                self._import_file(path, partial(add, self._importer))
        except AMSError as error:
            self._failed(error)

    def _import_file(self, path: Path, add: Callable[[], ImportResult]) -> None:
        try:
            added = add()
        except (AMSError, OSError) as error:
            self._failed(error)
            return
        for entry in added.entries:
            if entry.type is EntryType.MODELS:
                print(f"{path}: kept as {entry.path}")
            else:
                self.staged.rows[entry.domain] += entry.rows
                self.staged.shards += 1
        if added.known:
            print(f"{path}: {added.known:,} rows were imported before")
        elif not added.entries:
            print(f"{path}: nothing to add")

    def _failed(self, error: Exception) -> None:
        typer.echo(f"ams: {error_text(error)}", err=True)
        self.failures += 1


def _files(path: Path) -> Iterator[Path]:
    if path.is_dir():
        found = (file for file in path.rglob("[!.]*") if file.suffix.lower() in _IN_FOLDERS)
        if not (files := sorted(file for file in found if file.is_file())):
            print(f"{path}: no file there ends in {', '.join(_IN_FOLDERS)}")
        yield from files
    elif path.is_file():
        yield path
    else:
        raise InputError(f"{path} {'is not a plain file' if path.exists() else 'does not exist'}")
