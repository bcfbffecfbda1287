"""Acts on the result of a training."""

import logging
import time

from ams.model.file import read_model
from ams.store.archive import Archive
from ams.store.catalog import Entry, EntryType
from ams.store.history import Training
from ams.store.training import Request, Result
from ams_orchestrator.policy import Progress, after_failure, after_result, beats, is_broken
from ams_orchestrator.timings import meter

log = logging.getLogger("ams.orchestrator")


def read_progress(archive: Archive) -> dict[str, Progress]:
    """The last training of each domain that has had one."""
    with archive.catalog.reading() as catalog:
        return {name: Progress.model_validate(state) for name, state in catalog.trainings().items()}


def _write_progress(archive: Archive, domain: str, progress: Progress, round: Training) -> None:
    with archive.catalog.writing() as catalog:
        catalog.set_training(domain, progress.model_dump(mode="json"))
        catalog.history.add_training(domain, round)
    meter.count("rounds")
    meter.count("models", bool(round.version))
    meter.count("failed jobs", round.failed)


@meter.timing("promote")
def conclude(
    archive: Archive, request: Request, result: Result, earlier_seconds: float = 0
) -> Entry | None:
    """Store and publish the result's model if it beats the one in use, and record the round.

    After a crash at any point, calling this again does only what is left.
    """
    domain, round, merit = request.domain, request.folder.name, result.candidate
    progress, entry = read_progress(archive).get(domain, Progress()), None
    if progress.round == round:
        return None
    phases = result.phases | ({"earlier jobs": earlier_seconds} if earlier_seconds else {})
    waited = time.time() - request.asked - result.seconds - earlier_seconds
    phases = {"wait for the job": max(0.0, waited)} | phases
    result = result.model_copy(update={"seconds": result.seconds + earlier_seconds})
    if domain in archive.pins():
        result = result.model_copy(update={"problem": "the model in use is pinned"})
    elif result.model and merit and beats(merit, result.incumbent, request.tolerance.risk):
        with archive.catalog.reading() as catalog:
            entry = catalog.latest(domain, EntryType.MODELS)
        if not (entry and entry.metadata.get("round") == round):
            model = read_model(result.model)
            found = {"answered": merit.answered / merit.rows, "seconds": result.seconds}
            found["width"] = model.layers[0].bias.size
            in_use, sound = archive.version_in_use(domain), result.incumbent
            if in_use and sound and not is_broken(sound, request.tolerance.risk):
                found["replaced"] = in_use
            entry = archive.add_model(
                domain, model, model.card.summary() | found | {"round": round}
            )
        archive.publish(domain, entry)
        log.info("%s: published model %d: %s", domain, entry.version, result.candidate)
    if entry:
        ended = Training(time.time(), entry.version, phases=phases)
    else:
        problem = result.problem or "the one in use is as good"
        log.info("%s: no new model: %s", domain, problem)
        ended = Training(time.time(), None, problem, phases=phases, curve=result.curve)
    progress = after_result(progress, request.tolerance, result, bool(entry), time.time())
    _write_progress(archive, domain, progress.model_copy(update={"round": round}), ended)
    return entry


def record_failure(archive: Archive, domain: str, problem: str) -> None:
    """The domain's next round waits longer for each failure in a row."""
    log.warning("%s: %s", domain, problem)
    progress = read_progress(archive).get(domain, Progress())
    ended = Training(time.time(), None, problem, failed=True)
    _write_progress(archive, domain, after_failure(progress, problem, ended.ended), ended)
