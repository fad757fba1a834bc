"""Does network regression mean what it says? Default settings, on fresh simulated data.

    python -m benchmarks.network_study [LINE ...]

The lines on real edges need hcp212, in the folder that COHORTS names.
"""

import argparse
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
from dask.system import CPU_COUNT

import bnsp_dask as bnsp
from benchmarks.real_data import folder_of
from bnsp_dask.datasets.networks import (
    Subjects,
    Truth,
    full_rank_truth,
    low_rank_truth,
    simulate_subjects,
)
from bnsp_dask.execution.blas import single_threaded_blas
from bnsp_dask.execution.seeds import generator
from bnsp_dask.network.evaluation.bayesian import fit_bayesian
from bnsp_dask.network.evaluation.folds import Split
from bnsp_dask.network.evaluation.study.trial import score_effects
from bnsp_dask.network.likelihoods import Normal
from bnsp_dask.network.model import Sample, trusted_range
from bnsp_dask.network.settings import NetworkSettings

SETTINGS, NORMAL = NetworkSettings(response="y"), Normal("y")
# The cases of the paper's Tables 1 to 3.
SIMULATIONS = {
    "noise": [partial(full_rank_truth, sparsity=1.0)],
    "simulation-1": [
        partial(low_rank_truth, rank=rank, sparsity=sparsity)
        for rank, sparsity in zip(
            [2, 2, 2, 2, 2, 2, 3, 2], [0.5, 0.6, 0.3, 0.4, 0.5, 0.4, 0.5, 0.7], strict=True
        )
    ],
    "simulation-2": [partial(full_rank_truth, sparsity=sparsity) for sparsity in (0.7, 0.2)],
    "simulation-3": [
        partial(full_rank_truth, sparsity=sparsity, edge_sparsity=edges)
        for sparsity, edges in ((0.7, 0.5), (0.2, 0.5), (0.7, 0.3), (0.2, 0.7))
    ],
}
LINES = [*SIMULATIONS, *(f"simulation-{n}-large" for n in "123"), "hcp-noise", "hcp"]


def measure(training, test, truth):
    weights = np.clip(test.weights, *trusted_range(training.weights))
    everyone = np.arange(len(training.response))
    split = Split(
        Sample(*training, NORMAL), everyone, weights, test.adjustment, effects_wanted=True
    )
    fit = fit_bayesian(split, SETTINGS)
    effects, scores = score_effects(fit, truth), NORMAL.score(test.response, fit.predictions, None)
    return {
        "converged": fit.converged,
        "selects any": fit.selected.any() or (fit.node_probabilities > 0.5).any(),
        "false share": effects["false_share"],
        "true edges found": effects["true_positive_rate"],
        "error of effects": effects["error"],
        "noise sd": fit.noise_sd,
        "error over mean's": scores["mspe"]
        / np.mean((test.response - training.response.mean()) ** 2),
        "coverage": scores["coverage"],
    }


def simulated(line, number):
    rng, cases = generator(0, line, number), SIMULATIONS[line.removesuffix("-large")]
    truth = cases[number % len(cases)](rng, 20)
    training = simulate_subjects(rng, truth, 500 if line.endswith("large") else 70)
    return measure(training, simulate_subjects(rng, truth, 200), truth)


def real_edges_and_noise(folder, number):
    rng = generator(0, "hcp-noise", number)
    matrices = np.load(folder / "connectomes.npz")["matrices"]
    weights = rng.permutation(matrices[:, *np.triu_indices(68, 1)].astype(float))
    training, test = (
        Subjects(part, part[:, :0], rng.standard_normal(len(part)))
        for part in np.split(weights, [80])
    )
    return measure(training, test, Truth(np.zeros(68, bool), np.zeros(weights.shape[1])))


def cross_validate(folder):
    with tempfile.TemporaryDirectory() as scratch:
        cohort = bnsp.ingest_connectomes(
            folder / "connectomes.npz", folder / "participants.tsv", f"{scratch}/cohort.zarr"
        )
        return bnsp.validate(cohort, "VSPLOT", f"{scratch}/v.zarr", folds=5)["score"].to_pandas()


def run(line):
    if line == "hcp":
        return cross_validate(folder_of("hcp212"))
    one, count = partial(simulated, line), 10 if line.endswith("large") else 40
    if line == "hcp-noise":
        one, count = partial(real_edges_and_noise, folder_of("hcp212")), 5
    with single_threaded_blas(), ThreadPoolExecutor(CPU_COUNT) as pool:
        return pd.DataFrame(pool.map(one, range(count)), dtype=float).agg(["mean", "sem", "median"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lines", nargs="*", default=LINES, help=", ".join(LINES))
    parser.add_argument("--max-draws", type=int, default=SETTINGS.max_draws)
    options = parser.parse_args()
    SETTINGS = NetworkSettings(response="y", max_draws=options.max_draws)
    for line in options.lines:
        print(
            f"\n{line}\n{run(line).to_string(float_format='{:.4g}'.format)}",
            flush=True,
        )
