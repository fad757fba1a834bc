"""The set of linked terms that holds an effect, where the data cannot tell which of them has it.

As in SuSiE (Wang et al. 2020), one of them has the effect, given the held terms. A term's
evidence is its strongest at any place and scale, so that the place is not chosen in its favour.
"""

import numpy as np
from scipy.special import softmax

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.voxelwise.correlation_maps import CorrelationMaps
from bnsp_dask.voxelwise.neighbours import Neighbours

COVERAGE = 0.95
LEAST_CORRELATION = 0.5
_TIED = 1e-3  # in the log of a probability


def linked_set(
    maps: CorrelationMaps, held: list[int], term: int, taken: set[int], neighbours: Neighbours
) -> tuple[Integers, Floats]:
    """Give the set for a term, the likeliest first, and each member's share of its chance.

    Terms that are `taken` cannot join it. A parent of a held interaction stays as it is.
    """
    regressors = maps.regressors
    if set(regressors.children_of(term)) & set(held):
        return np.array([term]), np.ones(1)
    others = maps.given(each for each in held if each != term)
    kind = regressors.widths[term], len(regressors.parents_of(term))
    rivals = [
        each
        for each in sorted(set(range(len(regressors.widths))) - taken)
        if (regressors.widths[each], len(regressors.parents_of(each))) == kind
        and others.closeness(term, each) > LEAST_CORRELATION
    ]
    if not rivals:
        return np.array([term]), np.ones(1)
    evidence: dict[int, float] = {}
    for batch, z in others.in_batches([term, *rivals], others.inverse_sd_beside(term)):
        evidence.update(zip(batch, neighbours.statistics(z)[0].max(axis=0) / 2, strict=True))
    terms, logs = np.array(list(evidence)), np.array(list(evidence.values()))
    shares = softmax(logs)
    ordered = np.argsort(-shares)
    last = ordered[np.searchsorted(np.cumsum(shares[ordered]), COVERAGE)]
    members = ordered[logs[ordered] >= logs[last] - _TIED]
    return terms[members], shares[members] / shares[members].sum()
