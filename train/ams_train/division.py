"""Decides which rows a round trains on, and which it holds out. It touches no file."""

import logging
from dataclasses import dataclass, field

import numpy as np

from ams.arrays import Array
from ams.domain.rows import Rows
from ams.domain.schema import Schema
from ams.domain.tolerance import Tolerance
from ams.model.network import Model
from ams.store.training import FEWEST_HELD_OUT, MIN_TRAINING_ROWS, held_out_rows
from ams_train.feedback import find_feedback
from ams_train.hindsight import Hindsight, Margins
from ams_train.selection import distinct, hold_out, thin
from ams_train.sizing import Budget, choose_design, most_training_rows

log = logging.getLogger("ams.train")

_RECENT_SHARE = 0.2
_HELD_OUT_SHARE = 0.2
_UNDEFINED_ROWS = _FEEDBACK_ROWS = 2_000


class NoRound(Exception):
    """The rows do not allow a round. The message says why."""


@dataclass(frozen=True)
class Task:
    """`parent` is the last round's model, promoted or not; `incumbent` is the one in use.

    `proven` is the last built-in one that was promoted, whether or not it has been withdrawn since.
    """

    schema: Schema
    tolerance: Tolerance
    parent: Model | None = None
    incumbent: Model | None = None
    effort: float = 1.0
    proven: Model | None = None
    budget: Budget = field(default_factory=Budget)
    trained_before: int = 0  # the `held_from` of a round that was killed, if this one resumes it


@dataclass(frozen=True)
class Division:
    training: Rows  # finite
    undefined: Rows  # the physics has no finite answer; the gate learns to refuse their like
    held_out: Rows
    held_from: int
    margins: Margins
    repeated: Array  # for each held-out row, whether its inputs have come more than once

    @property
    def kept(self) -> Rows:
        """What the next round goes on from."""
        return Rows.concatenate([self.held_out, self.training, self.undefined])


def thinned(task: Task, rows: Rows) -> Rows:
    """The built-in sub-selection: the newest rows, and an even cover of the others."""
    limit = most_training_rows(task.schema, task.budget.seconds_per_row)
    return thin(rows, limit, round(_RECENT_SHARE * limit))


def _change_of_physics(task: Task, rows: Rows) -> int | None:
    """Copies of one state are one piece of evidence, however many there are."""
    model, story = task.proven, rows.provenance
    if not (model and model.card.training):
        return None
    later = rows[(story["call"] > model.card.training.last_call) & (story["drawn"] == 1)]
    hindsight = Hindsight.of(model, distinct(later), model.tolerance or task.tolerance)
    return hindsight.change_of_physics(task.tolerance.risk)


def divide(
    task: Task, rows: Rows, fresh: int, random: np.random.Generator, *, built_in: bool = True
) -> Division:
    """`rows` are the last round's selection, and then the `fresh` ones that came since.

    `built_in` says that the built-in trainer gets the division, and no job of the user's.
    """
    tolerance, least = task.tolerance, held_out_rows(task.tolerance.risk)
    new, margins, floor = rows[len(rows) - fresh :], Margins(), task.trained_before
    changed = _change_of_physics(task, rows)
    if changed:  # what the old physics computed would mislead, and who knows where it still holds
        log.info("the physics has changed, so the rows from before are left out")
        rows, new = (part[part.provenance["call"] >= changed] for part in (rows, new))
    if task.parent and task.parent.card.training:
        floor = max(floor, task.parent.card.training.held_from)
    if task.parent and task.parent.gate:
        hindsight = Hindsight.of(task.parent, new, tolerance)
        margins = hindsight.margins if changed else hindsight.next_margins(tolerance.risk)

    if len(new) and not np.isfinite(new.inputs).all(axis=1).any():
        raise NoRound("every row has an input that is NaN or infinite")
    drawn = int(new.provenance["drawn"].sum())
    sample = rows[-_FEEDBACK_ROWS:]
    sample = sample[np.isfinite(np.hstack([sample.inputs, sample.outputs])).all(axis=1)]
    fed = len(sample) > 0 and (find_feedback(sample, task.schema, tolerance) >= 0).any()
    design = choose_design(task.schema, task.parent, len(rows), task.budget, hard=bool(fed))
    if built_in and design.members > 1:  # it can serve uncalibrated, so training comes first
        wanted = min(least, max(FEWEST_HELD_OUT, round(_HELD_OUT_SHARE * len(rows))))
        split = hold_out(rows, wanted, drawn, floor, random, FEWEST_HELD_OUT)
    else:
        split = hold_out(rows, least, drawn, floor, random)
    if split is None or len(split.training) < MIN_TRAINING_ROWS:
        raise NoRound(
            f"too few rows: risk={tolerance.risk:g} needs {least} different ones drawn at random "
            f"to calibrate on, and {MIN_TRAINING_ROWS} more to train on"
        )
    asked = np.isfinite(split.training.inputs).all(axis=1)
    answered = np.isfinite(split.training.outputs).all(axis=1)
    if not (asked & answered).any():
        raise NoRound("no row is finite in all its inputs and outputs")
    undefined = split.training[np.flatnonzero(asked & ~answered)[-_UNDEFINED_ROWS:]]
    training = split.training[np.flatnonzero(asked & answered)]
    return Division(training, undefined, split.held_out, split.held_from, margins, split.repeated)
