"""Screening's rough p-values, where families differ far more in some features than in others."""

import numpy as np
from scipy import stats

from bnsp_dask.design.dependence import Nesting
from bnsp_dask.voxelwise.sums import make_regressors
from tests.voxelwise.whole import correlation_maps


def test_null_terms_of_every_level_spread_as_independent_scans_do(rng):
    person, family, features = np.arange(96) // 2, np.arange(96) // 4, 6000
    terms = np.column_stack([rng.normal(size=96)[x] for x in (family, family, person, range(96))])
    ratios = np.tile(np.repeat([0.1, 1, 9], features // 3), (2, 1))
    values = rng.normal(size=(96, features)) + 3 * terms[:, :1]
    for unit, ratio in zip((family, person), ratios, strict=True):
        values += rng.normal(size=values.shape)[unit] * ratio**0.5
    regressors = make_regressors(terms, [1] * 4, terms[:, :0], nesting=Nesting(person, family))
    maps = correlation_maps(regressors, values, ratios).given([0])
    ((_, z),) = maps.in_batches([1, 2, 3])
    beyond = z[..., 0] ** 2 > 94 * stats.beta.isf(0.1, 1 / 2, 93 / 2)
    shares = beyond.reshape(3, -1, 3).mean(axis=1)  # by the features' ratios, and by term
    np.testing.assert_allclose(shares, 0.1, atol=5 * np.sqrt(0.09 / 2000))


def visits(rng, columns, effects, people=40):
    """Two visits each. People differ far more in the first half of 4,000 features."""
    person, ratios = np.arange(2 * people) // 2, np.repeat([[0, 0], [9, 0.5]], 2000, axis=1)
    values = rng.normal(size=(people, 4000))[person] * ratios[1] ** 0.5
    values += rng.normal(size=values.shape) + (columns @ effects)[:, None]
    nesting = Nesting(person, person)
    regressors = make_regressors(columns, [1] * len(effects), columns[:, :0], nesting=nesting)
    return correlation_maps(regressors, values, ratios)


def test_strong_held_effects_leave_a_null_term_as_it_was(rng):
    group, time, null = np.arange(80) // 40, np.arange(80) % 2, rng.normal(size=40).repeat(2)
    columns = np.column_stack([group, time + 0.3 * rng.normal(size=80), null])
    (((_, z),), ((_, plain),)) = (
        visits(np.random.default_rng(0), columns, effects).given([0, 1]).in_batches([2])
        for effects in ([5, 5, 0], [0, 0, 0])
    )
    np.testing.assert_allclose(z, plain, atol=1e-2)


def test_age_beside_age_at_the_first_visit_is_judged_within_people(rng):
    first = 10 * rng.normal(size=40).repeat(2)
    maps = visits(rng, np.column_stack([first, first + np.arange(80) % 2]), [0, 0]).given([0])
    for scale in (None, maps.inverse_sd_beside(1)):  # as for screening, and for a linked set
        ((_, z),) = maps.in_batches([1], scale)
        np.testing.assert_allclose(z.reshape(2, -1).std(axis=1), 1, atol=0.1)
