"""What the orchestrator and the launcher ask of a scheduler."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol


@dataclass(frozen=True)
class JobSpec:
    """`command` is never given to a shell. `environment` adds to the submitter's.

    Standard output and error are both appended to `output`.
    """

    command: tuple[str, ...]
    output: Path
    cores: int = 1
    environment: Mapping[str, str] = field(default_factory=dict)
    directory: Path | None = None


class Scheduler(Protocol):
    """A job is known by a string."""

    def submit(self, spec: JobSpec) -> str:
        """Start or queue a job, or raise `AMSError`."""

    def exit_code(self, job: str) -> int | None:
        """None until the job has ended. Death by signal N gives 128 + N."""

    def stop(self, job: str) -> None:
        """Ask a job to end, with SIGTERM."""

    def cancel(self, job: str) -> None:
        """End a job and all its processes now."""


def last_lines(output: Path, count: int = 5) -> str:
    """The end of a job's output, to show why it failed."""
    try:
        with output.open("rb") as file:
            file.seek(max(0, output.stat().st_size - 4096))
            return "\n".join(file.read().decode(errors="replace").splitlines()[-count:])
    except OSError:
        return ""
