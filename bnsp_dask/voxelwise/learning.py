"""Learning each term's prior inclusion probability from all the voxels."""

import numpy as np
from scipy.special import expit, softmax

from bnsp_dask.arrays import Floats, Integers

ROUNDS = 4
SAMPLE_VOXELS = 4096
_CANDIDATES = expit(np.linspace(-14, 10, 241))


def first_guess(terms: int) -> Floats:
    """Each term's starting rate: the mean of the Beta(1, terms) prior."""
    return np.full(terms, 1 / (terms + 1))


def improve(prior: Floats, pip: Floats, links: Integers) -> Floats:
    """Each term's posterior mean rate, from probabilities on (term, voxel) under `prior`.

        L(rate) = prod over voxels [pip rate / prior + (e - pip) (1 - rate) / (1 - prior) + 1 - e]

    Posterior odds over prior odds are a voxel's Bayes factor, so one fit gives the likelihood of
    every rate, the other terms' held still. e is the probability that the term's parents are in,
    and 1 if it has none. The rate's own prior is Beta(1, terms), which expects about one term at a
    voxel, and takes over when voxels are few.
    """
    rates, improved = _CANDIDATES, np.empty(len(prior))
    for term, old in enumerate(prior):
        tested = np.isfinite(pip[term])
        pips, parents = pip[term, tested], pip[links[links[:, 0] == term, 1]][:, tested]
        # Where an interaction is out, its parents are taken to be independent.
        eligible = np.prod(((parents - pips) / np.maximum(1 - pips, 1e-12)).clip(0, 1), axis=0)
        inside, out, barred = np.array([pips, (1 - pips) * eligible, (1 - pips) * (1 - eligible)])[
            ..., None
        ]
        likelihood = np.log(inside * rates / old + out * (1 - rates) / (1 - old) + barred).sum(
            axis=0
        )
        improved[term] = softmax(likelihood + np.log(rates) + len(prior) * np.log1p(-rates)) @ rates
    return improved
