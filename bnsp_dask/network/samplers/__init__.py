"""The two models of a network regression, each with the starting and running of its chains."""

from bnsp_dask.network.regression import Regression
from bnsp_dask.network.samplers.default import DefaultModel
from bnsp_dask.network.samplers.model import Model
from bnsp_dask.network.samplers.paper import PaperModel
from bnsp_dask.network.settings import NetworkSettings


def make_model(regression: Regression, settings: NetworkSettings) -> Model:
    return (PaperModel if settings.preset == "paper" else DefaultModel)(regression, settings)
