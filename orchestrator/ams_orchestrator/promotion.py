"""Records a finished round, and promotes its model if it beats the one in use."""

import logging
import time

from ams.model.file import read_model
from ams.store.catalog import Entry, EntryType
from ams.store.history import RoundRecord
from ams.store.training import TrainingRequest, TrainingResult
from ams.store.writer import StoreWriter
from ams_orchestrator.policy import TrainingProgress, after_failure, after_result, beats, is_broken
from ams_orchestrator.timings import meter

log = logging.getLogger("ams.orchestrator")


def read_progress(store: StoreWriter) -> dict[str, TrainingProgress]:
    """The outcome of the last round of each domain that has had one."""
    with store.catalog.reading() as catalog:
        return {
            name: TrainingProgress.model_validate(state)
            for name, state in catalog.training_states().items()
        }


def _write_progress(
    store: StoreWriter, domain: str, progress: TrainingProgress, round: RoundRecord
) -> None:
    with store.catalog.writing() as catalog:
        catalog.set_training_state(domain, progress.model_dump(mode="json"))
        catalog.history.add_round(domain, round)
    meter.count("rounds")
    meter.count("models", bool(round.version))
    meter.count("failed jobs", round.failed)


@meter.timing("promote")
def finish_round(
    store: StoreWriter, request: TrainingRequest, result: TrainingResult, earlier_seconds: float = 0
) -> Entry | None:
    """Store and publish the result's model if it beats the one in use, and record the round.

    After a crash at any point, calling this again does only what is left.
    """
    domain, round, metrics = request.domain, request.folder.name, result.candidate
    progress, entry = read_progress(store).get(domain, TrainingProgress()), None
    if progress.round == round:
        return None
    phases = result.phases | ({"earlier jobs": earlier_seconds} if earlier_seconds else {})
    waited = time.time() - request.asked - result.seconds - earlier_seconds
    phases = {"wait for the job": max(0.0, waited)} | phases
    result = result.model_copy(update={"seconds": result.seconds + earlier_seconds})
    if domain in store.pins():
        result = result.model_copy(update={"problem": "the model in use is pinned"})
    elif result.model and metrics and beats(metrics, result.incumbent, request.tolerance.risk):
        with store.catalog.reading() as catalog:
            entry = catalog.latest(domain, EntryType.MODELS)
        if not (entry and entry.metadata.get("round") == round):
            model = read_model(result.model)
            found = {"answered": metrics.answered / metrics.rows, "seconds": result.seconds}
            found["width"] = model.layers[0].bias.size
            in_use, incumbent = store.version_in_use(domain), result.incumbent
            if in_use and incumbent and not is_broken(incumbent, request.tolerance.risk):
                found["replaced"] = in_use
            entry = store.add_model(domain, model, model.card.summary() | found | {"round": round})
        store.publish(domain, entry)
        log.info("%s: published model %d: %s", domain, entry.version, result.candidate)
    if entry:
        ended = RoundRecord(time.time(), entry.version, phases=phases)
    else:
        problem = result.problem or "the one in use is as good"
        log.info("%s: no new model: %s", domain, problem)
        ended = RoundRecord(time.time(), None, problem, phases=phases, curve=result.curve)
    progress = after_result(progress, request.tolerance, result, bool(entry), time.time())
    _write_progress(store, domain, progress.model_copy(update={"round": round}), ended)
    return entry


def record_failure(store: StoreWriter, domain: str, problem: str) -> None:
    """Record a failed job. Each failure in a row doubles the wait for the next round."""
    log.warning("%s: %s", domain, problem)
    progress = read_progress(store).get(domain, TrainingProgress())
    ended = RoundRecord(time.time(), None, problem, failed=True)
    _write_progress(store, domain, after_failure(progress, problem, ended.ended), ended)
