"""`dataset.bnsp`: queries of a voxelwise result."""

from collections.abc import Sequence

import pandas as pd
import xarray as xr

from bnsp_dask.covariates import select_columns
from bnsp_dask.errors import BnspError
from bnsp_dask.results import map_tables
from bnsp_dask.settings import split_names
from bnsp_dask.storage.variables import VARIABLES

Terms = str | Sequence[str]


@xr.register_dataset_accessor("bnsp")
class Queries:
    """Where a method takes `terms`, they are names or patterns such as `"snp*"`."""

    def __init__(self, dataset: xr.Dataset) -> None:
        self._dataset = dataset

    @property
    def _maps(self) -> xr.Dataset:
        if self._dataset.attrs.get("kind") != "voxelwise result":
            raise BnspError("This query needs the result of a voxelwise fit.")
        maps = self._dataset
        if "term" in maps.dims:
            return maps
        # One term was selected.
        on_terms = (entry.name for entry in VARIABLES["voxelwise result"] if "term" in entry.dims)
        single = maps[[name for name in on_terms if name in maps.data_vars]].expand_dims("term")
        return maps.drop_vars("term").assign(single.data_vars)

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
        return chosen.any("term").rename("any_significant")

    def chain_summary(self, terms: Terms = "*") -> pd.DataFrame:
        """The chain's diagnostics, over all voxels and those significant for any of the terms."""
        return map_tables.chain_table(self._maps, self.any_significant(terms))

    def model_fit(self, terms: Terms = "*") -> pd.DataFrame:
        """DIC, BIC and predictive scores against the full model, over the same two sets."""
        return map_tables.fit_table(self._maps, self.any_significant(terms))

    def full_model(self) -> pd.DataFrame:
        """Each coefficient's spread and significant voxels, beside the full model's."""
        return map_tables.coefficient_table(self._maps)
