"""A voxelwise result for `.bnsp`, `bnsp info` and `bnsp export`."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from bnsp_dask.datasets.truth import truth_table
from bnsp_dask.design.coding import select_columns
from bnsp_dask.errors import BnspError, listing
from bnsp_dask.io.writing import file_labels
from bnsp_dask.options import split_names
from bnsp_dask.presentation.export import Files
from bnsp_dask.queries import BaseQueries
from bnsp_dask.spaces import space_of
from bnsp_dask.spaces.space import MappedSpace
from bnsp_dask.voxelwise import map_tables
from bnsp_dask.voxelwise.selection import select_at
from bnsp_dask.voxelwise.settings import ANALYSIS
from bnsp_dask.voxelwise.variables import VARIABLES, Attributes

Terms = str | Sequence[str]
# Each variable's label in file names, and its value where nothing was fitted.
_MAPS = {
    "pip": ("pip", 0),
    "qvalue": ("qvalue", 1),
    "significant": ("significant", 0),
    "z_score": ("z", 0),
    "cluster": ("cluster", 0),
    "effect_mean": ("effect", 0),
    "effect_sd": ("sd", 0),
    "model_size": ("modelsize", 0),
    "n_subjects": ("nsubjects", 0),
    "any_significant": ("anysignificant", 0),
    "acceptance": ("acceptance", 0),
    "frequency_correlation": ("frequencycorrelation", 0),
}


class Queries(BaseQueries):
    """The queries of a voxelwise result."""

    kind = ANALYSIS.kind

    @property
    def _maps(self) -> xr.Dataset:
        """The result, with a dimension `term` even if one term was selected."""
        maps = self._result
        if "term" in maps.dims:
            return maps
        on_terms = (entry.name for entry in VARIABLES if "term" in entry.dims)
        single = maps[[name for name in on_terms if name in maps.data_vars]].expand_dims("term")
        return maps.drop_vars("term").assign(single.data_vars)

    def with_fdr(self, fdr: float) -> xr.Dataset:
        """The result with its voxels and clusters selected at another level."""
        return self._at_level(fdr, lambda: select_at(self._result, fdr))

    def against_truth(self) -> pd.DataFrame:
        """For a simulated cohort, each term's planted, found and false voxels."""
        if (planted := Attributes.of(self._maps).planted) is None:
            raise BnspError("Only a pipeline's simulated cohort has a known truth.")
        return truth_table(self._maps, planted)

    def clusters(self) -> pd.DataFrame:
        """A row for each cluster: its size, its peak in mm, its effect and its atlas regions."""
        return map_tables.cluster_table(self._maps)

    def regions(self) -> pd.DataFrame:
        """A row for each term and atlas region."""
        return map_tables.region_table(self._maps)

    def any_significant(self, terms: Terms = "*") -> xr.DataArray:
        """The voxels that are significant for at least one of the terms."""
        known = list(self._maps["term"].values)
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


def describe(result: xr.Dataset) -> dict[str, str]:
    attrs, mapped = Attributes.of(result), isinstance(space_of(result), MappedSpace)
    settings, method = attrs.settings, attrs.method
    if attrs.max_pip_error:
        method += f"; largest standard error of a probability {attrs.max_pip_error:.3f}"
    subjects, fitted = result["n_subjects"].values, f"{attrs.voxels_fitted:,}"
    if incomplete := np.count_nonzero((subjects > 0) & (subjects < attrs.subjects_used)):
        fitted += f", {incomplete:,} of them without some subjects"
    if unfitted := np.count_nonzero(subjects == 0):
        fitted += (
            f"; {unfitted:,} left out as constant or under {settings.min_coverage:.0%} covered"
        )
    rule = "the Bayesian rule"
    if pooling := attrs.pooling:
        rule = f"pooling over {pooling.smoothing:.3g} mm and {pooling.permutations} permutations"
    counts, clusters = (
        result["significant"].sum("voxel").values,
        result["cluster"].max("voxel").values,
    )
    found = (
        f"{term} ({count:,}; clusters: {number})" if mapped else f"{term} ({count:,})"
        for term, count, number in zip(result["term"].values, counts, clusters, strict=True)
        if count
    )
    return attrs.describe_design() | {
        "Terms": listing(result["term"].values),
        "Cautions": "; ".join(attrs.cautions[:10]),
        "Prior": f"g = {attrs.g:g}, inclusion {attrs.inclusion}",
        "Method": method,
        "Converged": attrs.verdict,
        "Voxels fitted": fitted,
        "Selection": f"{rule}, at a false discovery rate of {settings.fdr:g} for each term",
        "Voxels selected": listing(found, 30) or "none",
    }


def export_files(result: xr.Dataset) -> Files:
    labels = file_labels(dict.fromkeys([*result["term"].values, *result["coefficient"].values]))
    queries, space, attrs = Queries(result), space_of(result), Attributes.of(result)
    if isinstance(space, MappedSpace):
        yield from _map_files(
            result.assign(any_significant=queries.any_significant()), space, labels
        )
    terms = result["term"].values
    counts = {
        "prior_probability": result["prior_probability"].values,
        "voxels_significant": result["significant"].sum("voxel").values,
        "mean_pip": result["pip"].mean("voxel").values,
    }
    yield "terms.tsv", pd.DataFrame({"term": terms, "label": [labels[t] for t in terms], **counts})
    coefficients = result["coefficient"].values
    named = {"coefficient": coefficients, "label": [labels[c] for c in coefficients]}
    yield "coefficients.tsv", pd.DataFrame(named)
    if attrs.planted is not None:
        yield "truth.tsv", queries.against_truth().reset_index()
    if isinstance(space, MappedSpace):
        yield "clusters.tsv", queries.clusters()
    else:
        yield f"{space.unit}s.tsv", map_tables.feature_table(result)
    for name, needs, table in (
        ("regions", "region", queries.regions),
        ("chain_summary", "acceptance", queries.chain_summary),
        ("model_fit", "dic", queries.model_fit),
        ("full_model", "dic", queries.full_model),
    ):
        if needs in result:
            yield f"{name}.tsv", table()


def _map_files(result: xr.Dataset, space: MappedSpace, labels: dict[str, str]) -> Files:
    """Give each map in the space's format, with a JSON sidecar."""
    attrs = Attributes.of(result)

    def read(single: xr.DataArray, fill: float) -> bytes:
        return space.map_file(single.values, fill)

    for name in (name for name in _MAPS if name in result):
        (stat, fill), dim = _MAPS[name], str(result[name].dims[0])
        for single in [result[name]] if dim == "voxel" else result[name]:
            stem, sidecar = f"stat-{stat}_statmap", {}
            if dim != "voxel":
                stem, sidecar = (
                    f"term-{labels[single[dim].item()]}_{stem}",
                    {dim.capitalize(): single[dim].item()},
                )
            sidecar |= {
                "Description": single.attrs["description"],
                "ValueWhereNotFitted": fill,
                "FalseDiscoveryRate": attrs.settings.fdr,
                "AdjustedFor": attrs.adjusted_for,
                "Converged": attrs.converged,
                "GeneratedBy": [{"Name": "bnsp-dask", "Version": attrs.versions["bnsp-dask"]}],
            }
            yield stem + space.map_ending, partial(read, single, fill)
            yield f"{stem}.json", sidecar
