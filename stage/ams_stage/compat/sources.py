"""Recognises the sources of LLNL AMS among the arguments of `ams import`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ams_stage.compat.entries import database_url, read_entries
from ams_stage.compat.files import is_message
from ams_stage.importer import Importer, ImportResult
from ams_stage.readers.detect import first_bytes


@dataclass(frozen=True)
class LlnlSources:
    """The `ForeignSources` of LLNL AMS. `application` picks one of those that a catalog lists."""

    application: str | None = None

    def is_message(self, path: Path) -> bool:
        return is_message(path)

    def is_catalog(self, path: Path) -> bool:
        return first_bytes(path) == b"SQLite format 3\0"

    def entries(self, catalog: str) -> Iterator[tuple[Path, Callable[[Importer], ImportResult]]]:
        for entry in read_entries(database_url(catalog), self.application):
            yield entry.path, entry.add
