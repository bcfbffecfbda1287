"""Makes a domain's model file ready for the executor."""

import logging
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path

from ams.compat.objects import Described
from ams.errors import FormatError, InputError
from ams.executor.config import ExecutorConfig, in_domain
from ams.settings import Mode, Settings

log = logging.getLogger(__name__)


def adapted_config(described: Described, settings: Settings) -> ExecutorConfig:
    """TorchScript is loaded and wrapped. If it is unusable, the physics answers."""
    config, policy = described.config, described.uncertainty
    if not (isinstance(config.model, Path) and settings.mode in (Mode.LEARN, Mode.FROZEN)):
        return config
    if not _is_script(config.model):
        if policy.kind not in ("faiss", "random"):
            return config
        log.error(
            "%s: %s needs TorchScript, which %s is not; the physics answers",
            *(config.domain, policy.kind, config.model),
        )
        return replace(config, model=None, threshold=None)
    from ams.tensors import compat

    try:
        uncertainty = None
        if policy.index:
            uncertainty = compat.distance(policy.index, policy.neighbours, mean=policy.mean)
        elif policy.kind == "deltaUQ":
            uncertainty = compat.spread(mean=policy.mean)
        elif policy.kind == "random":
            seed = [zlib.crc32(config.domain.encode()), settings.rank, 1]
            uncertainty = compat.chance(seed if settings.mode is Mode.FROZEN else None)
        return replace(config, model=compat.TheirModel(config.model, uncertainty))
    except FormatError as error:
        log.error("%s: %s; the physics answers", config.domain, error)
        return replace(config, model=None, threshold=None)
    except InputError as error:
        raise in_domain(config.domain, error) from None


def _is_script(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith("/constants.pkl") for name in archive.namelist())
    except (OSError, zipfile.BadZipFile):
        return False
