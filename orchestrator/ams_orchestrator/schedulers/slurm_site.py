"""Runs Slurm's commands, and parses from them the nodes and settings of a site or allocation."""

import os
import re
import socket
import subprocess
from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

from ams_orchestrator.schedulers.interface import Allocation, Node, SchedulerError

_COMMAND_SECONDS = 120
# Variables with which users format or filter Slurm's output. They would break the parsing.
_DISPLAY_SETTINGS = ("SQUEUE_", "SINFO_", "SCANCEL_", "SLURM_TIME_FORMAT")


def run_command(
    *command: str,
    environment: Mapping[str, str] | None = None,
    script: str = "",
    with_errors: bool = False,
) -> str:
    """Run one of Slurm's commands and return its output, or raise `SchedulerError`.

    `with_errors` appends standard error, where some versions print `--mpi=list`.
    """
    plain = {k: v for k, v in os.environ.items() if not k.startswith(_DISPLAY_SETTINGS)}
    try:
        done = subprocess.run(
            command,
            env=environment or plain,
            input=script,
            capture_output=True,
            text=True,
            errors="surrogateescape",
            timeout=_COMMAND_SECONDS,
            start_new_session=True,  # Ctrl-C must not leave a submission in doubt
        )
    except FileNotFoundError:
        raise SchedulerError(f"Slurm's {command[0]} is not on the PATH") from None
    except subprocess.TimeoutExpired:
        raise SchedulerError(f"{command[0]} gave no answer in {_COMMAND_SECONDS} s") from None
    if done.returncode:
        raise SchedulerError("; ".join(done.stderr.strip().splitlines()[-3:]))
    return done.stdout + done.stderr * with_errors


def seconds_left() -> float | None:
    """The time left in this process's allocation, or None if it has no limit."""
    job = os.environ["SLURM_JOB_ID"]
    shown = run_command(
        "squeue", "-h", "--all", "-j", job, "-o%A %L"
    )  # of an array, there may be more
    left = re.search(rf"^{job} (?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", shown, re.MULTILINE)
    if not left:
        return None
    return sum(int(n or 0) * s for n, s in zip(left.groups(), (86400, 3600, 60, 1), strict=True))


@cache
def allocated_nodes() -> tuple[Node, ...]:
    """The allocation's nodes, with the cores and GPUs that it has on each."""
    job = os.environ["SLURM_JOB_ID"]
    # The task of an array that has the array's own id is shown its siblings too.
    records = re.split(r"(?m)^(?=JobId=)", run_command("scontrol", "--details", "show", "job", job))
    shown = next((record for record in records if record.startswith(f"JobId={job} ")), "")
    limit = re.search(r"ReqB:S:C:T=\S*:(\d+)\s", shown)  # as from --hint=nomultithread
    nodes = []
    for names, cpus, gres in re.findall(r"\sNodes=(\S+) CPU_IDs=(\S+) Mem=\d+ GRES=(\S*)", shown):
        spans = [span.split("-") for span in cpus.split(",")]
        count = sum(int(span[-1]) - int(span[0]) + 1 for span in spans)
        hardware = {each.name: each for each in _describe_nodes(f"--nodes={names}")}
        for name in run_command("scontrol", "show", "hostnames", names).split():
            known = hardware.get(name)
            per_core, usable = (known.threads_per_core, known.threads) if known else (1, 1)
            usable = min(usable, int(limit[1])) if limit else usable
            nodes.append(_node(name, name, max(1, count // per_core), usable, gres))
    return tuple(nodes)


def partition_nodes() -> tuple[Node, ...]:
    """The nodes of the partition that batch jobs go to."""
    wanted = os.environ.get("SBATCH_PARTITION", "").split(",")
    nodes = {
        each.name: _node(each.name, each.host, each.cores, each.threads, each.gres)
        for each in _describe_nodes()
        if each.partition.rstrip("*") in wanted or (wanted == [""] and each.partition.endswith("*"))
    }
    return tuple(nodes.values())


def queued_allocation() -> Allocation:
    """The batch partition's nodes, as an `Allocation`."""
    if not (nodes := partition_nodes()):
        raise SchedulerError("Slurm has no such partition; name one in SBATCH_PARTITION")
    return Allocation(nodes, queued=True)


def admits(partitions: str, nodes: int) -> bool:
    """Whether one of the partitions would take a job of so many nodes, if all of them were up."""
    for line in run_command(
        "sinfo", "-h", "--all", f"--partition={partitions}", "-o%D %s"
    ).splitlines():
        total, sizes = line.split()
        least, most = sizes.split("-")[0], sizes.split("-")[-1]
        if int(least) <= nodes <= min(int(total), int(most) if most.isdecimal() else nodes):
            return True
    return False


def counts_memory() -> bool:
    """Whether jobs may request memory. Unconfigured nodes show 1 MiB and refuse more."""
    shown = run_command("sinfo", "-h", "--all", "--Node", "-o%m")
    return any(int(mib) > 1 for mib in re.findall(r"\d+", shown))


@cache
def default_mpi() -> str:
    """The plugin that `srun` uses unless it is told another."""
    found = re.search(r"MpiDefault\s*= (\w+)", run_command("scontrol", "show", "config"))
    return found[1] if found else "none"


@cache
def mpi_plugins() -> list[str]:
    return re.findall(r"\w+", run_command("srun", "--mpi=list", with_errors=True))


class _Hardware(NamedTuple):
    """A node as `sinfo` describes it.

    Slurm allocates `threads` of each core's `threads_per_core` hardware threads as CPUs.
    """

    name: str
    host: str
    cores: int
    threads_per_core: int
    threads: int
    gres: str
    partition: str


def _describe_nodes(*options: str) -> Iterator[_Hardware]:
    """One record for each node in each of its partitions."""
    shown = run_command("sinfo", "-h", "--all", "--Node", *options, "-o%N|%n|%c|%X|%Y|%Z|%G|%P")
    for name, host, *counts, gres, partition in (line.split("|") for line in shown.splitlines()):
        cpus, sockets, per_socket, per_core = map(int, counts)
        cores = min(cpus, sockets * per_socket)
        yield _Hardware(name, host, cores, per_core, cpus // cores, gres, partition)


def _node(name: str, host: str, cores: int, threads: int, gres: str) -> Node:
    gpus = sum(map(int, re.findall(r"gpu(?::[^:,(]+)?:(\d+)(?=[(,]|$)", gres)))
    ours = (os.environ.get("SLURMD_NODENAME"), socket.gethostname().partition(".")[0])
    return Node(name, host, cores, gpus, name in ours or host.partition(".")[0] in ours, threads)
