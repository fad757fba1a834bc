"""A network result as tables: for `.bnsp`, `bnsp info` and `bnsp export`."""

import numpy as np
import pandas as pd
import xarray as xr

from bnsp_dask.errors import BnspError, listing, named, suggestion
from bnsp_dask.network.settings import ANALYSIS
from bnsp_dask.network.variables import Attributes
from bnsp_dask.presentation.export import Files
from bnsp_dask.presentation.subjects import describe_shares
from bnsp_dask.queries import BaseQueries
from bnsp_dask.spaces.edges import Edges

_COLUMNS = ("mean", "sd", "lower", "upper", "qvalue", "selected", "rhat", "ess")


class Queries(BaseQueries):
    """The queries of a network result."""

    kind = ANALYSIS.kind

    def with_fdr(self, fdr: float) -> xr.Dataset:
        """Select the edges again at another false discovery rate, from the stored q-values.

        The store does not change. The rate holds if it was chosen before seeing the findings.

        Parameters
        ----------
        fdr : float (above 0, below 1)
            False discovery rate of edges.

        Returns
        -------
        xarray.Dataset
            The result with a new ``edge_selected`` on (edge). ``attrs["settings"]["fdr"]`` is the
            new level, and ``attrs["fitted_fdr"]`` the fit's.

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
        return self._at_level(fdr, lambda: {"edge_selected": self._result["edge_qvalue"] <= fdr})

    def edges(self) -> pd.DataFrame:
        """List the edges by q-value, and then by the size of their mean in sds.

        Returns
        -------
        pandas.DataFrame
            Indexed by edge: ``node_a``, ``node_b``, the effect's ``mean``, ``sd``, ``lower`` and
            ``upper``, then ``qvalue``, ``selected``, ``rhat`` and ``ess``. Edges that were not
            fitted come last.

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
        columns |= {name: result[f"edge_{name}"].values for name in _COLUMNS}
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
    settings = attrs.settings
    figures = f"largest R-hat {attrs.max_rhat:.3f}, fewest effective draws {attrs.min_ess:.0f}"
    probability = result["node_probability"].to_series().sort_values(ascending=False)
    nodes = [f"{name} ({p:.2f})" for name, p in probability[probability > 0.5].items()]
    ranks = result["rank_probability"].to_series()
    unfitted = result.sizes["edge"] - attrs.edges_fitted
    return attrs.describe_design() | {
        "Response": attrs.likelihood.words.coding,
        "Shares of variance": describe_shares(result),
        "Prior": f"{settings.preset}, rank at most {settings.rank}",
        "Chains": f"{settings.chains} of {attrs.sweeps:,} sweeps; "
        f"{attrs.draws:,} draws kept of each, thinned by {attrs.thinning}",
        "Converged": f"{attrs.verdict} ({figures})",
        "Edges fitted": f"{attrs.edges_fitted:,}"
        + (f"; {unfitted:,} left out as constant or incomplete" if unfitted else ""),
        "Effective rank": f"{ranks.idxmax()}, with probability {ranks.max():.2f}",
        "Regions selected": f"{len(nodes)} of {len(probability)}"
        + (f": {listing(nodes)}" if nodes else ""),
        "Edges selected": f"{result['edge_selected'].values.sum()} "
        f"at a false discovery rate of {settings.fdr:g}",
    }


def export_files(result: xr.Dataset) -> Files:
    for name, dim in (("nodes.tsv", "node"), ("edges.tsv", "edge"), ("ranks.tsv", "rank")):
        labels = [label for label, each in result.coords.items() if each.dims == (dim,)]
        order = [dim, *sorted(str(label) for label in labels if label != dim)]
        order += [str(key) for key, each in result.data_vars.items() if each.dims == (dim,)]
        yield name, pd.DataFrame({key: result[key].values for key in order})
    if "lobe" in result.coords:
        yield "lobes.tsv", Queries(result).lobes().reset_index()
    positions = result[["latent_position", "latent_position_sd"]].to_dataframe(
        ["node", "dimension"]
    )
    yield "positions.tsv", positions.filter(regex="^(latent|dimension)_").reset_index()
