"""Runs Slurm's commands, and reads from them what a site and an allocation have."""

import os
import re
import socket
import subprocess
from collections.abc import Mapping
from functools import cache

from ams_orchestrator.schedulers.interface import Allocation, Node, SchedulerError

_COMMAND_SECONDS = 120
# Users set these to shape what they read, and they would change or filter what is parsed here.
_DISPLAY_SETTINGS = ("SQUEUE_", "SINFO_", "SCANCEL_", "SLURM_TIME_FORMAT")


def ask(*command: str, environment: Mapping[str, str] | None = None, script: str = "") -> str:
    """The output of one of Slurm's commands."""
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
    return done.stdout


def seconds_left() -> float | None:
    """Of the allocation that this process is in, if it has a limit."""
    job = os.environ["SLURM_JOB_ID"]
    left = re.match(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", ask("squeue", "-h", "-j", job, "-o%L"))
    if not left:
        return None
    return sum(int(n or 0) * s for n, s in zip(left.groups(), (86400, 3600, 60, 1), strict=True))


@cache
def own_nodes() -> tuple[Node, ...]:
    """The allocation's nodes, with the CPUs and GPUs that it has on each."""
    shown = ask("scontrol", "--details", "show", "job", os.environ["SLURM_JOB_ID"])
    nodes = []
    for names, cpus, gres in re.findall(r"\sNodes=(\S+) CPU_IDs=(\S+) Mem=\d+ GRES=(\S*)", shown):
        spans = [span.split("-") for span in cpus.split(",")]
        cores = sum(int(span[-1]) - int(span[0]) + 1 for span in spans)
        for name in ask("scontrol", "show", "hostnames", names).split():
            nodes.append(_node(name, name, cores, gres))
    return tuple(nodes)


def site() -> Allocation:
    """The nodes of the partition that batch jobs go to."""
    wanted = os.environ.get("SBATCH_PARTITION", "").split(",")
    lines = ask("sinfo", "-h", "--Node", "-o%N|%n|%c|%G|%P").splitlines()
    nodes = {
        name: _node(name, host, int(cores), gres)
        for name, host, cores, gres, partition in (line.split("|") for line in lines)
        if partition.rstrip("*") in wanted or (wanted == [""] and partition.endswith("*"))
    }
    if not nodes:
        raise SchedulerError("Slurm has no such partition; name one in SBATCH_PARTITION")
    return Allocation(tuple(nodes.values()), queued=True)


def counts_memory() -> bool:
    """Nodes whose memory is not configured have 1 MiB, and any request for more is refused."""
    return any(int(mib) > 1 for mib in re.findall(r"\d+", ask("sinfo", "-h", "--Node", "-o%m")))


@cache
def has_default_mpi() -> bool:
    return not re.search(r"MpiDefault\s*= (none|\(null\))", ask("scontrol", "show", "config"))


def _node(name: str, host: str, cores: int, gres: str) -> Node:
    gpus = sum(map(int, re.findall(r"gpu(?::[^:,(]+)?:(\d+)(?=[(,]|$)", gres)))
    ours = (os.environ.get("SLURMD_NODENAME"), socket.gethostname().partition(".")[0])
    return Node(name, host, cores, gpus, name in ours or host.partition(".")[0] in ours)
