"""Network fits in memory, for tests that need no store."""

import numpy as np

from bnsp_dask.network.convergence import ChainsInMemory, sample_until_converged
from bnsp_dask.network.likelihoods import Normal, Probit
from bnsp_dask.network.regression import Sample, prepare
from bnsp_dask.network.samplers import make_model
from bnsp_dask.network.samplers.model import Model
from bnsp_dask.network.settings import NetworkSettings

NORMAL, BINARY = Normal("y"), Probit("y", ["0", "1"])


def regression_of(subjects, likelihood=NORMAL, **options):
    """`subjects` is a sample, or its weights, adjustment and response."""
    settings = NetworkSettings(**{"response": "y", "chains": 2} | options)
    given = subjects if isinstance(subjects, Sample) else Sample(*subjects, likelihood)
    return prepare(given, settings), settings


def run_chains(subjects, likelihood=NORMAL, **options):
    """Run a model's chains, or those of some subjects."""
    if not isinstance(model := subjects, Model):
        model = make_model(*regression_of(subjects, likelihood, **options))
    sample_until_converged(chains := ChainsInMemory(model))
    return chains


def draws_of(chains):
    return {name: np.concatenate(values) for name, values in chains.draws().items()}


def sample(subjects, draws, likelihood=NORMAL, **options):
    return draws_of(run_chains(subjects, likelihood, draws=draws, **options))
