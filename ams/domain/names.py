"""Names of domains and namespaces, and the folder names that stand for domains."""

import hashlib
import re
import unicodedata

from ams.errors import InputError

MAX_NAME_BYTES = 255
MAX_NAMESPACE_BYTES = 100
_UNPRINTABLE = ("Cc", "Cs", "Zl", "Zp")


def check_name(name: object) -> str:
    """Return `name` if it can name a domain."""
    if not isinstance(name, str):
        raise InputError(f"a domain name must be a string, but got {type(name).__name__}")
    if not name.strip() or name in (".", ".."):
        problem = "must not be blank, '.' or '..'"
    elif len(name.encode(errors="replace")) > MAX_NAME_BYTES:
        problem = f"must be at most {MAX_NAME_BYTES} bytes long"
    elif "/" in name or "\\" in name:
        problem = "must not contain a slash"
    elif any(unicodedata.category(letter) in _UNPRINTABLE for letter in name):
        problem = "must not contain control characters"
    else:
        return name
    raise InputError(f"a domain name {problem}, but got {name[:60]!r}")


def check_namespace(name: str) -> str:
    """Return `name` if it can be part of the names of queues, and the name of a folder."""
    if not (re.fullmatch(r"\w[\w.@+-]*", name) and len(name.encode()) <= MAX_NAMESPACE_BYTES):
        raise InputError(
            f"a namespace is up to {MAX_NAMESPACE_BYTES} bytes of letters, digits and _.@+-, "
            f"but got {name[:60]!r}"
        )
    return name


def folder_name(domain: str) -> str:
    """A plain ASCII name, distinct for each domain even where the file system folds case."""
    readable = re.sub(r"[^A-Za-z0-9]+", "_", domain)[:32]
    return f"{readable}-{hashlib.sha256(domain.encode()).hexdigest()[:12]}"
