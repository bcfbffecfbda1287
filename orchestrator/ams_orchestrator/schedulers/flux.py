"""Jobs and nested instances in Flux, through its Python bindings."""

import ctypes
import functools
import importlib
import json
import math
import os
import shutil
import signal
import socket
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from ams_orchestrator.schedulers.interface import (
    LOST,
    Allocation,
    JobSpec,
    JobState,
    JobStatus,
    Node,
    SchedulerError,
    shell_code,
)

P = ParamSpec("P")
R = TypeVar("R")

_POLL_SECONDS = 0.1
_CANCEL_SECONDS = 60
_NEST_SECONDS = 300
# Flux expands {{...}} in arguments, so a command that has any travels in the environment.
_EXEC_FROM_ENVIRONMENT = (
    "import json, os, signal; signal.signal(signal.SIGPIPE, signal.SIG_DFL); "
    "command = json.loads(os.environ.pop('AMS_COMMAND')); os.execvp(command[0], command)"
)


def _bindings() -> Any:
    """Import Flux's bindings. Their wheel has no RPATH, so its libraries are loaded first."""
    if program := shutil.which("flux"):
        for name in ("core", "idset", "hostlist"):
            for library in Path(program).resolve().parents[1].glob(f"lib*/libflux-{name}.so.?"):
                with suppress(OSError):
                    ctypes.CDLL(str(library))
    try:
        for module in ("flux.job", "flux.resource"):
            importlib.import_module(module)
    except (ImportError, OSError) as error:
        raise SchedulerError(
            f"Flux's Python bindings do not load ({error}); install AMS with the extra `flux` and "
            "have `flux` on the PATH, or add `flux python --get-path` to PYTHONPATH"
        ) from None
    return sys.modules["flux"]


def _is_here(host: str) -> bool:
    return host.partition(".")[0] == socket.gethostname().partition(".")[0]


