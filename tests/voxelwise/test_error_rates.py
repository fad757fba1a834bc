"""False shares of a real term's map, over many simulated cohorts with an effect in a ball."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from bnsp_dask.datasets.images import smooth_noise
from bnsp_dask.voxelwise import local_prior
from bnsp_dask.voxelwise.discoveries import voxel_qvalues, with_term
from bnsp_dask.voxelwise.neighbours import Neighbours
from bnsp_dask.voxelwise.sums import make_regressors
from bnsp_dask.voxelwise.term_model import TermModel
from tests.cohorts import volume_at

pytestmark = pytest.mark.slow

REPEATS, SUBJECTS = 80, 58
MASK = np.ones((14, 14, 8), bool)
INDEX = np.argwhere(MASK)
BALL = np.linalg.norm(INDEX - (5, 5, 4), axis=1) <= 3.5


def heavy_tails(rng):
    return rng.normal(size=SUBJECTS), smooth_noise(rng, MASK, SUBJECTS, tails=5)


def smoother_noise(rng):
    return rng.normal(size=SUBJECTS), smooth_noise(rng, MASK, SUBJECTS, 1.5)


def noisy_patients(rng):
    """They are three times as noisy in a part that is far from their effect."""
    patients = np.arange(SUBJECTS) < 12
    scale = 1 + 2 * np.outer(patients, INDEX[:, 0] >= 10)
    return patients * 1.0, smooth_noise(rng, MASK, SUBJECTS) * scale


def qvalues(scenario, repeats):
    """Give q-values on (repeat, voxel), as if the term had passed its test."""
    poolers, found = volume_at(INDEX, np.eye(4)).poolers(MASK.ravel(), None), []
    for rng in map(np.random.default_rng, range(repeats)):
        term, noise = scenario(rng)
        regressors = make_regressors(term[:, None], [1], noise[:, :0])
        model = TermModel.of(regressors, 0, [], np.zeros((2, len(BALL))))
        values = noise + 0.45 * np.outer(stats.zscore(term), BALL)
        local, whole = local_prior.learn_term(model, [values], poolers, None)
        within = voxel_qvalues(local.log_odds, whole.false_counts)
        found.append(with_term(within, expit(local.log_odds), 0))
    return np.array(found)


def assert_level_holds(found, level):
    selected = found <= level
    shares = (selected & ~BALL).sum(axis=1) / np.maximum(selected.sum(axis=1), 1)
    rate, bound = shares.mean(), level + 2 * stats.sem(shares)
    assert rate < bound, f"the false discovery rate is {rate:.3f}, above {bound:.3f}"


@pytest.mark.parametrize("scenario", [heavy_tails, smoother_noise, noisy_patients])
def test_the_level_holds_and_the_effect_is_found(scenario):
    found = qvalues(scenario, REPEATS)
    assert_level_holds(found, 0.1)
    assert_level_holds(found, 0.05)
    assert np.mean(found[:, BALL] <= 0.1) > 0.75


def test_a_context_that_shares_the_voxels_noise_is_caught(monkeypatch):
    measure = Neighbours.measure

    def plain_pooling(poolers, probes):
        right = measure(poolers, probes)
        return right._replace(slope=0 * right.slope, inverse_context_sd=right.inverse_pooled_sd)

    monkeypatch.setattr(Neighbours, "measure", plain_pooling)
    with pytest.raises(AssertionError, match="false discovery rate"):
        assert_level_holds(qvalues(smoother_noise, 15), 0.1)


def test_taking_the_noise_to_be_equal_is_caught(monkeypatch):
    def undiscounted(measured):
        return np.abs(measured.t[:, 0]), np.ones(len(BALL))

    monkeypatch.setattr(local_prior, "discounted_z", undiscounted)
    with pytest.raises(AssertionError, match="false discovery rate"):
        assert_level_holds(qvalues(noisy_patients, 15), 0.1)
