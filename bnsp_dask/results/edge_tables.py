"""A network result's edges and regions, as tables."""

import numpy as np
import pandas as pd
import xarray as xr

from bnsp_dask.errors import BnspError, suggestion

_COLUMNS = ("mean", "sd", "lower", "upper", "qvalue", "selected", "rhat", "ess")


def edge_table(result: xr.Dataset) -> pd.DataFrame:
    """By q-value, and among ties by the mean in standard deviations. Unfitted edges come last."""
    columns = {name: result[name].values for name in ("node_a", "node_b")}
    columns |= {name: result[f"edge_{name}"].values for name in _COLUMNS}
    table = pd.DataFrame(columns, pd.Index(result["edge"].values, name="edge"))
    return table.iloc[np.lexsort((-(table["mean"] / table["sd"]).abs(), table["qvalue"]))]


def edge_matrix(result: xr.Dataset, variable: str) -> pd.DataFrame:
    known = [str(name) for name, own in result.data_vars.items() if own.dims == ("edge",)]
    if variable not in known:
        raise BnspError(f"The edges have no {variable!r}. {suggestion(variable, known)}")
    nodes, values = pd.Index(result["node"].values, name="node"), result[variable].values
    a, b = (nodes.get_indexer(result[end].values) for end in ("node_a", "node_b"))
    kept = (a >= 0) & (b >= 0)  # the caller may have selected some regions
    matrix = np.full((len(nodes),) * 2, False if values.dtype == bool else np.nan)
    matrix[a[kept], b[kept]] = matrix[b[kept], a[kept]] = values[kept]
    return pd.DataFrame(matrix, nodes, nodes)


def lobe_table(result: xr.Dataset) -> pd.DataFrame:
    if "lobe" not in result.coords:
        raise BnspError("The regions have no lobes. Ingest the cohort with --nodes.")
    nodes = pd.DataFrame({name: result[name].values for name in ("lobe", "node", "node_selected")})
    chosen = nodes["node"].where(nodes["node_selected"]).groupby(nodes["lobe"])
    names = chosen.agg(lambda own: ", ".join(own.dropna()))
    return pd.DataFrame({"regions": chosen.size(), "selected": chosen.count(), "names": names})
