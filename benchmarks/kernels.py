"""Our kernels beside their peers, on one core, in one run. Needs R with the package BMS."""

import itertools
import os
import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.linalg.blas import dsyrk

from benchmarks.plain_gibbs import plain_gibbs
from bnsp_dask.datasets.networks import low_rank_truth, simulate_subjects
from bnsp_dask.network.chain import advance, dispersed_start
from bnsp_dask.network.likelihoods import Normal
from bnsp_dask.network.model import Sample, make_model
from bnsp_dask.network.settings import NetworkSettings
from bnsp_dask.numerics.diagnostics import diagnose
from bnsp_dask.voxelwise.averaging import Averaging, average_models
from bnsp_dask.voxelwise.sums import make_regressors, sum_over_subjects

HERE = Path(__file__).parent
REFERENCE = HERE.parent / "tests" / "reference"


def timed(function, *arguments):
    started = time.perf_counter()
    answer = function(*arguments)
    return time.perf_counter() - started, answer


def voxel_kernels(rng):
    terms, values, exact = (
        pd.read_csv(REFERENCE / f"{name}.tsv", sep="\t", index_col=0)
        for name in ("covariates", "responses", "exact_24")
    )
    exact = exact.pivot(columns="term", values="pip").loc[values.columns, terms.columns].to_numpy()

    def row(seconds, pip):
        """The largest error is that of one pass over the 48 voxels, averaged over passes."""
        errors = np.abs(pip.reshape(-1, *exact.shape) - exact)
        return {
            "ms per voxel": 1000 * seconds / len(pip),
            "rms error": np.sqrt(np.mean(errors**2)),
            "largest error": errors.max(axis=(1, 2)).mean(),
            "passes above 0.05": np.mean(errors.max(axis=(1, 2)) > 0.05),
        }

    command = ["Rscript", HERE / "bms.R", REFERENCE]
    printed = subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, text=True)
    bms = np.loadtxt(printed.splitlines())
    rows = {"BMS": row(bms[:, 0].sum(), bms[:, 1:])}
    regressors = make_regressors(terms.to_numpy(float), [1] * 24, np.zeros((58, 0)))

    def fit(method, voxels):
        averaging = Averaging(np.full(24, 0.5), method, g=576.0)
        return average_models(regressors, sum_over_subjects(regressors, voxels), averaging, rng)

    for method, passes in (("informed", 80), ("birth-death", 40), ("exact", 2)):
        fit(method, values.to_numpy()[:, :1])
        seconds, posterior = timed(fit, method, np.tile(values, passes))
        rows[method] = row(seconds, posterior.inclusion)
    table = pd.DataFrame.from_dict(rows, orient="index")
    return table.assign(**{"times BMS": table.at["BMS", "ms per voxel"] / table["ms per voxel"]})


def network_sweep(rng):
    sample = simulate_subjects(rng, low_rank_truth(rng, 68, 3, 0.5), 79)
    regressors, rows = np.asfortranarray(sample.weights), {}
    for preset in ("default", "paper"):
        settings = NetworkSettings(response="y", rank=9, preset=preset)
        model = make_model(Sample(*sample, Normal("y")), settings)
        state = dispersed_start(model, 9, rng)
        advance(model, state, rng, range(1000), 1000)
        sweeps, products = [], []
        for start in range(1000, 4000, 200):  # in turns, so that both meet the same noise
            sweeps.append(
                timed(advance, model, state, rng, range(start, start + 200), 1000)[0] / 200
            )
            products.append(np.median([timed(dsyrk, 1.0, regressors)[0] for _ in range(100)]))
        sweep, product = np.median(sweeps), np.median(products)
        rows[preset] = {
            "ms per sweep": 1e3 * sweep,
            "ms per syrk": 1e3 * product,
            "ratio": sweep / product,
        }
    return pd.DataFrame.from_dict(rows, orient="index")


def effective_draws(rng, data_sets=5, sweeps=20_000):
    """Simulation 1, case 1, under the paper's prior. The worst edge's, after 2,000 sweeps."""
    settings, rows = NetworkSettings(response="y", rank=2, preset="paper", standardize=False), []

    def ours(model, state, count):
        return advance(model, state, rng, range(count), 1000).effects

    def plain(model, state, count):
        return plain_gibbs(model.data, model.prior, state, rng, count)

    for _ in range(data_sets):
        sample = simulate_subjects(rng, low_rank_truth(rng, 20, 2, 0.5), 70)
        model, row, means = make_model(Sample(*sample, Normal("y")), settings), {}, []
        for sampler in (ours, plain):
            sampler(model, dispersed_start(model, 2, rng), 1)
            seconds, effects = timed(sampler, model, dispersed_start(model, 2, rng), sweeps)
            row[f"{sampler.__name__}, ms per sweep"] = 1e3 * seconds / sweeps
            row[f"{sampler.__name__}, per s"] = (
                diagnose(effects[None, 2000:])["ess"].min() / seconds
            )
            means.append(effects[2000:].mean(axis=0))
        row["ratio"] = row["ours, per s"] / row["plain, per s"]
        rows.append(row | {"rms gap of means": np.sqrt(np.mean(np.subtract(*means) ** 2))})
    return pd.DataFrame(rows).agg(["median", "min", "max"])


def table_11(rng):
    """Seconds for 50,000 sweeps under the paper's prior with R = 5, scaled from 1,000."""
    settings, seconds = NetworkSettings(response="y", preset="paper", standardize=False), {}
    for nodes, subjects in itertools.product((20, 40, 60, 80, 100), (70, 100, 150)):
        sample = simulate_subjects(rng, low_rank_truth(rng, nodes, 2, 0.5), subjects)
        model = make_model(Sample(*sample, Normal("y")), settings)
        state = dispersed_start(model, 5, rng)
        advance(model, state, rng, range(200), 200)
        seconds[nodes, subjects] = 50 * timed(advance, model, state, rng, range(200, 1200), 200)[0]
    return pd.Series(seconds).rename_axis(["regions", "subjects"]).unstack()
