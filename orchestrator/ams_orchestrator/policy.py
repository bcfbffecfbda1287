"""A domain's state machine, and the decisions that move it. There is no I/O here.

A domain is COLLECTING until it has enough rows, and then DUE. A training leaves it RESTING until
misses have cost enough or audits worsen. A job that fails leaves it BACKING_OFF for a while.
"""

from dataclasses import dataclass
from enum import Enum, auto

from pydantic import BaseModel, ConfigDict

from ams.data.tolerance import Tolerance
from ams.store.training import Metrics, TrainingResult, rows_for_first_round

_MIN_NEW_MISSES = 50
# Train again when misses have cost the simulation this share of the last training's time.
_COST_SHARE = 0.2
# Or when audits violate at this share of the risk, before the model has to be withdrawn.
_RETRAIN_RISK_SHARE = 0.5
# A round counts as a setback unless it removes this share of the misses.
_GAIN = 0.1
_MAX_SETBACKS = 12
_LAST_ROUND_SETBACKS = 3
# The held-out rows understate an adaptive model's gain, so its setbacks are capped while it answers
# rows or its error falls.
_MAX_ADAPTIVE_SETBACKS = 2
# Differences in the mean log error: twice the error, and 5% less error.
_CLEARLY_WORSE, _ERROR_GAIN = 0.7, 0.05
_MAX_EFFORT = 6.0
_MAX_RETRY_SECONDS = 300


class DomainPhase(Enum):
    """The states of a domain that is not being trained."""

    COLLECTING = auto()
    DUE = auto()
    RESTING = auto()
    BACKING_OFF = auto()


class TrainingProgress(BaseModel):
    """The outcome of a domain's last round, as the catalog keeps it."""

    model_config = ConfigDict(frozen=True)

    round: str = ""  # the name of its folder
    tolerance: Tolerance | None = None
    through: int = 0  # the highest version of the candidates that it read
    seconds: float = 0.0
    ended: float = 0.0
    miss_share: float = 1.0  # expected of the model that was in use afterwards
    setbacks: int = 0  # rounds in a row that brought little or nothing
    failures: int = 0  # jobs in a row that left no result
    problem: str = ""
    advice: tuple[str, ...] = ()
    memory: int | None = None  # the trainer's estimate for the next round, in bytes


@dataclass(frozen=True)
class DomainSnapshot:
    """A domain's current counts. Those named `new_` are since its last round."""

    tolerance: Tolerance | None
    rows: int
    new_misses: int
    seconds_per_row: float  # of the physics; 0 if no rank has said
    miss_share: float  # in the latest reports
    new_audits: int
    new_violations: int
    now: float
    idle: bool = False  # its model is pinned, or its physics is too cheap for a surrogate
    built_in: bool = False  # no job of the user's has a part in its rounds


def phase(progress: TrainingProgress, snapshot: DomainSnapshot) -> DomainPhase:
    """The state of a domain that is not being trained."""
    if not snapshot.tolerance:
        return DomainPhase.COLLECTING
    seconds_per_row = snapshot.seconds_per_row * snapshot.built_in
    if snapshot.rows < rows_for_first_round(snapshot.tolerance.risk, seconds_per_row):
        return DomainPhase.COLLECTING
    if snapshot.idle:
        return DomainPhase.RESTING
    if progress.failures:
        wait = min(_MAX_RETRY_SECONDS, 0.25 * 2 ** min(progress.failures, _MAX_SETBACKS))
        return (
            DomainPhase.BACKING_OFF
            if 0 <= snapshot.now - progress.ended < wait
            else DomainPhase.DUE
        )
    if progress.tolerance != snapshot.tolerance:
        return DomainPhase.DUE
    if snapshot.new_violations >= max(
        2, _RETRAIN_RISK_SHARE * snapshot.tolerance.risk * snapshot.new_audits
    ):
        return DomainPhase.DUE
    if snapshot.new_misses < min(_MIN_NEW_MISSES, snapshot.rows // 5):
        return DomainPhase.RESTING
    backoff = 2 ** _setbacks(progress, snapshot)
    if snapshot.seconds_per_row:
        due = (
            snapshot.new_misses * snapshot.seconds_per_row
            >= _COST_SHARE * progress.seconds * backoff
        )
    else:
        due = snapshot.new_misses >= _COST_SHARE * snapshot.rows
    return DomainPhase.DUE if due else DomainPhase.RESTING


def needs_last_round(
    progress: TrainingProgress, tolerance: Tolerance | None, has_model: bool
) -> bool:
    """Whether a domain that is due gets a round at the run's end, so that the next has a model."""
    worth_trying = progress.setbacks < _LAST_ROUND_SETBACKS and not has_model
    return progress.tolerance != tolerance or worth_trying


def effort(progress: TrainingProgress, snapshot: DomainSnapshot) -> float:
    """The factor on a round's optimiser steps, which grows after rounds that did not help."""
    return min(_MAX_EFFORT, 1.4 ** _setbacks(progress, snapshot))


def _setbacks(progress: TrainingProgress, snapshot: DomainSnapshot) -> int:
    """The number of fruitless rounds in a row, or 0 if the inputs have drifted since."""
    moved_on = snapshot.miss_share > min(0.9, 2 * progress.miss_share + 0.02) > progress.miss_share
    return 0 if moved_on else min(progress.setbacks, _MAX_SETBACKS)


def is_broken(metrics: Metrics, risk: float) -> bool:
    """Whether a model's violations on the held-out rows exceed the risk by more than two."""
    return metrics.violations > 2 + risk * metrics.answered


def beats(candidate: Metrics, incumbent: Metrics | None, risk: float) -> bool:
    """Whether a candidate should replace the model in use, judged on the same held-out rows.

    It must keep the risk and answer more rows, or as many with a smaller error. For an adaptive
    candidate it is also enough not to be clearly less accurate: it was trained on the latest
    misses, which the held-out rows hardly show, and ranks find its threshold themselves.
    """
    if is_broken(candidate, risk):
        return False
    if incumbent is None:
        return True
    if candidate.adaptive and candidate.error < incumbent.error + _CLEARLY_WORSE:
        return True
    if is_broken(incumbent, risk):  # ranks may still use it outside their exclusion zones
        return candidate.answered > 0
    return (candidate.answered, -candidate.error) > (incumbent.answered, -incumbent.error)


def after_result(
    progress: TrainingProgress,
    tolerance: Tolerance,
    result: TrainingResult,
    promoted: bool,
    now: float,
) -> TrainingProgress:
    """The domain's progress after a round that left a result."""
    serving, old = result.candidate if promoted else result.incumbent, result.incumbent
    setbacks = progress.setbacks + result.trained
    if promoted and serving:
        gained = serving.answered - old.answered if old else serving.rows
        if not old or gained > _GAIN * (old.rows - old.answered) or is_broken(old, tolerance.risk):
            setbacks = 0
        elif serving.adaptive and (serving.answered or serving.error < old.error - _ERROR_GAIN):
            setbacks = min(setbacks, _MAX_ADAPTIVE_SETBACKS)
    return TrainingProgress(
        tolerance=tolerance,
        through=result.through,
        seconds=result.seconds,
        ended=now,
        miss_share=1 - serving.answered / serving.rows if serving else 1.0,
        setbacks=setbacks,
        problem=result.problem,
        advice=result.advice,
        memory=result.memory or progress.memory,
    )


def after_failure(progress: TrainingProgress, problem: str, now: float) -> TrainingProgress:
    """The domain's progress after a job that left no result."""
    changes = {"failures": progress.failures + 1, "ended": now, "problem": problem}
    return progress.model_copy(update=changes)
