"""The data of Simulation 1 of Guha and Rodriguez."""

from typing import NamedTuple

import numpy as np

from bnsp_dask.numerics.jit import Floats, Integers


class Truth(NamedTuple):
    active: Integers  # (node)
    effects: Floats  # (edge)


def low_rank_truth(rng: np.random.Generator, nodes: int, rank: int, sparsity: float) -> Truth:
    """The number of active nodes is fixed, where the paper draws it, to keep repeats alike."""
    active = rng.permutation(nodes) < round(nodes * (1 - sparsity))
    positions = rng.normal(0.8, 1, (nodes, rank)) * active[:, None]
    return Truth(active, (positions @ positions.T)[np.triu_indices(nodes, 1)])


def simulate_subjects(
    rng: np.random.Generator, truth: Truth, subjects: int
) -> tuple[Floats, Floats]:
    """Standard normal weights on (subject, edge), and a response with noise of sd one."""
    weights = rng.standard_normal((subjects, len(truth.effects)))
    return weights, weights @ truth.effects + rng.standard_normal(subjects)
