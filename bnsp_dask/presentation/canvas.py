"""Colours, figures and labels for all plots. None uses pyplot, whose state is the user's."""

import importlib
import io
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.text import Text

from bnsp_dask.spaces.space import Space

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
BLUE, VERMILION, GREY = "#0072B2", "#D55E00", "#8C8C8C"
PALETTE = (BLUE, VERMILION, "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", GREY)
UNKNOWN = "#E8DC8F"  # a pale yellow, which is on none of the colour scales
DIVERGING, SEQUENTIAL = "RdBu_r", "viridis"
WIDTH = 9.0  # inches
DOTS_PER_INCH = 130
_LONGEST_NAME = 36


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """Show the figure in a notebook, which a plain one does only after pyplot has been used."""
        return as_png(self)


def as_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=DOTS_PER_INCH, metadata={"Software": None})
    return buffer.getvalue()


def new_figure(height: float, width: float = WIDTH) -> Figure:
    return _Figure(figsize=(width, height), layout="constrained")


def panels(figure: Figure, count: int, columns: int, **sharing: Any) -> list[Any]:
    """Lay out so many axes, in rows of at most `columns`."""
    columns = min(count, columns)
    axes = figure.subplots(-(-count // columns), columns, squeeze=False, **sharing).ravel()
    for spare in axes[count:]:
        spare.remove()
    for number in range(max(count - columns, 0), count):
        axes[number].tick_params(labelbottom=True)
    return list(axes[:count])


def finished(figure: Figure) -> Figure:
    """Hide a figure's top and right frames, and keep its text from being read as formulas."""
    for axes in figure.axes:
        if "top" in axes.spines and not axes.images:
            axes.spines[["top", "right"]].set_visible(False)
    # Names are the user's, and two dollar signs in one would be read as a formula.
    for text in figure.findobj(Text):
        if text.get_text():
            text.set(parse_math=False, usetex=False)
    return figure


def short(name: object) -> str:
    """Shorten a name in the middle, as both its ends tend to tell it from its neighbours."""
    text, half = str(name), _LONGEST_NAME // 2
    return text if len(text) <= _LONGEST_NAME else f"{text[: half - 1]}…{text[-half:]}"


def name_rows(axes: Any, names: Iterable[str]) -> None:
    """Label rows 0, 1, ... from the top."""
    labels = list(names)
    axes.set_yticks(range(len(labels)), labels, fontsize=8)
    axes.set_ylim(max(len(labels), 1) - 0.4, -0.6)


def name_runs(axis: Any, groups: Any, **style: Any) -> Any:
    """Put each run of equal names on the axis once. Returns the borders between the runs."""
    names = np.asarray(groups)
    starts = np.flatnonzero(np.r_[True, names[1:] != names[:-1]])
    middles = (starts + np.r_[starts[1:], len(names)] - 1) / 2
    axis.set_ticks(middles, map(short, names[starts]), **{"fontsize": 8} | style)
    return starts[1:] - 0.5


def symmetric_limit(values: Any) -> float:
    return float(np.abs(np.nan_to_num(values)).max(initial=0)) or 1.0


def draw_map(
    space: Space, values: Any, label: str, colours: Any, peaks: Any = None, unknown: Any = None
) -> Figure:
    """Draw a value for each point, or none where it is NaN, as the space's own module does.

    `colours` are matplotlib's cmap, vmin and vmax. `peaks` are the positions to show best.
    `unknown` marks points of which nothing is known, to be told from those with nothing to show.
    """
    drawing = importlib.import_module(f"{__package__}.{space.name}")
    peaks = np.empty((0, 3)) if peaks is None else peaks
    unknown = np.zeros(len(values), bool) if unknown is None else unknown
    return drawing.draw_map(space, values, label, colours, peaks, unknown)