def _on_own_thread(
    method: Callable[Concatenate["FluxScheduler", P], R],
) -> Callable[Concatenate["FluxScheduler", P], R]:
    """Run a method on the scheduler's thread, and turn `OSError` into `SchedulerError`.

    On the main thread, the bindings let Ctrl-C kill the process while they wait for a reply.
    """

    @functools.wraps(method)
    def wrapper(self: "FluxScheduler", /, *args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return self._thread.submit(method, self, *args, **kwargs).result()
        except OSError as error:
            raise SchedulerError(f"Flux at {self._uri or 'FLUX_URI'}: {error}") from None

    return wrapper


class FluxScheduler:
    """The `Scheduler` for the Flux instance at `uri`, or for the enclosing one.

    If `ranks` are given, jobs run only on those nodes.
    """

    def __init__(self, uri: str | None = None, ranks: tuple[str, ...] = ()) -> None:
        self._flux, self._uri, self._ranks = _bindings(), uri, ranks
        self._thread = ThreadPoolExecutor(1, "ams-flux")
        self._status_cache: dict[str, tuple[float, JobStatus]] = {}
        self._handle = self._connect()

    @_on_own_thread
    def _connect(self) -> Any:
        return self._flux.Flux(self._uri)

    @_on_own_thread
    def allocation(self) -> Allocation:
        resources = self._flux.resource.resource_list(self._handle).get()
        end = resources.all.expiration
        taken = frozenset(map(str, resources.allocated.ranks))
        return Allocation(
            self._nodes(resources.up), end - time.time() if end else None, False, taken
        )

    @_on_own_thread
    def has_capacity(self, cores: int) -> bool:
        """Whether a job of this many cores could start now."""
        free = self._nodes(self._flux.resource.resource_list(self._handle).get().free)
        return sum(node.cores for node in free) >= cores

    @_on_own_thread
    def submit(self, spec: JobSpec) -> str:
        directory, environment, wanted = spec.prepare(), spec.full_environment(), spec.resources
        command = list(spec.command)
        if "{{" in f"{spec.output} {spec.errors}":
            raise SchedulerError(f"Flux cannot write to a path with {{{{ in it: {spec.output}")
        if any("{{" in word for word in command):
            environment["AMS_COMMAND"] = json.dumps(command)
            command = [sys.executable, "-I", "-S", "-c", _EXEC_FROM_ENVIRONMENT]
        request = self._flux.job.JobspecV1.from_command(
            command, wanted.tasks, wanted.cores, wanted.gpus or None, wanted.nodes
        )
        request.duration = wanted.seconds or 0
        request.cwd, request.environment = str(directory), environment
        # By default Flux kills a job 30 s after its first task has ended, however well.
        request.setattr_shell_option("exit-timeout", "none")
        if spec.may_use_mpi and wanted.tasks > 1:  # the others would wait for the failed one
            request.setattr_shell_option("exit-on-error", 1)
        if wanted.gpus:
            request.setattr_shell_option("gpu-affinity", "per-task")
        return self._submit(request, spec, self._ranks)

    @_on_own_thread
    def nest(self, spec: JobSpec, ranks: tuple[str, ...], *, exclusive: bool) -> str:
        """Start an instance that lasts as long as its command. If `exclusive`, on whole nodes."""
        directory, size = spec.prepare(), spec.resources
        request = self._flux.job.JobspecV1.from_nest_command(
            spec.command, size.tasks, size.cores, size.gpus or None, size.nodes, exclusive=exclusive
        )
        request.cwd, request.environment = str(directory), dict(os.environ)
        request.setattr_shell_option("exit-timeout", "none")
        return self._submit(request, spec, ranks)

    @_on_own_thread
    def nested_uri(self, job: str) -> str | None:
        """The URI of an instance nested on this host, once it accepts jobs; until then None."""
        memos = [event["context"] for event in self._events(job) if event["name"] == "memo"]
        uri: str | None = next((memo["uri"] for memo in memos if "uri" in memo), None)
        if uri:
            uri = importlib.import_module("flux.uri").JobURI(uri).local
            self._flux.Flux(uri).rpc("state-machine.wait").wait_for(_NEST_SECONDS).get()
        return uri

    @_on_own_thread
    def find(self, folder: Path) -> str | None:
        found = self._flux.job.job_list(self._handle, attrs=["name"], name=folder.name).get_jobs()
        return str(int(found[0]["id"])) if found else None

    def status(self, job: str) -> JobStatus:
        when, status = self._status_cache.get(job, (-math.inf, JobStatus(JobState.QUEUED)))
        if status.state is not JobState.ENDED and time.monotonic() - when > _POLL_SECONDS:
            status = self._query_status(job)
            self._status_cache[job] = (time.monotonic(), status)
        return status

    @_on_own_thread
    def stop(self, job: str) -> None:
        names = {event["name"] for event in self._events(job)}
        with suppress(OSError):  # it has just ended
            if "start" in names:
                self._flux.job.kill(self._handle, int(job), signal.SIGTERM)
            else:
                self._flux.job.cancel(self._handle, int(job))

    def cancel(self, job: str) -> None:
        deadline = time.monotonic() + _CANCEL_SECONDS
        while self.status(job).state is not JobState.ENDED and time.monotonic() < deadline:
            self._kill(job)
            time.sleep(_POLL_SECONDS)

    @_on_own_thread
    def _kill(self, job: str) -> None:
        with suppress(OSError):  # first, so that Flux lists the job as cancelled and not as failed
            self._flux.job.cancel(self._handle, int(job))
        with suppress(OSError):  # it has not started, or has just ended
            self._flux.job.kill(self._handle, int(job), signal.SIGKILL)

    @_on_own_thread
    def _query_status(self, job: str) -> JobStatus:
        events = {event["name"]: event.get("context") for event in reversed(self._events(job))}
        if not events:
            return JobStatus(JobState.ENDED, LOST, "Flux does not know the job")
        if "clean" not in events:  # after a cancel, the processes run on until this
            return JobStatus(JobState.RUNNING if "start" in events else JobState.QUEUED)
        code = 0
        if "finish" in events:
            code = shell_code(os.waitstatus_to_exitcode(events["finish"]["status"]))
        if not (exception := events.get("exception")):
            return JobStatus(JobState.ENDED, code)
        reason = "time limit" if exception["type"] == "timeout" else exception["note"]
        return JobStatus(JobState.ENDED, code or 1, reason or exception["type"])

    def _events(self, job: str) -> list[Any]:
        """A job's event log, less the exceptions that are not fatal."""
        found = self._flux.job.job_kvs_lookup(self._handle, int(job), ["eventlog"], decode=False)
        events = map(json.loads, found["eventlog"].splitlines()) if found else ()
        return [e for e in events if e["name"] != "exception" or not e["context"]["severity"]]

    def _submit(self, request: Any, spec: JobSpec, ranks: tuple[str, ...]) -> str:
        request.setattr("system.job.name", spec.folder.name)
        request.stdout = str(spec.output.absolute())
        if spec.errors:
            request.stderr = str(spec.errors.absolute())
        request.setattr_shell_option("output.mode", "append")
        if ranks:
            request.setattr("system.constraints", {"ranks": list(ranks)})
        return str(int(self._flux.job.submit(self._handle, request)))

    def _nodes(self, resources: Any) -> tuple[Node, ...]:
        nodes = []
        for rank, host in zip(resources.ranks, resources.nodelist, strict=True):
            if not self._ranks or str(rank) in self._ranks:
                own = resources.copy_ranks(str(rank))
                nodes.append(Node(str(rank), host, own.ncores, own.ngpus, _is_here(host)))
        return tuple(nodes)
