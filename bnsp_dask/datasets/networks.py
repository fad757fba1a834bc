"""The data of Simulations 1 to 3 of Guha and Rodriguez."""

from typing import NamedTuple

import numpy as np

from bnsp_dask.arrays import Floats, Mask

_LINKS_BETWEEN = 0.1  # the paper says only "very few"


class Truth(NamedTuple):
    active: Mask  # (node)
    effects: Floats  # (edge)


class Subjects(NamedTuple):
    weights: Floats  # (subject, edge)
    adjustment: Floats  # with no column
    response: Floats


def low_rank_truth(rng: np.random.Generator, nodes: int, rank: int, sparsity: float) -> Truth:
    """Draw Simulation 1's truth, but with a set number of active nodes, to keep repeats alike."""
    active = rng.permutation(nodes) < round(nodes * (1 - sparsity))
    positions = rng.normal(0.8, 1, (nodes, rank)) * active[:, None]
    return Truth(active, (positions @ positions.T)[np.triu_indices(nodes, 1)])


def full_rank_truth(
    rng: np.random.Generator, nodes: int, sparsity: float, edge_sparsity: float = 0.0
) -> Truth:
    """Draw Simulation 2's truth, or with `edge_sparsity` Simulation 3's."""
    active = rng.permutation(nodes) < round(nodes * (1 - sparsity))
    between = np.outer(active, active)[np.triu_indices(nodes, 1)]
    between &= rng.random(len(between)) >= edge_sparsity
    return Truth(active, rng.normal(0.8, 1, len(between)) * between)


def simulate_subjects(
    rng: np.random.Generator, truth: Truth, subjects: int, noise_sd: float = 1, kind: str = "normal"
) -> Subjects:
    weights: Floats = rng.standard_normal((subjects, len(truth.effects)))
    if kind != "normal":
        weights = _in_blocks(weights, len(truth.active), kind == "joined", rng)
    response = weights @ truth.effects + noise_sd * rng.standard_normal(subjects)
    return Subjects(weights, np.zeros((subjects, 0)), response)


def _in_blocks(normal: Floats, nodes: int, joined: bool, rng: np.random.Generator) -> Floats:
    """Make the weights of Simulation 1's cases 9 and 10: in block j, their mean and sd are j."""
    block = 1 + np.digitize(np.arange(nodes) * 20, np.array([5 if joined else 6, 13]) * nodes)
    first, second = (block[end] for end in np.triu_indices(nodes, 1))
    if joined:
        between = normal + first + second + 1  # means of 4, 5 and 6
    else:
        between = normal * (rng.random(normal.shape) < _LINKS_BETWEEN)
    return np.where(first == second, first * (1 + normal), between)
