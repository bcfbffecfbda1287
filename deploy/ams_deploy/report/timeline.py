"""Plots of a domain over the time of a run, and of its audit errors."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from ams.arrays import Array
from ams.data.stats import ERROR_BINS, ERROR_EDGES, MISSES, Stats
from ams.data.timeline import Timeline
from ams_deploy.report.canvas import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PURPLE,
    RED,
    SKY,
    Plot,
    canvas,
    label,
    legend,
    logarithmic,
    to_plot,
)
from ams_deploy.status.formatting import MISS_LABELS
from ams_deploy.status.units import duration

MISS_COLOURS = dict(
    zip(MISSES, (GREY, ORANGE, PURPLE, INK, BLUE, RED, GREEN, SKY, "#8c6d31"), strict=True)
)

_LABEL_GAP = 0.035  # of the axis, between the numbers of two models
_WITHIN = ERROR_EDGES.index(1.0) + 1  # bins


class TimelinePlots:
    """Plots a domain's timeline against the time since `began`, the run's first call."""

    def __init__(self, timeline: Timeline, stats: Stats, began: float) -> None:
        self._timeline, self._stats, self._began = timeline, stats, began
        seconds = (timeline.edges() - began).clip(0)
        units = ((3 * 3600, 3600, "hours"), (600, 60, "minutes"), (0, 1, "seconds"))
        self._unit, self._word = next(unit[1:] for unit in units if seconds[-1] >= unit[0])
        self._edges = seconds / self._unit

    def share(self) -> Plot:
        figure, axes = self._axes()
        share = self._ratio("surrogate_rows", "rows")
        axes.stairs(np.nan_to_num(share), self._edges, fill=True, color=BLUE, alpha=0.15, lw=0)
        axes.stairs(share, self._edges, baseline=None, color=BLUE, lw=1.8, label="by the surrogate")
        axes.set_ylim(-0.01, 1.02)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        self._mark(axes)
        legend(axes)
        return to_plot(figure, "The surrogate's share", "Of the rows, on all ranks together.")

    def time_per_call(self) -> Plot:
        title, took = "Time per call", self._ratio("total_seconds", "calls")
        if not (took > 0).any():
            return Plot(title, "No call has been timed.")
        figure, axes = self._axes()
        axes.stairs(
            _positive(took), self._edges, baseline=None, color=BLUE, lw=1.8, label="measured"
        )
        if cost := self._stats.seconds_per_row:
            alone = _positive(cost * self._ratio("rows", "calls"))
            words = "the physics alone"
            axes.stairs(
                alone, self._edges, baseline=None, color=ORANGE, lw=1.4, ls="--", label=words
            )
        logarithmic(axes.yaxis, duration)
        self._mark(axes)
        legend(axes)
        return to_plot(figure, title, "The mean. That of the physics alone is an estimate.")

    def misses(self) -> Plot:
        title = "Why rows went to the physics"
        shares = {name: _positive(self._ratio(name, "rows")) for name in MISSES}
        shares = {name: share for name, share in shares.items() if (share > 0).any()}
        if not shares:
            return Plot(title, "None did.")
        figure, axes = self._axes()
        for name, share in shares.items():
            colour, words = MISS_COLOURS[name], MISS_LABELS[name]
            axes.stairs(share, self._edges, baseline=None, color=colour, lw=1.5, label=words)
        logarithmic(axes.yaxis, lambda value: f"{100 * value:g}%")
        axes.set_ylim(top=1.3)
        legend(axes, 5 if len(shares) <= 5 else 3)
        self._mark(axes)
        return to_plot(figure, title, "As a share of all rows. A gap means none.")

    def _ratio(self, part: str, whole: str) -> Array:
        above, below = self._timeline.column(part), self._timeline.column(whole)
        ratio: Array = np.divide(above, below, out=np.full(len(above), np.nan), where=below > 0)
        return ratio

    def _axes(self) -> tuple[Figure, Axes]:
        figure = canvas()
        axes = figure.subplots()
        axes.set_xlabel(f"{self._word} since the first call")
        axes.set_xlim(0, max(self._edges[-1], 1e-3))
        return figure, axes

    def _mark(self, axes: Axes) -> None:
        """A line for each swap, numbered where there is room, and one for each withdrawal."""
        place, last = axes.get_xaxis_transform(), -np.inf
        kinds = (
            (self._timeline.swaps, GREY, "new model"),
            (self._timeline.withdrawals, RED, "withdrawn"),
        )
        for marks, colour, words in kinds:
            if marks:
                times = [(time - self._began) / self._unit for time in marks.values()]
                axes.vlines(times, 0, 1, transform=place, color=colour, lw=0.8, ls=":", label=words)
        for time, version in sorted(
            (time, version) for version, time in self._timeline.swaps.items()
        ):
            at, words = (time - self._began) / self._unit, str(version or "given")
            if at - last > _LABEL_GAP * self._edges[-1] * max(1, len(words) / 2):
                axes.text(at, 1.01, words, transform=place, ha="center", va="bottom", size=8)
                last = at


def errors(stats: Stats, outputs: list[str]) -> Plot:
    title = "Audit errors against the tolerance"
    counts = np.array(stats.errors, float).reshape(-1, ERROR_BINS)[: len(outputs)]
    if not counts.any():
        return Plot(title, "No answer was audited in this run.")
    names = list(map(label, outputs[: len(counts)]))
    if more := len(outputs) - len(counts):
        names[-1] = f"worst of {more + 1:,} more"
    figure = canvas(height=max(2.7, 0.9 + 0.2 * len(counts)))
    axes = figure.subplots()
    # On a log scale, or the few violations would not show beside the many good answers.
    depth = np.where(counts > 0, 0.15 + 0.85 * np.log1p(counts) / np.log1p(counts.max()), 0)
    colours = np.array([to_rgb(BLUE if n < _WITHIN else RED) for n in range(ERROR_BINS)])
    axes.pcolormesh(1 - depth[..., None] * (1 - colours), edgecolors="white", lw=1)
    for row, column in np.argwhere(counts).tolist():
        ink = "white" if depth[row, column] > 0.6 else INK
        words = _short(counts[row, column])
        axes.text(column + 0.5, row + 0.5, words, ha="center", va="center", color=ink, size=7.5)
    axes.axvline(_WITHIN, color=INK, lw=1.2)
    axes.text(
        _WITHIN,
        1.01,
        "tolerance",
        transform=axes.get_xaxis_transform(),
        ha="center",
        va="bottom",
        size=8,
    )
    axes.set_xticks(range(1, ERROR_BINS), [f"{edge:g}".lstrip("0") for edge in ERROR_EDGES], size=8)
    axes.set_yticks(np.arange(len(names)) + 0.5, names)
    axes.set_xlabel("error in units of the tolerance")
    axes.invert_yaxis()
    return to_plot(figure, title, "Audited rows, for each output. Those right of the line violate.")


def _positive(values: Array) -> Array:
    return np.where(values > 0, values, np.nan)


def _short(count: float) -> str:
    for size, letter in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if count >= size:
            return f"{count / size:.{int(count < 9.95 * size)}f}{letter}"
    return f"{count:.0f}"
