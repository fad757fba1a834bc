"""Whether a term matters anywhere: its map's signal, against that of null maps."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.spaces.space import Pooler
from bnsp_dask.voxelwise.flipping import ScoreTest, must_shuffle
from bnsp_dask.voxelwise.neighbours import Neighbours

_TAIL_SHARE, _LEAST_IN_TAIL = 0.05, 25  # of the null maps
# Null maps' variance is right only to a few percent, which a mean over many voxels would notice.
_LEAST_SD = 0.05
_ENOUGH_BEYOND = 10  # null maps, for their count to be the p-value
_SURE, _MOST_BEYOND = 2.5, 60  # sds of a count; a count that is exact enough for any p-value
_ALONE = 0.1  # the p-value that passes with no correction
_TRUSTED = 2000  # null maps, with which a fitted p-value is within a small factor


def strengths(statistics: Floats, null: Floats) -> Floats:
    """Give each map's most unusual statistic, in sds of the null maps'. Maps are the last axis."""
    mean = null.mean(axis=-1, keepdims=True)
    sd = np.hypot(null.std(axis=-1, keepdims=True), _LEAST_SD * mean)
    scores = (statistics - mean) / np.where(sd > 0, sd, np.inf)
    return scores.max(axis=(0, 1))


def tail_pvalues(observed: Floats, null: Floats) -> Floats:
    """Give the share of null strengths that reach each observed one.

    Where too few do to count, the tail is taken as exponential, as that of a largest square is.
    """
    ordered, size = np.sort(null), max(round(_TAIL_SHARE * len(null)), _LEAST_IN_TAIL)
    beyond, start = _beyond(observed, ordered), ordered[-size - 1]
    scale = max(ordered[-size:].mean() - start, 1e-12)
    fitted = size / len(null) * np.exp(-np.maximum(observed - start, 0) / scale)
    counted = (beyond + 1) / (len(null) + 1)
    return np.where(beyond >= _ENOUGH_BEYOND, counted, np.maximum(fitted, beyond / len(null)))


class Effort(NamedTuple):
    """How exact a term's p-value must be."""

    permutations: int  # the most
    # Between these p-values, it depends on the other terms whether it passes:
    surely_passes: float
    surely_fails: float
    least_families: float  # whose flips can reach the first


def term_pvalue(
    test: ScoreTest,
    poolers: Sequence[Pooler],
    effort: Effort,
    rng: np.random.Generator,
) -> float:
    """Test a term by flips or, if it rests on too few subjects for that, by permutations.

    If they are enough to pass by flips alone, but not among many terms, it must pass both.
    """
    neighbours, shuffled = Neighbours.measure(poolers, test.probes()), must_shuffle(test.model)
    both = must_shuffle(test.model, effort.least_families) and not shuffled
    first = effort._replace(surely_fails=max(effort.surely_fails, _ALONE)) if both else effort
    pvalue = _against_null_maps(test, shuffled, neighbours, first, rng)
    if both and effort.surely_passes / 10 < pvalue <= _ALONE:
        return _against_null_maps(test, True, neighbours, effort, rng)
    return pvalue


def _against_null_maps(
    test: ScoreTest,
    shuffled: bool,
    neighbours: Neighbours,
    effort: Effort,
    rng: np.random.Generator,
) -> float:
    """Give a p-value, from as many null maps as it takes for the outcome to be clear."""
    found, permutations = [], effort.permutations
    if shuffled:  # which has no fitted tail, and must still be able to pass
        permutations = max(permutations, math.ceil(2 / effort.surely_passes))
    for batch in test.batches(permutations, rng, shuffled):
        found.append(neighbours.statistics(batch.z, batch.damping))
        statistics = np.concatenate(found, axis=-1)
        count = statistics.shape[-1] - 1
        # The observed map counts in the scale too, or it would be the likelier to stand out.
        among_all = strengths(statistics, statistics)
        beyond = int(_beyond(among_all[0], np.sort(among_all[1:])))
        pvalue = (beyond + 1) / (count + 1)
        # A permuted rare term's tail fits no curve: it has lumps where a carrier is an odd scan.
        if beyond < _ENOUGH_BEYOND and count > 2 * _LEAST_IN_TAIL and not shuffled:
            against_null = strengths(statistics, statistics[..., 1:])
            fitted = float(tail_pvalues(against_null[0], against_null[1:]))
            pvalue = max(min(fitted, pvalue), test.least_pvalue)
        too_high = beyond - _SURE * math.sqrt(beyond) > effort.surely_fails * count
        too_low = pvalue < effort.surely_passes * min(count / _TRUSTED, 0.5) ** 2
        if too_high or too_low or beyond >= _MOST_BEYOND:
            break
    return pvalue


def _beyond(observed: Floats, ordered: Floats) -> Integers:
    """Count the null strengths that reach the observed. A null map may be it, but for rounding."""
    return len(ordered) - np.searchsorted(ordered, observed - 1e-3)


def chance_of_mattering(qvalue: Floats) -> Floats:
    """Give a term's probability of mattering anywhere: 0.5 at a q-value of 0.2, and 0.8 at 0.1."""
    return 1 / (1 + (qvalue / 0.2) ** 2)
