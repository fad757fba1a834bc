"""Bayesian network regression and voxelwise model averaging for brain imaging cohorts."""

# ruff: noqa: F401

import pkgutil
from typing import TYPE_CHECKING, Any

import wrapt

from bnsp_dask.accessor import Accessor
from bnsp_dask.commands import COMMANDS
from bnsp_dask.errors import BnspError, ConvergenceWarning, StatisticalWarning, UnavailableError
from bnsp_dask.storage.versions import __version__

if TYPE_CHECKING:  # for editors; the names come from the commands
    from bnsp_dask import plots
    from bnsp_dask.cohort.connectomes import ingest_connectomes
    from bnsp_dask.cohort.features import ingest_table
    from bnsp_dask.cohort.images import ingest_images
    from bnsp_dask.cohort.surfaces import ingest_surfaces
    from bnsp_dask.datasets.demo import demo
    from bnsp_dask.network.estimators import NetworkClassifier, NetworkRegressor
    from bnsp_dask.network.evaluation.study.fit import study
    from bnsp_dask.network.evaluation.validation.fit import validate
    from bnsp_dask.network.fit import fit_network
    from bnsp_dask.network.predict import predict
    from bnsp_dask.pipelines.run import run
    from bnsp_dask.pipelines.withdraw import withdraw
    from bnsp_dask.results import export, info, report
    from bnsp_dask.screening.fit import screen
    from bnsp_dask.storage.opening import open_store
    from bnsp_dask.verifying import verify
    from bnsp_dask.voxelwise.fit import fit_voxelwise

# Loaded on first use, so that `bnsp --help` does not wait for NumPy, Dask and numba.
_PLACES = {command.function.partition(":")[2]: command.function for command in COMMANDS} | {
    "open_store": "bnsp_dask.storage.opening:open_store",
    "NetworkRegressor": "bnsp_dask.network.estimators:NetworkRegressor",
    "NetworkClassifier": "bnsp_dask.network.estimators:NetworkClassifier",
    "plots": "bnsp_dask.plots:",
}
__all__ = [*_PLACES, "BnspError", "ConvergenceWarning", "StatisticalWarning", "UnavailableError"]

# For the same reason, datasets get their `.bnsp` once xarray is loaded, whoever loads it.
wrapt.register_post_import_hook(
    lambda xarray: xarray.register_dataset_accessor("bnsp")(Accessor), "xarray"
)


def __getattr__(name: str) -> Any:
    if name not in _PLACES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(_PLACES[name])


def __dir__() -> list[str]:
    return __all__
