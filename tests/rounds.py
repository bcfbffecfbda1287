"""A seeded round of training from rows alone, and a check of its model on other rows."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from ams.data.rows import Reason, Rows
from ams.data.schema import Schema
from ams.data.tolerance import Tolerance
from ams.model.backend import evaluate
from ams_train.data_split import TrainingTask, split_rows, subsampled
from ams_train.sizing import TrainingBudget
from ams_train.surrogate import make_surrogate
from ams_train.validation import validate
from support import rows_of


def train(inputs, outputs, last=None, rtol=1e-3, atol=0.0, schema=None, **budget):
    new = rows_of(inputs, outputs, first_call=1000 * bool(last))
    schema = schema or Schema.of_columns(inputs.shape[1], new.outputs.shape[1])
    tolerance = Tolerance.of(rtol, atol, 0.01).by_column(schema)
    rows, parent = (Rows.concatenate([last.kept, new]), last.model) if last else (new, None)
    task = TrainingTask(
        schema, tolerance, parent, parent, proven=parent, budget=TrainingBudget(**budget)
    )
    random = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        division = split_rows(task, rows, len(new), random)
        division = replace(division, training=subsampled(task, division.training))
        outcome = validate(task, make_surrogate(task, division, random), division)
    return SimpleNamespace(**vars(outcome), kept=division.kept)


def share(outcome, inputs, outputs):
    """The share of rows that the model answers; the answers must keep the promise."""
    model = outcome.model
    assert model.threshold is not None, outcome.problem
    answers = evaluate(model, inputs, model.threshold)
    accepted = answers.verdicts == Reason.ACCEPTED
    exact = outputs.reshape(len(inputs), -1)[accepted]
    assert model.tolerance.judge(answers.predictions[accepted], exact)[1] <= 0.01 * accepted.sum()
    return accepted.mean()
