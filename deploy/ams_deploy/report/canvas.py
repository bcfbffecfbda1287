"""The style, axes and SVG output that all plots of a report share."""

import io
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import matplotlib.style
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from ams.escapes import printable

# Okabe and Ito's colours, which those with a colour blindness can tell apart.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#d55e00",
    "#cc79a7",
    "#56b4e9",
)
INK, GREY, PALE = "#1f2933", "#7b8794", "#d5dbe1"

HALF, FULL = 5.6, 11.4  # widths in inches

_LABEL_LETTERS = 24
_STYLE = {
    "font.size": 9,
    "svg.fonttype": "none",  # text stays text
    "text.parse_math": False,  # or a name with two dollar signs would be a formula
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-4, 6),
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "legend.frameon": False,
    "legend.handlelength": 1.2,
    "legend.columnspacing": 1.2,
}


@dataclass(frozen=True)
class Plot:
    """A plot for the page. Without `svg`, the caption says why there is nothing to draw."""

    title: str
    caption: str
    svg: Markup | None = None
    wide: bool = False


@contextmanager
def styled() -> Iterator[None]:
    """Apply the report's style, overriding the user's matplotlibrc."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield  # the browser draws the letters, with its own fonts


def canvas(width: float = HALF, height: float = 2.7) -> Figure:
    return Figure((width, height), layout="constrained")


def to_plot(figure: Figure, title: str, caption: str) -> Plot:
    text, nothing = io.StringIO(), dict.fromkeys(("Creator", "Date", "Format", "Type"))
    with matplotlib.rc_context({"svg.hashsalt": uuid.uuid4().hex}):  # a page's plots share ids
        figure.savefig(text, format="svg", dpi=160, metadata=nothing, transparent=True)
    svg = Markup("<svg" + text.getvalue().partition("<svg")[2])
    return Plot(title, caption, svg, figure.get_figwidth() > HALF)


def label(name: str) -> str:
    """A user's name, shortened for an axis. The end is kept, since it often tells names apart."""
    name = printable(name)
    return name if len(name) <= _LABEL_LETTERS else f"{name[: _LABEL_LETTERS - 9]}…{name[-8:]}"


def legend(axes: Axes, columns: int = 4) -> None:
    figure = axes.get_figure(root=True)
    assert figure
    handles = axes.get_legend_handles_labels()
    figure.legend(*handles, loc="outside lower center", ncols=columns)


def logarithmic(axis: Axis, words: Callable[[float], str] = "{:g}".format) -> None:
    """Give an axis a log scale with readable ticks. Call it after the data are drawn."""
    axes = axis.axes
    (axes.set_xscale if axis is axes.xaxis else axes.set_yscale)("log")
    low, high = axis.get_view_interval()
    if high < 4 * low:
        low, high = low / 2, high * 2
        (axes.set_xlim if axis is axes.xaxis else axes.set_ylim)(low, high)
    subs = (1, 2, 5) if high < 100 * low else (1,)
    axis.set_major_locator(LogLocator(subs=subs, numticks=7))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: words(value)))
