"""Real servers for the tests, each private and on loopback, and a cable to one that can be cut."""

import importlib.util
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import pika
import psutil
import pytest

from ams.errors import AMSError
from ams.rabbit.address import Address
from ams_deploy.broker.private import PrivateBroker, find_server
from ams_deploy.broker.setup import BrokerOptions, free_ports
from support import run, wait_for


def lacking(package):
    message = f"install {package} to run this test"
    (pytest.fail if os.environ.get("CI") else pytest.skip)(message)


def need_rabbitmq():
    try:
        return find_server()
    except AMSError:
        lacking("rabbitmq-server")


class Rabbit(PrivateBroker):
    """As strict as the newest RabbitMQ: messages of 16 MiB at most, and no transient queues."""

    def __init__(self, folder):
        super().__init__(folder)
        self._programs = need_rabbitmq().resolve().parent
        lines = ["max_message_size = 16777216"]
        if not list(self._programs.parent.glob("**/rabbit-3.*")):
            lines.append("deprecated_features.permit.transient_nonexcl_queues = false")
        (folder / "strict.conf").write_text("\n".join(lines))
        self._wishes = BrokerOptions(config=folder / "strict.conf")
        self.revive()

    def revive(self):
        self.address = self.start(self._wishes)
        self.url = self.address.secret_url()

    def kill(self):
        os.killpg(self.processes()["server"].pid, signal.SIGKILL)
        wait_for(lambda: not self.running)

    def control(self, *words):
        environment = json.loads((self.folder / "state.json").read_text())["environment"]
        return run([self._programs / "rabbitmqctl", *words], env=os.environ | environment).stdout

    @contextmanager
    def channel(self):
        with pika.Connection(self.address.parameters()) as connection:
            yield connection.channel()
        connection._connection.ioloop.close()  # pika leaves its wake-up sockets open

    def depth(self, queue):
        with self.channel() as channel:
            return channel.queue_declare(queue, passive=True).method.message_count


@contextmanager
def postgres(host=None):
    """Yields the URL of a server on loopback, or on one of the `hosts`.

    The server refuses to be root, so root runs it as `nobody`.
    """
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), shutil.which("initdb")]
    if not found[0]:
        lacking("postgresql")
    if not importlib.util.find_spec("psycopg"):
        lacking("psycopg")
    programs, (port,) = Path(found[0]).parent, free_ports(1)
    name, there = (host.name, host.command()) if host else ("127.0.0.1", [])
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text("pg-s3cret")
        if os.geteuid() == 0:
            there += ["setpriv", "--reuid=nobody", "--regid=65534", "--clear-groups"]
            shutil.chown(folder, "nobody")
        there += ["env", "-C", folder]
        initdb = ["-D", "db", "-U", "ams", "-A", "scram-sha-256", "--pwfile=password", "-E", "UTF8"]
        run([*there, programs / "initdb", *initdb, "--no-sync", "--no-locale"])
        Path(folder, "db", "pg_hba.conf").write_text("host all ams samenet scram-sha-256\n")
        place = ["-h", name, "-p", str(port)]
        serve = [*there, programs / "postgres", "-D", "db", *place, "-k", ""]
        ready = [*there, programs / "pg_isready", "-q", *place]
        with subprocess.Popen(serve, stderr=subprocess.DEVNULL) as server:
            try:
                wait_for(lambda: not subprocess.run(ready).returncode)
                yield f"postgresql://ams:pg-s3cret@{name}:{port}/postgres"
            finally:
                server.send_signal(signal.SIGINT)


class Cable:
    """Passes TCP on to a broker. `url` leads through it, and refuses connections until `plug`."""

    def __init__(self, address: Address):
        self._target, self._ends, self._listener = (address.host, address.port), [], None
        (self._port,) = free_ports(1)
        self.url = replace(address, port=self._port).secret_url()
        self.carried = 0

    def plug(self):
        self._listener = socket.create_server(("127.0.0.1", self._port))
        threading.Thread(target=self._accept, args=[self._listener], daemon=True).start()

    def cut(self):
        """End the connections of this moment, in mid-message if one is passing."""
        ends, self._ends = self._ends, []
        for end in ends:
            with suppress(OSError), closing(end):
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        if self._listener:
            self._ends.insert(0, self._listener)
        self.cut()

    def _accept(self, listener):
        with suppress(OSError):
            while True:
                near, far = listener.accept()[0], socket.create_connection(self._target)
                self._ends += [near, far]
                for pair in ((near, far), (far, near)):
                    threading.Thread(target=self._carry, args=pair, daemon=True).start()

    def _carry(self, source, sink):
        with suppress(OSError):
            while data := source.recv(16384):
                sink.sendall(data)
                self.carried += len(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


def listening(process):
    """The addresses on which a process and its children listen."""
    family = [process, *process.children(recursive=True)]
    found = [each for member in family for each in member.net_connections("inet")]
    return {each.laddr.ip for each in found if each.status == psutil.CONN_LISTEN}


def mpiexec(ranks):
    """The start of a command for MPI ranks. Unlike Hydra, this launcher opens no port."""
    launcher = Path(sys.executable).with_name("mpiexec.gforker")
    if not (launcher.exists() and importlib.util.find_spec("mpi4py")):
        lacking("mpi4py and mpich, with pip,")
    return [str(launcher), "-n", str(ranks)]


def open_mpi():
    """The variables with which mpi4py loads the system's Open MPI."""
    if not (library := next(Path("/usr/lib").glob("*/libmpi.so.40"), None)):
        lacking("openmpi-bin and libopenmpi-dev")
    return {"MPI4PY_LIBMPI": str(library), "MPI4PY_MPIABI": "openmpi"}
