import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import sparse, stats

import bnsp_dask as bnsp
from bnsp_dask.spaces import space_of
from bnsp_dask.voxelwise.familywise import enhanced
from bnsp_dask.voxelwise.neighbours import Neighbours, _pooled
from bnsp_dask.voxelwise.subnetworks import subnetwork_context
from tests.cohorts import FORCED, ids, participants, symmetric

NODES = pd.DataFrame(
    {
        "name": ["=V1", *(f"r{n}" for n in range(1, 16))],
        "system": ["visual"] * 5 + ["motor"] * 5 + ["default"] * 5 + [None],
        **dict(zip("xyz", np.arange(48.0).reshape(3, 16) + 0.5, strict=True)),
    }
)
A, B = np.triu_indices(16, 1)
RISING, FALLING = B < 5, (A == 7) & np.isin(B, (12, 13))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("edges")
    table = participants(rng, 50)
    weights = rng.normal(size=(50, 120)) + 0.15 * np.outer(table["age"], 1.0 * RISING - FALLING)
    weights[:, -1], weights[3, 20] = 0, np.nan
    options = {"subjects": ids(50), "nodes": NODES}
    cohort = bnsp.ingest_connectomes(symmetric(weights), table, folder / "cohort", **options)
    bnsp.fit_voxelwise(cohort, "age,site", folder / "maps", fdr=0.01)
    return folder


def test_pooling_and_enhancement_are_those_of_the_whole_matrix_of_neighbours(folder, rng):
    space, among = space_of(bnsp.open_store(folder / "cohort")), rng.random(120) < 0.8
    ends, maps = np.eye(16)[A[among]] + np.eye(16)[B[among]], rng.normal(size=(among.sum(), 64))
    systems = np.array([0] * 5 + [1] * 5 + [2] * 5 + [np.nan])
    pair = (systems[A] * 3 + systems[B])[among]
    by_region, by_pair, noise = _pooled(space.poolers(among, None), maps.astype("f4"))
    centred = maps - maps.mean(axis=0)
    np.testing.assert_allclose(noise, ends @ ends.T @ maps, atol=1e-4)
    np.testing.assert_allclose(by_region, ends @ ends.T @ centred, atol=1e-4)
    np.testing.assert_allclose(by_pair, (pair[:, None] == pair) @ centred, atol=1e-4)
    for z in maps.T[:10]:
        expected = enhanced(z, sparse.csr_array(ends @ ends.T))
        np.testing.assert_allclose(enhanced(z, space.adjacency(among, 26)), expected)


def test_a_subnetworks_context_is_independent_of_a_null_edges_own_evidence(folder, rng):
    space = space_of(bnsp.open_store(folder / "cohort"))
    poolers = space.poolers(np.ones(120, bool), None)
    ends = np.eye(16)[A] + np.eye(16)[B]
    probes = np.hstack([np.eye(120), 0.5 * ends * rng.choice([-1, 1], (120, 1)), np.ones((120, 1))])
    probes /= np.linalg.norm(probes, axis=1, keepdims=True)
    noise = (probes @ rng.normal(size=(137, 1000))).T
    contexts = np.array([subnetwork_context(poolers[0].regions, z[:, None], probes) for z in noise])
    for function in (lambda x: x, np.abs):
        products = stats.zscore(function(contexts[..., 0])) * stats.zscore(function(noise))
        assert abs(products.mean()) < 4 * products.mean(axis=1).std() / 1000**0.5
    planted = subnetwork_context(poolers[0].regions, (noise[0] - 6 * RISING)[:, None], probes)
    assert planted[RISING].mean() < -1 < planted[~RISING].mean()
    # The view that takes the shared noise away is the edge's residual on its regions' sum.
    sums = ends @ ends.T @ probes
    slopes = (sums * probes).sum(axis=1) / np.square(sums).sum(axis=1)
    sds = np.linalg.norm(probes - slopes[:, None] * sums, axis=1)
    expected = np.square((noise[0] - slopes * (ends @ ends.T @ noise[0])) / sds).max()
    found = Neighbours.measure(poolers, probes).statistics(noise[0][:, None, None])
    assert found[0, -1, 0] == pytest.approx(expected, rel=1e-3)


