"""Screening, over many cohorts in which a real term has a close, null twin."""

import numpy as np
import pytest

from bnsp_dask.voxelwise.screening import screen_terms
from bnsp_dask.voxelwise.sums import make_regressors


@pytest.mark.slow
def test_the_real_term_is_in_the_set_and_its_twin_is_seldom_held_beside_it():
    repeats, covered, both = 200, 0, 0
    for rng in map(np.random.default_rng, range(repeats)):
        terms = rng.normal(size=(100, 3))
        terms[:, 1] = terms[:, 0] + 0.15 * terms[:, 1]
        values = rng.normal(size=(100, 80)) + 0.8 * np.outer(terms[:, 0], np.arange(80) < 5)
        regressors = make_regressors(terms, [1] * 3, terms[:, :0])
        found = screen_terms(regressors, [values], [], np.zeros((2, 80)), 0.1)
        both += {0, 1} <= {*found.held_fixed}
        covered += found.lead[0] in found.held_fixed
    assert both / repeats < 0.01 + 2.5 * np.sqrt(0.01 / repeats)
    assert covered / repeats > 0.95 - 2.5 * np.sqrt(0.95 * 0.05 / repeats)
