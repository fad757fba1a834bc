"""Bayesian network regression and voxelwise model averaging for brain imaging cohorts."""

import importlib
from typing import TYPE_CHECKING, Any

from bnsp_dask.errors import BnspError, ConvergenceWarning, UnavailableError

if TYPE_CHECKING:
    from bnsp_dask import plots
    from bnsp_dask.cohort.connectomes import ingest_connectomes
    from bnsp_dask.cohort.features import ingest_table
    from bnsp_dask.cohort.images import ingest_images
    from bnsp_dask.network.fit import fit_network
    from bnsp_dask.network.predict import predict
    from bnsp_dask.pipelines.demo import demo
    from bnsp_dask.pipelines.run import run
    from bnsp_dask.pipelines.study import study
    from bnsp_dask.pipelines.validation import validate
    from bnsp_dask.reporting.page import report
    from bnsp_dask.results.export import export
    from bnsp_dask.results.info import info
    from bnsp_dask.storage.opening import open_store
    from bnsp_dask.voxelwise.fit import fit_voxelwise

__all__ = [
    "BnspError",
    "ConvergenceWarning",
    "UnavailableError",
    "demo",
    "export",
    "fit_network",
    "fit_voxelwise",
    "info",
    "ingest_connectomes",
    "ingest_images",
    "ingest_table",
    "open_store",
    "plots",
    "predict",
    "report",
    "run",
    "study",
    "validate",
]

# Loaded on first use, so that `bnsp --help` does not wait for Dask and numba.
_MODULES = {
    "demo": "pipelines.demo",
    "export": "results.export",
    "fit_network": "network.fit",
    "fit_voxelwise": "voxelwise.fit",
    "info": "results.info",
    "ingest_connectomes": "ingest.connectomes",
    "ingest_images": "ingest.images",
    "ingest_table": "ingest.features",
    "open_store": "storage.opening",
    "predict": "network.predict",
    "run": "pipelines.run",
    "report": "reporting.page",
    "study": "pipelines.study",
    "validate": "pipelines.validation",
}


def __getattr__(name: str) -> Any:
    if name == "plots":
        return importlib.import_module(f"{__name__}.plots")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    importlib.import_module(f"{__name__}.results.accessor")  # gives datasets their `.bnsp`
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
