"""What every space has, and what those that lie in the brain add."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bnsp_dask.arrays import Floats, Integers, Mask
from bnsp_dask.errors import BnspError, plural
from bnsp_dask.spaces.zeros import Zeros
from bnsp_dask.storage.variables import Variable

SCALES = (1, 2, 4)  # over which neighbours are pooled, in steps between points
# By file name: what makes the file from a value for each point, and one for between the points.
Writers = dict[str, Callable[[Floats, float], bytes]]


class Pooler(NamedTuple):
    """A way to pool each point's neighbours: sparse matrices, which apply in turn."""

    steps: tuple[sparse.csr_array, ...]
    # It applies to what the pooler before it gave, so that a wide scale needs few neighbours.
    widens: bool = True
    # What it pools is mostly noise that the points share. A test takes that away from each, and no
    # prior is learned from it: within one map, it would only echo the point's own evidence.
    is_noise: bool = False
    regions: sparse.csr_array | None = None  # each one's edges, where those can form subnetworks


class Space(ABC):
    """The points at which a cohort has values. It may have a class `Queries`, for `.bnsp`."""

    name: ClassVar[str]  # in a store's attribute `space`, and of its module in `presentation`
    cohort_kind: ClassVar[str]
    contents: ClassVar[str]  # what such a cohort holds, in words
    unit: str  # what a point is called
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
        """Say whether this is a dataset's space. Format 1 and cohorts do not name theirs."""
        # CIFTI has voxels or features too, and so their markers.
        alike = ("surface_format" in attributes) == ("surface_format" in cls.attribute_names)
        return cls.marker in labels and attributes.get("space", cls.name) == cls.name and alike

    @classmethod
    def of(cls, dataset: xr.Dataset) -> Self:
        """Take a dataset's space, which must be of this class."""
        if not cls.is_of(dataset.coords, dataset.attrs):
            raise BnspError(f"This needs {cls.contents}, and the dataset holds something else.")
        return cls(dataset.coords, dataset.attrs)

    @property
    def size(self) -> int:
        return self.labels[self.marker].size

    @property
    def units(self) -> str:
        return plural(self.unit)

    @classmethod
    def map_coordinates(cls) -> tuple[Variable, ...]:
        """List the coordinates as a voxelwise result has them, with the points on `voxel`."""
        return cls.coordinates

    @property
    def map_labels(self) -> dict[str, NDArray[Any]]:
        return self.labels

    def map_writers(self, stem: str) -> Writers:
        """Name the files that hold a map in the field's format, if it has one."""
        return {}

    @abstractmethod
    def describe(self, cohort: xr.Dataset) -> dict[str, str]:
        """Give the space's lines of `bnsp info`."""

    def scales(self, sd: float | None) -> list[float]:
        """List the sds over which neighbours are pooled: `sd` alone, or the space's own few.

        There are none if no point has a neighbour. An sd that is too wide is refused.
        """
        return []

    def scales_in_words(self, scales: Sequence[float]) -> str:
        """Say what is pooled, in words that follow "over"."""
        return f"sds of about {', '.join(f'{sd:.3g}' for sd in scales)} {self.distance_unit}"

    def poolers(self, among: Mask, sd: float | None) -> list[Pooler]:
        """Make what pools some points at each of the `scales`."""
        return []

    def count_neighbours(self, sd: float | None) -> int:
        """Count the points that the `poolers` together pool into one."""
        return 0

    def adjacency(self, among: Mask, connectivity: int) -> sparse.csr_array:
        """Make the matrix that is not zero where two of some points touch.

        It may have further columns, for hubs: all the points that touch one hub touch each other.
        """
        return sparse.eye_array(int(among.sum()), format="csr")


class MappedSpace(Space):
    """A space whose points have places in the brain: it can form clusters."""

    position: ClassVar[tuple[str, ...]]  # the coordinates that say where a peak is
    extents: Mapping[str, str]  # the columns for a cluster's size, and their units
    cluster_word: ClassVar[str] = "cluster"

    @abstractmethod
    def extent(self, points: Integers) -> dict[str, float]:
        """Measure a cluster, by those of the `extents` that apply to it."""

    @abstractmethod
    def in_words(self, position: Any) -> str:
        """Write a position, with its units, for a report."""

    @abstractmethod
    def connection_in_words(self, connectivity: int) -> str:
        """Say how the points of a cluster hang together, as an adjective."""

    def least_cluster(self, asked: int) -> int:
        """Give the fewest points in a cluster, from what the settings ask."""
        return asked

    def number_clusters(self, signs: Integers, connectivity: int, least: int) -> Integers:
        """Number the connected sets of one sign, from 1 for the largest.

        `signs` is 1 or -1 at significant points, else 0. Sets of under `least` points get 0.
        """
        components = np.zeros(self.size, int)
        for among in (signs > 0, signs < 0):
            if among.any():
                touching = self.adjacency(among, connectivity)
                touching.resize((touching.shape[1],) * 2)
                found = connected_components(touching, directed=False)[1][: among.sum()]
                components[among] = 1 + components.max() + found
        sizes = np.bincount(components)
        sizes[0] = 0
        order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes >= least)]
        numbers = np.zeros(len(sizes), int)
        numbers[order] = np.arange(1, len(order) + 1)
        return numbers[components]
