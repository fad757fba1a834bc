"""The data of Simulations 1 to 3 of Guha and Rodriguez."""

from typing import NamedTuple

import numpy as np

from bnsp_dask.network.model import Sample
from bnsp_dask.numerics.jit import Floats, Integers


class Truth(NamedTuple):
    active: Integers  # (node)
    effects: Floats  # (edge)


def low_rank_truth(rng: np.random.Generator, nodes: int, rank: int, sparsity: float) -> Truth:
    """The number of active nodes is fixed, where the paper draws it, to keep repeats alike."""
    active = rng.permutation(nodes) < round(nodes * (1 - sparsity))
    positions = rng.normal(0.8, 1, (nodes, rank)) * active[:, None]
    return Truth(active, (positions @ positions.T)[np.triu_indices(nodes, 1)])


def full_rank_truth(
    rng: np.random.Generator, nodes: int, sparsity: float, edge_sparsity: float = 0.0
) -> Truth:
    """Simulation 2, or with `edge_sparsity` Simulation 3."""
    active = rng.permutation(nodes) < round(nodes * (1 - sparsity))
    between = np.outer(active, active)[np.triu_indices(nodes, 1)]
    between &= rng.random(len(between)) >= edge_sparsity
    return Truth(active, rng.normal(0.8, 1, len(between)) * between)


def simulate_subjects(rng: np.random.Generator, truth: Truth, subjects: int) -> Sample:
    """Standard normal weights, and a response with noise of sd one."""
    weights = rng.standard_normal((subjects, len(truth.effects)))
    response = weights @ truth.effects + rng.standard_normal(subjects)
    return Sample(weights, np.zeros((subjects, 0)), response)
