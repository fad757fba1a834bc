"""Does network regression mean what it says? Default settings, on fresh simulated data.

    python -m benchmarks.network_study [LINE ...] [--cohorts FOLDER]

The lines on real edges need a folder that holds hcp212/connectomes.npz and its participants.tsv.
"""

import argparse
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from bnsp_dask.network.predictive import edge_contributions, summarise_predictive
from dask.system import CPU_COUNT

import bnsp_dask as bnsp
from bnsp_dask.datasets.networks import Truth, full_rank_truth, low_rank_truth, simulate_subjects
from bnsp_dask.execution.blas import single_threaded_blas
from bnsp_dask.execution.seeds import generator
from bnsp_dask.network.chain import sample_in_memory
from bnsp_dask.network.convergence import verdict
from bnsp_dask.network.model import Sample, make_model, trusted_range
from bnsp_dask.network.settings import NetworkSettings
from bnsp_dask.network.summaries import edge_qvalues, node_probabilities, summarise_edges
from bnsp_dask.numerics.diagnostics import diagnose

SETTINGS = NetworkSettings(response="y")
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
    model = make_model(training, SETTINGS)
    for draws in sample_in_memory(model, SETTINGS):
        nodes = node_probabilities(draws["node_active"], draws["effective_rank"], "default")
        converged = verdict(**diagnose(draws["edge_effect"]), node_probabilities=nodes)["converged"]
        if converged:
            break
    edges = summarise_edges(draws["edge_effect"])
    selected, real = (
        edge_qvalues(edges, nodes.mean(axis=0), model.units, "default") <= SETTINGS.fdr,
        truth.effects != 0,
    )
    weights = np.clip(test.weights, *trusted_range(training.weights))
    linear = edge_contributions(np.concatenate(draws["edge_effect"]), weights)
    mean, lower, upper = summarise_predictive(
        linear + draws["intercept"].reshape(-1, 1), draws["noise_sd"].ravel()
    )
    naive = np.mean((test.response - training.response.mean()) ** 2)
    return {
        "converged": converged,
        "selects any": selected.any() or (nodes.mean(axis=0) > 0.5).any(),
        "false share": (selected & ~real).sum() / max(selected.sum(), 1),
        "true edges found": selected[real].mean() if real.any() else np.nan,
        "error of effects": np.nanmean((edges["mean"] - truth.effects) ** 2),
        "noise sd": draws["noise_sd"].mean(),
        "error over mean's": np.mean((test.response - mean) ** 2) / naive,
        "coverage": np.mean((lower <= test.response) & (test.response <= upper)),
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
        Sample(part, part[:, :0], rng.standard_normal(len(part)))
        for part in np.split(weights, [80])
    )
    return measure(training, test, Truth(np.zeros(68, bool), np.zeros(weights.shape[1])))


def cross_validate(folder):
    with tempfile.TemporaryDirectory() as scratch:
        cohort = bnsp.ingest_connectomes(
            folder / "connectomes.npz", folder / "participants.tsv", f"{scratch}/cohort.zarr"
        )
        return bnsp.validate(cohort, "VSPLOT", f"{scratch}/v.zarr", folds=5)["score"].to_pandas()


def run(line, cohorts):
    if line == "hcp":
        return cross_validate(cohorts / "hcp212")
    one, count = partial(simulated, line), 10 if line.endswith("large") else 40
    if line == "hcp-noise":
        one, count = partial(real_edges_and_noise, cohorts / "hcp212"), 5
    with single_threaded_blas(), ThreadPoolExecutor(CPU_COUNT) as pool:
        return pd.DataFrame(pool.map(one, range(count)), dtype=float).agg(["mean", "sem", "median"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lines", nargs="*", default=LINES, help=", ".join(LINES))
    parser.add_argument("--cohorts", type=Path, default=Path("../shared/data"))
    parser.add_argument("--max-draws", type=int, default=SETTINGS.max_draws)
    options = parser.parse_args()
    SETTINGS = NetworkSettings(response="y", max_draws=options.max_draws)
    for line in options.lines:
        print(
            f"\n{line}\n{run(line, options.cohorts).to_string(float_format='{:.4g}'.format)}",
            flush=True,
        )
