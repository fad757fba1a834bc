"""Drawing parcels, as any other features are."""

from bnsp_dask.presentation.features import draw_map

__all__ = ["draw_map"]
