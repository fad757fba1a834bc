"""The learned prior, on evidence that is drawn from its own model."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from bnsp_dask.voxelwise.discoveries import THRESHOLDS, count_false
from bnsp_dask.voxelwise.learning import Prior, learn_prior
from bnsp_dask.voxelwise.neighbours import NoisePattern
from bnsp_dask.voxelwise.sizes import Sizes
from bnsp_dask.voxelwise.term_test import tail_pvalues


@pytest.mark.parametrize("width", [1, 2, 5])
def test_a_sizes_bayes_factor_is_a_ratio_of_chi_squared_densities(width):
    sizes, z = Sizes.covering(30, width, None), np.array([0.3, 2, 4, 9, 25])
    for component in (0, len(sizes.shares) // 2):
        radius = 2.5 * 1.1**component
        scale = 1 + sizes.mean_squares[component] - radius**2 / width
        expected = stats.ncx2.logpdf(z**2, width, radius**2 / scale, scale=scale)
        found = np.interp(z, sizes.lengths, sizes.log_factors[component])
        np.testing.assert_allclose(found, expected - stats.chi2.logpdf(z**2, width), atol=1e-3)
    zellner = Sizes.covering(30, width, 9.0)
    np.testing.assert_allclose(
        zellner.log_bayes_factor(z), 0.45 * z**2 - width / 2 * np.log(10), atol=1e-3
    )
    np.testing.assert_allclose(zellner.shrinkage(z), 0.9, atol=1e-3)


@pytest.mark.parametrize("width", [1, 3])
def test_the_learned_posterior_is_calibrated_and_knows_the_size(width, rng):
    real, direction = rng.random(20_000) < 0.1, rng.normal(size=(20_000, width))
    direction *= (real / np.linalg.norm(direction, axis=1))[:, None]
    z, context = (size * direction + rng.normal(size=direction.shape) for size in (4, 2))
    prior = learn_prior(z, context[None], NoisePattern(len(z), 0), None)
    pip = expit(prior.log_posterior_odds(z))
    for lowest in (0, 0.2, 0.8):
        inside = (pip >= lowest) & (pip <= {0: 0.2, 0.2: 0.8, 0.8: 1}[lowest])
        assert pip[inside].mean() == pytest.approx(real[inside].mean(), abs=0.1)
    assert prior.sizes.shares @ prior.sizes.mean_squares == pytest.approx(16 / width, rel=0.1)


@pytest.mark.parametrize("width", [1, 3])
def test_false_counts_are_those_of_null_voxels(width, rng):
    voxels = 200_000
    prior = Prior(
        rng.normal(-3, 2, voxels), rng.normal(size=(voxels, width)), Sizes.covering(9, width, None)
    )
    log_odds = prior.log_posterior_odds(rng.normal(size=(voxels, width)))
    for threshold in (-2, 0, 2):
        expected = np.interp(threshold, THRESHOLDS, count_false(prior, has_neighbours=False))
        found = np.count_nonzero(log_odds >= threshold)
        assert found == pytest.approx(expected, abs=4 * expected**0.5 + 0.04 * expected)


def test_a_fitted_tail_is_about_right_far_beyond_the_null_maps(rng):
    largest = stats.chi2.isf(1e-4 / 1000, 1)  # of 1,000 squares, once in 10,000 maps
    nulls = stats.chi2.isf(1 - rng.random((50, 1000)) ** (1 / 1000), 1)
    found = [tail_pvalues(largest, null) for null in nulls]
    assert 0.5e-4 < np.median(found) < 2e-4
