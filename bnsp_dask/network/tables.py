"""A network result as tables: for `.bnsp`, `bnsp info` and `bnsp export`."""

import numpy as np
import pandas as pd
import xarray as xr

from bnsp_dask.errors import BnspError, listing, named, suggestion
from bnsp_dask.network.settings import ANALYSIS
from bnsp_dask.network.summaries import selected_nodes
from bnsp_dask.network.variables import Attributes, learned_the_rank, learned_the_variance
from bnsp_dask.presentation.export import Files
from bnsp_dask.presentation.subjects import describe_shares
from bnsp_dask.queries import BaseQueries
from bnsp_dask.spaces.edges import Edges

_COLUMNS = ("mean", "sd", "lower", "upper", "qvalue", "selected", "rhat", "ess")
_NEWER_COLUMNS = ("support", "pattern", "pattern_lower", "pattern_upper", "pattern_qvalue")


class Queries(BaseQueries):
    """The queries of a network result."""

    kind = ANALYSIS.kind

    def with_fdr(self, fdr: float) -> xr.Dataset:
        """Select regions and edges again at another false discovery rate, from the stored q-values.

        The store does not change. The rate holds if it was chosen before seeing the findings.

        Parameters
        ----------
        fdr : float (above 0, below 1)
            False discovery rate of regions, and of edges.

        Returns
        -------
        xarray.Dataset
            The result with a new ``edge_selected`` and ``node_selected``. The new level is
            ``attrs["settings"]["fdr"]``, and ``attrs["fitted_fdr"]`` the fit's.

        Examples
        --------
        >>> import bnsp_dask as bnsp
        >>> network = bnsp.open_store("bnsp-demo/network.zarr")
        >>> lenient = network.bnsp.with_fdr(0.2)
        >>> lenient.attrs["settings"]["fdr"], lenient.attrs["fitted_fdr"]
        (0.2, 0.05)
        >>> bool((lenient.edge_selected >= network.edge_selected).all())
        True
        """
        result = self._result
        selected = {"edge_selected": result["edge_qvalue"] <= fdr}
        if "node_qvalue" in result:
            settings = Attributes.of(result).settings.model_copy(update={"fdr": fdr})
            selected["node_selected"] = selected_nodes(result["node_qvalue"], settings)
        return self._at_level(fdr, lambda: selected)

    def edges(self) -> pd.DataFrame:
        """List the edges by q-value, and then by the size of their mean in sds.

        Returns
        -------
        pandas.DataFrame
            Indexed by edge: ``node_a``, ``node_b``, the effect's ``mean``, ``sd``, ``lower`` and
            ``upper``, then ``qvalue``, ``selected``, ``rhat``, ``ess``, ``support``, and the
            ``pattern`` with its interval and q-value. Edges that were not fitted come last.

        Examples
        --------
        >>> import bnsp_dask as bnsp
        >>> network = bnsp.open_store("bnsp-demo/network.zarr")
        >>> edges = network.bnsp.edges()
        >>> "ctx-lh-precuneus--ctx-rh-precuneus" in edges.query("selected").index
        True
        """
        result = self._result
        columns = {name: result[name].values for name in ("node_a", "node_b")}
        names = [*_COLUMNS, *(_NEWER_COLUMNS if "edge_pattern" in result else ())]
        columns |= {name: result[f"edge_{name}"].values for name in names}
        table = pd.DataFrame(columns, pd.Index(result["edge"].values, name="edge"))
        return table.iloc[np.lexsort((-(table["mean"] / table["sd"]).abs(), table["qvalue"]))]

    def edge_matrix(self, variable: str = "edge_mean") -> pd.DataFrame:
        """Lay out a variable of the edges as a symmetric matrix.

        Parameters
        ----------
        variable : str, default 'edge_mean'
            Any variable on (edge).

        Returns
        -------
        pandas.DataFrame
            Regions by regions, with their names on both sides. The diagonal is NaN or False.

        Examples
        --------
        >>> import bnsp_dask as bnsp
        >>> network = bnsp.open_store("bnsp-demo/network.zarr")
        >>> selected = network.bnsp.edge_matrix("edge_selected")
        >>> selected.shape, bool(selected.loc["ctx-rh-precuneus", "ctx-lh-precuneus"])
        ((68, 68), True)
        """
        result = self._result
        known = [str(name) for name, values in result.data_vars.items() if values.dims == ("edge",)]
        if variable not in known:
            raise BnspError(f"The edges have no {variable!r}. {suggestion(variable, known)}")
        return Edges.of(result).matrix(result[variable].values)

    def systems(self) -> pd.DataFrame:
        """List the pairs of systems, with the clearest pattern first.

        The cohort must have been ingested with `nodes` that have lobes, or another grouping.

        Returns
        -------
        pandas.DataFrame
            Indexed by pair: the ``grouping``, the systems ``a`` and ``b``, the number of ``edges``
            between them, and their average ``pattern`` and summed ``effect``, each with its
            interval and q-value.

        Examples
        --------
        >>> import bnsp_dask as bnsp
        >>> network = bnsp.open_store("bnsp-demo/network.zarr")
        >>> int(network.bnsp.systems().loc["lobe: parietal--parietal", "edges"])
        45
        """
        result = self._result
        if "system_pair" not in result.coords:
            raise BnspError(
                f"The regions have no systems. Ingest the cohort with {named('nodes')}."
            )
        summaries = (
            f"{name}{part}"
            for name in ("pattern", "effect")
            for part in ("", "_lower", "_upper", "_qvalue")
        )
        names = ["grouping", "a", "b", "edges", *summaries]
        table = pd.DataFrame({name: result[f"system_{name}"].to_series() for name in names})
        clarity = (table["pattern"] / (table["pattern_upper"] - table["pattern_lower"])).abs()
        return table.iloc[np.lexsort((-clarity, table["pattern_qvalue"]))]

    def lobes(self) -> pd.DataFrame:
        """Count and name the selected regions of each lobe.

        The cohort must have been ingested with `nodes` that have lobes.

        Returns
        -------
        pandas.DataFrame
            Indexed by lobe: the numbers of ``regions`` and of those ``selected``, and the selected
            ones' ``names``.

        Examples
        --------
        >>> import bnsp_dask as bnsp
        >>> network = bnsp.open_store("bnsp-demo/network.zarr")
        >>> network.bnsp.lobes().loc["parietal", "names"]
        'ctx-lh-precuneus, ctx-rh-precuneus'
        """
        result = self._result
        if "lobe" not in result.coords:
            raise BnspError(f"The regions have no lobes. Ingest the cohort with {named('nodes')}.")
        nodes = pd.DataFrame(
            {name: result[name].values for name in ("lobe", "node", "node_selected")}
        )
        chosen = nodes["node"].where(nodes["node_selected"]).groupby(nodes["lobe"])
        names = chosen.agg(lambda regions: ", ".join(regions.dropna()))
        return pd.DataFrame({"regions": chosen.size(), "selected": chosen.count(), "names": names})


