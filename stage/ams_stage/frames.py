"""Stages frames from files, such as those in a spool or in quarantine."""

from pathlib import Path

from ams.transport.directory import read_frame
from ams.transport.frame import MAGIC
from ams_stage.readers.detect import first_bytes
from ams_stage.stager import FLUSH_BYTES
from ams_stage.writer import ShardWriter, StagingTotals


def is_frame(path: Path) -> bool:
    start = first_bytes(path)
    # The format version tells a frame from a table whose first word is the same.
    return path.suffix == ".frame" or (start.startswith(MAGIC) and b"\0" in start)


def import_frames(writer: ShardWriter, files: list[Path]) -> StagingTotals:
    """Commit the frames that the store does not have yet. The files are left in place."""
    staged, size = StagingTotals(), 0
    batch: list[bytes] = []
    for count, file in enumerate(files, start=1):
        batch.append(read_frame(file))
        size += len(batch[-1])
        if size >= FLUSH_BYTES or count == len(files):
            staged.add(writer.write(batch))
            batch, size = [], 0
    return staged
