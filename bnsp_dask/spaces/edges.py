"""The edges between a connectome's regions."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.errors import BnspError, listing
from bnsp_dask.spaces.space import Space
from bnsp_dask.storage.variables import data, label


class Edges(Space):
    name, cohort_kind, contents = "edges", "connectome cohort", "connectomes"
    unit, marker, point_names = "edge", "node_a", "edge"
    coordinates = (
        label("node", "node", "Region name"),
        label("lobe", "node", "Lobe of the region", optional=True),
        *(
            label(a, "node", f"Centre of the region, {a} in mm", "float64", optional=True)
            for a in "xyz"
        ),
        label("edge", "edge", "The two regions, as a--b; upper triangle, row by row"),
        label("node_a", "edge", "The edge's earlier region"),
        label("node_b", "edge", "The edge's later region"),
    )
    values = data("weight", "subject edge", "Connection weight as read; NaN if missing")
    attribute_names = ("transform",)

    @property
    def nodes(self) -> pd.Index:
        return pd.Index(self.labels["node"].tolist(), name="node")

    @property
    def centres(self) -> Floats | None:
        """The regions' centres in mm, a row each, if all are known."""
        centres = np.transpose(
            [self.labels.get(axis, np.nan * np.ones(len(self.nodes))) for axis in "xyz"]
        )
        return centres if np.isfinite(centres).all() else None

    @property
    def by_lobe(self) -> Integers:
        """The regions' order: by lobe if they have one, and otherwise as stored."""
        return np.argsort(self.labels.get("lobe", np.zeros(len(self.nodes))), kind="stable")

    def matrix(self, values: NDArray[Any]) -> pd.DataFrame:
        """Lay a value for each edge out as a symmetric matrix, with NaN or False elsewhere."""
        nodes = self.nodes
        a, b = (nodes.get_indexer(self.labels[end]) for end in ("node_a", "node_b"))
        kept = (a >= 0) & (b >= 0)  # the caller may have selected some regions
        matrix = np.full((len(nodes),) * 2, False if values.dtype == bool else np.nan)
        matrix[a[kept], b[kept]] = matrix[b[kept], a[kept]] = values[kept]
        return pd.DataFrame(matrix, nodes, nodes)

    def numbers_in(self, other: "Edges") -> Integers:
        """Find each edge among another cohort's, which has the same regions in any order."""
        ours, theirs = set(self.nodes), set(other.nodes)
        if ours != theirs:
            parts = {"lacks": sorted(ours - theirs), "adds": sorted(theirs - ours)}
            found = (f"{verb} {listing(names, 5)}" for verb, names in parts.items() if names)
            raise BnspError(f"The cohort's regions are not the fit's: it {', and '.join(found)}.")
        numbers = other.matrix(np.arange(other.size)).loc[self.nodes, self.nodes].to_numpy()
        return numbers[np.triu_indices(len(ours), 1)].astype(int)

    def describe(self, cohort: xr.Dataset) -> dict[str, str]:
        edges = f"{self.size:,}"
        if gaps := int(cohort["weight"].isnull().any("subject").sum()):
            edges += f"; {gaps:,} are missing in some subject, and fits leave those out"
        return {
            "Regions": f"{len(self.nodes)} ({listing(self.nodes, 3)})",
            "Edges": edges,
            "Transform": self.attributes["transform"] or "none",
        }
