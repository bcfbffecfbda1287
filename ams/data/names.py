"""Names of domains and namespaces, and the folder names that stand for domains."""

from ams.core import binding
from ams.errors import InputError


def check_name(name: object) -> str:
    """Return `name` if it can name a domain."""
    if not isinstance(name, str):
        raise InputError(f"a domain name must be a string, but got {type(name).__name__}")
    if problem := binding.domain_name_problem(_for_core(name)):
        raise InputError(f"a domain name {problem}, but got {name[:60]!r}")
    return name


def check_namespace(name: str) -> str:
    """Return `name` if it can be part of the names of queues, and the name of a folder."""
    binding.check_namespace(_for_core(name))
    return name


def folder_name(domain: str) -> str:
    """A plain ASCII name, distinct for each domain even where the file system folds case."""
    return binding.folder_name(domain.encode())


def _for_core(name: str) -> bytes:
    """A zero byte would end a C string, so another control character stands for it."""
    return name.replace("\0", "\1").encode(errors="surrogatepass")
