"""A screen's result as tables: its queries, `bnsp info` and `bnsp export`."""

import numpy as np
import pandas as pd
import xarray as xr

from bnsp_dask.arrays import Integers
from bnsp_dask.errors import BnspError, listing
from bnsp_dask.presentation.export import Files
from bnsp_dask.queries import BaseQueries
from bnsp_dask.screening.peaks import CLUMPED
from bnsp_dask.screening.settings import ANALYSIS
from bnsp_dask.screening.variables import UNTESTED, Attributes
from bnsp_dask.spaces import space_of

_COLUMNS = (
    *("variant", "chromosome", "position", "counted", "other", "frequency", "variant_p"),
    *("peak_effect", "peak_standard_error", "peak_p"),
)
_PLACES = ("feature", "node_a", "node_b", "structure", "vertex", "x", "y", "z", "region")


class Queries(BaseQueries):
    kind = ANALYSIS.kind

    def leads(self, threshold: float | None = None) -> pd.DataFrame:
        """List the leading variants, the strongest first.

        Each stands for a clump: the weaker variants within 1 Mb that have an r² of 0.1 with it.

        Parameters
        ----------
        threshold : float, default None
            The largest p-value, up to 0.001. By default the screen's own.

        Returns
        -------
        pandas.DataFrame
            Each ``variant`` with its position, alleles, ``frequency`` and ``variant_p``; its peak's
            place, effect, standard error and uncorrected p-value; and ``clumped``, the number of
            variants in its clump that are within the threshold.

        Examples
        --------
        >>> import bnsp_dask as bnsp
        >>> file = "bnsp-demo/data/genotypes.bed"
        >>> bnsp.screen("bnsp-demo/images.zarr", file, "screen.zarr").bnsp.leads().columns[0]
        'variant'
        """
        return lead_table(self._result, threshold)


def variant_table(result: xr.Dataset, rows: Integers) -> pd.DataFrame:
    """Describe some tested variants, with the places of their peaks."""
    table = pd.DataFrame({name: result[name].values[rows] for name in _COLUMNS})
    peaks = result["peak_voxel"].values[rows]
    places = (name for name in _PLACES if name in result.coords and result[name].dims == ("voxel",))
    return table.assign(**{f"peak_{name}": result[name].values[peaks] for name in places})


def lead_table(result: xr.Dataset, threshold: float | None = None) -> pd.DataFrame:
    attrs = Attributes.of(result)
    if result.sizes.get("variant") != attrs.variants_listed:
        raise BnspError("This needs the whole screen. Select from the table that it gives.")
    most = max(attrs.threshold, CLUMPED)
    if not 0 < (threshold := attrs.threshold if threshold is None else threshold) <= most:
        raise BnspError(
            f"threshold is {threshold!r}, but only variants up to {most:.2g} are clumped."
        )
    chance, lead = result["variant_p"].values, result["lead"].values
    leads, sizes = np.unique(lead[chance <= threshold], return_counts=True)
    table = variant_table(result, leads).assign(clumped=sizes)
    return table.sort_values("variant_p", kind="stable", ignore_index=True)


def count_untested(result: xr.Dataset) -> str:
    counts = np.bincount(result["untested"].values, minlength=len(UNTESTED))
    return listing(f"{n:,} {why}" for n, why in zip(counts, UNTESTED, strict=True) if n and why)


def describe(result: xr.Dataset) -> dict[str, str]:
    attrs, leads, units = Attributes.of(result), lead_table(result), space_of(result).units
    named = (f"{row.variant} (p = {row.variant_p:.2g})" for row in leads.itertuples())
    return attrs.describe_design() | {
        "Tested": f"{attrs.variants_tested:,} variants of {attrs.genotypes}",
        "Not tested": count_untested(result),
        units.capitalize(): f"{attrs.voxels_screened:,}, worth {attrs.effective_tests:,.0f} tests",
        "Inflation": f"{attrs.inflation:.2f}",
        "Threshold": f"{attrs.threshold:.2g}",
        "Leading variants": listing(named) or "none",
    }


def export_files(result: xr.Dataset) -> Files:
    leads = lead_table(result)
    yield "screen.tsv", variant_table(result, np.flatnonzero(result["untested"].values == 0))
    yield "leads.tsv", leads
    yield "leading_variants.txt", "".join(f"{name}\n" for name in leads["variant"]).encode
