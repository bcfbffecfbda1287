"""The files of a private broker: credentials, certificate and configuration."""

import ipaddress
import json
import secrets
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

import psutil

from ams.errors import AMSError, InputError
from ams.files import write_private
from ams.rabbit.address import Address

CREDENTIALS_FILE = "credentials.json"
CONFIG_FILE = "rabbitmq.conf"
DATA_FOLDER = "queues"
LOOPBACK = "127.0.0.1"

# By default RabbitMQ takes 40% of the node, and may not see a job's limit. Beyond this it blocks
# its publishers, and they spool. It is enough for the connections of about 800 nodes.
_MEMORY_BYTES = 2 << 30
_MEMORY_KEY = "vm_memory_high_watermark"


@dataclass(frozen=True)
class BrokerOptions:
    """The user's choices for a private broker.

    One that is None keeps its value from the last start. The defaults are loopback, a free port and
    no TLS.
    """

    host: str | None = None
    port: int | None = None
    tls: bool | None = None
    config: Path | None = None  # more lines for rabbitmq.conf


def free_ports(count: int, interface: str = LOOPBACK) -> list[int]:
    family = socket.AF_INET6 if ":" in interface else socket.AF_INET
    probes = [socket.create_server((interface, 0), family=family) for _ in range(count)]
    ports = [probe.getsockname()[1] for probe in probes]
    for probe in probes:
        probe.close()
    return ports


def is_loopback(host: str) -> bool:
    """Whether the name leads only to this machine. False if it does not resolve."""
    try:
        return ipaddress.ip_address(_interface(host)).is_loopback
    except (OSError, UnicodeError):
        return False


def _interface(host: str) -> str:
    """The address to listen on. It avoids loopback, where Debian also maps a host's own name."""
    found = sorted(socket.getaddrinfo(host, None, type=socket.SOCK_STREAM))
    addresses = [str(each[4][0]) for each in found]
    return min(addresses, key=lambda each: (":" in each, ipaddress.ip_address(each).is_loopback))


def prepare(folder: Path, options: BrokerOptions) -> None:
    """Write the broker's files. The password and port are reused, so ranks can reconnect."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    credentials = folder / CREDENTIALS_FILE
    old = Address.of(str(credentials)) if credentials.exists() else None
    host = options.host or (old.host if old else LOOPBACK)
    tls = bool(old and old.tls) if options.tls is None else options.tls
    try:
        interface = _interface(host)
        if ipaddress.ip_address(interface).is_unspecified:
            raise InputError("the host must be a name or address by which ranks reach this machine")
        port = options.port or (old.port if old else free_ports(1, interface)[0])
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot listen on {host!r}: {error}") from None
    password = old.password if old else secrets.token_hex(24)
    address = Address(host, port, "ams", password, "ams", tls)

    lines = [
        "default_user = ams",
        f"default_pass = {password}",
        "default_vhost = ams",
        f"distribution.listener.interface = {LOOPBACK}",
        f"listeners.{'ssl' if tls else 'tcp'}.1 = {interface}:{port}",
    ]
    if tls:
        if not (old and old.tls and old.host == host):
            _make_certificate(folder, host)
        lines += [
            "listeners.tcp = none",
            # Relative to the server's working directory: this file cannot quote every path.
            "ssl_options.certfile = certificate.pem",
            "ssl_options.keyfile = key.pem",
            "ssl_options.verify = verify_none",
        ]
    if options.config:
        lines += options.config.read_text(encoding="utf-8-sig").splitlines()
    if not any(line.lstrip().startswith(f"{_MEMORY_KEY}.") for line in lines):
        limit = min(_MEMORY_BYTES, int(0.4 * psutil.virtual_memory().total))
        lines.append(f"{_MEMORY_KEY}.absolute = {limit}")
    write_private(folder / CONFIG_FILE, "\n".join(lines) + "\n")
    login = {"url": address.secret_url()} | ({"certificate": "certificate.pem"} if tls else {})
    write_private(credentials, json.dumps(login, indent=2) + "\n")


def _make_certificate(folder: Path, host: str) -> None:
    try:
        name = f"IP:{ipaddress.ip_address(host)}"
    except ValueError:
        name = f"DNS:{host}"
    command = [
        *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "825"),
        *("-subj", "/CN=AMS private broker", "-addext", f"subjectAltName={name}"),
        *("-addext", "keyUsage=digitalSignature,keyEncipherment,keyCertSign"),
        *("-keyout", "key.pem", "-out", "certificate.pem"),
    ]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, umask=0o077)
    except FileNotFoundError:
        raise AMSError("making a certificate needs the program openssl; install it") from None
    if done.returncode:
        raise AMSError(f"openssl made no certificate: {done.stderr.strip().splitlines()[-1]}")
