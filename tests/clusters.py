"""Private Slurm clusters, on loopback or on two hosts, and a Flux instance on this host."""

import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from ams_deploy.broker.setup import free_ports
from servers import lacking
from support import run, wait_for

CORES = 8  # or hardware threads, that each of Slurm's nodes claims to have


def _daemon(stack, command, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = stack.enter_context(subprocess.Popen(list(map(str, command)), **quiet | options))
    stack.callback(process.terminate)
    return process


@contextmanager
def slurm(nodes=1):
    """Yields the variables that point Slurm's commands at it."""
    host = socket.gethostname().partition(".")[0]
    names = [host, *(f"other{n}" for n in range(1, nodes))]
    # The daemons bind to what the host's name resolves to.
    hide = []
    if not socket.gethostbyname(socket.gethostname()).startswith("127."):
        hide = ["unshare", "--uts", "sh", "-c", 'hostname localhost && exec "$@"', "sh"]
        if subprocess.run([*hide, "true"], capture_output=True).returncode:
            lacking("a host name that resolves to loopback")
        host = "localhost"
    controller, *ports = free_ports(1 + nodes)
    lines = [f"SlurmctldHost={host}(127.0.0.1)", f"SlurmctldPort={controller}"]
    lines += ["SelectTypeParameters=CR_CPU"]
    lines += [
        f"NodeName={name} NodeHostname={host} NodeAddr=127.0.0.1 Port={port} CPUs={CORES}"
        for name, port in zip(names, ports, strict=True)
    ]
    with _slurm(lines, dict.fromkeys(names, hide)) as variables:
        yield variables


@contextmanager
def slurm_on(hosts):
    """As sites run it: whole cores of two threads each, and a hidden partition beside `all`."""
    lines = [f"SlurmctldHost={hosts[0].name}", "SelectTypeParameters=CR_Core"]
    lines += [f"TmpFS={hosts[0].folder}/tmp", "PartitionName=secret Nodes=ALL Hidden=YES State=UP"]
    hardware = f"Sockets=1 CoresPerSocket={CORES // 2} ThreadsPerCore=2"
    lines += [f"NodeName={host.name} {hardware}" for host in hosts]
    with _slurm(lines, {host.name: host.command() for host in hosts}) as variables:
        yield variables


@contextmanager
def _slurm(lines, nodes):
    """`nodes` gives what precedes a command on each node. The first has the controller."""
    path = f"{os.environ['PATH']}:/usr/sbin"
    programs = {name: shutil.which(name, path=path) for name in ("munged", "slurmctld", "slurmd")}
    if not all(programs.values()):
        lacking("slurm-wlm and munge")
    user, first = pwd.getpwuid(os.geteuid()).pw_name, next(iter(nodes.values()))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)
        (folder / "key").write_bytes(os.urandom(64))
        (folder / "key").chmod(0o600)
        files = {"socket": "munge", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        options = [f"--{option}={folder / name}" for option, name in files.items()]
        _daemon(stack, [programs["munged"], "--foreground", "--force", *options])
        wait_for((folder / "munge").exists)
        common = [
            f"ClusterName=test SlurmUser={user} SlurmdUser={user} AuthInfo=socket={folder}/munge",
            f"StateSaveLocation={folder}/state SlurmdSpoolDir={folder}/spool-%n",
            f"SlurmctldPidFile={folder}/controller.pid SlurmdPidFile={folder}/%n.pid",
            "CommunicationParameters=NoCtldInAddrAny,NoInAddrAny MailProg=/bin/true",
            "ProctrackType=proctrack/linuxproc TaskPlugin=task/none MpiDefault=none",
            "SelectType=select/cons_tres ReturnToService=2",
            "SlurmdParameters=config_overrides SchedulerParameters=batch_sched_delay=0",
        ]
        lines = [*" ".join(common).split(), *lines]
        lines.append("PartitionName=all Nodes=ALL Default=YES MaxTime=60 State=UP")
        (folder / "slurm.conf").write_text("\n".join(lines) + "\n")
        # Flux hides Slurm's variables from what it starts, and then asks squeue for its time limit.
        (folder / "squeue").write_text(
            f'#!/bin/sh\nSLURM_CONF={folder}/slurm.conf exec {shutil.which("squeue")} "$@"\n'
        )
        (folder / "squeue").chmod(0o755)
        variables = {"SLURM_CONF": str(folder / "slurm.conf")}
        environment = {"PATH": path} | variables
        _daemon(stack, [*first, programs["slurmctld"], "-D"], env=environment)
        for name, there in nodes.items():
            _daemon(stack, [*there, programs["slurmd"], "-D", "-N", name], env=environment)

        def show(*command):
            options = {"env": environment, "capture_output": True, "text": True}
            return subprocess.run([*first, *command], **options).stdout

        wait_for(lambda: show("sinfo", "-hN", "-pall", "-o%T").split() == ["idle"] * len(nodes))
        try:
            yield variables
        finally:
            show("scancel", "--partition=all")
            show("scancel", "--partition=secret")
            wait_for(lambda: not show("squeue", "-ah"))


@contextmanager
def slurm_allocation(*options):
    """Yields the variables that a batch script has, while a job holds the resources."""
    script = "#!/bin/sh\nenv -0 > allocation.part; mv allocation.part allocation; exec sleep 900\n"
    job = run(["sbatch", "--parsable", "-o/dev/null", *options], input=script).stdout.strip()
    try:
        wait_for(Path("allocation").exists)
        pairs = (item.partition("=") for item in Path("allocation").read_text().split("\0"))
        yield {name: value for name, _, value in pairs if name.startswith("SLURM")}
    finally:
        run(["scancel", job])


class Batch:
    """A batch job, or an array of them, that runs a line of shell. Its output is in `log`."""

    def __init__(self, host, line, *options, array=0):
        self._count, options = array or 1, [*options, *[f"--array=0-{array - 1}"] * bool(array)]
        script = f"#!/bin/sh\n({line})\nln -s $? exit-$SLURM_ARRAY_TASK_ID\n"
        host.run("sbatch", "--output=log", "--open-mode=append", *options, input=script)

    def codes(self):
        """Of the tasks that have ended."""
        return [int(str(path.readlink())) for path in Path().iterdir() if path.name[:5] == "exit-"]

    def wait(self):
        wait_for(lambda: len(self.codes()) == self._count, 180)
        return max(self.codes())


@contextmanager
def flux(nodes=4):
    """Yields the variables that point Flux's clients at it."""
    if not shutil.which("flux"):
        pytest.skip("flux is not on the PATH, and no package has it")
    # Instances then meet through files, and neither open a port to the network nor call ssh.
    variables = {"FLUX_IPADDR_INTERFACE": "lo", "FLUX_URI_RESOLVE_LOCAL": "t"}
    command = ["flux", "start", f"--test-size={nodes}", "sh", "-c", "echo $FLUX_URI; exec cat"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | variables, **pipes) as instance:
        yield variables | {"FLUX_URI": instance.stdout.readline().strip()}
