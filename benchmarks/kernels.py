"""Our kernels beside their peers, on one core, in one run. Needs R with the package BMS."""

import itertools
import os
import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.connectome_data import functional
from benchmarks.plain_gibbs import plain_gibbs
from bnsp_dask.datasets.networks import low_rank_truth, simulate_subjects
from bnsp_dask.network.likelihoods import Normal
from bnsp_dask.network.regression import Sample, prepare
from bnsp_dask.network.samplers import make_model
from bnsp_dask.network.schedule import Segment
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


def model_of(sample, **options):
    settings = NetworkSettings(response="y", **options)
    return make_model(prepare(Sample(*sample, Normal("y")), settings), settings)


def advance(model, state, rng, sweeps, keep=True):
    return model.advance(state, Segment(sweeps, 0 if keep else None), rng)


def network_sweep(rng):
    """Milliseconds a sweep of each sampler, on simulated functional connectomes."""
    rows = {}
    for nodes, subjects in ((20, 70), (68, 300), (200, 500)):
        (weights, table, _), _ = functional(rng, nodes, subjects)
        rows[nodes, subjects] = row = {}
        for preset, count in (("default", 2000), ("paper", 200)):
            model = model_of((weights, weights[:, :0], table["y"].to_numpy()), preset=preset)
            advance(model, state := model.start(0, rng), rng, range(count), False)
            seconds, _ = timed(advance, model, state, rng, range(1000, 1000 + count), False)
            row[preset] = 1e3 * seconds / count
    return pd.DataFrame(rows).T.eval("ratio = paper / default")


def effective_draws(rng, data_sets=5, sweeps=20_000):
    """Simulation 1, case 1, under the paper's prior. The worst edge's, after 2,000 sweeps."""
    rows = []

    def ours(model, state, count):
        return advance(model, state, rng, range(count)).effects

    def plain(model, state, count):
        return plain_gibbs(model.data, model.prior, state, rng, count)

    for _ in range(data_sets):
        sample = simulate_subjects(rng, low_rank_truth(rng, 20, 2, 0.5), 70)
        model, row, means = model_of(sample, rank=2, preset="paper", standardize=False), {}, []
        for sampler in (ours, plain):
            sampler(model, model.start(0, rng), 1)
            seconds, effects = timed(sampler, model, model.start(0, rng), sweeps)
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
    seconds = {}
    for nodes, subjects in itertools.product((20, 40, 60, 80, 100), (70, 100, 150)):
        sample = simulate_subjects(rng, low_rank_truth(rng, nodes, 2, 0.5), subjects)
        model = model_of(sample, preset="paper", standardize=False, warmup=200)
        advance(model, state := model.start(0, rng), rng, range(200))
        seconds[nodes, subjects] = 50 * timed(advance, model, state, rng, range(200, 1200))[0]
    return pd.Series(seconds).rename_axis(["regions", "subjects"]).unstack()
