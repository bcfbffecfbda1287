"""Stages frames that lie in files: a spool, or what was mended after quarantine."""

from pathlib import Path

from ams.domain.names import check_name
from ams.errors import InputError
from ams.transport.directory import read_frame
from ams.transport.frame import MAGIC
from ams_stage.stager import FLUSH_BYTES, among_stagers
from ams_stage.writer import Staged, Writer


def import_frames(store: Path, paths: list[Path], domain: str | None) -> Staged:
    """The files stay. A frame that the store already has is not stored again."""
    files = [file for path in paths for file in _frame_files(path)]
    writer, staged = Writer(store, domain=None if domain is None else check_name(domain)), Staged()
    batch: list[bytes] = []
    size = 0
    with among_stagers(store):
        for count, file in enumerate(files, start=1):
            batch.append(read_frame(file))
            size += len(batch[-1])
            if size >= FLUSH_BYTES or count == len(files):
                staged.add(writer.write(batch))
                batch, size = [], 0
    return staged


def _frame_files(path: Path) -> list[Path]:
    if path.is_dir():
        return sorted(file for file in path.rglob("*.frame") if file.is_file())
    with path.open("rb") as file:
        if file.read(len(MAGIC)) != MAGIC and path.suffix != ".frame":
            raise InputError(f"{path} is not a frame; `ams store add` takes HDF5 files of rows")
    return [path]
