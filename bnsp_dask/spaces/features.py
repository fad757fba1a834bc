"""Named features with no neighbours, such as the columns of a table."""

import re

import xarray as xr

from bnsp_dask.errors import listing
from bnsp_dask.spaces.space import Space
from bnsp_dask.storage.variables import data, label


class Features(Space):
    name, cohort_kind, contents = "features", "table cohort", "a table of features"
    unit = marker = point_names = "feature"
    coordinates = (label("feature", "voxel", "Column of a table of features"),)
    values = data("value", "subject voxel", "Feature value as read; NaN if missing", "float32")
    one_unit = False
    attribute_names = ("grid",)  # always null

    @property
    def groups(self) -> list[str]:
        """The names without their closing number, so that the points along a tract share one."""
        return [re.sub(r"[\W_]*\d+$", "", name) or name for name in self.labels["feature"]]

    def describe(self, cohort: xr.Dataset) -> dict[str, str]:
        return {"Features": f"{self.size:,} ({listing(self.labels['feature'], 3)})"}
