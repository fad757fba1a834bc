"""Where a cohort's values lie: in a volume, on edges, or on plain features."""

from collections.abc import Mapping
from typing import Any

from bnsp_dask.errors import BnspError
from bnsp_dask.spaces.edges import Edges
from bnsp_dask.spaces.features import Features
from bnsp_dask.spaces.space import Space
from bnsp_dask.spaces.volume import Volume

SPACES: tuple[type[Space], ...] = (Volume, Features, Edges)


def find_space(labels: Mapping[Any, Any], attributes: Mapping[Any, Any]) -> Space:
    """Make the space that these coordinates and root attributes describe."""
    for space in SPACES:
        if space.is_of(labels, attributes):
            return space(labels, attributes)
    raise BnspError("The dataset has lost the coordinates that say where its values lie.")


def space_of(dataset: Any) -> Space:
    """Find the space of a cohort, of a result, or of a selection from either."""
    return find_space(dataset.coords, dataset.attrs)
