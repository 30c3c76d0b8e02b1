"""Charts as SVG for use within a page. The same data give the same bytes, and labels stay text.

Whatever is drawn in `_INK` takes the page's text colour, so that one chart serves a light page and a dark one.
"""

import contextlib
import io
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import cycle
from typing import NamedTuple

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

COLOURS = ("#8a8f98", "#e69f00", "#cc79a7", "#56b4e9", "#009e73", "#d55e00", "#0072b2")
"""A grey, and Okabe and Ito's colours, which colour-blind readers can tell apart."""

_INK = "#010203"
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "vez",
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.alpha": 0.12,
    **dict.fromkeys(
        ("text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color", "grid.color"), _INK
    ),
}


class Series(NamedTuple):
    """Values at equal steps from zero."""

    step: float
    values: Sequence[float]


def bars(values: Mapping[str, float | None], show: Callable[[float | None], str]) -> str:
    """A bar for each name, with its figure beside it."""
    lengths = [value or 0 for value in values.values()]
    with _axes(4, 0.3 + 0.3 * len(values)) as axes:
        drawn = axes.barh(range(len(values)), lengths, color=COLOURS, height=0.7, tick_label=list(values))
        axes.bar_label(drawn, [show(value) for value in values.values()], padding=4)
        axes.set(xlim=(0, 1.3 * max(lengths) or 1), xticks=[])
        axes.invert_yaxis()
        axes.spines["bottom"].set_visible(False)
        axes.tick_params(length=0)
        return _svg(axes)


def lines(series: Mapping[str, Series], x_label: str, y_label: str, ceiling: float | None = None) -> str:
    with _axes(10, 2.7) as axes:
        drawn = []
        for (step, values), colour in zip(series.values(), cycle(COLOURS)):
            drawn += axes.plot([step * (at + 0.5) for at in range(len(values))], values, color=colour, linewidth=1.4)
        top = ceiling or max(max(each.values, default=0) for each in series.values())
        axes.set(xlabel=x_label, ylabel=y_label, ylim=(0, 1.04 * max(top, 5)), xlim=(0, None))
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        axes.locator_params(axis="y", integer=True, nbins=5)
        axes.grid(axis="y")
        axes.legend(drawn, list(series), loc="lower left", bbox_to_anchor=(0, 1), ncols=len(series), frameon=False)
        return _svg(axes)


@contextlib.contextmanager
def _axes(width: float, height: float) -> Iterator[Axes]:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser draws the text, with its own fonts.
        yield Figure(figsize=(width, height), layout="constrained").subplots()


def _svg(axes: Axes) -> str:
    text = io.StringIO()
    figure = axes.get_figure(root=True)
    assert figure
    figure.savefig(text, format="svg", transparent=True, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg = text.getvalue()
    svg = re.sub(r'<g id="[^"]*"', "<g", svg)  # Every chart numbers its groups from one, and a page has several.
    return svg[svg.index("<svg") :].replace(_INK, "currentColor")
