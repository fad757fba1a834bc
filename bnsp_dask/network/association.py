"""Is the trait associated with the connectome at all? A permutation test that needs no sampling."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from scipy import sparse, stats

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.design.dependence import Nesting
from bnsp_dask.network.regression import Regression, winsorised
from bnsp_dask.network.weights import edge_blocks, edges_of_nodes

PERMUTATIONS = 1999


def association_p(regression: Regression, rng: np.random.Generator) -> float:
    """Test by permuting what the covariates leave of the trait (Freedman and Lane 1983).

    Three statistics sum the edges' squared scores: over all edges, over those of the strongest
    region, and over the strongest edge alone. Fisher's product of their p-values is permuted too.
    The sums leave out each subject's product with themselves, which would show only that some vary
    more than others in both the trait and the connectome.
    """
    rotation, subjects = regression.rotation, regression.subjects
    residuals = regression.whitening @ regression.adjusted_response[1]
    if not regression.likelihood.latent:
        residuals = winsorised(residuals)
    orders = exchanges(subjects.nesting, subjects.adjustment, rng, PERMUTATIONS)
    permuted = (residuals / np.linalg.norm(residuals)).astype(np.float32)[
        [np.arange(len(residuals)), *orders]
    ]
    fixed = rotation.axes[:, : rotation.covariates]
    permuted -= permuted @ fixed @ fixed.T
    permuted /= np.maximum(np.linalg.norm(permuted, axis=1, keepdims=True), 1e-3)
    rows = permuted @ rotation.axes

    supported = regression.weights.supported[regression.weights.fitted]
    incidence = sparse.csc_array(edges_of_nodes(regression.weights.fitted))
    by_node, by_edge = np.zeros((incidence.shape[0], len(rows))), np.zeros(len(rows))
    own_squares = np.zeros((len(by_node), len(residuals)), np.float32)
    for block in edge_blocks(len(rotation.design)):
        design = rotation.design[block]
        squares = np.square(design @ rows.T)
        by_node += incidence[:, block] @ squares
        own_squares += incidence[:, block] @ np.square(design @ rotation.axes.T)
        sizes = np.square(design).sum(axis=1, keepdims=True)
        usable = supported[block] & (sizes[:, 0] > 0)
        by_edge = np.maximum(by_edge, (squares[usable] / sizes[usable]).max(axis=0, initial=0))
    by_node -= own_squares @ np.square(permuted).T
    spread = by_node.std(axis=1, keepdims=True)
    regional = (by_node - by_node.mean(axis=1, keepdims=True)) / np.where(spread > 0, spread, 1)
    statistics = np.array([by_node.sum(axis=0), regional.max(axis=0), by_edge])
    combined = np.log(stats.rankdata(-statistics.astype(np.float32), "max", axis=1)).sum(axis=0)
    return float(np.mean(combined <= combined[0]))


def exchanges(
    nesting: Nesting, adjustment: Floats, rng: np.random.Generator, count: int
) -> Iterator[Integers]:
    """Give random orders of the scans that keep who belongs with whom, and who is of which level.

    Families of the same make-up change places, and so do a family's members of the same kind: with
    as many visits, at the same levels of the categorical covariates.
    Sites, for one, differ in their variance.
    """
    (person, family), coded = nesting, adjustment.round(8)
    indicators = [len(np.unique(column)) <= 2 for column in coded.T]
    level = np.unique(coded[:, np.flatnonzero(indicators)], axis=0, return_inverse=True)[1].ravel()
    kind = _make_up(person, level)
    make_up = _make_up(family, kind)
    places = np.argsort(np.lexsort((level, person, kind, family, make_up)))
    for _ in range(count):
        people, families = rng.permutation(nesting.people), rng.permutation(nesting.families)
        yield np.lexsort((level, people[person], kind, families[family], make_up))[places]


def _make_up(unit: Integers, kinds: Integers) -> Integers:
    """Number each scan's unit by the kinds of scan that it holds, so that like units are equal."""
    members = defaultdict(list)
    for scan in np.argsort(kinds):
        members[unit[scan]].append(kinds[scan])
    numbers: dict[tuple[int, ...], int] = {}
    by_unit = [numbers.setdefault(tuple(members[n]), len(numbers)) for n in range(len(members))]
    return np.array(by_unit)[unit]