@pytest.mark.filterwarnings("ignore:The Bayesian rule")
def test_an_edges_effect_is_that_of_least_squares(folder, tmp_path):
    maps = bnsp.fit_voxelwise(folder / "cohort", "age", tmp_path / "maps", **FORCED, spatial=False)
    weights = bnsp.open_store(folder / "cohort").weight.values
    age = sm.add_constant(bnsp.open_store(folder / "cohort", "participants").age.values)
    matrix = maps.bnsp.edge_matrix("effect_mean", coefficient="age").to_numpy()
    for edge in (0, 20, 77):
        slope = sm.OLS(weights[:, edge], age, missing="drop").fit().params[1]
        assert matrix[B[edge], A[edge]] == pytest.approx(slope, rel=1e-4)
    assert np.isnan(matrix[14, 15])


def test_findings_come_as_edges_components_and_systems(folder):
    maps = bnsp.open_store(folder / "maps")
    np.testing.assert_array_equal(maps.significant, [RISING | FALLING, np.zeros(120)])
    assert maps.node_a.dims == maps.node_b.dims == ("voxel",)
    components = maps.bnsp.components()
    assert components[["edges", "nodes"]].to_numpy().tolist() == [[10, 5], [2, 3]]
    assert components["node_a"][1] == "r7"
    again = maps.sel(node=["r1", "r2"]).bnsp.with_fdr(0.01)
    np.testing.assert_array_equal(again.cluster, maps.cluster)
    edges = maps.bnsp.edges()
    effects = edges.groupby("component")["effect_mean"].mean()
    np.testing.assert_allclose(effects, [0.15, -0.15], atol=0.03)
    assert edges["qvalue"].is_monotonic_increasing
    pairs = maps.bnsp.systems().query("term == 'age'").set_index(["a", "b"])
    counts = pairs[["edges_fitted", "rising", "falling"]].query("rising + falling > 0")
    assert counts.T.to_dict("list") == {
        ("visual", "visual"): [10, 10, 0],
        ("motor", "default"): [25, 0, 2],
    }
    assert {"edges", "components", "clusters"} <= set(dir(maps.bnsp))


def test_exports_and_the_report_are_of_edges(folder, tmp_path):
    maps = bnsp.open_store(folder / "maps")
    bnsp.export(maps, tmp_path / "out")
    matrix = pd.read_csv(tmp_path / "out/term-age_stat-z_statmap.tsv", sep="\t", index_col=0)
    assert matrix.index[0] == matrix.columns[0] == "'=V1"
    np.testing.assert_allclose(matrix.to_numpy()[B, A], maps.z_score[0], rtol=1e-6)
    for name, rows in (("edges", 12), ("components", 2), ("systems", 12)):
        assert len(pd.read_csv(tmp_path / "out" / f"{name}.tsv", sep="\t")) == rows
    bnsp.report(maps, tmp_path / "maps.html")
    page = (tmp_path / "maps.html").read_text()
    assert "The largest of 2 components has 10 edges" in page
    assert "the edges that share a region, or a pair of systems by system" in page


def test_what_is_for_other_spaces_is_refused(folder, voxelwise_result, tmp_path):
    with pytest.raises(bnsp.BnspError, match="Edges have no distances"):
        bnsp.fit_voxelwise(folder / "cohort", "age", tmp_path / "maps", smoothing=3)
    with pytest.raises(bnsp.BnspError, match="This needs connectomes"):
        bnsp.open_store(voxelwise_result).bnsp.components()
    with pytest.raises(bnsp.BnspError, match="This needs surfaces"):
        bnsp.open_store(folder / "maps").bnsp.to_cifti("pip", term="age")
