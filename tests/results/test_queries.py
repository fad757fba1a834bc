import pickle
from collections import Counter

import nibabel as nib
import numpy as np
import pytest
import xarray as xr

import bnsp_dask as bnsp
from bnsp_dask.storage.arrays import StoredArray
from tests.cohorts import AFFINE, as_images, participants


@pytest.fixture
def maps(voxelwise_result):
    return bnsp.open_store(voxelwise_result)


@pytest.fixture
def network(network_result):
    return bnsp.open_store(network_result)


@pytest.fixture
def bytes_read(monkeypatch):
    """How much of each variable has been read."""
    seen, read = Counter(), StoredArray.read_file

    def recording(array, name, *span):
        content = read(array, name, *span)
        seen[array.path] += len(content)
        return content

    monkeypatch.setattr(StoredArray, "read_file", recording)
    return seen


def test_opening_reads_only_labels(voxelwise_result, network_result, bytes_read):
    for store in (voxelwise_result, network_result):
        bytes_read.clear()
        result = bnsp.open_store(store)
        result.bnsp.with_fdr(0.2)
        assert bytes_read.keys() == set(result.coords)


def test_one_term_reads_only_its_own_chunks(maps, bytes_read):
    maps.pip.load()
    whole = bytes_read.pop("pip")
    lazy = bnsp.open_store(maps.encoding["source"])
    bytes_read.clear()
    lazy.bnsp.to_nifti("pip", term="snp2")
    assert bytes_read.keys() == {"pip"}
    assert 0.5 < bytes_read["pip"] / (whole / maps.sizes["term"]) < 1.5
    bytes_read.clear()
    lazy.bnsp.with_fdr(0.2).cluster.sel(term="snp2").compute()
    assert bytes_read.keys() == {"qvalue", "z_score"}
    assert bytes_read["z_score"] < 1.1 * maps.z_score[0].nbytes


def test_every_variable_has_a_description(maps, network, network_result):
    posterior = bnsp.open_store(network_result, "posterior")
    for result in (maps, network, posterior, maps.bnsp.with_fdr(0.2), network.bnsp.with_fdr(0.2)):
        assert all(variable.attrs["description"] for variable in result.variables.values())


def test_a_point_gives_the_voxel_that_holds_it(maps):
    point = maps.bnsp.at(x=-6.9, y=-13.1, z=9.4)
    assert [int(point[axis]) for axis in "ijk"] == [2, 3, 1]
    assert float(point.effect_mean.sel(coefficient="age")) == pytest.approx(0.3, abs=0.06)
    with pytest.raises(bnsp.BnspError, match=r"outside the mask.*\(-10, -20, 5\), 2.0 mm away"):
        maps.bnsp.at(x=-12, y=-20, z=5)


def test_an_image_and_a_volume_lie_on_the_inputs_grid(maps):
    part = maps.isel(voxel=slice(1, None))
    image = part.bnsp.to_nifti("effect_mean", coefficient="age")
    volume = part.bnsp.to_volume("effect_mean")
    np.testing.assert_array_equal(image.affine, AFFINE)
    np.testing.assert_allclose(image.get_fdata(), volume.sel(coefficient="age").fillna(0), 1e-6)
    assert volume.dims == ("coefficient", "i", "j", "k")
    assert volume[:, 0, 0, 0].isnull().all()
    assert part.bnsp.to_nifti("qvalue", term="age").get_fdata()[0, 0, 0] == 1
    assert [float(volume[0, 2, 3, 1][axis]) for axis in "xyz"] == [-6, -14, 8]
    np.testing.assert_array_equal(volume[:, 2, 3, 1], maps.bnsp.at(x=-6, y=-14, z=8).effect_mean)
    assert maps.sel(term="age").bnsp.to_volume("significant")[:5, :5, :5].all()


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (lambda maps: maps.to_nifti("pip"), "Choose one with term="),
        (lambda maps: maps.to_nifti("pips"), "Did you mean 'pip'"),
        (lambda maps: maps.to_nifti("pip", term="aeg"), "no term 'aeg'"),
        (lambda maps: maps.to_nifti("effect_mean", term="age"), "is on coefficient"),
        (lambda maps: maps.at(x=np.nan, y=0, z=0), "must be numbers"),
        (lambda maps: maps.lobes(), "needs a network result"),
        (lambda maps: maps.edges(), "needs connectomes"),
        (lambda maps: maps.with_fdr(5), "between 0 and 1"),
    ],
)
def test_a_mistaken_query_says_what_is_wrong(maps, query, message):
    with pytest.raises(bnsp.BnspError, match=message):
        query(maps.bnsp)


