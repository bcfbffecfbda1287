"""What a run's audits say about the promise, and about the size and sign of its errors."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from ams.core.binding import GRACE, LARGEST_ERROR, MIN_RATE
from ams.data.schema import Schema
from ams.data.stats import Stats
from ams.data.tolerance import Tolerance
from ams.uq.confidence import CONFIDENCE, violations_at_most

_Z_95 = 1.96  # the normal quantile for a two-sided 95% interval
_BIASES_SHOWN, _INPUTS_SHOWN = 6, 8


class Verdict(StrEnum):
    """Whether the audits show that violations stayed within the risk."""

    KEPT = "kept"
    NOT_SHOWN = "not_shown"
    MISSED = "missed"


@dataclass(frozen=True)
class Bias:
    """An estimate of an output's summed error, `answer - physics`, over the surrogate's answers.

    The true sum is within `margin` of `total`, at 95% confidence by the normal approximation.
    `magnitude` is the sum of `|physics|` over the same rows.
    """

    output: str
    total: float
    margin: float
    magnitude: float


def violation_bound(stats: Stats) -> float | None:
    """An upper bound on the share of the surrogate's answers that violate, if it is audited."""
    if not (stats.max_weight and stats.surrogate_rows):
        return None
    rows = violations_at_most(stats.penalties, max(MIN_RATE, 1 / stats.max_weight))
    return min(1.0, rows / stats.surrogate_rows)


def verdict(stats: Stats, risk: float, processes: int) -> Verdict | None:
    """Compare the violations with `risk * answers + GRACE * processes`. None without audits.

    The promise is kept if their upper bound is within that, and missed if their estimate is not.
    """
    if not stats.surrogate_rows:
        return Verdict.KEPT
    if (bound := violation_bound(stats)) is None:
        return None
    allowed = risk * stats.surrogate_rows + GRACE * processes
    if bound * stats.surrogate_rows <= allowed:
        return Verdict.KEPT
    return Verdict.MISSED if stats.violation_weight > allowed else Verdict.NOT_SHOWN


def verdict_text(stats: Stats, risk: float | None, processes: int) -> str:
    if not stats.surrogate_rows:
        return "kept: the physics answered every row"
    found, bound = risk and verdict(stats, risk, processes), violation_bound(stats)
    if not (risk and found and bound is not None):
        return "none was made: without a tolerance there are no audits"
    limit, estimate = f"{100 * risk:g}%", stats.violation_weight / stats.surrogate_rows
    return {
        Verdict.KEPT: (
            f"kept: at most {bound:.2%} of the answers miss the tolerance, at {CONFIDENCE:.0%} "
            f"confidence; {limit} may, and {GRACE} rows more for each rank"
        ),
        Verdict.NOT_SHOWN: (
            f"not yet shown: about {estimate:.2%} of the answers miss the tolerance, and {limit} "
            f"may, but the audits are too few to rule out {bound:.2%}"
        ),
        Verdict.MISSED: (
            f"missed: about {estimate:.2%} of the answers miss the tolerance, and only {limit} may"
        ),
    }[found]


def biases(stats: Stats, schema: Schema) -> list[Bias]:
    """The bias of each output column. The list is empty if there has been no audit."""
    margins = (_Z_95 * np.sqrt(stats.bias_variances)).tolist()
    return list(map(Bias, schema.output_names(), stats.bias_sums, margins, stats.magnitude_sums))


def error_table(stats: Stats, schema: Schema, tolerance: Tolerance) -> list[tuple[str, str]]:
    """The largest audited error and the outputs' biases, with their labels."""
    table = []
    if worst := stats.worst_audit:
        pairs = list(zip(schema.input_names(), worst.inputs, strict=False))[:_INPUTS_SHOWN]
        inputs = ", ".join(f"{name} = {value:.6g}" for name, value in pairs)
        inputs += ", ..." * (schema.n_inputs > len(pairs))
        size = (
            f"{worst.error:.3g} tolerances"
            if worst.error < LARGEST_ERROR
            else "beyond any tolerance"
        )
        physics = "no finite value" if worst.physics is None else f"{worst.physics:.6g}"
        name = schema.output_names()[worst.column]
        found = f"the model gave {worst.answer:.6g} and the physics {physics}"
        table.append(("largest audited error", f"{size} in {name}: {found}, at {inputs}"))
    # Each bias is paired with the sum of its answers' tolerances.
    found_biases = [
        (each, atol * stats.surrogate_rows + rtol * each.magnitude)
        for each, rtol, atol in zip(
            biases(stats, schema), tolerance.rtol, tolerance.atol, strict=False
        )
    ]
    found_biases = [pair for pair in found_biases if pair[1]]
    if len(found_biases) > _BIASES_SHOWN:  # by the lower confidence bound, in tolerances
        found_biases.sort(key=lambda pair: (pair[0].margin - abs(pair[0].total)) / pair[1])
    for place, (each, allowed) in enumerate(found_biases[:_BIASES_SHOWN]):
        words = (
            f"{each.output}: {each.total:+.3g} ± {each.margin:.2g} over all answers, or "
            f"{each.total / allowed:+.2g} ± {each.margin / allowed:.2g} tolerances for each"
        )
        table.append(("" if place else "bias", words))
    if (more := len(found_biases) - _BIASES_SHOWN) > 0:
        table.append(("", f"and {more:,} more outputs, which `ams status --json` lists"))
    return table
