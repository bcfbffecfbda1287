"""Runs Slurm's commands, and reads from them what a site and an allocation have."""

import os
import re
import socket
import subprocess
from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

from ams_orchestrator.schedulers.interface import Allocation, Node, SchedulerError

_COMMAND_SECONDS = 120
# Users set these to shape what they read, and they would change or filter what is parsed here.
_DISPLAY_SETTINGS = ("SQUEUE_", "SINFO_", "SCANCEL_", "SLURM_TIME_FORMAT")


def ask(
    *command: str,
    environment: Mapping[str, str] | None = None,
    script: str = "",
    with_errors: bool = False,
) -> str:
    """The output of one of Slurm's commands. Some versions print `--mpi=list` as errors."""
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
    """Of the allocation that this process is in, if it has a limit."""
    job = os.environ["SLURM_JOB_ID"]
    shown = ask("squeue", "-h", "--all", "-j", job, "-o%A %L")  # of an array, there may be more
    left = re.search(rf"^{job} (?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", shown, re.MULTILINE)
    if not left:
        return None
    return sum(int(n or 0) * s for n, s in zip(left.groups(), (86400, 3600, 60, 1), strict=True))


@cache
def own_nodes() -> tuple[Node, ...]:
    """The allocation's nodes, with the cores and GPUs that it has on each."""
    job = os.environ["SLURM_JOB_ID"]
    # The task of an array that has the array's own id is shown its siblings too.
    records = re.split(r"(?m)^(?=JobId=)", ask("scontrol", "--details", "show", "job", job))
    shown = next((record for record in records if record.startswith(f"JobId={job} ")), "")
    limit = re.search(r"ReqB:S:C:T=\S*:(\d+)\s", shown)  # as from --hint=nomultithread
    nodes = []
    for names, cpus, gres in re.findall(r"\sNodes=(\S+) CPU_IDs=(\S+) Mem=\d+ GRES=(\S*)", shown):
        spans = [span.split("-") for span in cpus.split(",")]
        count = sum(int(span[-1]) - int(span[0]) + 1 for span in spans)
        hardware = {each.name: each for each in _describe_nodes(f"--nodes={names}")}
        for name in ask("scontrol", "show", "hostnames", names).split():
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


def site() -> Allocation:
    if not (nodes := partition_nodes()):
        raise SchedulerError("Slurm has no such partition; name one in SBATCH_PARTITION")
    return Allocation(nodes, queued=True)


def admits(partitions: str, nodes: int) -> bool:
    """Whether one of the partitions would take a job of so many nodes, if all of them were up."""
    for line in ask("sinfo", "-h", "--all", f"--partition={partitions}", "-o%D %s").splitlines():
        total, sizes = line.split()
        least, most = sizes.split("-")[0], sizes.split("-")[-1]
        if int(least) <= nodes <= min(int(total), int(most) if most.isdecimal() else nodes):
            return True
    return False


def counts_memory() -> bool:
    """Nodes whose memory is not configured have 1 MiB, and any request for more is refused."""
    shown = ask("sinfo", "-h", "--all", "--Node", "-o%m")
    return any(int(mib) > 1 for mib in re.findall(r"\d+", shown))


@cache
def default_mpi() -> str:
    """The plugin that `srun` uses unless it is told another."""
    found = re.search(r"MpiDefault\s*= (\w+)", ask("scontrol", "show", "config"))
    return found[1] if found else "none"


@cache
def mpi_plugins() -> list[str]:
    return re.findall(r"\w+", ask("srun", "--mpi=list", with_errors=True))


class _Hardware(NamedTuple):
    """`threads` of a core's `threads_per_core` are CPUs that Slurm hands out."""

    name: str
    host: str
    cores: int
    threads_per_core: int
    threads: int
    gres: str
    partition: str


def _describe_nodes(*options: str) -> Iterator[_Hardware]:
    """One for each node in each of its partitions."""
    shown = ask("sinfo", "-h", "--all", "--Node", *options, "-o%N|%n|%c|%X|%Y|%Z|%G|%P")
    for name, host, *counts, gres, partition in (line.split("|") for line in shown.splitlines()):
        cpus, sockets, per_socket, per_core = map(int, counts)
        cores = min(cpus, sockets * per_socket)
        yield _Hardware(name, host, cores, per_core, cpus // cores, gres, partition)


def _node(name: str, host: str, cores: int, threads: int, gres: str) -> Node:
    gpus = sum(map(int, re.findall(r"gpu(?::[^:,(]+)?:(\d+)(?=[(,]|$)", gres)))
    ours = (os.environ.get("SLURMD_NODENAME"), socket.gethostname().partition(".")[0])
    return Node(name, host, cores, gpus, name in ours or host.partition(".")[0] in ours, threads)
