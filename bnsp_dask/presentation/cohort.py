"""The report of a cohort: the quality of its scans, worst first."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from bnsp_dask.arrays import Floats
from bnsp_dask.cohort.describing import (
    NOTABLE,
    columns_in_words,
    describe_scan,
    ranked_scans,
    scans_and_people,
    summarise_scans,
)
from bnsp_dask.cohort.measures import MEASURES
from bnsp_dask.cohort.participants import read_participants
from bnsp_dask.design.robust import typical_scan
from bnsp_dask.io.sessions import has_sessions
from bnsp_dask.presentation.canvas import (
    BLUE,
    DIVERGING,
    SEQUENTIAL,
    VERMILION,
    draw_map,
    finished,
    new_figure,
    panels,
    short,
)
from bnsp_dask.presentation.content import Content, Picture, Section, counted, picture, table
from bnsp_dask.spaces import space_of
from bnsp_dask.spaces.space import Space
from bnsp_dask.spaces.zeros import mark_gaps
from bnsp_dask.storage.opening import Published
from bnsp_dask.storage.variables import CHUNKS

_MOST_LISTED, _LEAST_DRAWN, _MOST_DRAWN, _MOST_NAMED = 50, 3, 6, 3
_IN_THE_TYPICAL = 64  # scans
_PLOTTED = ("scale", "noise", "likeness", "coverage")
_Z_LIMIT = 6


def content(store: Published) -> tuple[Content, list[str]]:
    """Make the page's content, and its cautions."""
    participants = read_participants(store)
    scans, cautions = ranked_scans(store, participants)
    space, bad = space_of(store.dataset()), scans[scans["verdict"] != ""]
    headings = {"subject": "Scan", "verdict": "Left out for"}
    headings |= {name: name.capitalize() for name in (*_PLOTTED, "gaps", "nearest")}
    columns = (
        pd.Series(columns_in_words(participants), dtype=object)
        .rename_axis("name")
        .reset_index(name="holds")
    )
    size = (
        scans_and_people(scans.index) if has_sessions(scans.index) else counted(len(scans), "scan")
    )
    return Content(
        title=f"Quality of {size}",
        findings=[
            summarise_scans(scans),
            *(f"{who}: {describe_scan(scan, space.unit)}." for who, scan in bad[:10].iterrows()),
            "This page names participants, and shows their scans.",
        ],
        accuracy="",
        sections=[
            Section(
                "All scans",
                [
                    picture(_draw_measures(scans), "Each scan against the rest of the cohort."),
                    table(
                        scans.rename_axis("subject").reset_index(),
                        headings,
                        "The scans, worst first.",
                        _MOST_LISTED,
                    ),
                ],
            ),
            Section("The worst scans", list(_draw_scans(store, space, scans))),
            Section(
                "Participants",
                [table(columns, {"name": "Column", "holds": "Holds"}, "The cohort's table.")],
            ),
        ],
        methods="At each point, the typical scan is the median of the cohort, and distances are in "
        "robust standard deviations. "
        + " ".join(f"A scan's {name} is {MEASURES[name]}." for name in _PLOTTED)
        + f" Nearest is {MEASURES['nearest']}.",
        works={},
    ), cautions


def _worst(scans: pd.DataFrame) -> pd.DataFrame:
    """Pick the scans to name and draw: the notable ones, and at least a few."""
    return scans[: min(max((scans["severity"] > NOTABLE).sum(), _LEAST_DRAWN), _MOST_DRAWN)]


def _draw_measures(scans: pd.DataFrame) -> Figure:
    """Draw each measure in the order of the ids, where a site or a batch shows as a run."""
    worst, scans, figure = _worst(scans).index, scans.sort_index(), new_figure(7)
    places, bad = np.arange(len(scans)), (scans["verdict"] != "").to_numpy()
    all_axes = panels(figure, len(_PLOTTED), 1, sharex=True)
    for axes, name in zip(all_axes, _PLOTTED, strict=True):
        values, size = scans[name].to_numpy(), 4 if len(scans) <= 500 else 1.5
        axes.plot(places[~bad], values[~bad], "o", color=BLUE, markersize=size, label="fitted")
        axes.plot(places[bad], values[bad], "X", color=VERMILION, markersize=7, label="left out")
        axes.set_ylabel(name.capitalize())
        axes.ticklabel_format(axis="y", useOffset=False)
        axes.margins(y=0.15)
        distance = np.abs(values - scans[name].quantile(0.5))
        if name in ("scale", "noise") and scans[name].max() > 10 * scans[name][values > 0].min():
            axes.set_yscale("log")
            axes.yaxis.set(
                major_formatter=FuncFormatter(lambda value, _: f"{value:g}"),
                minor_formatter=NullFormatter(),
                major_locator=LogLocator(numticks=6),
            )
        notable = scans.index.isin(worst) & (distance > 0.25 * np.nanmax(distance, initial=0))
        for at in sorted(places[notable], key=lambda at: -distance[at])[:_MOST_NAMED]:
            axes.annotate(
                short(scans.index[at]),
                (at, values[at]),
                (5, 2),
                textcoords="offset points",
                fontsize=7,
            )
    all_axes[-1].set_xlabel("Scan, in the order of the ids")
    figure.legend(handles=all_axes[0].lines, loc="outside upper right", ncols=2, frameon=False)
    return finished(figure)


def _draw_scans(store: Published, space: Space, scans: pd.DataFrame) -> Iterator[Picture | str]:
    """Draw the typical scan, and then how far from it each of the worst is."""
    median, spread = _typical(store, space, scans)
    if not np.isfinite(median).any():
        return
    low, high = np.nanquantile(median, [0.005, 0.995])
    colours = {"cmap": SEQUENTIAL, "vmin": low, "vmax": high}
    yield picture(finished(draw_map(space, median, "Median value", colours)), "The typical scan.")
    colours = {"cmap": DIVERGING, "vmin": -_Z_LIMIT, "vmax": _Z_LIMIT}
    subjects = pd.Index(store.read("subject"))
    for who, scan in _worst(scans).iterrows():
        values = store.read(space.values.name, np.array([subjects.get_loc(who)]))[0]
        z = np.clip((values - median) / np.where(spread > 0, spread, np.nan), -_Z_LIMIT, _Z_LIMIT)
        gaps = np.isnan(values)
        if space.zeros != "value":
            gaps |= (values == 0) & (scan["gaps"] > 0)
        label, gaps = f"Sds from the typical scan, up to {_Z_LIMIT}", gaps & np.isfinite(median)
        figure = draw_map(space, np.where(gaps, np.nan, z), label, colours, unknown=gaps)
        figure.suptitle(short(who))
        yield picture(finished(figure), f"{who}: {describe_scan(scan, space.unit)}.")


def _typical(store: Published, space: Space, scans: pd.DataFrame) -> tuple[Floats, Floats]:
    """Take the median and the spread of some usable scans, from the first chunk of the store."""
    rows = store.batches()[0]
    usable = scans["verdict"][store.read("subject")[rows]].to_numpy() == ""
    rows = rows[usable] if usable.any() else rows
    rows, parts = rows[:: -(-len(rows) // _IN_THE_TYPICAL)], []
    for start in range(0, space.size, step := 8 * CHUNKS["voxel"]):
        values = store.read(space.values.name, (rows, slice(start, start + step)))
        values = mark_gaps(values, space.zeros)
        parts.append(np.where(np.isnan(values).mean(axis=0) < 0.5, typical_scan(values), np.nan))
    median, spread = np.hstack(parts)
    return median, spread
