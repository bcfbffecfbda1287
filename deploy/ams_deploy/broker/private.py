"""Starts and stops an unprivileged RabbitMQ that keeps everything in one folder."""

import json
import os
import re
import resource
import shutil
import signal
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil

from ams.errors import AMSError, BrokerError, InputError
from ams.files import write_private
from ams.rabbit.address import Address
from ams.rabbit.publisher import Publisher
from ams.rabbit.topology import Topology
from ams_deploy.broker.setup import (
    CONFIG_FILE,
    CREDENTIALS_FILE,
    DATA_FOLDER,
    LOOPBACK,
    BrokerOptions,
    free_ports,
    prepare,
)
from ams_orchestrator.schedulers.local import spawn

_START_SECONDS = 120
_STOP_SECONDS = 30
_OPEN_FILES = 1 << 17  # more than Erlang's 65,536 ports can use
# Erlang's own port stays on loopback, and idle schedulers do not spin on the simulation's cores.
_ERLANG_FLAGS = (
    "-kernel inet_dist_use_interface {127,0,0,1} +sbwt none +sbwtdcpu none +sbwtdio none"
)
# What RabbitMQ 4 and RabbitMQ 3 log when they cannot take over a data folder.
_OTHER_VERSION = re.compile(
    "required_feature_flag|rabbit_upgrade|version_not_available|schema_integrity_check_failed"
)


def check(address: Address) -> None:
    """Log in and open a channel, or raise `BrokerError`."""
    with closing(Publisher(address, Topology(""), quiet=True)) as client:
        client.wait_until_ready(20)


def find_server() -> Path:
    """The path of `rabbitmq-server`, with links not resolved."""
    found = shutil.which("rabbitmq-server", path=f"{os.environ.get('PATH', '')}:/usr/sbin")
    if not found:
        raise InputError("rabbitmq-server is not installed; get it from your system or conda-forge")
    return Path(found)


class PrivateBroker:
    """A RabbitMQ server that keeps its files in `folder`.

    With `outlive`, the server keeps running after this process exits.
    """

    def __init__(self, folder: Path, *, outlive: bool = False) -> None:
        self.folder = folder.absolute()
        self.credentials = self.folder / CREDENTIALS_FILE
        self._state, self._output = self.folder / "state.json", self.folder / "server.log"
        self._outlive = outlive
        self._children: list[subprocess.Popen[bytes]] = []

    @property
    def running(self) -> bool:
        return "server" in self.processes()

    def refuse_if_running(self) -> None:
        if self.running:
            raise AMSError(f"a broker is running in {self.folder}; `ams broker stop` ends it")

    def start(self, options: BrokerOptions) -> Address:
        """Write the broker's files, start it, and return its address once it accepts logins."""
        find_server()
        self.refuse_if_running()
        prepare(self.folder, options)
        address, deadline = Address.of(str(self.credentials)), time.monotonic() + _START_SECONDS
        try:
            self.launch()
            while self.running and time.monotonic() < deadline:
                with suppress(BrokerError):
                    check(address)
                    return address
                time.sleep(0.1)
            output = self._output.read_text(errors="replace")
            if _OTHER_VERSION.search(output):
                raise AMSError(
                    f"the broker did not start: {self.folder / DATA_FOLDER} is from another "
                    "version of RabbitMQ. If rows wait in it, start that version and run `ams "
                    "stage --until-idle`. Then delete that folder; it holds nothing else of value"
                )
            why = re.search(r"(?:\[error\] <[\d.]+> |ERROR: )(.+)", output)
            reason = why[1].replace(address.password, "***") if why else "it gave no reason"
            raise AMSError(f"the broker did not start: {reason}; see {self._output}")
        except BaseException:
            self.stop()
            raise

    def launch(self) -> None:
        """Start the processes from the folder's files, without waiting for them."""
        self.stop()
        self._output.unlink(missing_ok=True)
        found = find_server()
        # The command on the PATH is often a wrapper that switches to the user `rabbitmq`.
        server = found.resolve().with_name("rabbitmq-server")
        environment = self._environment(found.parent)
        epmd = shutil.which("epmd", path=environment["PATH"]) or "epmd"
        processes = {}
        for role, command in (("epmd", [epmd]), ("server", _with_higher_file_limit(server))):
            outputs, full = (self._output, self._output), os.environ | environment
            self._children.append(spawn(command, outputs, full, self.folder, outlive=self._outlive))
            process = psutil.Process(self._children[-1].pid)
            processes[role] = (process.pid, process.create_time())
            state = {"processes": processes, "environment": environment}
            write_private(self._state, json.dumps(state))

    def stop(self) -> None:
        """Stop the server. Its queues stay in the folder."""
        processes = self.processes()
        for process in filter(None, map(processes.get, ("server", "epmd"))):
            deadline = time.monotonic() + _STOP_SECONDS
            with suppress(psutil.Error, ProcessLookupError):
                process.terminate()
                while _alive(process) and time.monotonic() < deadline:
                    time.sleep(0.05)
                os.killpg(process.pid, signal.SIGKILL)
        while self._children:  # those that this process started must also be waited for
            with self._children.pop() as child:
                child.kill()
        self._state.unlink(missing_ok=True)

    def processes(self) -> dict[str, psutil.Process]:
        """The broker's live processes, by role. A pid that has been reused is ignored."""
        found = {}
        try:
            for role, (pid, born) in json.loads(self._state.read_text())["processes"].items():
                with suppress(psutil.Error):
                    process = psutil.Process(pid)
                    if abs(process.create_time() - born) < 2 and _alive(process):
                        found[role] = process
        except FileNotFoundError:
            pass
        except (ValueError, LookupError, TypeError, AttributeError):
            advice = "end the process in server.pid beside it, if any, and delete the file"
            raise AMSError(f"{self._state} is damaged; {advice}") from None
        return found

    def _environment(self, programs: Path) -> dict[str, str]:
        epmd_port, erlang_port = free_ports(2)
        (self.folder / "plugins").write_text("[].\n")
        (self.folder / "environment.conf").touch()
        files = {
            "CONFIG_FILE": CONFIG_FILE,
            "CONFIG_FILES": "conf.d",
            "ADVANCED_CONFIG_FILE": "advanced.config",
            "CONF_ENV_FILE": "environment.conf",
            "ENABLED_PLUGINS_FILE": "plugins",
            "MNESIA_BASE": DATA_FOLDER,
            "LOG_BASE": "logs",
            "PID_FILE": "server.pid",
        }
        return {f"RABBITMQ_{name}": str(self.folder / file) for name, file in files.items()} | {
            "PATH": f"{programs}:{os.environ.get('PATH', '')}",
            "HOME": str(self.folder),
            "ERL_EPMD_ADDRESS": LOOPBACK,
            "ERL_EPMD_PORT": str(epmd_port),
            "RABBITMQ_DIST_PORT": str(erlang_port),
            "RABBITMQ_NODENAME": "ams@localhost",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": _ERLANG_FLAGS,
            "RUNNING_UNDER_SYSTEMD": "true",  # the script then becomes the server, with one pid
        }


def _with_higher_file_limit(program: Path) -> list[str]:
    """The server's command, with a higher limit on open files.

    Each node's relay takes three descriptors, and the usual soft limit is only 1,024.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    limit = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if not 0 <= soft < limit:
        return [str(program)]
    return ["/bin/sh", "-c", f'ulimit -Sn {limit}; exec "$0"', str(program)]


def _alive(process: psutil.Process) -> bool:
    return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
