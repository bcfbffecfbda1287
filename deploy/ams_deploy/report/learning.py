"""Plots of a domain's rounds of training."""

from typing import Any

import numpy as np

from ams.arrays import Array
from ams.store.catalog import Entry
from ams.store.history import RoundRecord
from ams_deploy.report.canvas import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PALE,
    PURPLE,
    RED,
    SKY,
    Plot,
    canvas,
    legend,
    logarithmic,
    to_plot,
)

_CURVES = 40
_PHASE_COLOURS = {
    "wait for the job": PALE,
    "earlier jobs": PURPLE,
    "read": GREEN,
    "select": SKY,
    "fit": BLUE,
    "calibrate": ORANGE,
    "write": GREY,
}


def curves(models: list[Entry], rounds: list[RoundRecord]) -> Plot:
    """The training curves of the last fits, end to end, since each starts from the one before."""
    title = "Training curves"
    fits: list[tuple[float, int | None, Array]] = [
        *((model.created, model.version, _points(model.metadata.get("curve"))) for model in models),
        *((each.ended, None, _points(each.curve)) for each in rounds),
    ]
    fits = sorted((fit for fit in fits if len(fit[2])), key=lambda fit: fit[0])[-_CURVES:]
    if not fits:
        return Plot(title, "The built-in trainer has made no fit.")
    figure = canvas()
    axes = figure.subplots()
    total, done, numbered, named = sum(fit[2][-1, 0] for fit in fits), 0.0, -np.inf, set[str]()
    for _, version, points in fits:
        name, colour = ("became a model", BLUE) if version else ("not promoted", GREY)
        steps = done + points[:, 0]
        style = "-" if len(points) > 1 else "o"
        axes.plot(steps, points[:, 1], style, color=colour, label=name * (name not in named))
        named.add(name)
        done = steps[-1]
        if version and done - numbered > 0.04 * total:
            axes.annotate(
                str(version),
                (done, points[-1, 1]),
                (0, -10),
                textcoords="offset points",
                ha="center",
                size=8,
            )
            numbered = done
    axes.axhline(1, color=INK, lw=0.8, ls="--", label="tolerance")
    axes.margins(y=0.12)
    logarithmic(axes.yaxis)
    axes.set_xlabel("steps of the optimiser, round after round")
    legend(axes)
    caption = f"The median error in units of the tolerance, in the store's last {len(fits)} fits."
    return to_plot(figure, title, caption.replace("1 fits", "fit") if len(fits) == 1 else caption)


def phases(rounds: list[RoundRecord]) -> Plot:
    title, rounds = "Time of each round", rounds[-_CURVES:]
    if not any(each.phases for each in rounds):
        return Plot(title, "Every job has failed." if rounds else "No round has ended.")
    figure = canvas()
    axes = figure.subplots()
    places, below = np.arange(len(rounds)), np.zeros(len(rounds))
    for name, colour in _PHASE_COLOURS.items():
        if (seconds := np.array([each.phases.get(name, 0) for each in rounds])).any():
            axes.bar(places, seconds, bottom=below, color=colour, label=name)
            below = below + seconds
    if failed := [place for place, each in enumerate(rounds) if each.failed]:
        axes.plot(failed, [0] * len(failed), "x", color=RED, clip_on=False, label="failed")
    shown = places[:: 1 + len(rounds) // 16]
    axes.set_xticks(shown, [str(rounds[place].version or "-") for place in shown])
    axes.set_xlim(-0.6, max(len(rounds), 4) - 0.4)
    axes.set(xlabel="the model that came of it", ylabel="seconds")
    legend(axes)
    return to_plot(figure, title, "From the request to the result, in the store's last rounds.")


def _points(curve: Any) -> Array:
    """A curve's drawable points. The metadata of a user's model may hold anything as a curve."""
    try:
        points = np.array(curve, float).reshape(-1, 2)
    except (TypeError, ValueError, OverflowError):
        points = np.empty((0, 2))
    usable: Array = points[
        (points[:, 0] >= 0) & (points[:, 1] > 1e-30) & (points < 1e30).all(axis=1)
    ]
    return usable
