"""Splits a round's rows into a training set and a held-out set. There is no I/O here."""

import logging
from dataclasses import dataclass, field

import numpy as np

from ams.arrays import Array
from ams.data.rows import Rows
from ams.data.schema import Schema
from ams.data.tolerance import Tolerance
from ams.model.network import Model
from ams.store.training import MIN_TRAINING_ROWS, fewest_for_ensemble, held_out_rows
from ams_train.backtest import Backtest, GuardMargins
from ams_train.feedback import find_feedback
from ams_train.selection import distinct, hold_out, subsample
from ams_train.sizing import TrainingBudget, choose_architecture, max_training_rows

log = logging.getLogger("ams.train")

_RECENT_SHARE = 0.2
_HELD_OUT_SHARE = 0.2
_UNDEFINED_ROWS = _FEEDBACK_ROWS = 2_000


class UnusableRows(Exception):
    """Raised when the stored rows do not allow a round of training. The message says why."""


@dataclass(frozen=True)
class TrainingTask:
    """What a round is to learn, with the earlier models and the budget.

    Attributes:
        parent: The last round's model, promoted or not. Training starts from its weights.
        incumbent: The model in use, which the new one must beat.
        proven: The last built-in model that was promoted, even if it was withdrawn since. Its
            errors on later rows reveal a change of the physics.
        effort: A factor on the number of optimiser steps.
    """

    schema: Schema
    tolerance: Tolerance
    parent: Model | None = None
    incumbent: Model | None = None
    effort: float = 1.0
    proven: Model | None = None
    budget: TrainingBudget = field(default_factory=TrainingBudget)
    trained_before: int = 0  # the `held_from` of a round that was killed, if this one resumes it


@dataclass(frozen=True)
class DataSplit:
    """A round's rows, split by use, with the guard's margins for the new model.

    `held_from` is as in `HoldOut`.
    """

    training: Rows  # finite
    undefined: Rows  # rows whose outputs are not finite; the gate learns to refuse similar ones
    held_out: Rows
    held_from: int
    margins: GuardMargins
    repeated: Array  # for each held-out row, whether its inputs have come more than once

    @property
    def kept(self) -> Rows:
        """All the rows, which the next round starts from."""
        return Rows.concatenate([self.held_out, self.training, self.undefined])


def subsampled(task: TrainingTask, rows: Rows) -> Rows:
    """The built-in selection: the newest rows, and a space-filling sample of the others."""
    limit = max_training_rows(task.schema, task.budget.seconds_per_row)
    return subsample(rows, limit, round(_RECENT_SHARE * limit))


def _change_of_physics(task: TrainingTask, rows: Rows) -> int | None:
    """The call at which the physics changed, if it has. Duplicate rows count only once."""
    model, provenance = task.proven, rows.provenance
    if not (model and model.card.training):
        return None
    later = rows[(provenance["call"] > model.card.training.last_call) & (provenance["drawn"] == 1)]
    backtest = Backtest.of(model, distinct(later), model.tolerance or task.tolerance)
    return backtest.change_of_physics(task.tolerance.risk)


def split_rows(
    task: TrainingTask,
    rows: Rows,
    fresh: int,
    random: np.random.Generator,
    *,
    built_in: bool = True,
) -> DataSplit:
    """Split the rows, or raise `UnusableRows`.

    `rows` are the last round's selection, followed by `fresh` new rows. `built_in` says that the
    built-in trainer gets the split, and not a job of the user's.
    """
    tolerance, least = task.tolerance, held_out_rows(task.tolerance.risk)
    new, margins, floor = rows[len(rows) - fresh :], GuardMargins(), task.trained_before
    changed = _change_of_physics(task, rows)
    if changed:  # rows of the old physics would mislead, in regions that are unknown
        log.info("the physics has changed, so the rows from before are left out")
        rows, new = (part[part.provenance["call"] >= changed] for part in (rows, new))
    if task.parent and task.parent.card.training:
        floor = max(floor, task.parent.card.training.held_from)
    if task.parent and task.parent.gate:
        backtest = Backtest.of(task.parent, new, tolerance)
        margins = backtest.margins if changed else backtest.next_margins(tolerance.risk)

    if len(new) and not np.isfinite(new.inputs).all(axis=1).any():
        raise UnusableRows("every row has an input that is NaN or infinite")
    drawn = int(new.provenance["drawn"].sum())
    sample = rows[-_FEEDBACK_ROWS:]
    sample = sample[np.isfinite(np.hstack([sample.inputs, sample.outputs])).all(axis=1)]
    fed = len(sample) > 0 and (find_feedback(sample, task.schema, tolerance) >= 0).any()
    architecture = choose_architecture(
        task.schema, task.parent, len(rows), task.budget, hard=bool(fed)
    )
    # an ensemble can serve uncalibrated, so hold out less
    fewest_held_out, fewest_training = fewest_for_ensemble(task.budget.seconds_per_row)
    if built_in and architecture.members > 1:
        wanted = min(least, max(fewest_held_out, round(_HELD_OUT_SHARE * len(rows))))
        holdout = hold_out(rows, wanted, drawn, floor, random, fewest_held_out)
    else:
        holdout, fewest_training = hold_out(rows, least, drawn, floor, random), MIN_TRAINING_ROWS
    if holdout is None or len(holdout.training) < fewest_training:
        raise UnusableRows(
            f"too few rows: risk={tolerance.risk:g} needs {least} different ones drawn at random "
            f"to calibrate on, and {MIN_TRAINING_ROWS} more to train on"
        )
    finite_inputs = np.isfinite(holdout.training.inputs).all(axis=1)
    finite_outputs = np.isfinite(holdout.training.outputs).all(axis=1)
    if not (finite_inputs & finite_outputs).any():
        raise UnusableRows("no row is finite in all its inputs and outputs")
    undefined = holdout.training[np.flatnonzero(finite_inputs & ~finite_outputs)[-_UNDEFINED_ROWS:]]
    training = holdout.training[np.flatnonzero(finite_inputs & finite_outputs)]
    return DataSplit(
        training, undefined, holdout.held_out, holdout.held_from, margins, holdout.repeated
    )
