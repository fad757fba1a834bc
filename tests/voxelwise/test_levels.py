"""Screening's rough p-values, where families differ far more in some features than in others."""

import numpy as np
from scipy import stats

from bnsp_dask.design.dependence import Nesting
from bnsp_dask.voxelwise.correlation_maps import CorrelationMaps
from bnsp_dask.voxelwise.sums import make_regressors


def test_null_terms_of_every_level_spread_as_independent_scans_do(rng):
    person, family, features = np.arange(96) // 2, np.arange(96) // 4, 6000
    terms = np.column_stack([rng.normal(size=96)[x] for x in (family, family, person, range(96))])
    ratios = np.tile(np.repeat([0.1, 1, 9], features // 3), (2, 1))
    values = rng.normal(size=(96, features)) + 3 * terms[:, :1]
    for unit, ratio in zip((family, person), ratios, strict=True):
        values += rng.normal(size=values.shape)[unit] * ratio**0.5
    regressors = make_regressors(terms, [1] * 4, terms[:, :0], nesting=Nesting(person, family))
    maps = CorrelationMaps.read(regressors, [values], ratios).given([0])
    ((_, z),) = maps.in_batches([1, 2, 3])
    beyond = z[..., 0] ** 2 > 94 * stats.beta.isf(0.1, 1 / 2, 93 / 2)
    shares = beyond.reshape(3, -1, 3).mean(axis=1)  # by the features' ratios, and by term
    np.testing.assert_allclose(shares, 0.1, atol=5 * np.sqrt(0.09 / 2000))