def describe(result: xr.Dataset) -> dict[str, str]:
    attrs = Attributes.of(result)
    settings, rate = attrs.settings, f"at a false discovery rate of {attrs.settings.fdr:g}"
    figures = f"largest R-hat {attrs.max_rhat:.3f}, fewest effective draws {attrs.min_ess:.0f}"
    nodes, ranks = name_selected_regions(result), result["rank_probability"].to_series()
    unfitted = result.sizes["edge"] - attrs.edges_fitted
    lines = attrs.describe_design() | {
        "Response": attrs.likelihood.words.coding,
        "Shares of variance": describe_shares(result),
        "Prior": f"{settings.preset}, rank at most {settings.rank}",
        "Chains": f"{settings.chains} of {attrs.sweeps:,} sweeps; "
        f"{attrs.draws:,} draws kept of each, thinned by {attrs.thinning}",
        "Converged": f"{attrs.verdict} ({figures})",
        "Edges fitted": f"{attrs.edges_fitted:,}"
        + (f"; {unfitted:,} left out as constant or incomplete" if unfitted else "")
        + (f"; {attrs.values_imputed:,} missing weights imputed" if attrs.values_imputed else ""),
    }
    if attrs.association_p is not None:
        found = "yes" if attrs.is_associated else "none shown"
        lines["Association"] = f"{found} (permutation p = {attrs.association_p:.2g})"
    if learned_the_variance(result):
        lines["Variance explained"] = variance_in_words(attrs)
    if attrs.is_associated:
        if "system_pair" in result.coords:
            pairs = Queries(result).systems().query("pattern_qvalue <= @settings.fdr").index
            found = _some_of(list(pairs), result.sizes["system_pair"])
            lines["Pairs of systems"] = f"by their pattern, {found}"
        count = (result["edge_pattern_qvalue"].values <= settings.fdr).sum()
        lines["Pattern"] = f"{count:,} edges go with the prediction, {rate}"
    if learned_the_rank(result):
        lines["Effective rank"] = f"{ranks.idxmax()}, with probability {ranks.max():.2f}"
    return lines | {
        "Regions selected": _some_of(nodes, result.sizes["node"]),
        "Edges selected": f"{result['edge_selected'].values.sum()} {rate}",
    }


def _some_of(names: list[str], count: int) -> str:
    return f"{len(names)} of {count}" + (f": {listing(names)}" if names else "")


def name_selected_regions(result: xr.Dataset) -> list[str]:
    """List the selected regions with their probabilities, the most probable first."""
    chosen = result["node_probability"].to_series()[result["node_selected"].values]
    ranked = chosen.sort_values(ascending=False, kind="stable")
    return [f"{name} ({probability:.2f})" for name, probability in ranked.items()]


def variance_in_words(attrs: Attributes) -> str:
    assert attrs.variance_explained is not None
    mean, lower, upper = attrs.variance_explained
    scale = " on the latent scale" if attrs.likelihood.latent else ""
    return (
        f"{attrs.loo_variance_explained:.0%} when each subject is predicted from the others, and "
        f"{mean:.0%}{scale} if the effects were known (95% interval {lower:.0%} to {upper:.0%})"
    )


def export_files(result: xr.Dataset) -> Files:
    for name, dim in (("nodes.tsv", "node"), ("edges.tsv", "edge"), ("ranks.tsv", "rank")):
        labels = [label for label, each in result.coords.items() if each.dims == (dim,)]
        order = [dim, *sorted(str(label) for label in labels if label != dim)]
        order += [str(key) for key, each in result.data_vars.items() if each.dims == (dim,)]
        yield name, pd.DataFrame({key: result[key].values for key in order})
    if "lobe" in result.coords:
        yield "lobes.tsv", Queries(result).lobes().reset_index()
    if "system_pair" in result.coords:
        yield "systems.tsv", Queries(result).systems().reset_index(drop=True)
    positions = result[["latent_position", "latent_position_sd"]].to_dataframe(
        ["node", "dimension"]
    )
    yield "positions.tsv", positions.filter(regex="^(latent|dimension)_").reset_index()
