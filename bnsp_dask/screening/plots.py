"""Figures of a screen."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.errors import BnspError
from bnsp_dask.io.genotypes.variants import standard_chromosome
from bnsp_dask.presentation.canvas import BLUE, GREY, VERMILION, finished, new_figure, short
from bnsp_dask.screening.settings import ANALYSIS
from bnsp_dask.screening.tables import lead_table
from bnsp_dask.screening.variables import Attributes
from bnsp_dask.storage.opening import StoreLike, opened

__all__ = ["manhattan", "qq"]

_MOST_NAMED = 6
_HEIGHT = "\N{MINUS SIGN}log₁₀ p"


def manhattan(result: StoreLike) -> Figure:
    """Draw each variant's p-value along the genome, and name the strongest leads.

    Parameters
    ----------
    result : path or xarray.Dataset
        A screen, or some of its variants.

    Returns
    -------
    matplotlib.figure.Figure
        With a line at the screen's threshold.

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> found = bnsp.screen("bnsp-demo/images.zarr", "bnsp-demo/data/genotypes.bed", "screen.zarr")
    >>> bnsp.plots.manhattan(found).axes[0].get_xlabel()
    'Chromosome'
    """
    screen = opened(result, ANALYSIS.kind)
    attrs, names = Attributes.of(screen), ("variant", "chromosome", "position", "variant_p")
    table = pd.DataFrame({name: screen[name].values for name in names}).dropna()
    if table.empty:
        raise BnspError("None of these variants was tested.")
    spelled = {name: standard_chromosome(name) or name for name in table["chromosome"].unique()}
    table = table.assign(
        chromosome=table["chromosome"].map(spelled), y=-np.log10(table["variant_p"])
    )
    ends = table.groupby("chromosome")["position"].agg(["min", "max"])
    ends = ends.loc[sorted(ends.index, key=lambda name: (not name.isdecimal(), name.zfill(9)))]
    lengths = (ends["max"] - ends["min"]).clip(lower=1)
    starts = (lengths + lengths.sum() / 200).cumsum() - lengths
    table["x"] = table["position"] + table["chromosome"].map(starts - ends["min"])
    axes = (figure := new_figure(3.4)).subplots()
    if len(ends) == 1:
        table["x"] = table["position"] / 1e6
        axes.set_xlabel(f"Position on chromosome {short(ends.index[0])}, in Mb")
        axes.ticklabel_format(axis="x", useOffset=False)
    else:
        named = lengths > lengths.sum() / 90  # shorter ones' names would overlap
        axes.set_xticks((starts + lengths / 2)[named], map(short, ends.index[named]), fontsize=7)
        axes.set_xlabel("Chromosome")
    shown = table.iloc[_apart(table["x"].to_numpy(), table["y"].to_numpy())]
    colours = np.where(ends.index.get_indexer(shown["chromosome"]) % 2, GREY, BLUE)
    axes.scatter(shown["x"], shown["y"], s=7, c=colours, linewidths=0, rasterized=True)
    axes.axhline(line := -np.log10(attrs.threshold), color=VERMILION, linestyle="--", linewidth=1)
    axes.set(ylabel=_HEIGHT, ylim=(0, 1.12 * np.max(table["y"].to_numpy(), initial=line)))
    if screen.sizes["variant"] == attrs.variants_listed:
        _name_leads(axes, table[table["variant"].isin(lead_table(screen)["variant"])])
    return finished(figure)


def _name_leads(axes: Any, leads: pd.DataFrame) -> None:
    named, (width, height) = list[Any](), (np.ptp(axes.get_xlim()), axes.get_ylim()[1])
    for lead in leads.nlargest(_MOST_NAMED, "y").itertuples():
        if all(abs(lead.x - x.x) > width / 8 or abs(lead.y - x.y) > height / 15 for x in named):
            style = {"textcoords": "offset points", "ha": "center", "fontsize": 8}
            axes.annotate(short(lead.variant), (lead.x, lead.y), (0, 4), **style)
            named.append(lead)


def qq(result: StoreLike) -> Figure:
    """Draw the variants' p-values against those that chance would give.

    Parameters
    ----------
    result : path or xarray.Dataset
        A screen, or some of its variants.

    Returns
    -------
    matplotlib.figure.Figure
        The band holds 95% of each point's range, if the variants are null and independent.

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> found = bnsp.screen("bnsp-demo/images.zarr", "bnsp-demo/data/genotypes.bed", "screen.zarr")
    >>> len(bnsp.plots.qq(found).axes)
    1
    """
    chance = np.sort(opened(result, ANALYSIS.kind)["variant_p"].values)
    count = int(np.isfinite(chance).sum())
    ranks = np.arange(1, count + 1)
    expected, observed = -np.log10(ranks / (count + 1)), -np.log10(chance[:count])
    shown = np.sort(_apart(expected, observed))
    band = -np.log10(stats.beta.interval(0.95, ranks[shown], count + 1 - ranks[shown]))
    axes = (figure := new_figure(4, 4.4)).subplots()
    axes.fill_between(expected[shown], *band, color="#E5E5E5", linewidth=0)
    axes.axline((0, 0), slope=1, color=GREY, linewidth=1)
    axes.scatter(expected[shown], observed[shown], s=9, color=BLUE, linewidths=0, zorder=3)
    axes.set(xlabel=f"Expected {_HEIGHT}", ylabel=f"Observed {_HEIGHT}", xlim=0, ylim=0)
    return finished(figure)


def _apart(x: Floats, y: Floats) -> Integers:
    """Choose one point in each cell of a fine grid, since millions would be slow to draw."""
    if not len(x):
        return np.zeros(0, int)
    across, up = (np.rint(1500 * (each - each.min()) / (np.ptp(each) or 1)) for each in (x, y))
    return np.unique(across * 2000 + up, return_index=True)[1]
