"""Jobs as processes on this machine."""

import ctypes
import os
import signal
import subprocess
import sys
from contextlib import suppress

from ams.errors import AMSError
from ams_orchestrator.schedulers.interface import JobSpec

_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_PR_SET_PDEATHSIG = 1


def shell_code(returncode: int) -> int:
    """An exit status as a shell gives it."""
    return 128 - returncode if returncode < 0 else returncode


class LocalScheduler:
    """A `Scheduler`. Each job has its own session, so Ctrl-C reaches only the submitter.

    On Linux a job gets SIGTERM when the thread that submitted it dies, even by SIGKILL, unless
    jobs are to `outlive` it.
    """

    def __init__(self, *, outlive: bool = False) -> None:
        self._jobs: dict[str, subprocess.Popen[bytes]] = {}
        self._prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" and not outlive else None

    def submit(self, spec: JobSpec) -> str:
        limits = dict.fromkeys(_THREAD_LIMITS, str(spec.cores))
        try:
            spec.output.parent.mkdir(parents=True, exist_ok=True)
            with spec.output.open("ab") as output:
                process = subprocess.Popen(
                    spec.command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env={**os.environ, **limits, **spec.environment},
                    cwd=spec.directory,
                    start_new_session=True,
                    preexec_fn=self._end_with_parent,
                )
        except OSError as error:
            raise AMSError(f"cannot start {spec.command[0]}: {error}") from None
        self._jobs[str(process.pid)] = process
        return str(process.pid)

    def exit_code(self, job: str) -> int | None:
        code = self._jobs[job].poll()
        return None if code is None else shell_code(code)

    def stop(self, job: str) -> None:
        self._signal(job, signal.SIGTERM)

    def cancel(self, job: str) -> None:
        self._signal(job, signal.SIGKILL)
        self._jobs[job].wait()

    def _signal(self, job: str, number: int) -> None:
        if self.exit_code(job) is None:
            with suppress(ProcessLookupError):
                os.killpg(int(job), number)

    def _end_with_parent(self) -> None:
        if self._prctl:
            self._prctl(_PR_SET_PDEATHSIG, int(signal.SIGTERM))
