"""Learning each term's prior inclusion probability from all the voxels."""

import numpy as np
from scipy.special import expit, softmax

from bnsp_dask.arrays import Floats

ROUNDS = 4
SAMPLE_VOXELS = 4096
_CANDIDATES = expit(np.linspace(-14, 10, 241))


def first_guess(terms: int) -> Floats:
    """Each term's starting rate: the mean of the Beta(1, terms) prior."""
    return np.full(terms, 1 / (terms + 1))


def improve(prior: Floats, pip: Floats) -> Floats:
    """Each term's posterior mean rate, from probabilities on (term, voxel) under `prior`.

        L(rate) = prod over voxels [pip rate / prior + (1 - pip) (1 - rate) / (1 - prior)]

    Posterior odds over prior odds are a voxel's Bayes factor, so one fit gives the likelihood of
    every rate, the other terms' held still. The rate's own prior is Beta(1, terms), which expects
    about one term at a voxel, and takes over when voxels are few.
    """
    rates, improved = _CANDIDATES, np.empty(len(prior))
    for term, (old, pips) in enumerate(zip(prior, pip, strict=True)):
        pips = pips[np.isfinite(pips), None]
        likelihood = np.log(pips * rates / old + (1 - pips) * (1 - rates) / (1 - old)).sum(axis=0)
        improved[term] = softmax(likelihood + np.log(rates) + len(prior) * np.log1p(-rates)) @ rates
    return improved
