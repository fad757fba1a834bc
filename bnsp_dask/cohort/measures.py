"""Measuring each scan against its cohort, in any space.

At each point, the typical value is the median m of the scans, and their spread s is a robust
standard deviation. A scan's values x give z = (x - m) / s. Sums over blocks of points, a
chunk of scans at a time, give the measures.
"""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from bnsp_dask.arrays import Floats, Integers, Mask
from bnsp_dask.design.noise import LEAST_POINTS
from bnsp_dask.design.robust import row_quantiles, typical_scan
from bnsp_dask.execution.seeds import generator
from bnsp_dask.spaces.space import Space
from bnsp_dask.spaces.zeros import are_counts, zeros_adjoin
from bnsp_dask.storage.variables import chunk_count, chunk_slice

MEASURES = {
    "coverage": "the share that it has, of the points that most scans have",
    "points": "the number of those points that it has",
    "gaps": "the number that it lacks",
    "scale": "the size of its values, over the median scan's",
    "noise": "its distance from the typical scan, over the median scan's",
    "likeness": "its correlation with the typical scan",
    "nearest": "its distance from the nearest other scan, in standard deviations",
}

SUMS = (
    "points",
    "gaps",
    "compared",
    "atypical",
    "ratios",
    "roots",
    "x",
    "m",
    "xx",
    "mm",
    "xm",
    "zz",
)

_CHUNKS_AT_HAND = 16  # a larger cohort's are read twice
_MOST_IN_REFERENCE = 255  # scans
_MOST_Z, _MOST_RATIO = 30, 1e6  # so that a few wild points do not make a scan's measures
_DUST = 0.05  # of the median point's size
SKETCH = 32  # random directions, which keep the distances between scans
_SAME = 0.02  # standard deviations; a scan saved again, even as integers, is nearer than this


class Reference(NamedTuple):
    """What a sample of the scans shows of a block of points."""

    zero_is_gap: Mask
    usual: Mask  # most scans have it; the rest is on these points alone
    median: Floats
    spread: Floats
    varies: Mask

    def as_rows(self) -> Floats:
        rows = np.zeros((len(self), len(self.usual)))
        rows[:2], rows[2:, self.usual] = self[:2], self[2:]
        return rows

    @classmethod
    def of_rows(cls, rows: Floats) -> "Reference":
        median, spread, varies = rows[2:, rows[1] > 0]
        return cls(rows[0] > 0, rows[1] > 0, median, spread, varies > 0)


def sum_block(
    array: Any, order: Integers, space: type[Space], block: int
) -> tuple[Reference, Floats]:
    """Take the `SUMS` over a block of points of an array on (subject, point), for each row.

    `order` lists its rows by id, so that the order of arrival changes nothing.
    """
    points, chunks = chunk_slice("voxel", block), chunk_count("subject", len(order))
    read = functools.lru_cache(_CHUNKS_AT_HAND)(lambda n: array[chunk_slice("subject", n), points])
    sampled = np.zeros(len(order), bool)
    sampled[order[np.linspace(0, len(order) - 1, _MOST_IN_REFERENCE).round().astype(int)]] = True
    sample = np.vstack([read(n)[sampled[chunk_slice("subject", n)]] for n in range(chunks)])
    reference = _reference(sample, space)
    return reference, sum_scans(map(read, range(chunks)), reference, block)


def sum_scans(chunks: Iterable[Floats], reference: Reference, block: int) -> Floats:
    """Take the `SUMS`, and then the sketch, of some scans against a block's reference."""
    spread, varies = reference.spread, reference.varies
    # Scans that differ only where few others do, as lesion maps may, are no duplicates either.
    units = np.where(varies, spread, np.median(spread[varies]) if varies.any() else np.inf)
    drawn = generator(0, "sketch", block).standard_normal((len(units), SKETCH))
    parts = (some for scans in chunks for some in np.array_split(scans, 4))
    return np.vstack([_sums(scans, reference, drawn / units[:, None]) for scans in parts])


def _reference(sample: Floats, space: type[Space]) -> Reference:
    zero_is_gap = np.zeros(sample.shape[1], bool)
    if space.zeros != "value" and not are_counts(sample):
        zero_is_gap = ~zeros_adjoin(sample)
    sample = np.where((sample == 0) & zero_is_gap, np.nan, sample)
    usual = np.isnan(sample).mean(axis=0) < 0.5
    median, spread = typical_scan(sample[:, usual])
    size = np.hypot(median, spread)
    varies = spread > 1e-6 * size
    if space.one_unit and varies.any():
        # At a mask's edge, smoothing leaves most scans next to nothing, and any value seems wild.
        varies &= size > _DUST * np.median(size[varies])
    return Reference(zero_is_gap, usual, median, spread, varies)


