"""`dataset.bnsp`: queries of a result."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import xarray as xr

from bnsp_dask.design.coding import select_columns
from bnsp_dask.errors import BnspError
from bnsp_dask.options import split_names
from bnsp_dask.results import edge_tables, map_tables, selection, study_tables, truth, volumes
from bnsp_dask.storage.variables import VARIABLES

Terms = str | Sequence[str]


@xr.register_dataset_accessor("bnsp")
class Queries:
    """Where a method takes `terms`, they are names or patterns such as `"snp*"`."""

    def __init__(self, dataset: xr.Dataset) -> None:
        self._dataset = dataset

    def _result_of(self, *analyses: str) -> xr.Dataset:
        if self._dataset.attrs.get("kind") not in [f"{name} result" for name in analyses]:
            raise BnspError(f"This query needs the result of a {' or '.join(analyses)} fit.")
        return self._dataset

    @property
    def _maps(self) -> xr.Dataset:
        maps = self._result_of("voxelwise")
        if "term" in maps.dims:
            return maps
        # One term was selected.
        on_terms = (entry.name for entry in VARIABLES["voxelwise result"] if "term" in entry.dims)
        single = maps[[name for name in on_terms if name in maps.data_vars]].expand_dims("term")
        return maps.drop_vars("term").assign(single.data_vars)

    def with_fdr(self, fdr: float) -> xr.Dataset:
        """The result with its edges, or its voxels and clusters, selected at another level.

        `attrs["settings"]["fdr"]` is then the new level, and `attrs["fitted_fdr"]` the fit's.
        """
        return selection.select_at(self._result_of("network", "voxelwise"), fdr)

    def edges(self) -> pd.DataFrame:
        """A row for each edge, the most convincing first."""
        return edge_tables.edge_table(self._result_of("network"))

    def edge_matrix(self, variable: str = "edge_mean") -> pd.DataFrame:
        """A variable on `edge` as a symmetric matrix, with the regions' names on both sides."""
        return edge_tables.edge_matrix(self._result_of("network"), variable)

    def lobes(self) -> pd.DataFrame:
        """A row for each lobe, with its selected regions."""
        return edge_tables.lobe_table(self._result_of("network"))

    def summary(self) -> pd.DataFrame:
        """A study's median, mean and range over repeats, by metric, case and method."""
        return study_tables.summary_table(self._result_of("study"))

    def against_truth(self) -> pd.DataFrame:
        """For a simulated cohort, each term's planted, found and false voxels."""
        if (planted := self._maps.attrs["planted"]) is None:
            raise BnspError("Only a pipeline's simulated cohort has a known truth.")
        return truth.truth_table(self._maps, planted)

    def at(self, *, x: float, y: float, z: float) -> xr.Dataset:
        """Every variable at the voxel that holds this point, in mm."""
        return volumes.at_point(self._dataset, (x, y, z))

    def to_volume(self, variable: str, **labels: Any) -> xr.DataArray:
        """A variable on the whole grid `(..., i, j, k)`: NaN, 0 or False outside the mask."""
        grid = volumes.grid_of(self._dataset)
        return volumes.dense_volume(volumes.select_maps(self._dataset, variable, labels), grid)

    def to_nifti(self, variable: str, *, fill: float | None = None, **labels: Any) -> Any:
        """One map as a float32 nibabel image, such as `to_nifti("pip", term="age")`.

        What was not fitted is `fill`: by default 0, or 1 for a q-value.
        """
        grid = volumes.grid_of(self._dataset)
        return volumes.nifti_image(volumes.select_maps(self._dataset, variable, labels), grid, fill)

    def clusters(self) -> pd.DataFrame:
        """A row for each cluster: its size, its peak in mm, its effect and its atlas regions."""
        return map_tables.cluster_table(self._maps)

    def regions(self) -> pd.DataFrame:
        """A row for each term and atlas region."""
        return map_tables.region_table(self._maps)

    def any_significant(self, terms: Terms = "*") -> xr.DataArray:
        """The voxels that are significant for at least one of the terms."""
        known = pd.DataFrame(columns=self._maps["term"].values)
        chosen = self._maps["significant"].sel(
            term=select_columns(known, split_names(terms), "The result has no term")
        )
        description = "Whether the voxel is significant for any of the terms"
        return chosen.any("term").rename("any_significant").assign_attrs(description=description)

    def chain_summary(self, terms: Terms = "*") -> pd.DataFrame:
        """The chain's diagnostics, over all voxels and those significant for any of the terms."""
        return map_tables.chain_table(self._maps, self.any_significant(terms))

    def model_fit(self, terms: Terms = "*") -> pd.DataFrame:
        """DIC, BIC and predictive scores against the full model, over the same two sets."""
        return map_tables.fit_table(self._maps, self.any_significant(terms))

    def full_model(self) -> pd.DataFrame:
        """Each coefficient's spread and significant voxels, beside the full model's."""
        return map_tables.coefficient_table(self._maps)
