import numpy as np
from scipy import stats

from bnsp_dask.voxelwise.clusters import label_clusters
from bnsp_dask.voxelwise.evidence import correlate, with_permutations
from bnsp_dask.voxelwise.smoothing import smoother
from bnsp_dask.voxelwise.sums import make_regressors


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


def test_clusters_join_diagonally_split_by_sign_and_are_numbered_by_size():
    index = np.array([(n, n, n) for n in range(9)])
    sides = np.array([1, 1, -1, -1, -1, -1, 0, 1, 0])
    assert list(label_clusters(index, sides, 26, 2)) == [2, 2, 1, 1, 1, 1, 0, 0, 0]
    assert list(label_clusters(index, np.abs(sides), 26, 1)) == [1] * 6 + [0, 2, 0]
    assert not label_clusters(index, sides, 18, 2).any()
