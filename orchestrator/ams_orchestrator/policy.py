"""A domain's state machine, and the decisions that move it. There is no I/O here.

A domain is COLLECTING until it has enough rows, and then DUE. A training leaves it RESTING until
misses have cost enough or audits worsen. A job that fails leaves it BACKING_OFF for a while.
"""

from dataclasses import dataclass
from enum import Enum, auto

from pydantic import BaseModel, ConfigDict

from ams.domain.tolerance import Tolerance
from ams.store.training import (
    EXPENSIVE_ROW_SECONDS,
    FEWEST_HELD_OUT,
    MIN_TRAINING_ROWS,
    Merit,
    Result,
    held_out_rows,
)

_MIN_NEW_MISSES = 50
# Train again when misses have cost the simulation this share of the last training's time.
_COST_SHARE = 0.2
# Or when audits violate at this share of the risk, before the model has to be withdrawn.
_WORRYING_SHARE = 0.5
# A round has paid if it has taken away this share of the misses.
_GAIN = 0.1
_MAX_SETBACKS = 12
# The held-out rows cannot show all that an adaptive model has gained, so its training goes on for
# as long as it answers rows or its error falls.
_MAX_ADAPTIVE_SETBACKS = 2
# In the mean log of the error: twice the error, and 5% less.
_CLEARLY_WORSE, _ERROR_GAIN = 0.7, 0.05
_MAX_EFFORT = 6.0
_MAX_RETRY_SECONDS = 300


class Phase(Enum):
    COLLECTING = auto()
    DUE = auto()
    RESTING = auto()
    BACKING_OFF = auto()


class Progress(BaseModel):
    """What the catalog keeps of a domain's last training."""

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
class Observation:
    """A domain now. New means since the last training."""

    tolerance: Tolerance | None
    rows: int
    new_misses: int
    seconds_per_row: float  # of the physics; 0 if no rank has said
    miss_share: float  # in the last moments
    new_audits: int
    new_violations: int
    now: float
    idle: bool = False  # its model is pinned, or its ranks have stepped aside
    built_in: bool = False  # no job of the user's has a part in its rounds


def phase(progress: Progress, seen: Observation) -> Phase:
    """Where a domain that is not being trained stands."""
    if not seen.tolerance:
        return Phase.COLLECTING
    early = seen.built_in and seen.seconds_per_row >= EXPENSIVE_ROW_SECONDS
    held_out = FEWEST_HELD_OUT if early else held_out_rows(seen.tolerance.risk)
    if seen.rows < held_out + MIN_TRAINING_ROWS:
        return Phase.COLLECTING
    if seen.idle:
        return Phase.RESTING
    if progress.failures:
        wait = min(_MAX_RETRY_SECONDS, 0.25 * 2 ** min(progress.failures, _MAX_SETBACKS))
        return Phase.BACKING_OFF if 0 <= seen.now - progress.ended < wait else Phase.DUE
    if progress.tolerance != seen.tolerance:
        return Phase.DUE
    if seen.new_violations >= max(2, _WORRYING_SHARE * seen.tolerance.risk * seen.new_audits):
        return Phase.DUE
    if seen.new_misses < _MIN_NEW_MISSES:
        return Phase.RESTING
    patience = 2 ** _setbacks(progress, seen)
    if seen.seconds_per_row:
        due = seen.new_misses * seen.seconds_per_row >= _COST_SHARE * progress.seconds * patience
    else:
        due = seen.new_misses >= _COST_SHARE * seen.rows
    return Phase.DUE if due else Phase.RESTING


def effort(progress: Progress, seen: Observation) -> float:
    """Try harder after rounds that did not help."""
    return min(_MAX_EFFORT, 1.4 ** _setbacks(progress, seen))


def _setbacks(progress: Progress, seen: Observation) -> int:
    """Past setbacks say nothing once the inputs have moved on."""
    moved_on = seen.miss_share > min(0.9, 2 * progress.miss_share + 0.02) > progress.miss_share
    return 0 if moved_on else min(progress.setbacks, _MAX_SETBACKS)


def is_broken(merit: Merit, risk: float) -> bool:
    """Whether a model has plainly too many violations on the held-out rows."""
    return merit.violations > 2 + risk * merit.answered


def beats(candidate: Merit, incumbent: Merit | None, risk: float) -> bool:
    """Whether a model should replace the one in use, judged on the same rows.

    An adaptive one has been trained on the latest misses, which the held-out rows hardly show, and
    ranks find its threshold themselves. So it need only not be clearly less accurate.
    """
    if candidate.adaptive and not is_broken(candidate, risk):
        return not incumbent or candidate.error < incumbent.error + _CLEARLY_WORSE

    def standing(merit: Merit) -> tuple[bool, int, float]:
        return not is_broken(merit, risk), merit.answered, -merit.error

    return standing(candidate)[0] and (
        incumbent is None or standing(candidate) > standing(incumbent)
    )


def after_result(
    progress: Progress, tolerance: Tolerance, result: Result, promoted: bool, now: float
) -> Progress:
    serving, old = result.candidate if promoted else result.incumbent, result.incumbent
    setbacks = progress.setbacks + result.trained
    if promoted and serving:
        gained = serving.answered - old.answered if old else serving.rows
        if not old or gained > _GAIN * (old.rows - old.answered) or is_broken(old, tolerance.risk):
            setbacks = 0
        elif serving.adaptive and (serving.answered or serving.error < old.error - _ERROR_GAIN):
            setbacks = min(setbacks, _MAX_ADAPTIVE_SETBACKS)
    return Progress(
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


def after_failure(progress: Progress, problem: str, now: float) -> Progress:
    changes = {"failures": progress.failures + 1, "ended": now, "problem": problem}
    return progress.model_copy(update=changes)
