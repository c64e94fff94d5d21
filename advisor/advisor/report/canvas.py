"""The look that all plots share. Every style is set on the figure, as rcParams are the user's.

Titles and legends are HTML, so no text of the user's ever reaches matplotlib.
"""

import base64
import io
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import EngFormatter, FuncFormatter, MaxNLocator

INK, MUTED, GRID = "#1c2430", "#66707f", "#e6e9ee"
POLICY, DATA, LOSS, GAIN = "#2563c9", "#d9820b", "#c8372d", "#1a8a55"
RUNS = "#5b3fc4", "#0f9b9b", "#d1407f", "#7a8a16", "#8a5a2b", "#3c4858", "#4aa3e8", "#e0663a"

_POINTS = 150


def plot(width: float, height: float, *, left: float = 0.6, right: float = 0.2) -> Axes:
    """Sizes are in inches. Fixed margins halve the time that a layout engine would take."""
    figure = Figure((width, height), frameon=False)
    figure.set_layout_engine("none")
    box = left / width, 0.28 / height, 1 - (left + right) / width, 1 - 0.38 / height
    axes = figure.add_axes(box, facecolor="none", axisbelow=True)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set(color=MUTED, linewidth=0.6)
    axes.tick_params(which="both", length=0, pad=5, labelsize=8.5, labelcolor=MUTED)
    axes.grid(False)
    axes.grid(axis="y", color=GRID, linewidth=0.7, linestyle="-")
    for axis, room in (axes.xaxis, width / 1.1), (axes.yaxis, height / 0.45):
        axis.set_major_locator(MaxNLocator(max(round(room), 4), steps=[1, 2, 5, 10]))
        axis.set_major_formatter(FuncFormatter(lambda value, _: tick(value)))
    return axes


def along_steps(axes: Axes, last: float) -> None:
    axes.set_xlim(-0.015 * max(last, 1), 1.015 * max(last, 1))
    axes.xaxis.set_major_formatter(EngFormatter(sep="", usetex=False, useMathText=False))
    axes.locator_params(axis="x", integer=True)


def tick(value: float) -> str:
    if value and not 1e-4 <= abs(value) < 1e6:
        return f"{value:.3g}".replace("-", "−")
    return f"{value:z,.6g}".replace("-", "−")


def label(axes: Axes, text: str, at: tuple[float, float], colour: str, **placing: Any) -> None:
    placing = {"xytext": (0, 0), "fontsize": 8.5, "va": "center", **placing}
    axes.annotate(
        text, at, textcoords="offset points", color=colour, annotation_clip=False, **placing
    )


def thinned(series: np.ndarray) -> np.ndarray:
    """Of (2, many) steps and values, the means of at most 150 runs of neighbours."""
    if series.shape[1] <= _POINTS:
        return series
    return np.array([part.mean(axis=1) for part in np.array_split(series, _POINTS, axis=1)]).T


def image(axes: Axes) -> str:
    """The figure as the `src` of an <img>."""
    figure = axes.figure
    assert isinstance(figure, Figure)
    axes.get_xticklabels(), axes.get_yticklabels()  # ticks exist only once they are asked for
    for text in figure.findobj(Text):
        text.set(usetex=False, fontfamily="DejaVu Sans")
    svg = io.BytesIO()
    nothing = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    FigureCanvasSVG(figure).print_svg(svg, metadata=nothing)
    drawing = svg.getvalue()
    packed = b" ".join(drawing[drawing.index(b"<svg") :].split())
    return f"data:image/svg+xml;base64,{base64.b64encode(packed).decode()}"
