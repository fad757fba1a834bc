"""Does network regression mean what it says? Default settings, on fresh simulated data.

    python -m benchmarks.network_study [LINE ...]

The line hcp-noise needs hcp212, in the folder that COHORTS names.
"""

import argparse
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from dask.system import CPU_COUNT

import bnsp_dask as bnsp
from benchmarks.connectome_data import functional, real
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
from bnsp_dask.network.evaluation.penalised import fit_penalised
from bnsp_dask.network.evaluation.study.trial import score_effects
from bnsp_dask.network.likelihoods import Normal
from bnsp_dask.network.regression import Sample
from bnsp_dask.network.settings import NetworkSettings
from bnsp_dask.network.weights import Weights
from bnsp_dask.options import read_toml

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


def split_of(training, test):
    weights, everyone = (
        Weights.of(training.weights).of_new(test.weights),
        np.arange(len(training[0])),
    )
    return Split(Sample(*training, NORMAL), everyone, weights, test.adjustment, effects_wanted=True)


def score(test, predictions):
    return NORMAL.score(test.response, predictions, np.zeros(len(test.response), int))


def measure(training, test, truth):
    fit = fit_bayesian(split_of(training, test), SETTINGS)
    effects, scores = score_effects(fit, truth), score(test, fit.predictions)
    return {
        "converged": fit.converged,
        "selects any": fit.selected.any() or fit.selected_nodes.any(),
        "false share": effects["false_share"],
        "true edges found": effects["true_positive_rate"],
        "true regions found": fit.selected_nodes[truth.active].sum(),
        "false share of regions": fit.selected_nodes[~truth.active].sum()
        / max(fit.selected_nodes.sum(), 1),
        "r2": scores["r2"],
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


def real_edges_and_noise(number):
    rng = generator(0, "hcp-noise", number)
    weights = rng.permutation(real("hcp212").weights)
    training, test = (
        Subjects(part, part[:, :0], rng.standard_normal(len(part)))
        for part in np.split(weights, [80])
    )
    return measure(training, test, Truth(np.zeros(68, bool), np.zeros(weights.shape[1])))


def functional_edges(alike, number):
    """200 regions and 500 subjects, with 500 more to test, beside ridge regression."""
    rng = generator(0, "functional", number)
    (weights, table, _), truth = functional(rng, 200, 1000, alike=alike)
    training, test = (
        Subjects(weights[half], weights[half, :0], table["y"].to_numpy()[half])
        for half in np.split(np.arange(1000), 2)
    )
    ridge = fit_penalised("ridge", split_of(training, test), SETTINGS, rng).predictions
    return measure(training, test, truth) | {"ridge's r2": score(test, ridge)["r2"]}


# Each line's function of a data set's number, and how many there are.
LINES = {line: (partial(simulated, line), 40) for line in SIMULATIONS}
LINES |= {f"simulation-{n}-large": (partial(simulated, f"simulation-{n}-large"), 10) for n in "123"}
LINES |= {
    "hcp-noise": (real_edges_and_noise, 5),
    "functional": (partial(functional_edges, True), 10),
    "functional-unequal": (partial(functional_edges, False), 10),
}


def paper_cases():
    """The paper's 16 cases, on the data sets of its pipeline, with no limit but the default one."""
    pipeline = Path(__file__).parents[1] / "pipelines" / "network-paper-simulations.toml"
    cases = read_toml(pipeline)["study"]["simulations"]["cases"]
    with tempfile.TemporaryDirectory() as scratch:
        result = bnsp.study(cases, f"{scratch}/study.zarr", methods="bnsp").squeeze().load()
    errors = result["score"].sel(metric="error").to_pandas().agg(["min", "max"], axis=1)
    converged = result["fit_converged"].sum("repeat").to_series()
    return result["score"].median("repeat").to_pandas().join(errors).join(converged)


def run(line):
    if line == "paper-cases":
        return paper_cases()
    one, count = LINES[line]
    with single_threaded_blas(), ThreadPoolExecutor(CPU_COUNT) as pool:
        return pd.DataFrame(pool.map(one, range(count)), dtype=float).agg(["mean", "sem", "median"])


if __name__ == "__main__":
    lines = [*LINES, "paper-cases"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lines", nargs="*", default=lines, help=", ".join(lines))
    for line in parser.parse_args().lines:
        print(
            f"\n{line}\n{run(line).to_string(float_format='{:.4g}'.format)}",
            flush=True,
        )
