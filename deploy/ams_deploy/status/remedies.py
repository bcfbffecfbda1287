"""The description of each bottleneck, and the advice for it."""

from ams.core.binding import MIN_RATE
from ams.settings import Mode
from ams.store.heartbeat import ServiceRole
from ams.store.training import rows_for_first_round
from ams_deploy.status.records import DomainStatus, StoreStatus
from ams_deploy.status.units import duration

_SMALL_CALL_ROWS = 500
_LONG_WAIT_SECONDS = 10.0

_FIXED = {
    "not_finite": (
        "rows whose inputs or predictions are not finite",
        "Leave cells with NaN or infinite inputs out of the call.",
    ),
    "recomputed": (
        "calls that were done again after a failed audit",
        "The routine may depend on something that is not among its inputs: pass that as a field.",
    ),
    "bypassed": (
        "calls that a model cannot stand in for, as when their other arguments have changed",
        "The program's warning names the cause. Pass what varies as a field, or give each setting "
        "a domain name of its own.",
    ),
    "too_cheap": (
        "physics that is cheaper than a network, so AMS has stepped aside",
        "Wrap a larger part of the step, or leave this routine unwrapped.",
    ),
    "passed_over": (
        "calls passed to the physics because a model, or collecting for one, did not pay",
        "Pass more rows in each call.",
    ),
    "network": (
        "the network",
        "`ams doctor` names any faster kernel.",
    ),
    "collecting": (
        "collecting rows",
        "Set AMS_COLLECT_RATE, or run with `--mode frozen` once the model is good enough.",
    ),
}


def remedy(cause: str, domain: DomainStatus, status: StoreStatus) -> tuple[str, str]:
    """What a domain's calls spend time on under this `cause`, and what the user can do."""
    recent = domain.recent
    if cause == "no_model":
        return "rows that have no model", _for_no_model(domain, status)
    if cause in ("novel", "uncertain"):
        what = {
            "novel": "unlike any that the model has learnt",
            "uncertain": "that the model is unsure of",
        }
        share = getattr(recent, cause) / recent.rows
        advice = _why_not_training(domain, status) or _for_misses(cause, domain)
        return f"the {share:.1%} of rows {what[cause]}", advice
    if cause == "audits":
        rate = recent.audits / (recent.audits + recent.surrogate_rows)
        advice = (
            "They keep the error promise, and this is their lowest rate: nothing is to be gained."
        )
        if rate > 1.5 * MIN_RATE:
            advice = (
                f"They fall to {MIN_RATE:.2%} as the answers add up, so a longer run has fewer."
            )
        return f"audits of {rate:.2%} of the accepted rows", advice
    if cause == "overhead":
        rows = recent.rows / recent.calls if recent.calls else 0
        advice = "Pass contiguous arrays, and check that the ranks have cores to themselves."
        if rows < _SMALL_CALL_ROWS:
            advice = f"A call has {rows:,.0f} rows on average; pass more in each."
        return "AMS's own work in each call, such as copying rows", advice
    return _FIXED[cause]


def _why_not_training(domain: DomainStatus, status: StoreStatus) -> str:
    mode = status.run.mode if status.run else ""
    if mode in (Mode.COLLECT, Mode.FROZEN):
        train = "`ams train`" if mode == Mode.COLLECT else "a run in the mode `learn`"
        return f"Nothing is trained in the mode `{mode}`; {train} makes a new model."
    if not domain.tolerance:
        way = "call `AMSSetTolerance`" if domain.compiled else "give the routine an `rtol`"
        return f"No tolerance is stated, so nothing is trained; {way}."
    if domain.model and domain.model.pinned:
        return "The model is pinned; `ams store pin --release` lets training go on."
    if domain.progress and domain.progress.failures:
        return "Mend the training, as above."
    # A launcher starts an orchestrator itself, and again if it dies.
    present = (
        status.is_serving(ServiceRole.ORCHESTRATOR)
        if status.running
        else ServiceRole.ORCHESTRATOR in status.services
    )
    if not (present or mode):
        return "No orchestrator trains for this run; start `ams orchestrate`, or use `ams run`."
    return ""


def _for_no_model(domain: DomainStatus, status: StoreStatus) -> str:
    model, progress = domain.model, domain.progress
    used, withdrawn = domain.stats.models, domain.stats.withdrawn
    if len(withdrawn) > 1 and 2 * len(withdrawn) >= len(used):
        return (
            f"Audits withdrew {len(withdrawn)} of {len(used)} models, so the next is unlikely to "
            "last. The routine may depend on something that is not among its inputs: pass that as "
            "a field."
        )
    if model and model.calibrated and model.version not in withdrawn:
        if not status.running:
            return f"Model {model.version} is ready, and the next run starts with it."
        if status.run and status.run.mode not in (Mode.COLLECT, Mode.FROZEN):
            return f"Model {model.version} is ready, and the ranks take it at their next call."
    if obstacle := _why_not_training(domain, status):
        return obstacle
    assert domain.tolerance
    needed = rows_for_first_round(domain.tolerance.risk, domain.stats.seconds_per_row)
    if domain.stored_rows < needed:
        return (
            f"The first model needs {needed:,} stored rows, and there are {domain.stored_rows:,}; "
            "run for longer, or add rows with `ams import`."
        )
    if progress and progress.problem:
        return "Training says: " + " ".join(map(_sentence, (progress.problem, *progress.advice)))
    if domain.stats.withdrawn:
        return (
            f"Audits withdrew model {domain.stats.withdrawn[-1]}, and training replaces it. If "
            "that goes on, the routine may depend on something that is not among its inputs."
        )
    if domain.current_round and status.running:
        return (
            f"A round of training began {duration(domain.current_round.seconds)} ago; wait for it."
        )
    return "There are enough rows for a model; `ams train` makes one if no run does."


def _for_misses(cause: str, domain: DomainStatus) -> str:
    phases = domain.last_round.phases if domain.last_round else {}
    if (waited := phases.get("wait for the job", 0)) > _LONG_WAIT_SECONDS:
        return f"The last round waited {duration(waited)} for its job; reserve cores for training."
    if cause == "novel":
        took = f", whose last round took {duration(sum(phases.values()))}" if phases else ""
        return (
            f"The inputs move on faster than training{took}. A store from an earlier run, or "
            "`ams import` of rows from the range ahead, covers them in advance."
        )
    if domain.progress and domain.progress.advice:
        return " ".join(map(_sentence, domain.progress.advice))
    if domain.progress and domain.progress.setbacks > 2:
        return "Training has stopped gaining on these rows."
    return "Training is still gaining, so a longer run helps."


def _sentence(text: str) -> str:
    """End a text with a full stop. It is not capitalised, since it may begin with a name."""
    return text if text.endswith(".") else f"{text}."
