"""Our kernels beside their peers, on one core, in one run. Needs R with the package BMS."""

import os
import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.linalg.blas import dsyrk
from threadpoolctl import threadpool_info

from bnsp_dask.execution.blas import single_threaded_blas
from bnsp_dask.network.chain import advance, dispersed_start
from bnsp_dask.network.model import make_model
from bnsp_dask.network.settings import NetworkSettings
from bnsp_dask.network.simulation import low_rank_truth, simulate_subjects
from bnsp_dask.voxelwise.averaging import Plan, average_models
from bnsp_dask.voxelwise.sums import make_design, sum_over_subjects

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
        }

    command = ["Rscript", HERE / "bms.R", REFERENCE]
    printed = subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, text=True)
    bms = np.loadtxt(printed.splitlines())
    rows = {"BMS": row(bms[:, 0].sum(), bms[:, 1:])}
    design = make_design(terms.to_numpy(float), [1] * 24, np.zeros((58, 0)))

    def fit(method, voxels):
        plan = Plan(np.full(24, 0.5), method, g=576.0)
        return average_models(design, sum_over_subjects(design, [voxels]), plan, rng)

    for method, passes in (("informed", 80), ("birth-death", 40), ("exact", 2)):
        fit(method, values.to_numpy()[:, :1])
        seconds, posterior = timed(fit, method, np.tile(values, passes))
        rows[method] = row(seconds, posterior["pip"].T)
    table = pd.DataFrame.from_dict(rows, orient="index")
    return table.assign(**{"times BMS": table.at["BMS", "ms per voxel"] / table["ms per voxel"]})


def network_sweep(rng):
    sample = simulate_subjects(rng, low_rank_truth(rng, 68, 3, 0.5), 79)
    design, rows = np.asfortranarray(sample.weights), {}
    for preset in ("default", "paper"):
        settings = NetworkSettings(response="y", rank=9, preset=preset)
        model = make_model(sample, settings)
        state = dispersed_start(model, 9, rng)
        advance(model, state, rng, range(1000), 1000)
        sweeps, products = [], []
        for start in range(1000, 4000, 200):  # in turns, so that both meet the same noise
            sweeps.append(
                timed(advance, model, state, rng, range(start, start + 200), 1000)[0] / 200
            )
            products.append(np.median([timed(dsyrk, 1.0, design)[0] for _ in range(100)]))
        sweep, product = np.median(sweeps), np.median(products)
        rows[preset] = {
            "ms per sweep": 1e3 * sweep,
            "ms per syrk": 1e3 * product,
            "ratio": sweep / product,
        }
    return pd.DataFrame.from_dict(rows, orient="index")


if __name__ == "__main__":
    with single_threaded_blas():
        print("BLAS kernels:", {pool.get("architecture") for pool in threadpool_info()})
        for title, measure in (
            ("Voxel kernels: 58 subjects, 24 terms", voxel_kernels),
            ("Network sweep: 68 regions, 79 subjects, rank 9", network_sweep),
        ):
            print(
                f"\n{title}\n{measure(np.random.default_rng(0)).to_string(float_format='{:.4g}'.format)}"
            )
