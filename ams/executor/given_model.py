"""Loads the model that a user has given an executor: a native file, or a torch model."""

import itertools
import logging
import weakref
from pathlib import Path
from typing import TYPE_CHECKING

from ams.core import binding
from ams.errors import FormatError, InputError
from ams.executor.config import ExecutorConfig
from ams.floats import quiet_floats
from ams.model.file import load_file

if TYPE_CHECKING:
    from ams.tensors.own import OwnBackend

log = logging.getLogger(__name__)

# A number for each torch model that is alive, since its `id` may be another's later.
_module_numbers: "weakref.WeakKeyDictionary[object, int]" = weakref.WeakKeyDictionary()
_numbers = itertools.count()


def load_given_model(
    config: ExecutorConfig, kernel: str
) -> tuple[binding.Model | None, "OwnBackend | None"]:
    """The model for the core, and what runs it if that is torch.

    If its file is unusable, the log says why and the physics answers.
    """
    model = config.model
    if model is None:
        return None, None
    try:
        if isinstance(model, Path) and not _is_torch_file(model):
            return load_file(model, lambda data: binding.Model.decode(data, kernel)), None
        with quiet_floats():
            own = _open_torch_model(config)
    except FormatError as error:
        if not isinstance(model, Path):
            raise InputError(f"{config.domain}: cannot use the model: {error}") from None
        log.error("%s: %s; the physics answers", config.domain, error)
        return None, None
    return binding.Model.external(_identity(config)), own


def _open_torch_model(config: ExecutorConfig) -> "OwnBackend":
    """This is the only way to torch's loaders: what they read can run code."""
    from ams.tensors.modules import adopt_network, load_network
    from ams.tensors.own import OwnBackend

    find = load_network if isinstance(config.model, Path) else adopt_network
    return OwnBackend(find(config.model), config.domain)


def _identity(config: ExecutorConfig) -> int:
    """Equal for two loads of a torch model that has not changed, which share their audits."""
    model = config.model
    if isinstance(model, Path):
        return hash((model, model.stat().st_mtime_ns))
    # Training a module further raises the versions of its parameters.
    versions = [parameter._version for parameter in model.parameters()]
    return hash((_module_numbers.setdefault(model, next(_numbers)), *versions))


def _is_torch_file(path: Path) -> bool:
    """Torch's files are zip archives. A native file begins with the length of its header."""
    try:
        with path.open("rb") as file:
            return file.read(4) == b"PK\x03\x04"
    except OSError:
        return False  # `load_file` says why
