"""Codes for missing among a cohort's own values, where those come from tables."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bnsp_dask.arrays import Floats, Integers, Mask
from bnsp_dask.cohort.opening import Cohort
from bnsp_dask.cohort.slices import read_points
from bnsp_dask.cohort.values import spans, tile_width
from bnsp_dask.errors import named, refuse_if_any
from bnsp_dask.execution.runner import Runner
from bnsp_dask.io.codes import declaring, describe_suspects, suspect_codes
from bnsp_dask.storage.opening import Published


def require_no_codes(runner: Runner, cohort: Cohort, rows: Mask) -> None:
    """Refuse features or edges at which some subject has a value like -999, far from the rest."""
    space, is_measured = cohort.space, cohort.participants.is_measured
    if space.point_names is None:
        return
    subjects, faults, found = cohort.participants.table.index[rows], [], {}
    tiles = spans(slice(0, space.size), tile_width(len(rows)))
    search = partial(_with_codes, cohort.store, space.values.name, cohort.voxels, rows)
    if len(tiles) == 1:
        suspects = search(tiles[0])
    else:
        parts = dict(runner.map("Checking values", search, tiles, in_process=False))
        suspects = [each for number in sorted(parts) for each in parts[number]]
    for point, codes, column in suspects:
        if not is_measured(name := space.labels[space.point_names][point]):
            found[name] = codes
            faults.append(describe_suspects(pd.Series(column, subjects, name=name), codes))
    remedy = f"with {declaring(found)}" if space.unit == "feature" else "with n/a in their place"
    refuse_if_any(
        faults,
        f"Some {space.units} have values that look like codes for missing. If they are, ingest the "
        f"cohort again {remedy}. If they are measurements, name the {space.units} in "
        f"{named('numeric')}.",
    )


def _with_codes(
    store: Published, name: str, voxels: Integers | None, rows: Mask, tile: slice
) -> list[tuple[int, list[Any], Floats]]:
    """Give the points of a tile that seem to have codes, with those codes and all their values."""
    values, suspects = read_points(store, name, voxels, tile)[rows], []
    for at, counts in _candidates(values):
        column = values[:, at]
        codes = [code for code in suspect_codes(column) if code < 0 or code >= 9]
        if counts:  # among thousands of skewed counts, some end far out at 88 or 999 by chance
            most = float(np.nanmax(column[~np.isin(column, codes)]))
            codes = [code for code in codes if code <= -9 or code >= max(999, 10 * most)]
        if codes:
            suspects.append((tile.start + at, codes, column.copy()))
    return suspects


def _candidates(values: Floats) -> Iterator[tuple[int, bool]]:
    """Give the points where an extreme value could be a code, and whether they hold counts."""
    low, high = ends = np.array([np.fmin.reduce(values), np.fmax.reduce(values)], float)
    counts = (np.abs(values - values.round()) > 0).sum(axis=0) == 0
    is_round = np.isclose(ends, ends.round(2), rtol=1e-7, atol=0) & (np.abs(ends) >= 1)
    for at in np.flatnonzero(np.where(counts, (low <= -9) | (high >= 999), is_round.any(axis=0))):
        yield int(at), bool(counts[at])
