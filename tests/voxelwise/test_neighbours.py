import numpy as np
import pytest
import statsmodels.api as sm
from scipy import ndimage, sparse, stats

from bnsp_dask.datasets.images import smooth_noise
from bnsp_dask.spaces.features import Features
from bnsp_dask.voxelwise.measuring import measure_term
from bnsp_dask.voxelwise.neighbours import Neighbours
from bnsp_dask.voxelwise.sums import make_regressors
from bnsp_dask.voxelwise.term_model import TermModel
from tests.cohorts import volume_at


def test_weights_follow_distance_in_mm_within_the_mask(rng):
    affine = np.diag([1.0, 2, 3, 1])
    affine[:3, :3] = stats.ortho_group.rvs(3, random_state=rng) @ affine[:3, :3]
    index = np.argwhere(rng.random((7, 6, 5)) < 0.5)
    distances = np.linalg.norm((index[:, None] - index) @ affine[:3, :3].T, axis=-1) / 2.2
    expected = np.exp(-(distances**2) / 2) * (distances < 2.01)
    (found,) = volume_at(index, affine).poolers(np.ones(len(index), bool), 2.2)
    np.testing.assert_allclose(found.steps[0].toarray(), expected, atol=1e-6)


def features(names):
    return Features({"feature": np.array(names, object)}, {"grid": None})


def test_only_points_along_a_tract_are_neighbours_in_any_order(rng):
    names = [f"{tract}_{n:02}" for tract in ("arcuate", "cingulum") for n in range(12)]
    names = rng.permutation([*names, "putamen", "area_44", "area_45"])
    among = names != "arcuate_05"
    rows, columns = sparse.triu(features(names).adjacency(among, 26), 1).nonzero()
    found = {tuple(sorted(names[among][[a, b]])) for a, b in zip(rows, columns, strict=True)}
    expected = {
        (f"{tract}_{n:02}", f"{tract}_{n + 1:02}")
        for tract in ("arcuate", "cingulum")
        for n in range(11)
    }
    assert found == {pair for pair in expected if "arcuate_05" not in pair}
    assert features(["putamen", "area_44", "area_45"]).poolers(np.ones(3, bool), None) == []


def test_a_context_is_the_terms_t_beside_the_voxels_own_values(rng):
    mask, covariates, term = np.ones((7, 6, 5), bool), rng.normal(size=(40, 2)), rng.normal(size=40)
    values = 100 + smooth_noise(rng, mask, 40).astype(float) + np.outer(term, rng.random(210))
    regressors = make_regressors(term[:, None], [1], covariates)
    measured = measure_term(TermModel.of(regressors, 0, [], np.zeros((2, 210))), values)
    poolers = volume_at(np.argwhere(mask), np.eye(4)).poolers(mask.ravel(), None)
    contexts = Neighbours.measure(poolers, measured.probes).contexts(measured.t)[..., 0]
    design = sm.add_constant(np.column_stack([term, covariates]))
    fits = [sm.OLS(each, design).fit() for each in values.T]
    np.testing.assert_allclose(measured.t[:, 0], [fit.tvalues[1] for fit in fits], atol=1e-3)
    pooled = scaled = values / np.sqrt([fit.scale for fit in fits])
    for scale, pooler in enumerate(poolers):
        pooled = pooled @ pooler.steps[0].T
        for voxel in (0, 100):
            fit = sm.OLS(pooled[:, voxel], np.column_stack([design, scaled[:, voxel]])).fit()
            found = contexts[scale, voxel] * (35 / (36 + measured.t[voxel, 0] ** 2)) ** 0.5
            assert found == pytest.approx(fit.tvalues[1], abs=2e-3)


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
