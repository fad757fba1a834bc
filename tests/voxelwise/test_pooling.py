import numpy as np
import pytest
from bnsp_dask.voxelwise.clusters import label_clusters
from bnsp_dask.voxelwise.smoothing import smoother
from scipy import stats

from bnsp_dask.datasets.images import smooth_noise
from bnsp_dask.voxelwise.evidence import correlate, with_permutations
from bnsp_dask.voxelwise.pooling import pool_evidence
from bnsp_dask.voxelwise.screening import screen_terms
from bnsp_dask.voxelwise.sums import make_regressors

MASK = np.ones((14, 14, 8), bool)
INDEX = np.argwhere(MASK)
BALL = np.linalg.norm(INDEX - (7, 7, 4), axis=1) <= 3.5
SMOOTHER = smoother(INDEX, np.eye(4), 1.0)


def discoveries(terms, values, rng):
    regressors = make_regressors(terms, [1] * terms.shape[1], terms[:, :0])
    screened = screen_terms(regressors, lambda: [values], SMOOTHER, rng)
    return [
        pool_evidence(regressors, screened, term, lambda: [values], SMOOTHER, 100, rng)[0] <= 0.1
        for term in range(terms.shape[1])
    ]


def test_weights_follow_distance_in_mm_within_the_mask(rng):
    affine = np.diag([1.0, 2, 3, 1])
    affine[:3, :3] = stats.ortho_group.rvs(3, random_state=rng) @ affine[:3, :3]
    index = np.argwhere(rng.random((7, 6, 5)) < 0.5)
    distances = np.linalg.norm((index[:, None] - index) @ affine[:3, :3].T, axis=-1) / 2.2
    expected = np.exp(-(distances**2) / 2) * (distances < 2.01)
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(smoother(index, affine, 2.2).toarray(), expected, atol=1e-6)


def test_evidence_is_the_partial_correlation_and_a_gap_never_inflates_it(rng):
    covariates, term = rng.normal(size=(40, 2)), rng.normal(size=(40, 1))
    values = 1000 + covariates[:, :1] + term + rng.normal(size=(40, 2))
    values[:4, 1] = np.nan
    basis = make_regressors(term, [1], covariates).basis
    found, dof = correlate(
        [values], np.ones(40), basis, with_permutations(term, basis, 1, rng)[:, 0]
    )
    assert list(dof) == [37, 33]
    for voxel, has in enumerate(np.isfinite(values).T):
        both = np.column_stack([term[has], values[has, voxel]])
        partial = np.corrcoef((both - basis[has] @ np.linalg.lstsq(basis[has], both)[0]).T)[0, 1]
        assert (0.97 if voxel else 0.9999) * partial < found[voxel, 0] < 1.0001 * partial


@pytest.mark.parametrize("effect", [0.45, 2.0])
def test_the_level_holds_for_a_real_term_its_linked_twin_and_a_rare_variant(effect):
    rows = []
    for rng in map(np.random.default_rng, range(30)):
        real = stats.zscore(rng.normal(size=58))
        terms = np.column_stack([real, real + 0.5 * rng.normal(size=58), np.arange(58) < 2])
        values = smooth_noise(rng, MASK, 58, tails=5) + effect * np.outer(real, BALL)
        found, twin, rare = discoveries(terms, values, rng)
        rows.append(
            [found[~BALL].sum() / max(found.sum(), 1), twin.any(), rare.any(), found[BALL].mean()]
        )
    *rates, power = np.mean(rows, axis=0)
    errors = [stats.sem(rows)[0], *[np.sqrt(0.1 * 0.9 / 30)] * 2]
    assert (rates < 0.1 + 2.5 * np.array(errors)).all()
    assert power > 0.4  # the weak effect often cannot be told from its twin, and goes uncredited


def test_a_noisier_group_and_an_indistinguishable_twin_keep_the_level():
    rows = []
    for rng in map(np.random.default_rng, range(40)):
        real, patients = stats.zscore(rng.normal(size=58)), np.arange(58) < 10
        terms = np.column_stack([real, real + 0.1 * rng.normal(size=58), patients])
        values = smooth_noise(rng, MASK, 58) * (1 + patients[:, None]) + 0.5 * np.outer(real, BALL)
        rows.append([found.any() for found in discoveries(terms, values, rng)[1:]])
    assert (np.mean(rows, axis=0) < 0.1 + 2.5 * np.sqrt(0.1 * 0.9 / 40)).all()


def test_clusters_join_diagonally_split_by_sign_and_are_numbered_by_size():
    index = np.array([(n, n, n) for n in range(9)])
    sides = np.array([1, 1, -1, -1, -1, -1, 0, 1, 0])
    assert list(label_clusters(index, sides, 26, 2)) == [2, 2, 1, 1, 1, 1, 0, 0, 0]
    assert list(label_clusters(index, np.abs(sides), 26, 1)) == [1] * 6 + [0, 2, 0]
    assert not label_clusters(index, sides, 18, 2).any()
