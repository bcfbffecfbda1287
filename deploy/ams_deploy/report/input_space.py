"""Plots of where in input space the misses lie."""

import numpy as np
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator

from ams.arrays import Array
from ams.data.rows import Reason
from ams_deploy.report.canvas import Plot, canvas, label, legend, logarithmic, to_plot
from ams_deploy.report.timeline import MISS_COLOURS
from ams_deploy.status.formatting import MISS_LABELS

_COUNTS = {  # in the order of drawing
    Reason.NO_MODEL: "no_model",
    Reason.ACCEPTED: "audits",
    Reason.FAILED_AUDIT: "recomputed",
    Reason.NOVEL: "novel",
    Reason.UNCERTAIN: "uncertain",
    Reason.NOT_FINITE: "not_finite",
}
_REFUSED = (Reason.NOVEL, Reason.UNCERTAIN, Reason.NOT_FINITE)
_HISTOGRAMS, _BINS = 4, 30
_DRAWABLE = 1e100
_WIDE = 30  # a positive input whose bulk spans this factor gets a log axis


def where_misses_lie(sample: dict[Reason, Array], inputs: list[str]) -> list[Plot]:
    """A map over the two inputs that best tell misses from answers, and a histogram of each."""
    title = "Where the misses lie"
    kinds = {
        reason: np.where(np.abs(sample[reason]) < _DRAWABLE, sample[reason], np.nan)
        for reason in _COUNTS
        if reason in sample
    }
    order = _rank_by_separation(kinds) if kinds else []
    if not order:
        return [Plot(title, "The store has no rows of this run with finite inputs.")]
    which = ""
    if len(inputs) > 2:
        which = f" Of {len(inputs):,} inputs, those are shown in which misses stand out most."
    caption = f"A sample of each kind. Audits show where the surrogate answers.{which}"
    if len(order) == 1:
        return [_histograms(kinds, inputs, order, title, caption)]
    shown, each = order[:_HISTOGRAMS], "Each kind is scaled to its own peak."
    return [
        _map(kinds, inputs, sorted(order[:2]), title, caption),
        _histograms(kinds, inputs, sorted(shown), "The misses along each input", each),
    ]


def _rank_by_separation(kinds: dict[Reason, Array]) -> list[int]:
    """Columns with finite values, by the Kolmogorov-Smirnov distance of misses from the rest."""
    rows = np.concatenate(list(kinds.values()))
    missed = np.repeat([reason in _REFUSED for reason in kinds], list(map(len, kinds.values())))
    scores = {}
    for column, values in enumerate(rows.T):
        known = ~np.isnan(values)
        sides = np.sort(values[known & missed]), np.sort(values[known & ~missed])
        if all(map(len, sides)):
            below = [side.searchsorted(values[known], "right") / len(side) for side in sides]
            scores[column] = float(np.abs(below[0] - below[1]).max())
        elif known.any():
            scores[column] = 0.0 if np.ptp(values[known]) else -1.0
    return sorted(scores, key=lambda column: -scores[column])


def _map(kinds: dict[Reason, Array], inputs: list[str], columns: list[int], *words: str) -> Plot:
    figure = canvas(height=3.6)
    axes = figure.subplots()
    for reason, rows in kinds.items():
        colour, name = MISS_COLOURS[_COUNTS[reason]], MISS_LABELS[_COUNTS[reason]]
        size, alpha = (5.0, 0.9) if len(rows) < 100 else (2.4, 0.55)
        x, y = rows[:, columns].T
        axes.plot(x, y, "o", ms=size, mew=0, color=colour, alpha=alpha, rasterized=True)
        axes.plot([], [], "o", color=colour, label=name)
    for axis, column in zip((axes.xaxis, axes.yaxis), columns, strict=True):
        _title_axis(axis, inputs[column], _values(kinds, column))
    legend(axes, 5 if len(kinds) <= 5 else 3)
    return to_plot(figure, *words)


def _histograms(
    kinds: dict[Reason, Array], inputs: list[str], columns: list[int], *words: str
) -> Plot:
    figure = canvas(height=3.6 if len(columns) > 1 else 2.7)
    across = 1 + (len(columns) > 2)
    for place, column in enumerate(columns, start=1):
        axes = figure.add_subplot(-(-len(columns) // across), across, place)
        values = _values(kinds, column)
        low, high = float(values.min()), float(values.max())
        if high - low <= 1e-12 * abs(high):
            low, high = low - (abs(low) or 1) / 2, high + (abs(high) or 1) / 2
        edges = (np.geomspace if _is_wide(values) else np.linspace)(low, high, _BINS + 1)
        for reason, rows in kinds.items():
            counts = np.histogram(rows[:, column], edges)[0]
            colour, name = MISS_COLOURS[_COUNTS[reason]], MISS_LABELS[_COUNTS[reason]]
            axes.stairs(counts / max(1, counts.max()), edges, color=colour, lw=1.4, label=name)
        axes.set_yticks([])
        axes.spines["left"].set_visible(False)
        axes.xaxis.set_major_locator(MaxNLocator(8 // across - 1))
        _title_axis(axes.xaxis, inputs[column], values)
    legend(axes, 5 if len(kinds) <= 5 else 3)
    return to_plot(figure, *words)


def _values(kinds: dict[Reason, Array], column: int) -> Array:
    values = np.concatenate([rows[:, column] for rows in kinds.values()])
    known: Array = values[~np.isnan(values)]
    return known


def _is_wide(values: Array) -> bool:
    low, high = np.quantile(values, (0.1, 0.9))
    return bool(values.min() > 1 / _DRAWABLE and high > _WIDE * low)


def _title_axis(axis: Axis, name: str, values: Array) -> None:
    axis.set_label_text(label(name))
    if _is_wide(values):
        logarithmic(axis)
