"""Where a cohort's values lie: in a volume, on surfaces or edges, or on plain features."""

from collections.abc import Iterable, Mapping
from typing import Any

from bnsp_dask.errors import BnspError
from bnsp_dask.spaces.edges import Edges
from bnsp_dask.spaces.features import Features
from bnsp_dask.spaces.parcels import Parcels
from bnsp_dask.spaces.space import Space
from bnsp_dask.spaces.surface import Surface
from bnsp_dask.spaces.volume import Volume
from bnsp_dask.storage.variables import Variable

SPACES: tuple[type[Space], ...] = (Volume, Features, Edges, Surface, Parcels)


def coordinates_of(tables: Iterable[tuple[Variable, ...]]) -> list[Variable]:
    """Merge several spaces' coordinates. Those that some lack are optional."""
    by_path = [{entry.path: entry for entry in table} for table in tables]
    merged = {path: entry for each in by_path for path, entry in each.items()}
    return [
        entry._replace(optional=any(path not in each or each[path].optional for each in by_path))
        for path, entry in merged.items()
    ]


def find_space(labels: Mapping[Any, Any], attributes: Mapping[Any, Any]) -> Space:
    """Make the space that these coordinates and root attributes describe."""
    for space in SPACES:
        if space.is_of(labels, attributes):
            return space(labels, attributes)
    raise BnspError("The dataset has lost the coordinates that say where its values lie.")


def space_of(dataset: Any) -> Space:
    """Find the space of a cohort, of a result, or of a selection from either."""
    return find_space(dataset.coords, dataset.attrs)
