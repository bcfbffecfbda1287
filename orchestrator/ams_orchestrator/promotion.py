"""Acts on the result of a training."""

import logging
import time

from ams.domain.tolerance import Tolerance
from ams.model.file import read_model
from ams.store.archive import Archive
from ams.store.catalog import Entry
from ams.store.training import Result
from ams_orchestrator.policy import Progress, after_result, beats

log = logging.getLogger("ams.orchestrator")


def read_progress(archive: Archive) -> dict[str, Progress]:
    """The last training of each domain that has had one."""
    with archive.catalog.reading() as catalog:
        return {name: Progress.model_validate(state) for name, state in catalog.trainings().items()}


def write_progress(archive: Archive, domain: str, progress: Progress) -> None:
    with archive.catalog.writing() as catalog:
        catalog.set_training(domain, progress.model_dump(mode="json"))


def conclude(archive: Archive, domain: str, tolerance: Tolerance, result: Result) -> Entry | None:
    """Store and publish the result's model if it beats the one in use, and record the round."""
    entry, merit = None, result.candidate
    if result.model and merit and beats(merit, result.incumbent, tolerance.risk):
        model = read_model(result.model)
        card = model.card | {"answered": merit.answered / merit.rows, "seconds": result.seconds}
        entry = archive.add_model(domain, model, card)
        archive.publish(domain, entry)
        log.info("%s: published model %d: %s", domain, entry.version, card)
    else:
        log.info("%s: no new model: %s", domain, result.problem or "the one in use is as good")
    progress = read_progress(archive).get(domain, Progress())
    write_progress(
        archive, domain, after_result(progress, tolerance, result, bool(entry), time.time())
    )
    return entry
