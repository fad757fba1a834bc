"""Named features, such as the columns of a table. Only points along a tract have neighbours."""

import functools
import re
from typing import ClassVar

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from bnsp_dask.arrays import Floats, Integers, Mask
from bnsp_dask.errors import BnspError, listing, named
from bnsp_dask.spaces.space import SCALES, Pooler, Space
from bnsp_dask.storage.variables import Variable, data, label

_WIDEST = 100  # sd of the pooling, in points


class Features(Space):
    name, cohort_kind, contents = "features", "table cohort", "a table of features"
    unit = marker = point_names = "feature"
    coordinates: ClassVar[tuple[Variable, ...]] = (
        label("feature", "voxel", "Column of a table of features, or parcel"),
    )
    values = data("value", "subject voxel", "Feature value as read; NaN if missing", "float32")
    one_unit = False
    attribute_names: ClassVar[tuple[str, ...]] = ("grid",)  # always null
    geometry, distance_unit = ("feature",), "points"
    least_along: float = 10  # numbered features, to make a tract

    @property
    def groups(self) -> list[str]:
        """The names without their closing number, so that the points along a tract share one."""
        return [re.sub(r"[\W_]*\d+$", "", name) or name for name in self.labels["feature"]]

    def describe(self, cohort: xr.Dataset) -> dict[str, str]:
        return {"Features": f"{self.size:,} ({listing(self.labels['feature'], 3)})"}

    def scales(self, sd: float | None) -> list[float]:
        if not self._along(np.ones(self.size, bool), np.ones(1, int), np.ones(1)).nnz:
            return []
        if sd and sd > _WIDEST:
            raise BnspError(f"Lower {named('smoothing')}: along tracts, it is at most {_WIDEST}.")
        return [sd] if sd else [float(scale) for scale in SCALES]

    def poolers(self, among: Mask, sd: float | None) -> list[Pooler]:
        poolers = []
        for added in np.diff(np.square(self.scales(sd)), prepend=0):  # variances add up
            steps = np.arange(-(reach := int(2 * added**0.5)), reach + 1)
            poolers.append(Pooler((self._along(among, steps, np.exp(-(steps**2) / (2 * added))),)))
        return poolers

    def count_neighbours(self, sd: float | None) -> int:
        return int(sum(4 * each + 1 for each in self.scales(sd)))

    def adjacency(self, among: Mask, connectivity: int) -> sparse.csr_array:
        return self._along(among, np.array([-1, 0, 1]), np.ones(3))

    @functools.cached_property
    def _points(self) -> pd.DataFrame:
        """The features that lie along a tract, with its name and their `point` on it."""
        numbers = pd.Series(self.labels["feature"], dtype=str).str.extract(r"(?<!\d)(\d{1,6})$")[0]
        points = pd.DataFrame({"tract": self.groups, "point": numbers}).dropna()
        points = points.astype({"point": int}).drop_duplicates(keep=False)
        return points[points.groupby("tract")["point"].transform("size") >= self.least_along]

    def _along(self, among: Mask, steps: Integers, heights: Floats) -> sparse.csr_array:
        """Put a height at each step along the tract from each of some features."""
        points = self._points[among[self._points.index]]
        places, rows = pd.MultiIndex.from_frame(points), (np.cumsum(among) - 1)[points.index]
        matrix = sparse.csr_array((int(among.sum()),) * 2, dtype=np.float32)
        for step, height in zip(steps, heights.astype(np.float32), strict=True):
            moved = pd.MultiIndex.from_frame(points.assign(point=points["point"] + step))
            found = places.get_indexer(moved)
            pairs = rows[found >= 0], rows[found[found >= 0]]
            matrix += sparse.csr_array((np.full(len(pairs[0]), height), pairs), matrix.shape)
        return matrix
