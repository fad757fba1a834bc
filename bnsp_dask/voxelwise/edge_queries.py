"""The queries of a voxelwise result of connectomes: matrices, edges, components and systems."""

from typing import Any

import numpy as np
import pandas as pd

from bnsp_dask.errors import BnspError, named
from bnsp_dask.spaces.edges import Edges
from bnsp_dask.spaces.queries import one_map
from bnsp_dask.voxelwise import map_tables
from bnsp_dask.voxelwise.map_tables import MapQueries


class EdgeQueries(MapQueries):
    """The queries of a voxelwise result of connectomes."""

    def edge_matrix(self, variable: str, **labels: Any) -> pd.DataFrame:
        """Lay out one map of the edges as a symmetric matrix.

        Parameters
        ----------
        variable : str
            Any variable on (..., voxel).
        **labels
            A label for each of its other dimensions, such as ``term="age"``.

        Returns
        -------
        pandas.DataFrame
            Regions by regions, with their names on both sides. The diagonal is NaN or False.

        Examples
        --------
        >>> import bnsp_dask as bnsp
        >>> maps = bnsp.fit_voxelwise("bnsp-demo/connectomes.zarr", "memory", "edgewise.zarr")
        >>> maps.bnsp.edge_matrix("z_score", term="memory").shape
        (68, 68)
        """
        return Edges.of(self._maps).matrix(one_map(self._maps, variable, labels, None)[0])

    def edges(self) -> pd.DataFrame:
        """List the significant edges, each term's from the clearest.

        A linked set's are listed once, under its likeliest term.

        Returns
        -------
        pandas.DataFrame
            A row for each ``coefficient`` and edge: its ``term``, ``node_a`` and ``node_b``, the
            number of its ``component``, and the result's variables there.

        Examples
        --------
        >>> import bnsp_dask as bnsp
        >>> maps = bnsp.fit_voxelwise("bnsp-demo/connectomes.zarr", "memory", "edgewise.zarr")
        >>> bool((maps.bnsp.edges()["qvalue"] <= 0.1).all())
        True
        """
        maps, tables = self._maps, []
        Edges.of(maps)
        for term in map_tables.mapped_terms(maps):
            one = map_tables.of_term(maps, term)
            found = one.isel(voxel=one["significant"].values[0])
            tables.append(map_tables.significant_points(found, ["cluster"]))
        table = pd.concat(tables, ignore_index=True).drop(columns="significant")
        return table.rename(columns={"cluster": "component"})

    def components(self) -> pd.DataFrame:
        """List the sets of significant edges that hang together by their regions.

        As in the network-based statistic, edges of opposite signs are in separate ones.

        Returns
        -------
        pandas.DataFrame
            A row for each: its ``term``, the number of the ``component``, its counts of ``edges``
            and ``nodes``, its peak's ``node_a`` and ``node_b``, and the rest as in ``clusters``.

        Examples
        --------
        >>> import bnsp_dask as bnsp
        >>> maps = bnsp.fit_voxelwise("bnsp-demo/connectomes.zarr", "memory", "edgewise.zarr")
        >>> int(maps.bnsp.components()["edges"].sum()) == int(maps.significant.sum())
        True
        """
        Edges.of(self._maps)
        names = {"cluster": "component", "voxels": "edges"}
        return map_tables.cluster_table(self._maps).rename(columns=names)

    def systems(self) -> pd.DataFrame:
        """Summarise each term's map within each pair of systems.

        The cohort must have been ingested with `nodes` that have lobes, or another grouping.

        Returns
        -------
        pandas.DataFrame
            A row for each ``term``, ``grouping`` and pair of systems ``a`` and ``b``: its
            ``edges_fitted``, the significant ones that are ``rising`` and ``falling``, and its
            ``mean_pip`` and ``mean_effect``. A term with several coefficients has no effect
            here, and all its edges count as rising.

        Examples
        --------
        >>> import bnsp_dask as bnsp
        >>> maps = bnsp.fit_voxelwise("bnsp-demo/connectomes.zarr", "memory", "edgewise.zarr")
        >>> int(maps.bnsp.systems().query("a == b == 'parietal'")["edges_fitted"].item())
        45
        """
        maps, tables = self._maps, {}
        pairs, numbers = Edges.of(maps).system_pairs()
        if pairs.empty:
            raise BnspError(
                f"The regions have no systems. Ingest the cohort with {named('nodes')}."
            )
        pairs = pairs.rename(columns=lambda name: name.removeprefix("system_"))
        for term in maps["term"].values:
            one = map_tables.of_term(maps, term)
            effect = one["effect_mean"].values[0] * (1 if one.sizes["coefficient"] == 1 else np.nan)
            pip, significant = one["pip"].values[0], one["significant"].values[0]
            edges = pd.DataFrame(
                {
                    "edges_fitted": np.isfinite(pip),
                    "rising": significant & ~(effect < 0),
                    "falling": significant & (effect < 0),
                    "mean_pip": map_tables.of_whole_set(one, pip),
                    "mean_effect": map_tables.of_whole_set(one, effect),
                }
            )
            by_pair = pd.concat([edges] * len(numbers)).groupby(numbers.ravel())
            how = {name: "mean" if name.startswith("mean") else "sum" for name in edges}
            tables[term] = pairs.join(by_pair.agg(how))
        return pd.concat(tables, names=["term", None]).reset_index("term").reset_index(drop=True)
