"""A voxelwise result for `.bnsp`, `bnsp info` and `bnsp export`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from bnsp_dask.datasets.truth import truth_table
from bnsp_dask.design.dependence import COMPONENTS
from bnsp_dask.errors import BnspError, listing
from bnsp_dask.io.names import select_columns
from bnsp_dask.io.writing import file_labels
from bnsp_dask.options import split_names
from bnsp_dask.presentation.export import Files
from bnsp_dask.presentation.subjects import describe_shares
from bnsp_dask.spaces import space_of
from bnsp_dask.spaces.edges import Edges
from bnsp_dask.spaces.space import MappedSpace
from bnsp_dask.voxelwise import map_tables
from bnsp_dask.voxelwise.edge_queries import EdgeQueries
from bnsp_dask.voxelwise.map_files import map_files
from bnsp_dask.voxelwise.selection import select_at
from bnsp_dask.voxelwise.unfitted import unfitted_voxels, untested_terms
from bnsp_dask.voxelwise.variables import TERM_TESTS, Attributes

Terms = str | Sequence[str]


class Queries(map_tables.MapQueries):
    """The queries of a voxelwise result."""

    def with_fdr(self, fdr: float) -> xr.Dataset:
        """Select the voxels again at another false discovery rate, from the stored q-values.

        Clusters are numbered again with the fit's settings. The store does not change. The rate
        holds if it was chosen before seeing the findings.

        Parameters
        ----------
        fdr : float (above 0, below 1)
            False discovery rate across the terms, and in each one's map.

        Returns
        -------
        xarray.Dataset
            The result with a new ``significant`` and ``cluster`` on (term, voxel).
            ``attrs["settings"]["fdr"]`` is the new level, and ``attrs["fitted_fdr"]`` the fit's.

        Warns
        -----
        StatisticalWarning
            If a fit at this level may select more.

        Examples
        --------
        >>> import bnsp_dask as bnsp
        >>> maps = bnsp.open_store("bnsp-demo/voxelwise.zarr")
        >>> strict = maps.bnsp.with_fdr(0.01)
        >>> bool((strict.significant <= maps.significant).all()), strict.attrs["fitted_fdr"]
        (True, 0.1)
        """
        return self._at_level(fdr, lambda: select_at(self._result, fdr))

    def against_truth(self) -> pd.DataFrame:
        """Count each term's significant voxels against those planted in a simulated cohort.

        The cohort must come from a pipeline's ``[ingest.simulated]``.

        Returns
        -------
        pandas.DataFrame
            Indexed by term: the voxels ``planted``, those of them ``found``, and the ``false``
            findings. Terms with an effect have ``planted effect``, and its mean ``estimate``.

        Examples
        --------
        >>> from pathlib import Path
        >>> import bnsp_dask as bnsp
        >>> _ = Path("planted.toml").write_text('''
        ... out = "planted"
        ... report = false
        ... [ingest.simulated]
        ... resolution = 6
        ... effects.age = { centre = [0, -36, 18], effect = 1.0 }
        ... [voxelwise.maps]
        ... terms = ["age", "sex"]
        ... ''')
        >>> maps = bnsp.open_store(bnsp.run("planted.toml").loc["maps", "store"])
        >>> maps.bnsp.against_truth().query("found > 0.9 * planted").index.tolist()
        ['age']
        """
        if (planted := Attributes.of(self._maps).planted) is None:
            raise BnspError("Only a pipeline's simulated cohort has a known truth.")
        return truth_table(self._maps, planted)

    def clusters(self) -> pd.DataFrame:
        """List the clusters of significant voxels, each term's from its largest.

        A cluster's peak is its most probable voxel; of ties, the one with the largest z-score. A
        linked set's clusters are listed once, under its likeliest term.

        Returns
        -------
        pandas.DataFrame
            A row for each cluster:

            - ``term``, ``cluster``, ``voxels``, ``volume_mm3``: Its number and its size. On a
              mesh, ``voxels`` counts vertices, and the size is ``area_mm2``.
            - ``x``, ``y``, ``z``, ``pip``, ``qvalue``: Its peak in mm, and the evidence there. On a
              mesh, also its ``structure`` and ``vertex``.
            - ``coefficient``, ``peak_effect``, ``mean_effect``: The term's largest coefficient at
              the peak, and its effect given inclusion, there and over the cluster.
            - ``peak_lower``, ``peak_upper``: The 95% interval of that at the peak.
            - ``peak_standardized``, ``mean_standardized``: Both effects in residual sds.
            - ``peak_z``, ``mean_z``, ``familywise_p``: The z-scores, and the cluster's least
              familywise p-value, if the result has them.
            - ``linked_set``: If any term has one, the set's members.
            - ``peak_region``, ``regions``: With an atlas, the peak's region, and each one's share.

        Examples
        --------
        >>> import bnsp_dask as bnsp
        >>> maps = bnsp.open_store("bnsp-demo/voxelwise.zarr")
        >>> largest = maps.bnsp.clusters().query("cluster == 1").set_index("term")
        >>> largest.query("mean_effect < 0").index.tolist()
        ['cocaine', 'age']
        """
        return map_tables.cluster_table(self._maps)

    def linked_sets(self) -> pd.DataFrame:
        """List the sets of linked terms that have an effect, where the data cannot say which has.

        A set holds the term with the effect with a probability of 95%. Its members share one
        ``significant`` map, and their ``pip`` add up to the set's.

        Returns
        -------
        pandas.DataFrame
            A row for each member, the likeliest first: the ``linked_set``, named after that one,
            the ``term``, its ``set_probability``, and the set's ``term_qvalue`` and
            ``voxels_significant``.

        Examples
        --------
        >>> import warnings
        >>> import pandas as pd
        >>> import bnsp_dask as bnsp
        >>> people = pd.read_csv("bnsp-demo/data/participants.tsv", sep="\\t")
        >>> twin = people[["participant_id"]].assign(twin=people["snp03"])
        >>> how = {"adjust": "site", "participants": twin}
        >>> with warnings.catch_warnings(action="ignore", category=bnsp.StatisticalWarning):
        ...     maps = bnsp.fit_voxelwise("bnsp-demo/images.zarr", "snp03,twin", "set.zarr", **how)
        >>> maps.bnsp.linked_sets().set_index("term")["set_probability"].round(2).to_dict()
        {'snp03': 0.5, 'twin': 0.5}
        """
        return map_tables.set_table(self._maps)

    def regions(self) -> pd.DataFrame:
        """Summarise each term's map within each region of the atlas.

        The cohort must have been ingested with an `atlas`.

        Returns
        -------
        pandas.DataFrame
            A row for each ``term`` and ``region``: ``voxels_fitted``, ``voxels_significant``,
            ``mean_pip`` and ``mean_effect``. That is the mean of ``effect_mean``, and NaN for a
            term with several coefficients. Each member of a linked set has the set's whole ``pip``.

        Examples
        --------
        >>> import nibabel as nib
        >>> import numpy as np
        >>> import bnsp_dask as bnsp
        >>> mask = nib.load("bnsp-demo/data/mask.nii.gz")
        >>> sides = np.ones(mask.shape, "int16")
        >>> sides[len(sides) // 2 :] = 2  # 1 is the left half, and 2 the right
        >>> cohort = bnsp.ingest_images(
        ...     "bnsp-demo/data/*_fa.nii.gz",
        ...     "bnsp-demo/data/participants.tsv",
        ...     "sides.zarr",
        ...     mask=mask,
        ...     atlas=nib.Nifti1Image(sides, mask.affine),
        ... )
        >>> maps = bnsp.fit_voxelwise(cohort, "cocaine", "sides-maps.zarr", adjust="site")
        >>> maps.bnsp.regions().set_index("region")["voxels_significant"].idxmax()
        '1'
        """
        return map_tables.region_table(self._maps)

    def any_significant(self, terms: Terms = "*") -> xr.DataArray:
        """Find the voxels that are significant for at least one of some terms.

        Parameters
        ----------
        terms : str or list of str, default '*'
            The terms; * is a wildcard.

        Returns
        -------
        xarray.DataArray
            True or False, on (voxel).

        Examples
        --------
        >>> import bnsp_dask as bnsp
        >>> maps = bnsp.open_store("bnsp-demo/voxelwise.zarr")
        >>> genetic = maps.bnsp.any_significant("snp*")
        >>> bool(genetic[maps.significant.sel(term="snp03").values].all()), bool(genetic.all())
        (True, False)
        """
        known = list(self._maps["term"].values)
        chosen = self._maps["significant"].sel(
            term=select_columns(known, split_names(terms), "The result has no term")
        )
        description = "Whether the voxel is significant for any of the terms"
        return chosen.any("term").rename("any_significant").assign_attrs(description=description)

    def chain_summary(self, terms: Terms = "*") -> pd.DataFrame:
        """Summarise the birth-death chain's diagnostics over voxels (Table S1 of Azadeh et al.).

        The result must have been fitted with ``diagnostics=True``.

        Parameters
        ----------
        terms : str or list of str, default '*'
            The terms whose significant voxels are also summarised apart; * is a wildcard.

        Returns
        -------
        pandas.DataFrame
            A row for each set of ``voxels`` (all, significant) and ``measure`` (model_size,
            acceptance, frequency_correlation): ``count``, ``min``, ``25%``, ``median``, ``mean``,
            ``75%`` and ``max``.

        Examples
        --------
        >>> import bnsp_dask as bnsp
        >>> how = {"adjust": "site", "method": "birth-death", "diagnostics": True}
        >>> maps = bnsp.fit_voxelwise("bnsp-demo/images.zarr", "cocaine,age", "chain.zarr", **how)
        >>> sizes = maps.bnsp.chain_summary().query("measure == 'model_size'")
        >>> sizes.set_index("voxels")["mean"].idxmax()
        'significant'
        """
        return map_tables.chain_table(self._maps, self.any_significant(terms))

    def model_fit(self, terms: Terms = "*") -> pd.DataFrame:
        """Compare the averaged model's scores with the full model's (Table S2 of Azadeh et al.).

        The result must have been fitted with ``compare=True``. Lower scores are better.

        Parameters
        ----------
        terms : str or list of str, default '*'
            The terms whose significant voxels are also summarised apart; * is a wildcard.

        Returns
        -------
        pandas.DataFrame
            A row for each set of ``voxels`` (all, significant), ``measure`` (dic, bic, and lps at
            each share held out) and ``model`` (averaged, full, difference): ``count``, ``min``,
            ``25%``, ``median``, ``mean``, ``75%`` and ``max``. A difference also has ``t`` and
            ``p``, of the one-sided paired test that averaging scores lower.

        Examples
        --------
        >>> import bnsp_dask as bnsp
        >>> maps = bnsp.fit_voxelwise(
        ...     "bnsp-demo/images.zarr", "cocaine,age", "compared.zarr", adjust="site", compare=True
        ... )
        >>> bic = maps.bnsp.model_fit().query("voxels == 'all' and measure == 'bic'")
        >>> bic.set_index("model").loc[["averaged", "full"], "mean"].idxmin()
        'averaged'
        """
        return map_tables.fit_table(self._maps, self.any_significant(terms))

    def full_model(self) -> pd.DataFrame:
        """Compare the averaged effects with the full model's (section S4 of Azadeh et al.).

        The result must have been fitted with ``compare=True``.

        Returns
        -------
        pandas.DataFrame
            A row for each ``coefficient``: its effects' sd over voxels in ``sd_averaged`` and
            ``sd_full``, their ``correlation``, and the numbers of voxels ``significant_averaged``
            and ``significant_full``.

        Examples
        --------
        >>> import bnsp_dask as bnsp
        >>> maps = bnsp.fit_voxelwise(
        ...     "bnsp-demo/images.zarr", "cocaine,age", "compared.zarr", adjust="site", compare=True
        ... )
        >>> maps.bnsp.full_model().query("sd_averaged < sd_full")["coefficient"].tolist()
        ['cocaine', 'age']
        """
        return map_tables.coefficient_table(self._maps)


SPACE_QUERIES = {"edges": EdgeQueries}  # those that only some results have


def describe(result: xr.Dataset) -> dict[str, str]:
    attrs, space = Attributes.of(result), space_of(result)
    settings, method = attrs.settings, attrs.method
    if attrs.max_pip_error:
        method += f"; largest standard error of a probability {attrs.max_pip_error:.3f}"
    subjects, fitted = result["n_subjects"].values, f"{attrs.voxels_fitted:,}"
    if incomplete := np.count_nonzero((subjects > 0) & (subjects < attrs.subjects_used)):
        fitted += f", {incomplete:,} of them without some subjects"
    rule, scope = "the Bayesian rule", "for each term"
    if pooling := attrs.pooling:
        rule = f"pooling over {pooling.smoothing:.3g} mm and {pooling.permutations} permutations"
        if pooling.scales is not None:
            rule, scope = "a test of each term, then its posterior", "across terms and in each map"
        if pooling.scales:
            rule += f" with neighbours pooled over {attrs.scales_in_words(result)}"
    counts, clusters = (
        result["significant"].sum("voxel").values,
        result["cluster"].max("voxel").values,
    )
    sizes = "g learned" if attrs.learned_sizes else f"g = {attrs.g:g}"
    leads = map_tables.mapped_terms(result)
    points = space.units.capitalize() if isinstance(space, MappedSpace) else "Voxels"
    found = (
        f"{leads[term]} ({count:,}; {space.cluster_word}s: {number})"
        if isinstance(space, MappedSpace)
        else f"{leads[term]} ({count:,})"
        for term, count, number in zip(result["term"].values, counts, clusters, strict=True)
        if count and term in leads
    )
    return attrs.describe_design() | {
        "Terms": listing(result["term"].values),
        "Shares of variance": describe_shares(result),
        "Cautions": "; ".join([*attrs.scan_cautions, *attrs.cautions][:10]),
        "Prior": f"{sizes}, inclusion {attrs.inclusion}",
        "Method": method,
        "Converged": attrs.verdict,
        f"{points} fitted": fitted,
        "Zeros taken as values": f"{attrs.zeros_fitted:,}" if attrs.zeros_fitted else "",
        "Wild values set aside": f"{attrs.wild_values:,}" if attrs.wild_values else "",
        "Not fitted": unfitted_voxels(result),
        "Not testable": untested_terms(result),
        "Selection": f"{rule}, at a false discovery rate of {settings.fdr:g} {scope}",
        f"{points} selected": listing(found, 30) or "none",
    }


def export_files(result: xr.Dataset) -> Files:
    labels = file_labels(dict.fromkeys([*result["term"].values, *result["coefficient"].values]))
    queries, space, attrs = Queries(result), space_of(result), Attributes.of(result)
    yield from map_files(result.assign(any_significant=queries.any_significant()), space, labels)
    terms = result["term"].values
    counts = {
        "prior_probability": result["prior_probability"].values,
        "voxels_significant": result["significant"].sum("voxel").values,
        "voxels_tested": result["pip"].count("voxel").values,
        "mean_pip": result["pip"].mean("voxel").values,
        **{entry.name: result[entry.name].values for entry in TERM_TESTS if entry.name in result},
    }
    yield "terms.tsv", pd.DataFrame({"term": terms, "label": [labels[t] for t in terms], **counts})
    coefficients = result["coefficient"].values
    named = {"coefficient": coefficients, "label": [labels[c] for c in coefficients]}
    yield "coefficients.tsv", pd.DataFrame(named)
    if attrs.planted is not None:
        yield "truth.tsv", queries.against_truth().reset_index()
    if isinstance(space, Edges):
        yield "edges.tsv", (of_edges := EdgeQueries(result)).edges()
        yield "components.tsv", of_edges.components()
        if len(space.system_pairs()[0]):
            yield "systems.tsv", of_edges.systems()
    elif isinstance(space, MappedSpace):
        yield "clusters.tsv", queries.clusters()
    else:
        rows = map_tables.feature_table(result)
        significant = rows["significant"].astype(object).where(rows["pip"].notna())
        yield f"{space.units}.tsv", rows.assign(significant=significant)
        if "variance_share" in result:
            shares = result["variance_share"].to_dataset("component").to_dataframe()
            yield "variance_shares.tsv", shares[[space.marker, *COMPONENTS]]
    if len(sets := queries.linked_sets()):
        yield "linked_sets.tsv", sets
    for name, needs, table in (
        ("regions", "region", queries.regions),
        ("chain_summary", "acceptance", queries.chain_summary),
        ("model_fit", "dic", queries.model_fit),
        ("full_model", "dic", queries.full_model),
    ):
        if needs in result:
            yield f"{name}.tsv", table()
