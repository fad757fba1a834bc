"""Pictures of results. Each takes a result or its path, and returns a matplotlib figure."""

from bnsp_dask.registry import ANALYSES

_MODULES = [analysis.load("plots") for analysis in ANALYSES]
_FIGURES = {name: getattr(module, name) for module in _MODULES for name in module.__all__}
globals().update(_FIGURES)
__all__ = sorted(_FIGURES)
