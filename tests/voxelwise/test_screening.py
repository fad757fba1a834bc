"""Screening: which terms are held fixed, and what becomes of the others."""

import numpy as np
import pytest

from bnsp_dask.datasets.images import smooth_noise
from bnsp_dask.voxelwise.averaging import Averaging
from bnsp_dask.voxelwise.checks import screening_cautions
from bnsp_dask.voxelwise.posterior import averaged_terms
from bnsp_dask.voxelwise.screening import Screened, screen_terms
from bnsp_dask.voxelwise.sums import make_regressors
from tests.cohorts import volume_at
from tests.voxelwise.whole import correlation_maps


@pytest.mark.slow
def test_the_real_term_is_in_the_set_and_its_twin_is_seldom_held_beside_it():
    repeats, covered, both = 200, 0, 0
    for rng in map(np.random.default_rng, range(repeats)):
        terms = rng.normal(size=(100, 3))
        terms[:, 1] = terms[:, 0] + 0.15 * terms[:, 1]
        values = rng.normal(size=(100, 80)) + 0.8 * np.outer(terms[:, 0], np.arange(80) < 5)
        regressors = make_regressors(terms, [1] * 3, terms[:, :0])
        found = screen_terms(correlation_maps(regressors, values, np.zeros((2, 80))), [], 0.1)
        both += {0, 1} <= {*found.held_fixed}
        covered += found.lead[0] in found.held_fixed
    assert both / repeats < 0.01 + 2.5 * np.sqrt(0.01 / repeats)
    assert covered / repeats > 0.95 - 2.5 * np.sqrt(0.95 * 0.05 / repeats)


def test_a_faint_pair_of_identical_terms_is_one_set_and_stays_out_of_the_kernels():
    """Ten strong terms lower the bar for being tested, but not that for being held."""
    doubtful = 0
    for rng in map(np.random.default_rng, range(40)):
        terms, values = rng.normal(size=(300, 40)), rng.normal(size=(300, 12))
        terms[:, 11] = terms[:, 10]
        values[:, :11] += terms[:, :11] * [*[1] * 10, 0.17]
        regressors = make_regressors(terms, [1] * 40, terms[:, :0])
        screened = screen_terms(correlation_maps(regressors, values, np.zeros((2, 12))), [], 0.1)
        if {10, 11} & {*screened.unheld}:
            doubtful += 1
            assert screened.lead[10] == screened.lead[11]
            np.testing.assert_allclose(screened.set_probability[10:12], 0.5, atol=1e-3)
            for method in ("auto", "informed"):
                averaging, learned = Averaging("learned", method), screened.candidates(regressors)
                assert not {10, 11} & {*averaged_terms(regressors, averaging, screened, learned)}
    assert doubtful >= 3


def test_an_unheld_term_is_named_only_beside_a_correlated_finding(rng):
    terms = rng.normal(size=(400, 4))
    terms[:, 1] += terms[:, 0]
    regressors = make_regressors(terms, [1] * 4, terms[:, :0])
    screened = Screened.nothing(4)._replace(held_fixed=np.array([1]), unheld=np.array([0, 2]))
    (caution,) = screening_cautions(screened, regressors, [*"abcd"], np.ones(4, bool))
    assert caution.startswith("a could not be held fixed, so b may show its effect")
    assert not screening_cautions(screened, regressors, [*"abcd"], np.arange(4) != 1)


@pytest.mark.slow
def test_null_terms_stay_ordinary_with_more_subjects_than_probes(rng):
    mask, terms = np.ones((30, 30, 30), bool), rng.normal(size=(1000, 400))
    poolers = volume_at(np.argwhere(mask), np.eye(4)).poolers(mask.ravel(), None)
    regressors, values = (
        make_regressors(terms, [1] * 400, terms[:, :0]),
        smooth_noise(rng, mask, 1000),
    )
    screened = screen_terms(
        correlation_maps(regressors, values, np.zeros((2, mask.size))), poolers, 0.1
    )
    # Both the 400 terms and the 128 null maps that judge them are samples.
    error = np.sqrt(0.25 / 400 + 0.25 / 128)
    assert np.median(screened.pvalues) == pytest.approx(0.5, abs=2.5 * error)
