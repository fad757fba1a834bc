import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import bnsp_dask as bnsp
from tests.cohorts import AFFINE


def test_maps_lie_on_the_inputs_grid(voxelwise_result, tmp_path):
    bnsp.export(voxelwise_result, tmp_path)
    maps = bnsp.open_store(voxelwise_result)
    image = nib.load(tmp_path / "term-siteB_stat-effect_statmap.nii.gz")
    assert image.get_data_dtype() == np.float32
    np.testing.assert_array_equal(image.affine, AFFINE)
    expected = maps.effect_mean.sel(coefficient="site[B]").values.reshape(18, 17, 16)
    np.testing.assert_allclose(image.get_fdata(), expected, rtol=1e-6)


def test_tables_hold_the_networks_summaries(network_result, tmp_path):
    bnsp.export(network_result, tmp_path)
    edges = pd.read_csv(tmp_path / "edges.tsv", sep="\t")
    np.testing.assert_allclose(edges["edge_mean"], bnsp.open_store(network_result).edge_mean, 1e-7)
    assert list(edges.loc[7, ["node_a", "node_b", "edge_selected"]]) == ["node2", "node3", True]


def test_another_results_files_are_not_mixed_in(voxelwise_result, network_result, tmp_path):
    (tmp_path / "notes.txt").touch()
    assert bnsp.export(voxelwise_result, tmp_path) == bnsp.export(voxelwise_result, tmp_path)
    with pytest.raises(bnsp.BnspError, match="not from this result"):
        bnsp.export(network_result, tmp_path)
    written = bnsp.export(network_result, tmp_path, overwrite=True)
    assert set(map(str, tmp_path.iterdir())) == {*written, str(tmp_path / "notes.txt")}
