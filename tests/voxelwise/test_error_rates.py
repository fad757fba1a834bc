"""False discovery rates of the pooled q-values, over many simulated cohorts.

Each cohort has a real term with an effect in a ball, and two null terms. Every discovery of a null
term is false, so its false discovery rate is the chance that it has any.
"""

import functools

import numpy as np
import pytest
from scipy import stats

from bnsp_dask.datasets.images import smooth_noise
from bnsp_dask.voxelwise.pooling import pool_evidence
from bnsp_dask.voxelwise.screening import screen_terms
from bnsp_dask.voxelwise.sums import make_regressors
from tests.cohorts import volume_at

pytestmark = pytest.mark.slow

LEVEL, REPEATS, SUBJECTS, PERMUTATIONS = 0.1, 400, 58, 100
MASK = np.ones((14, 14, 8), bool)
INDEX = np.argwhere(MASK)
BALL = np.linalg.norm(INDEX - (7, 7, 4), axis=1) <= 3.5


def heavy_tailed_cohort(rng, effect):
    real = stats.zscore(rng.normal(size=SUBJECTS))
    twin, rare = real + 0.5 * rng.normal(size=SUBJECTS), np.arange(SUBJECTS) < 2
    values = smooth_noise(rng, MASK, SUBJECTS, tails=5) + effect * np.outer(real, BALL)
    return {"real term": real, "linked twin": twin, "rare variant": rare}, values


def unequally_noisy_cohort(rng):
    real = stats.zscore(rng.normal(size=SUBJECTS))
    twin, patients = real + 0.1 * rng.normal(size=SUBJECTS), np.arange(SUBJECTS) < 10
    noise = smooth_noise(rng, MASK, SUBJECTS) * (1 + patients[:, None])
    terms = {"real term": real, "indistinguishable twin": twin, "noisier group": patients}
    return terms, noise + 0.5 * np.outer(real, BALL)


SCENARIOS = {
    "weak effect": functools.partial(heavy_tailed_cohort, effect=0.45),
    "strong effect": functools.partial(heavy_tailed_cohort, effect=2.0),
    "unequal noise": unequally_noisy_cohort,
}
each_rate = pytest.mark.parametrize(
    ("scenario", "term"),
    [
        ("weak effect", "real term"),
        ("weak effect", "linked twin"),
        ("weak effect", "rare variant"),
        ("strong effect", "real term"),
        ("strong effect", "linked twin"),
        ("strong effect", "rare variant"),
        ("unequal noise", "real term"),
        ("unequal noise", "indistinguishable twin"),
        ("unequal noise", "noisier group"),
    ],
)


def fit(terms, values, weights, rng):
    """Each term's q-values, by its name."""
    columns = np.column_stack(list(terms.values()))
    regressors = make_regressors(columns, [1] * len(terms), columns[:, :0])
    screened = screen_terms(regressors, lambda: [values], weights, rng)
    return {
        name: pool_evidence(regressors, screened, at, lambda: [values], weights, PERMUTATIONS, rng)[
            0
        ]
        for at, name in enumerate(terms)
    }


@functools.cache
def qvalues(scenario):
    """Each term's q-values on (repeat, voxel)."""
    weights = volume_at(INDEX, np.eye(4)).smoother(MASK.ravel(), 1.0)
    generators = map(np.random.default_rng, range(REPEATS))
    fits = [fit(*SCENARIOS[scenario](rng), weights, rng) for rng in generators]
    return {term: np.array([found[term] for found in fits]) for term in fits[0]}


def false_shares(scenario, term, threshold):
    """For each repeat, the share of the voxels selected at this q-value that have no effect."""
    selected = qvalues(scenario)[term] <= threshold
    false = selected & ~BALL if term == "real term" else selected
    return false.sum(axis=1) / np.maximum(selected.sum(axis=1), 1)


def assert_level_holds(shares):
    # No shares between 0 and 1 whose mean is the level vary more than a coin's tosses do.
    error = min(stats.sem(shares), np.sqrt(LEVEL * (1 - LEVEL) / len(shares)))
    rate, bound = shares.mean(), LEVEL + 2.5 * error
    assert rate < bound, f"the false discovery rate is {rate:.3f}, above {bound:.3f}"


@each_rate
def test_the_level_holds(scenario, term):
    assert_level_holds(false_shares(scenario, term, LEVEL))


@each_rate
@pytest.mark.parametrize("factor", [1.5, 2])
def test_a_rate_above_the_level_is_caught(scenario, term, factor):
    """The q-values are cautious, so the threshold is raised until it gives such a rate."""
    laxer = (false_shares(scenario, term, threshold) for threshold in np.arange(LEVEL, 1, 0.01))
    shares = next(shares for shares in laxer if shares.mean() >= factor * LEVEL)
    assert shares.mean() < (factor + 0.25) * LEVEL
    with pytest.raises(AssertionError, match="false discovery rate"):
        assert_level_holds(shares)


def test_qvalues_of_half_their_size_are_caught():
    shares = false_shares("strong effect", "real term", 2 * LEVEL)
    with pytest.raises(AssertionError, match="false discovery rate"):
        assert_level_holds(shares)


# The weak effect often cannot be told from its twin, and goes uncredited.
@pytest.mark.parametrize(("scenario", "least"), [("weak effect", 0.5), ("strong effect", 0.99)])
def test_the_effect_is_found(scenario, least):
    power = np.mean(qvalues(scenario)["real term"][:, BALL] <= LEVEL)
    assert power > least
