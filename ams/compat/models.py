"""Makes a domain's model file ready for the executor."""

import logging
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path

from ams.compat.objects import Described
from ams.errors import FormatError, InputError
from ams.executor.terms import Terms, in_domain
from ams.settings import Mode, Settings

log = logging.getLogger(__name__)


def adapted_terms(described: Described, settings: Settings) -> Terms:
    """TorchScript is loaded and wrapped. If it is unusable, the physics answers."""
    terms, policy = described.terms, described.uncertainty
    if not (isinstance(terms.model, Path) and settings.mode in (Mode.LEARN, Mode.FROZEN)):
        return terms
    if not _is_script(terms.model):
        if policy.kind not in ("faiss", "random"):
            return terms
        log.error(
            "%s: %s needs TorchScript, which %s is not; the physics answers",
            *(terms.domain, policy.kind, terms.model),
        )
        return replace(terms, model=None, threshold=None)
    from ams.tensors import compat

    try:
        doubt = None
        if policy.index:
            doubt = compat.distance(policy.index, policy.neighbours, mean=policy.mean)
        elif policy.kind == "deltaUQ":
            doubt = compat.spread(mean=policy.mean)
        elif policy.kind == "random":
            seed = [zlib.crc32(terms.domain.encode()), settings.rank, 1]
            doubt = compat.chance(seed if settings.mode is Mode.FROZEN else None)
        return replace(terms, model=compat.TheirModel(terms.model, doubt))
    except FormatError as error:
        log.error("%s: %s; the physics answers", terms.domain, error)
        return replace(terms, model=None, threshold=None)
    except InputError as error:
        raise in_domain(terms.domain, error) from None


def _is_script(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith("/constants.pkl") for name in archive.namelist())
    except (OSError, zipfile.BadZipFile):
        return False
