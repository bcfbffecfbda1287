"""What the audits say of the errors' size and sign, beside how many violate."""

from typing import NamedTuple

import numpy as np

from ams.arrays import Array

SHOWN_INPUTS = 64  # of the audit with the largest error
LARGEST = 1e30  # stands for an error that is infinite or not a number, which JSON cannot hold
_LARGEST_TERM = 1e140  # so that sums of squares stay finite


class AuditedRows(NamedTuple):
    """`[audits, columns]` of the inputs, the model's answers and the physics' results."""

    inputs: Array
    answers: Array
    physics: Array


class WorstAudit(NamedTuple):
    """`error` is in tolerances, in the output `column`. `physics` is None if it was not finite."""

    error: float
    column: int
    answer: float
    physics: float | None
    inputs: list[float]


def worse_audit(old: WorstAudit | None, rows: AuditedRows, errors: Array) -> WorstAudit | None:
    """The worst of `rows`, whose `errors` are in tolerances, unless `old` is as bad."""
    row, column = divmod(int(errors.argmax()), errors.shape[1])  # which finds a NaN first
    error = float(np.fmin(errors[row, column], LARGEST))
    if old and old.error >= error:
        return old
    answer, physics = float(rows.answers[row, column]), float(rows.physics[row, column])
    inputs = rows.inputs[row, :SHOWN_INPUTS].astype(float).tolist()
    return WorstAudit(error, column, answer, physics if np.isfinite(physics) else None, inputs)


def bias_sums(rows: AuditedRows, weights: Array) -> tuple[list[float], list[float], list[float]]:
    """For each output, estimates for the answers that these audits stand for.

    They are the sum of `answer - physics`, the variance of that estimate, and the sum of
    `|physics|`. An audit at rate p has the weight (1 - p) / p, which makes them unbiased (Horvitz
    and Thompson, 1952). Values that are not finite count as zero.
    """
    physics = rows.physics.astype(float)
    errors, sizes = (
        np.where(np.abs(values) < _LARGEST_TERM, values, 0)
        for values in (rows.answers - physics, np.abs(physics))
    )
    variances = (weights * (1 + weights)) @ errors**2
    return (weights @ errors).tolist(), variances.tolist(), (weights @ sizes).tolist()
