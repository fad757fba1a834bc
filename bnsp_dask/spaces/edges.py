"""The edges between a connectome's regions."""

import functools
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from scipy import sparse

from bnsp_dask.arrays import Floats, Integers, Mask
from bnsp_dask.errors import BnspError, listing, named
from bnsp_dask.io.writing import as_tsv
from bnsp_dask.spaces.space import MappedSpace, Pooler, Writers
from bnsp_dask.storage.variables import Variable, data, label

_MOST_GROUPINGS = 3  # whose pairs of systems are pooled


class Edges(MappedSpace):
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
        label("system", "node grouping", "The region's group in it, or empty", optional=True),
        label(
            "tangent_reference",
            "node other_node",
            "The covariance at which tangent connectomes were taken",
            "float64",
            optional=True,
        ),
        label("edge", "edge", "The two regions, as a--b; upper triangle, row by row"),
        label("node_a", "edge", "The edge's earlier region"),
        label("node_b", "edge", "The edge's later region"),
    )
    values = data("weight", "subject edge", "Connection weight as read; NaN if missing")
    attribute_names = ("transform",)
    geometry = ("node", "lobe", "grouping", "system", "node_a", "node_b")
    position, extents = ("node_a", "node_b"), MappingProxyType({"nodes": "Regions"})
    cluster_word = "component"

    def __init__(self, labels: Mapping[Any, Any], attributes: Mapping[Any, Any]) -> None:
        centres = {axis: labels[f"node_{axis}"] for axis in "xyz" if f"node_{axis}" in labels}
        super().__init__({**labels, **centres}, attributes)
        if "timeseries" in attributes:
            self.attributes["timeseries"] = attributes["timeseries"]

    @classmethod
    def map_coordinates(cls) -> tuple[Variable, ...]:
        return tuple(
            entry._replace(
                path=_in_maps(entry.path),
                dims=("voxel",) if entry.dims == ("edge",) else entry.dims,
            )
            for entry in cls.coordinates
        )

    @property
    def map_labels(self) -> dict[str, NDArray[Any]]:
        return {_in_maps(name): values for name, values in self.labels.items()}

    @functools.cached_property
    def ends(self) -> Integers:
        """The places of the edges' regions, on (end, edge), or -1 for one that was not selected."""
        return np.array([self.nodes.get_indexer(self.labels[end]) for end in self.position])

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
            low, high = np.sort(np.append(codes, -1)[self.ends], axis=0)
            found, places = np.unique((low * len(systems) + high)[low >= 0], return_inverse=True)
            row[low >= 0] = len(pairs) + places
            pairs += [(grouping, *systems[list(divmod(each, len(systems)))]) for each in found]
        return pd.DataFrame(pairs, columns=["system_grouping", "system_a", "system_b"]), numbers

    def matrix(self, values: NDArray[Any]) -> pd.DataFrame:
        """Lay a value for each edge out as a symmetric matrix, with NaN or False elsewhere."""
        nodes, (a, b) = self.nodes, self.ends
        kept = (a >= 0) & (b >= 0)  # the caller may have selected some regions
        matrix = np.full((len(nodes),) * 2, False if values.dtype == bool else np.nan)
        matrix[a[kept], b[kept]] = matrix[b[kept], a[kept]] = values[kept]
        return pd.DataFrame(matrix, nodes, nodes)

    @property
    def _pooled_groupings(self) -> list[str]:
        return list(self.groupings.columns[:_MOST_GROUPINGS])

    def scales(self, sd: float | None) -> list[float]:
        """Edges have no distances, so this only numbers the ways of pooling."""
        if sd:
            raise BnspError(
                f"Edges have no distances between them. Leave out {named('smoothing')}."
            )
        return [1.0 + number for number in range(1 + len(self._pooled_groupings))]

    def scales_in_words(self, scales: Sequence[float]) -> str:
        pairs = (
            f", or a pair of systems by {listing(names)}"
            if (names := self._pooled_groupings)
            else ""
        )
        return f"the edges that share a region{pairs}"

    def count_neighbours(self, sd: float | None) -> int:
        return 6 * (1 + len(self.scales(sd)))

    def poolers(self, among: Mask, sd: float | None) -> list[Pooler]:
        """Each sums the edges of a region or a pair of systems, and then hands the sums back.

        The neighbours' evidence is what that has beyond the mean of all edges.
        """
        regions = _members(self.ends[:, among])
        edges_of = regions.T.tocsr()
        pairs = self.system_pairs()[1][:_MOST_GROUPINGS, None, among]
        return [
            _beyond_the_mean(regions)._replace(regions=edges_of),
            *(_beyond_the_mean(_members(groups)) for groups in pairs),
            Pooler((edges_of, regions), widens=False, is_noise=True),
        ]

    def adjacency(self, among: Mask, connectivity: int) -> sparse.csr_array:
        """The regions are the hubs."""
        names = np.array([self.labels[end][among] for end in self.position])
        return _members(pd.factorize(names.ravel())[0].reshape(2, -1) + among.sum())

    def least_cluster(self, asked: int) -> int:
        """One edge is no speck of noise, as one voxel may be."""
        return 1

    def extent(self, points: Integers) -> dict[str, float]:
        return {"nodes": len({*self.labels["node_a"][points], *self.labels["node_b"][points]})}

    def in_words(self, position: Any) -> str:
        return " to ".join(position)

    def connection_in_words(self, connectivity: int) -> str:
        return "connected"

    def map_writers(self, stem: str) -> Writers:
        def write(values: Floats, fill: float) -> bytes:
            return as_tsv(self.matrix(values.astype(float)).reset_index(allow_duplicates=True))

        return {f"{stem}.tsv": write}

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
            "From time series": self.attributes.get("timeseries", ""),
        }


def _in_maps(name: str) -> str:
    """Rename the regions' centres, since a map's x, y and z are those of its points."""
    return f"node_{name}" if name in ("x", "y", "z") else name


def _beyond_the_mean(members: sparse.csr_array) -> Pooler:
    """Pool the edges of each group, less the mean of all. The sum of all is one more group."""
    edges, sizes = members.shape[0], members.sum(axis=0)
    members, sizes = members[:, sizes < edges], sizes[sizes < edges]
    summing = sparse.vstack([members.T, np.ones((1, edges))], "csr", np.float32)
    shares = -(members @ sizes)[:, None] / edges
    return Pooler((summing, sparse.hstack([members, shares], "csr", np.float32)), widens=False)


def _members(groups: Integers) -> sparse.csr_array:
    """Make the matrix of edges by groups, from the groups that each is in. -1 is none."""
    edges, held = np.indices(groups.shape)[1], groups >= 0
    entries = np.ones(held.sum(), np.float32), (edges[held], groups[held])
    return sparse.csr_array(entries, (groups.shape[1], groups.max(initial=0) + 1))
