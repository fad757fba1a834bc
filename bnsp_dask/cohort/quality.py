"""Measuring each scan against its cohort, in any space.

At each point, the typical value is the median m of the scans, and their spread s is a robust
standard deviation. A scan's values x give z = (x - m) / s. Tasks sum over blocks of points.
"""

import functools
from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.design.noise import LEAST_POINTS
from bnsp_dask.execution.runner import Runner, Stage
from bnsp_dask.execution.seeds import generator
from bnsp_dask.spaces import space_of
from bnsp_dask.spaces.space import Space
from bnsp_dask.spaces.zeros import mark_gaps
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.opening import Published
from bnsp_dask.storage.variables import data, label

MEASURES = {
    "coverage": "the share that it has, of the points that most scans have",
    "points": "the number of those points that it has",
    "gaps": "the number that it lacks",
    "scale": "the size of its values, over the median scan's",
    "noise": "its distance from the typical scan, over the median scan's",
    "likeness": "its correlation with the typical scan",
    "nearest": "its distance from the nearest other scan, in standard deviations",
}
# Format 1 has none of them.
QUALITY_VARIABLES = (
    label("measure", "measure", f"One of {', '.join(MEASURES)}", optional=True),
    data("quality", "subject measure", "The scan against the rest of the cohort", "float32", True),
    data("duplicate_of", "subject", "First of the scans that are the same, or empty", "str", True),
)

_BLOCK = 4096  # points
_MOST_IN_REFERENCE = 255  # scans
_MOST_Z, _MOST_RATIO = 30, 1e6  # so that a few wild points do not make a scan's measures
_DUST = 0.05  # of the median point's size
_SKETCH = 32  # random directions, which keep the distances between scans
_SAME = 0.02  # standard deviations; a scan saved again, even as integers, is nearer than this


def typical_scan(values: Floats) -> tuple[Floats, Floats]:
    """Give each point's median and spread, from values on (subject, point) with NaN for missing."""
    rows = np.linspace(0, len(values) - 1, min(len(values), _MOST_IN_REFERENCE)).round().astype(int)
    some = np.ascontiguousarray(values[rows].T, float)
    (median,) = _quantiles(some, 0.5)
    middle, far = _quantiles(np.abs(some - median[:, None]), 0.5, 0.9)
    # Where most scans agree exactly, as on a rare edge, only the far quantile shows a spread.
    return median, np.maximum(middle / 0.6745, far / 1.645)


def _quantiles(values: Floats, *levels: float) -> list[Floats]:
    """Give each row's quantiles, passing over NaN, far sooner than `np.nanquantile` does.

    Each is the nearest value on the median's side.
    """
    ordered, last = np.sort(values), np.maximum((~np.isnan(values)).sum(axis=1) - 1, 0)
    ranks = ((np.ceil if level < 0.5 else np.floor)(level * last).astype(int) for level in levels)
    return [ordered[np.arange(len(values)), rank] for rank in ranks]


def _winsorised(scans: Floats) -> Floats:
    """Pull in each scan's most extreme values, so that one of them cannot make a correlation."""
    if not scans.size:
        return scans
    low, high = _quantiles(scans, 0.01, 0.99)
    return np.nan_to_num(np.clip(scans, low[:, None], high[:, None])).astype(float)


def sum_block(values: Floats, space: type[Space], block: int) -> dict[str, Floats]:
    """Sum what the measures need over a block of points, for each scan."""
    values = mark_gaps(values, space.zeros)
    usual = np.isnan(values).mean(axis=0) < 0.5
    values = values[:, usual]
    median, spread = typical_scan(values)
    size = np.hypot(median, spread)
    varies = spread > 1e-6 * size
    if space.one_unit and varies.any():
        # At a mask's edge, smoothing leaves most scans next to nothing, and any value seems wild.
        varies &= size > _DUST * np.median(size[varies])
    directions = generator(0, "sketch", block).standard_normal((len(usual), _SKETCH))[usual][varies]
    parts = []
    for scans in np.array_split(values, 1 + values.size // 2**19):
        present = ~np.isnan(scans)
        z = np.nan_to_num((scans[:, varies] - median[varies]) / spread[varies])
        ratios = np.nan_to_num(np.abs(scans[:, varies]) / size[varies])
        x, m = _winsorised(scans), present * _winsorised(median[None])
        parts.append(
            {
                "points": present.sum(axis=1),
                "gaps": (~present).sum(axis=1),
                "compared": present[:, varies].sum(axis=1),
                "ratios": (ratios > 0).sum(axis=1),
                "roots": np.sqrt(np.minimum(ratios, _MOST_RATIO)).sum(axis=1),
                "zz": np.minimum(z * z, _MOST_Z**2).sum(axis=1),
                "x": x.sum(axis=1),
                "m": m.sum(axis=1),
                "xx": (x * x).sum(axis=1),
                "mm": (m * m).sum(axis=1),
                "xm": (x * m).sum(axis=1),
                "sketch": z @ directions,
            }
        )
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def measures_from(blocks: Iterable[dict[str, Floats]], subjects: pd.Index) -> pd.DataFrame:
    """Make the table of `MEASURES`, with the column `duplicate_of`, from all blocks' sums."""
    sums = functools.reduce(lambda a, b: {name: a[name] + b[name] for name in a}, blocks)
    points, compared = sums["points"], sums["compared"]
    # Scans that are typical at every point, such as empty lesion maps, are no duplicates.
    distinct = np.flatnonzero((compared >= LEAST_POINTS) & (sums["zz"] > 0))
    nearest, first = _neighbours(sums["sketch"][distinct] / np.sqrt(compared.max() * _SKETCH))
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


def _points(block: int) -> tuple[slice, slice]:
    return np.s_[:, block * _BLOCK : (block + 1) * _BLOCK]


def _sum_stored(draft: Draft, space: type[Space], block: int) -> None:
    # In the order of the ids, so that the order of arrival changes nothing.
    values = draft.read(space.values.name, _points(block))[np.argsort(draft.read("subject"))]
    draft.save(f"quality/{block}", sum_block(values, space, block))


def measure_draft(runner: Runner, draft: Draft, space: Space, in_process: bool) -> pd.DataFrame:
    """Measure the scans of a cohort whose values have just been written."""
    blocks = -(-space.size // _BLOCK)
    task = functools.partial(_sum_stored, draft, type(space))
    runner.run(draft, Stage("Measuring scans", blocks, task), in_process)
    sums = (draft.load(f"quality/{block}") for block in range(blocks))
    return measures_from(sums, pd.Index(np.sort(draft.read("subject")), dtype=object))


def write_quality(draft: Draft, quality: pd.DataFrame) -> None:
    values = list(MEASURES), quality[list(MEASURES)], quality["duplicate_of"]
    draft.put({entry.path: each for entry, each in zip(QUALITY_VARIABLES, values, strict=True)})


@functools.lru_cache(maxsize=4)
def read_quality(store: Published) -> pd.DataFrame:
    """Read a cohort's measures, by id. Format 1 has none, so there they are taken now."""
    subjects = pd.Index(store.read("subject"), dtype=object)
    if "quality" in store.paths:
        quality = pd.DataFrame(store.read("quality"), subjects, store.read("measure"))
        return quality.assign(duplicate_of=store.read("duplicate_of"))
    space = space_of(store.dataset())
    sums = (
        sum_block(store.read(space.values.name, _points(block)), type(space), block)
        for block in range(-(-space.size // _BLOCK))
    )
    return measures_from(sums, subjects)
