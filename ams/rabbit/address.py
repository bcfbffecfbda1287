"""A RabbitMQ broker's address and login, from a URL or a credentials file.

No error message from this module contains the password.
"""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from ams.errors import InputError
from ams.rabbit.compat.config import BrokerConfig, is_llnl_config

if TYPE_CHECKING:
    import ssl

    import pika

_URL_FORM = "amqp[s]://USER:PASSWORD@HOST[:PORT][/VHOST]"
_OPTIONS = ("cacertfile", "heartbeat", "verify")
_VERIFY_MODES = ("verify_peer", "verify_chain", "verify_none")
_MAX_FILE_BYTES = 1 << 16
_MAX_BODY_BYTES = 1 << 29  # RabbitMQ's maximum, so that oversized frames reach quarantine


@dataclass(frozen=True)
class Address:
    """A broker's host, port, login and TLS settings.

    `certificate` is a PEM file to trust in place of the system's certificate authorities.
    """

    host: str
    port: int
    user: str
    password: str = field(repr=False)
    vhost: str = "/"
    tls: bool = False
    certificate: Path | None = None
    verify: bool = True
    heartbeat: int = 30
    check_host: bool = True  # whether the certificate must name the host

    def __str__(self) -> str:
        return self._url(quote(self.user, safe=""))

    def secret_url(self) -> str:
        """The URL with the password, for a credentials file."""
        return self._url(f"{quote(self.user, safe='')}:{quote(self.password, safe='')}")

    def _url(self, login: str) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        scheme = "amqps" if self.tls else "amqp"
        return f"{scheme}://{login}@{host}:{self.port}/{quote(self.vhost, safe='')}"

    @classmethod
    def of(cls, text: str) -> "Address":
        """Parse a URL, or read the credentials file at a path."""
        if "://" in text:
            return _from_url(text.strip())
        path = Path(text).absolute()
        try:
            with path.open("rb") as file:
                content = file.read(_MAX_FILE_BYTES)
        except OSError as error:
            # What is not a file may be a mistyped URL, with a password in it.
            name = "the broker" if "@" in text or ":" in text else repr(text)
            raise InputError(
                f"{name} is neither a URL like {_URL_FORM} nor a credentials file "
                f"({error.strerror})"
            ) from None
        try:
            return _from_file(content, path.parent)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    def check(self) -> None:
        """Raise `InputError` for what would make every attempt to connect fail."""
        try:
            # Encoding also imports the codec now. If the connection's thread imported it, a fork
            # could interrupt the import.
            self.host.encode("idna")
        except UnicodeError:
            raise InputError(f"{self.host!r} is not a host name") from None
        if self.certificate:
            self._tls_context()

    def _tls_context(self) -> "ssl.SSLContext":
        import ssl

        try:
            context = ssl.create_default_context(cafile=self.certificate)
        except OSError as error:
            raise InputError(f"cannot load the certificate {self.certificate}: {error}") from None
        context.check_hostname = self.verify and self.check_host
        if not self.verify:
            context.verify_mode = ssl.CERT_NONE
        return context

    def parameters(self) -> "pika.ConnectionParameters":
        """The connection parameters for pika."""
        import pika  # a rank reads an address too, but leaves the connection to its relay

        self.check()
        options = pika.SSLOptions(self._tls_context(), self.host) if self.tls else None
        return pika.ConnectionParameters(
            self.host,
            self.port,
            self.vhost,
            pika.PlainCredentials(self.user, self.password),
            heartbeat=self.heartbeat,
            ssl_options=options,
            socket_timeout=4,
            stack_timeout=15,
            blocked_connection_timeout=60,
            max_inbound_message_body_size=_MAX_BODY_BYTES,
        )


def _from_url(url: str) -> Address:
    malformed = InputError(
        f"a broker's URL must look like {_URL_FORM}, "
        "with /, ?, # and @ in the password percent-encoded"
    )
    try:
        parts = urlsplit(url)
        port, options = parts.port, dict(parse_qsl(parts.query))
    except ValueError:
        raise malformed from None
    stray = parts.fragment or "@" in parts.path + parts.query
    if parts.scheme not in ("amqp", "amqps") or not parts.hostname or stray:
        raise malformed
    if unknown := options.keys() - _OPTIONS:
        raise InputError(f"a broker's URL takes {', '.join(_OPTIONS)}, but has {min(unknown)!r}")
    verify, heartbeat = options.get("verify", "verify_peer"), options.get("heartbeat", "30")
    if verify not in _VERIFY_MODES:
        raise InputError(f"verify must be {', '.join(_VERIFY_MODES)}, but is {verify!r}")
    if not (heartbeat.isdecimal() and int(heartbeat) < 1 << 16):
        raise InputError(f"heartbeat must be a number of seconds, but is {heartbeat!r}")
    tls = parts.scheme == "amqps"
    address = Address(
        parts.hostname,
        port or (5671 if tls else 5672),
        unquote(parts.username or "guest"),
        unquote(parts.password or "guest"),
        unquote(parts.path[1:]) or "/",
        tls,
        verify=verify != "verify_none",
        check_host=verify != "verify_chain",
        heartbeat=int(heartbeat),
    )
    return _with_certificate(address, options.get("cacertfile"), Path.cwd())


def _from_file(content: bytes, folder: Path) -> Address:
    try:
        text = content.decode(json.detect_encoding(content)).strip()
        data = {"url": text} if text.startswith("amqp") else json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"line {error.lineno} is not JSON: {error.msg}") from None
    except (UnicodeError, RecursionError):
        data = None
    if is_llnl_config(data):
        return _from_url(BrokerConfig.of(data, folder).url)
    if not (isinstance(data, dict) and isinstance(data.get("url"), str)):
        raise InputError('a credentials file holds a URL, or a JSON object with the key "url"')
    if data.keys() - {"url", "certificate"} or not isinstance(data.get("certificate"), str | None):
        raise InputError('a credentials file has only the strings "url" and "certificate"')
    return _with_certificate(_from_url(data["url"].strip()), data.get("certificate"), folder)


def _with_certificate(address: Address, certificate: str | None, folder: Path) -> Address:
    if certificate and not address.tls:
        raise InputError("a certificate is given, so the broker's URL must begin with amqps://")
    return replace(address, certificate=folder / certificate) if certificate else address
