"""Is the trait associated with the connectome at all? A permutation test that needs no sampling."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from scipy import sparse, stats

from bnsp_dask.arrays import Integers
from bnsp_dask.design.dependence import Nesting
from bnsp_dask.network.regression import Regression, winsorised
from bnsp_dask.network.weights import edge_blocks, edges_of_nodes

PERMUTATIONS = 1999


def association_p(regression: Regression, rng: np.random.Generator) -> float:
    """Test by permuting what the covariates leave of the trait (Freedman and Lane 1983).

    Three statistics sum the edges' squared scores: over all edges, over those of the strongest
    region, and over the strongest edge alone. Fisher's product of their p-values is permuted too.
    """
    rotation, residuals = regression.rotation, regression.adjusted_response[1]
    residuals = regression.whitening @ residuals
    if not regression.likelihood.latent:
        residuals = winsorised(residuals)
    orders = [np.arange(len(residuals)), *exchanges(regression.subjects.nesting, rng, PERMUTATIONS)]
    residuals = (residuals / np.linalg.norm(residuals)).astype(np.float32)
    rows = residuals[orders] @ rotation.axes
    lengths = 1 - np.square(rows[:, : rotation.covariates]).sum(axis=1, keepdims=True)
    rows /= np.sqrt(np.maximum(lengths, 1e-6))

    supported = regression.weights.supported[regression.weights.fitted]
    incidence = sparse.csc_array(edges_of_nodes(regression.weights.fitted))
    by_node, by_edge = np.zeros((incidence.shape[0], len(rows))), np.zeros(len(rows))
    for block in edge_blocks(len(rotation.design)):
        design = rotation.design[block]
        squares = np.square(design @ rows.T)
        by_node += incidence[:, block] @ squares
        sizes = np.square(design).sum(axis=1, keepdims=True)
        usable = supported[block] & (sizes[:, 0] > 0)
        by_edge = np.maximum(by_edge, (squares[usable] / sizes[usable]).max(axis=0, initial=0))
    spread = by_node.std(axis=1, keepdims=True)
    regional = (by_node - by_node.mean(axis=1, keepdims=True)) / np.where(spread > 0, spread, 1)
    statistics = np.array([by_node.sum(axis=0), regional.max(axis=0), by_edge])
    combined = np.log(stats.rankdata(-statistics.astype(np.float32), "max", axis=1)).sum(axis=0)
    return float(np.mean(combined <= combined[0]))


def exchanges(nesting: Nesting, rng: np.random.Generator, count: int) -> Iterator[Integers]:
    """Give random orders of the scans that keep who belongs with whom.

    Families of the same make-up change places, and so do a family's members with as many visits.
    """
    person, family = nesting
    visits, members = np.bincount(person)[person], defaultdict(list)
    for scan in np.argsort(visits):
        members[family[scan]].append(visits[scan])
    kinds: dict[tuple[int, ...], int] = {}
    numbers = [kinds.setdefault(tuple(members[n]), len(kinds)) for n in range(nesting.families)]
    make_up = np.array(numbers)[family]
    places = np.argsort(np.lexsort((person, visits, family, make_up)))
    for _ in range(count):
        people, families = rng.permutation(nesting.people), rng.permutation(nesting.families)
        yield np.lexsort((people[person], visits, families[family], make_up))[places]
