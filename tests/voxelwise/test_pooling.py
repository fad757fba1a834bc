import numpy as np
import pytest
from scipy import ndimage, stats

from bnsp_dask.voxelwise.screening import correlate
from bnsp_dask.voxelwise.sums import make_regressors
from tests.cohorts import volume_at


def test_weights_follow_distance_in_mm_within_the_mask(rng):
    affine = np.diag([1.0, 2, 3, 1])
    affine[:3, :3] = stats.ortho_group.rvs(3, random_state=rng) @ affine[:3, :3]
    index = np.argwhere(rng.random((7, 6, 5)) < 0.5)
    distances = np.linalg.norm((index[:, None] - index) @ affine[:3, :3].T, axis=-1) / 2.2
    expected = np.exp(-(distances**2) / 2) * (distances < 2.01)
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    found = volume_at(index, affine).smoother(np.ones(len(index), bool), 2.2)
    np.testing.assert_allclose(found.toarray(), expected, atol=1e-6)


def test_evidence_is_the_partial_correlation_and_a_gap_never_inflates_it(rng):
    covariates, term = rng.normal(size=(40, 2)), rng.normal(size=(40, 1))
    values = 1000 + covariates[:, :1] + term + rng.normal(size=(40, 2))
    values[:4, 1] = np.nan
    regressors = make_regressors(term, [1], covariates)
    (found, dof), basis = (
        correlate([values], regressors, None, regressors.columns),
        regressors.basis,
    )
    assert list(dof) == [37, 33]
    for voxel, has in enumerate(np.isfinite(values).T):
        both = np.column_stack([term[has], values[has, voxel]])
        partial = np.corrcoef((both - basis[has] @ np.linalg.lstsq(basis[has], both)[0]).T)[0, 1]
        assert (0.97 if voxel else 0.9999) * partial < found[voxel, 0] < 1.0001 * partial


def test_clusters_join_diagonally_split_by_sign_and_are_numbered_by_size():
    line = volume_at(np.array([(n, n, n) for n in range(9)]), np.eye(4))
    sides = np.array([1, 1, -1, -1, -1, -1, 0, 1, 0])
    assert list(line.number_clusters(sides, 26, 2)) == [2, 2, 1, 1, 1, 1, 0, 0, 0]
    assert list(line.number_clusters(np.abs(sides), 26, 1)) == [1] * 6 + [0, 2, 0]
    assert not line.number_clusters(sides, 18, 2).any()


@pytest.mark.parametrize("connectivity", [6, 18, 26])
def test_clusters_are_scipys_connected_sets_in_any_mask(connectivity, rng):
    mask = rng.random((12, 11, 10)) < 0.8
    chosen = mask & (rng.random(mask.shape) < 0.2)
    structure = ndimage.generate_binary_structure(3, {6: 1, 18: 2, 26: 3}[connectivity])
    expected, count = ndimage.label(chosen, structure)
    found = volume_at(np.argwhere(mask), np.eye(4)).number_clusters(
        chosen[mask] * 1, connectivity, 1
    )
    assert found.max() == count > 1
    assert len(set(zip(found, expected[mask], strict=True))) == count + 1
    assert (np.diff(np.bincount(found)[1:]) <= 0).all()
