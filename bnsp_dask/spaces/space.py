"""What every space has, and what those that lie in the brain add."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bnsp_dask.arrays import Floats, Integers, Mask
from bnsp_dask.errors import BnspError, listing, suggestion
from bnsp_dask.spaces.zeros import Zeros
from bnsp_dask.storage.variables import Variable

SCALES = (1, 2, 4)  # over which neighbours are pooled, in steps between points


class Space(ABC):
    """The points at which a cohort has values. It may have a class `Queries`, for `.bnsp`."""

    name: ClassVar[str]  # in a store's attribute `space`, and of its module in `presentation`
    cohort_kind: ClassVar[str]
    contents: ClassVar[str]  # what such a cohort holds, in words
    unit: ClassVar[str]  # what a point is called
    marker: ClassVar[str]  # a coordinate that every point has
    point_names: ClassVar[str | None] = None  # the coordinate that names each point, if one does
    coordinates: ClassVar[tuple[Variable, ...]]
    values: ClassVar[Variable]  # a cohort's, on subject and the points' dimension
    attribute_names: ClassVar[tuple[str, ...]]  # of the root attributes that belong to it
    one_unit: ClassVar[bool] = True  # whether all points' values are in the same unit
    distance_unit: ClassVar[str] = "mm"
    zeros: ClassVar[Zeros] = "value"  # what an exact zero is, unless the user says
    geometry: ClassVar[tuple[str, ...]] = ()  # the coordinates that neighbours are found from

    def __init__(self, labels: Mapping[Any, Any], attributes: Mapping[Any, Any]) -> None:
        names = (entry.name for entry in self.coordinates if entry.name in labels)
        self.labels: dict[str, NDArray[Any]] = {name: np.asarray(labels[name]) for name in names}
        self.attributes = {name: attributes[name] for name in self.attribute_names}
        self.attributes["space"] = self.name

    @classmethod
    def is_of(cls, labels: Mapping[Any, Any], attributes: Mapping[Any, Any]) -> bool:
        """Say whether this is a dataset's space. Format 1 has only its coordinates to go by."""
        return cls.marker in labels and attributes.get("space", cls.name) == cls.name

    @classmethod
    def of(cls, dataset: xr.Dataset) -> Self:
        """Take a dataset's space, which must be of this class."""
        if not cls.is_of(dataset.coords, dataset.attrs):
            raise BnspError(f"This needs {cls.contents}, and the dataset holds something else.")
        return cls(dataset.coords, dataset.attrs)

    @property
    def size(self) -> int:
        return self.labels[self.marker].size

    @abstractmethod
    def describe(self, cohort: xr.Dataset) -> dict[str, str]:
        """Give the space's lines of `bnsp info`."""

    def scales(self, sd: float | None) -> list[float]:
        """List the sds over which neighbours are pooled: `sd` alone, or the space's own few.

        There are none if no point has a neighbour. An sd that is too wide is refused.
        """
        return []

    def poolers(self, among: Mask, sd: float | None) -> list[sparse.csr_array]:
        """Make the matrices that pool some points at each of the `scales`.

        Each applies to what the one before it gave, so that a wide scale needs few neighbours.
        """
        return []

    def count_neighbours(self, sd: float | None) -> int:
        """Count the points that the `poolers` together pool into one."""
        return 0

    def adjacency(self, among: Mask, connectivity: int) -> sparse.csr_array:
        """Make the matrix that is not zero where two of some points touch."""
        return sparse.eye_array(int(among.sum()), format="csr")


class MappedSpace(Space):
    """A space whose points have places in the brain: it can form clusters and write maps."""

    position: ClassVar[tuple[str, ...]]  # the coordinates that say where a peak is
    extent_name: ClassVar[str]  # the column for a cluster's size in physical units
    extent_unit: ClassVar[str]
    map_ending: ClassVar[str]

    @abstractmethod
    def extent(self, points: Integers) -> float:
        """Measure these points in the units of `extent_name`."""

    @abstractmethod
    def in_words(self, position: Any) -> str:
        """Write a position, with its units, for a report."""

    @abstractmethod
    def connection_in_words(self, connectivity: int) -> str:
        """Say how the points of a cluster hang together, as an adjective."""

    @abstractmethod
    def map_file(self, values: Floats, fill: float) -> bytes:
        """Write a value for each point in the field's format, with `fill` between the points."""

    def number_clusters(self, signs: Integers, connectivity: int, least: int) -> Integers:
        """Number the connected sets of one sign, from 1 for the largest.

        `signs` is 1 or -1 at significant points, else 0. Sets of under `least` points get 0.
        """
        components = np.zeros(self.size, int)
        for among in (signs > 0, signs < 0):
            if among.any():
                found = connected_components(self.adjacency(among, connectivity), directed=False)[1]
                components[among] = 1 + components.max() + found
        sizes = np.bincount(components)
        sizes[0] = 0
        order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes >= least)]
        numbers = np.zeros(len(sizes), int)
        numbers[order] = np.arange(1, len(order) + 1)
        return numbers[components]


def select_maps(maps: xr.Dataset, variable: str, labels: Mapping[str, Any]) -> xr.DataArray:
    known = [str(name) for name, values in maps.data_vars.items() if "voxel" in values.dims]
    if variable not in known:
        raise BnspError(f"There is no map {variable!r}. {suggestion(variable, known)}")
    values = maps[variable]
    for dim, label in labels.items():
        if dim not in values.dims:
            raise BnspError(f"{variable} is on {listing(values.dims)}, and not on {dim}.")
        for each in np.atleast_1d(label).tolist():
            if each not in values[dim].values:
                choices = suggestion(str(each), map(str, values[dim].values))
                raise BnspError(f"The result has no {dim} {each!r}. {choices}")
    return values.sel(labels)
