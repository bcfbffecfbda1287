"""Two hosts in namespaces of this machine, joined by a link that can be cut.

Each has its own network, host name, temporary folder and shared memory. They share all other
files, as nodes share a parallel file system. Their network leads nowhere else.
"""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from servers import lacking
from support import run

ADDRESSES = {"node1": "10.77.0.1", "node2": "10.77.0.2"}
_SET_UP = """
    hostname "$1" && mount --bind "$2/hosts" /etc/hosts && mount --bind "$2/tmp-$1" "$2/tmp" &&
    mount -t tmpfs tmpfs /dev/shm && ip link set lo up && echo ready && exec cat
"""


@dataclass
class Host:
    name: str
    pid: int  # of a process that holds the namespaces
    folder: Path

    @property
    def temporary(self):
        """Its temporary folder, as this process sees it."""
        return self.folder / f"tmp-{self.name}"

    def command(self, *words):
        """A command line that runs the words there, in the present working directory."""
        enter = ["nsenter", f"--target={self.pid}", "--net", "--uts", "--mount", "--ipc"]
        return [*enter, "env", "-C", Path.cwd(), f"TMPDIR={self.folder / 'tmp'}", *words]

    def run(self, *words, code=0, **options):
        return run(self.command(*words), code, **options)

    def set_link(self, state):
        self.run("ip", "link", "set", "eth0", state)

    def processes(self):
        found, ours = [], Path(f"/proc/{self.pid}/ns/net").readlink()
        for process in psutil.process_iter():
            try:
                if Path(f"/proc/{process.pid}/ns/net").readlink() == ours:
                    found.append(process)
            except OSError:
                continue
        return found


@contextmanager
def two_hosts():
    unshare = ["unshare", "--net", "--uts", "--mount", "--ipc"]
    if not shutil.which("ip") or subprocess.run([*unshare, "true"], capture_output=True).returncode:
        lacking("iproute2, and be root with the right to make namespaces,")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)
        names = [f"{address} {name}\n" for name, address in ADDRESSES.items()]
        (folder / "hosts").write_text("".join(["127.0.0.1 localhost\n", *names]))
        (folder / "tmp").mkdir()
        hosts = []
        for name in ADDRESSES:
            (folder / f"tmp-{name}").mkdir()
            (folder / f"tmp-{name}").chmod(0o1777)
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            command = [*unshare, "sh", "-c", _SET_UP, "sh", name, folder]
            holder = stack.enter_context(subprocess.Popen(command, **pipes))
            assert holder.stdout.readline() == "ready\n"
            hosts.append(Host(name, holder.pid, folder))
            stack.callback(_empty, hosts[-1])
        first, second = hosts
        peer = ["peer", "name", "eth0", "netns", second.pid]
        first.run("ip", "link", "add", "eth0", "type", "veth", *peer)
        for host in hosts:
            host.run("ip", "address", "add", f"{ADDRESSES[host.name]}/24", "dev", "eth0")
            host.set_link("up")
        yield hosts


def _empty(host):
    """Whatever runs in a host's namespace was started by these tests."""
    assert Path(f"/proc/{host.pid}/ns/net").readlink() != Path("/proc/self/ns/net").readlink()
    left = [process for process in host.processes() if process.pid not in (host.pid, os.getpid())]
    for process in left:
        try:
            process.kill()
        except psutil.NoSuchProcess:
            continue
    psutil.wait_procs(left, timeout=5)
