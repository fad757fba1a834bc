"""False shares of a real term's map, over many simulated cohorts with a planted effect."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

import bnsp_dask as bnsp
from bnsp_dask.datasets.images import smooth_noise
from bnsp_dask.spaces import space_of
from bnsp_dask.voxelwise import local_prior
from bnsp_dask.voxelwise.discoveries import voxel_qvalues, with_term
from bnsp_dask.voxelwise.measuring import measure_term
from bnsp_dask.voxelwise.neighbours import Neighbours
from bnsp_dask.voxelwise.sums import make_regressors
from bnsp_dask.voxelwise.term_model import TermModel
from tests.cohorts import ids, participants, symmetric, volume_at
from tests.surfaces import sulcus, write_mesh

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


def term_qvalues(term, values, poolers):
    """Give a map's q-values, as if the term had passed its test."""
    regressors = make_regressors(term[:, None], [1], values[:, :0])
    model = TermModel.of(regressors, 0, [], np.zeros((2, values.shape[1])))
    local, whole = local_prior.learn_term(measure_term(model, values), poolers, None)
    return with_term(voxel_qvalues(local.log_odds, whole.false_counts), expit(local.log_odds), 0)


def qvalues(scenario, repeats):
    poolers, found = volume_at(INDEX, np.eye(4)).poolers(MASK.ravel(), None), []
    for rng in map(np.random.default_rng, range(repeats)):
        term, noise = scenario(rng)
        found.append(term_qvalues(term, noise + 0.45 * np.outer(stats.zscore(term), BALL), poolers))
    return np.array(found)


def assert_level_holds(found, level, planted=BALL):
    selected = found <= level
    shares = (selected & ~planted).sum(axis=1) / np.maximum(selected.sum(axis=1), 1)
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


def on_a_mesh(folder):
    """A patch, in noise that is smooth along the sheet, and a fifth of it common to all of it."""
    mesh = write_mesh(folder / "lh.surf.gii", *sulcus(48, 48))
    scans = [{"left": each} for each in np.random.default_rng(0).normal(size=(9, 48 * 48))]
    table = participants(np.random.default_rng(0), 9)
    cohort = bnsp.ingest_surfaces(scans, table, folder / "cohort", subjects=ids(9), mesh=mesh)

    def noise(rng):
        smooth = smooth_noise(rng, np.ones((48, 48, 1), bool), SUBJECTS, 1.5)
        return 0.9 * smooth + 0.45 * rng.normal(size=(SUBJECTS, 1))

    return cohort, noise, np.hypot(*np.indices((48, 48)).reshape(2, -1) - 15) < 7


def on_edges(folder):
    """A clique, in noise of which each region, and the whole connectome, have a share."""
    a, b = np.triu_indices(50, 1)
    matrices = symmetric(np.random.default_rng(0).normal(size=(9, len(a))))
    table = participants(np.random.default_rng(0), 9)
    cohort = bnsp.ingest_connectomes(matrices, table, folder / "cohort", subjects=ids(9))

    def noise(rng):
        regions, whole = rng.normal(size=(SUBJECTS, 50)), rng.normal(size=(SUBJECTS, 1))
        shared = regions[:, a] + regions[:, b] + whole
        return 0.8 * rng.normal(size=shared.shape) + 0.35 * shared

    return cohort, noise, b < 12


@pytest.mark.parametrize("scenario", [on_a_mesh, on_edges])
def test_the_level_holds_in_other_spaces_with_more_power_than_each_point_alone(scenario, tmp_path):
    cohort, noise, planted = scenario(tmp_path)
    poolers, found, alone = space_of(cohort).poolers(np.ones(len(planted), bool), None), [], []
    for rng in map(np.random.default_rng, range(REPEATS)):
        term = stats.zscore(rng.normal(size=SUBJECTS))
        values = noise(rng) + 0.45 * np.outer(term, planted)
        found.append(term_qvalues(term, values, poolers))
        alone.append(stats.false_discovery_control(stats.pearsonr(term[:, None], values).pvalue))
    assert_level_holds(np.array(found), 0.1, planted)
    assert np.mean(np.array(found)[:, planted] <= 0.1) > np.mean(np.array(alone)[:, planted] <= 0.1)