def test_edges_as_a_table_and_a_matrix(network):
    table, matrix = network.bnsp.edges(), network.bnsp.edge_matrix()
    assert set(table.index[:3]) == {"node1--node2", "node1--node3", "node2--node3"}
    assert table["qvalue"][:-1].is_monotonic_increasing
    assert np.isnan(table["mean"].iloc[-1])
    expected = float(network.edge_mean.sel(edge="node2--node5"))
    assert matrix.at["node2", "node5"] == matrix.at["node5", "node2"] == expected
    assert network.bnsp.edge_matrix("edge_selected").sum().sum() == 2 * table["selected"].sum()
    some = ["node5", "node2"]
    assert network.sel(node=some).bnsp.edge_matrix().equals(matrix.loc[some, some])


def test_edges_are_selected_at_another_level(network):
    level = float(network.edge_qvalue.min().compute())
    stricter = network.bnsp.with_fdr(0.5).bnsp.with_fdr(level)
    assert 1 <= stricter.edge_selected.sum() < network.edge_selected.sum()
    assert (stricter.edge_selected == (network.edge_qvalue <= level)).all()
    assert (stricter.attrs["settings"]["fdr"], stricter.attrs["fitted_fdr"]) == (level, 0.05)
    assert network.attrs["settings"]["fdr"] == 0.05


@pytest.mark.parametrize("spatial", [True, False])
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The Bayesian rule holds its rate only")
def test_another_level_gives_the_clusters_of_a_refit(spatial, rng, tmp_path):
    table, effects = participants(rng, 40), np.zeros((10, 8, 6))
    effects[:4, :4, :4], effects[4:7, :4, :4] = 0.05, -0.05
    values = rng.normal(size=(40, 10, 8, 6)) + np.multiply.outer(table["age"].to_numpy(), effects)
    values[table["site"] == "B", 6:, 5:] += 1.5
    cohort = bnsp.ingest_images(as_images(values, table["participant_id"]), table, tmp_path / "c")
    options = {"spatial": spatial, "min_cluster": 3, "connectivity": 6, "inclusion": 0.2}
    strict, loose = (
        bnsp.fit_voxelwise(cohort, "age,site", tmp_path / str(fdr), fdr=fdr, **options)
        for fdr in (0.05, 0.1)
    )
    again = strict.bnsp.with_fdr(0.1)
    assert loose.cluster.sel(term="age").max() >= 2
    assert not strict.cluster.equals(loose.cluster)
    xr.testing.assert_equal(again, loose)
    for term in ("age", "site"):
        xr.testing.assert_equal(strict.sel(term=term).bnsp.with_fdr(0.1), loose.sel(term=term))
    assert isinstance(again.bnsp.to_nifti("cluster", term="age"), nib.Nifti1Image)


def test_a_level_that_a_fit_might_find_more_at_is_a_warning_at_the_callers_line(maps):
    with pytest.warns(bnsp.StatisticalWarning, match="may find more") as caught:
        maps.bnsp.with_fdr(0.3)
    assert caught[0].filename == __file__


def test_a_dataset_lists_its_own_queries_and_survives_pickling(maps, network, image_cohort):
    assert {"clusters", "at", "with_fdr"} <= set(dir(maps.bnsp))
    assert set(dir(network.bnsp)) == {"edges", "edge_matrix", "lobes", "systems", "with_fdr"}
    assert set(dir(bnsp.open_store(image_cohort).bnsp)) == {
        "at",
        "in_region",
        "to_nifti",
        "to_volume",
    }
    assert pickle.loads(pickle.dumps(network)).bnsp.edges().equals(network.bnsp.edges())
