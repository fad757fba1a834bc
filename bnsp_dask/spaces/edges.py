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
        label("grouping", "grouping", "Another column that groups the regions", optional=True),
        label("system", "node", "The region's group in it, or empty", optional=True)._replace(
            dims=("node", "grouping")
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
    def sections(self) -> NDArray[Any] | None:
        """What pictures sort the regions by: their lobes or, with none, their first systems."""
        return self.labels.get(
            "lobe", self.labels["system"][:, 0] if "system" in self.labels else None
        )

    @property
    def by_section(self) -> Integers:
        """The regions' order: by section if they have one, and otherwise as stored."""
        sections = np.zeros(len(self.nodes)) if self.sections is None else self.sections
        return np.argsort(sections, kind="stable")

    @property
    def groupings(self) -> pd.DataFrame:
        """Each region's system, or nothing, in each way of grouping them. Lobes are one."""
        table = pd.DataFrame(self.labels.get("system"), self.nodes, self.labels.get("grouping"))
        return table.assign(lobe=self.labels["lobe"]) if "lobe" in self.labels else table

    def system_pairs(self) -> tuple[pd.DataFrame, Integers]:
        """List the pairs of systems that edges join, and number each edge's on (grouping, edge).

        An edge with a region in no system has -1.
        """
        pairs: list[tuple[str, str, str]] = []
        numbers = np.full((self.groupings.shape[1], self.size), -1)
        for row, (grouping, column) in zip(numbers, self.groupings.items(), strict=True):
            codes, systems = pd.factorize(column.where(column != ""))
            low, high = np.sort(codes[np.array(np.triu_indices(len(codes), 1))], axis=0)
            found, places = np.unique((low * len(systems) + high)[low >= 0], return_inverse=True)
            row[low >= 0] = len(pairs) + places
            pairs += [(grouping, *systems[list(divmod(each, len(systems)))]) for each in found]
        return pd.DataFrame(pairs, columns=["system_grouping", "system_a", "system_b"]), numbers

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
        edges, systems = f"{self.size:,}", self.groupings.replace("", None).nunique()
        if gaps := int(cohort["weight"].isnull().any("subject").sum()):
            edges += f"; {gaps:,} are missing in some subject"
        return {
            "Regions": f"{len(self.nodes)} ({listing(self.nodes, 3)})",
            "Systems": listing(f"{n} by {name}" for name, n in systems.items()),
            "Edges": edges,
            "Transform": self.attributes["transform"] or "none",
        }