def _sums(scans: Floats, reference: Reference, directions: Floats) -> Floats:
    zero_is_gap, usual, median, spread, varies = reference
    scans = np.where((scans == 0) & zero_is_gap, np.nan, scans).compress(usual, axis=1)
    present, varying = ~np.isnan(scans), scans.compress(varies, axis=1)
    z = (varying - median[varies]) / spread[varies]
    z[np.isnan(z)] = 0
    ratios = np.fmax(np.abs(varying), 0) / np.hypot(median, spread)[varies]
    x, m = _winsorised(scans), present * _winsorised(median[None])
    products = {"xx": (x, x), "mm": (m, m), "xm": (x, m), "zz": (z.clip(-_MOST_Z, _MOST_Z),) * 2}
    sums = {name: np.einsum("sp,sp->s", *pair) for name, pair in products.items()} | {
        "points": present.sum(axis=1),
        "gaps": (~present).sum(axis=1),
        "compared": (~np.isnan(varying)).sum(axis=1),
        "atypical": (z != 0).sum(axis=1),
        "ratios": (ratios > 0).sum(axis=1),
        "roots": np.sqrt(np.minimum(ratios, _MOST_RATIO)).sum(axis=1),
        "x": x.sum(axis=1),
        "m": m.sum(axis=1),
    }
    sketch = np.where(present, scans - median, 0) @ directions
    return np.column_stack([*(sums[name] for name in SUMS), sketch])


def _winsorised(scans: Floats) -> Floats:
    """Pull in each scan's most extreme values, so that one of them cannot make a correlation."""
    if not scans.size:
        return scans
    low, high = row_quantiles(scans, 0.01, 0.99)
    return np.where(np.isnan(scans), 0, scans.clip(low[:, None], high[:, None])).astype(float)


def measures_from(totals: Floats, subjects: pd.Index) -> pd.DataFrame:
    """Make the table of `MEASURES`, with the column `duplicate_of`, from the sums of all blocks."""
    sums = dict(zip(SUMS, totals.T, strict=False)) | {"sketch": totals[:, len(SUMS) :]}
    points, compared = sums["points"], sums["compared"]
    # Scans that are typical at nearly every point, as empty lesion maps are, may agree by chance.
    distinct = np.flatnonzero(sums["atypical"] >= LEAST_POINTS)
    nearest, first = _neighbours(sums["sketch"][distinct] / np.sqrt(compared.max() * SKETCH))
    with np.errstate(divide="ignore", invalid="ignore"):
        xx, mm, xm = (sums[a + b] - sums[a] * sums[b] / points for a, b in ("xx", "mm", "xm"))
        likeness = np.nan_to_num(xm / np.sqrt(xx * mm), posinf=0, neginf=0).clip(-1, 1)
        # The mean of roots is moved little by a few huge values, or by many tiny ones.
        scale = pd.Series(np.square(sums["roots"] / sums["ratios"]))
        scale[compared < LEAST_POINTS] = np.nan
        noise = pd.Series(np.sqrt(sums["zz"] / compared))
        measures = {
            "coverage": points / (points + sums["gaps"]),
            "points": points,
            "gaps": sums["gaps"],
            "scale": scale / scale.dropna().quantile(0.5),
            "noise": noise / (noise.quantile(0.5) or np.nan),
            "likeness": np.where((points >= LEAST_POINTS) & (mm > 0), likeness, np.nan),
            "nearest": pd.Series(nearest, distinct),
        }
    duplicate_of = np.full(len(subjects), "", object)
    duplicate_of[distinct[first >= 0]] = subjects[distinct[first[first >= 0]]]
    quality = pd.DataFrame(measures).clip(upper=1e30).astype(np.float32).set_axis(subjects)
    return quality.assign(duplicate_of=duplicate_of)


def _neighbours(sketches: Floats) -> tuple[Floats, Integers]:
    """Give each scan's distance from its nearest, and the first of its duplicates, or -1."""
    count = len(sketches)
    if count < 2:
        return np.full(count, np.nan), np.full(count, -1)
    squares, nearest = np.square(sketches).sum(axis=1), np.empty(count, int)
    for rows in np.array_split(np.arange(count), 1 + count**2 // 2**22):
        farther = squares - 2 * sketches[rows] @ sketches.T
        farther[np.arange(len(rows)), rows] = np.inf
        nearest[rows] = farther.argmin(axis=1)
    distances = np.linalg.norm(sketches - sketches[nearest], axis=1)
    # In data with few dimensions, every scan has a near neighbour.
    same = distances <= max(min(_SAME, 0.1 * np.median(distances)), 1e-9)
    links = coo_array((same, (np.arange(count), nearest)), (count, count))
    links.eliminate_zeros()
    sets = connected_components(links, directed=False)[1]
    return distances, np.where(same, np.unique(sets, return_index=True)[1][sets], -1)
