import contextlib
import itertools
import json
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import bnsp_dask as bnsp
from bnsp_dask.io.volumes import to_image
from bnsp_dask.storage.location import Location
from tests.cohorts import AFFINE, as_images, ids, snapshot
from tests.projects import CHECKOUT

FROZEN = CHECKOUT / "storage" / "v2"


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


def test_each_map_has_a_sidecar_and_no_name_steers_a_path_or_a_formula(rng, tmp_path):
    names = ["../x", "=1+1", "<script>"]
    table = pd.DataFrame(rng.normal(size=(20, 3)), columns=names).assign(participant_id=ids(20))
    images = as_images(rng.normal(size=(20, 3, 3, 3)), ids(20))
    maps = bnsp.fit_voxelwise(
        bnsp.ingest_images(images, table, tmp_path / "c"), "*", tmp_path / "m"
    )
    written = set(map(Path, bnsp.export(maps, tmp_path / "out")))
    assert {path.parent for path in written} == {tmp_path / "out"}
    images = [path for path in written if path.suffix == ".gz"]
    assert len(images) == 3 * 14 + 4
    for path in images:
        assert json.loads(path.with_suffix("").with_suffix(".json").read_text())["Description"]
    assert json.loads((tmp_path / "out/term-x_stat-pip_statmap.json").read_text())["Term"] == "../x"
    terms = pd.read_csv(tmp_path / "out" / "terms.tsv", sep="\t")["term"]
    assert list(terms) == ["../x", "'=1+1", "<script>"]
    np.testing.assert_allclose(maps.design_correlation, table[names].corr(), atol=1e-12)


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_file_that_the_user_changed_is_never_replaced(overwrite, network_result, tmp_path):
    bnsp.export(network_result, tmp_path)
    bnsp.report(FROZEN / "validation.zarr", tmp_path / "report.html")
    for name in ("edges.tsv", "report.html"):
        with (tmp_path / name).open("a") as file:
            file.write("my note")
    before = snapshot(tmp_path)
    with pytest.raises(bnsp.BnspError, match=r"edges\.tsv in \S+ changed after the export"):
        bnsp.export(network_result, tmp_path, overwrite=overwrite)
    with pytest.raises(bnsp.BnspError, match="changed after it was written"):
        bnsp.report(FROZEN / "validation.zarr", tmp_path / "report.html", overwrite=overwrite)
    assert snapshot(tmp_path) == before


def test_an_export_that_overlaps_an_overwrite_leaves_the_earlier_one(
    voxelwise_result, tmp_path, monkeypatch
):
    store, out = shutil.copytree(voxelwise_result, tmp_path / "maps"), tmp_path / "out"
    bnsp.export(store, out)
    before = snapshot(out)

    def replace_the_store(*arguments):
        shutil.rmtree(store)
        shutil.copytree(FROZEN / "maps.zarr", store)
        return to_image(*arguments)

    monkeypatch.setattr("bnsp_dask.spaces.volume.to_image", replace_the_store)
    with pytest.raises(bnsp.BnspError, match="has been replaced"):
        bnsp.export(store, out)
    assert snapshot(out) == before


@pytest.mark.parametrize("method", ["write", "delete", "move"])
def test_an_export_interrupted_at_any_step_is_the_old_one_or_the_new(
    method, network_result, tmp_path, monkeypatch
):
    bnsp.export(FROZEN / "validation.zarr", tmp_path / "old")
    bnsp.export(network_result, tmp_path / "new")
    whole, original = (
        [snapshot(tmp_path / name) for name in ("old", "new")],
        getattr(Location, method),
    )
    for step in itertools.count():
        out, calls = shutil.copytree(tmp_path / "old", tmp_path / str(step)), itertools.count()

        def interrupt(location, *arguments, calls=calls, step=step, **options):
            if location.url.rpartition("/")[2] != ".leases" and next(calls) == step:
                raise KeyboardInterrupt
            original(location, *arguments, **options)

        with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
            patch.setattr(Location, method, interrupt)
            bnsp.export(network_result, out, overwrite=True)
            break
        assert snapshot(out) in whole, step
    assert step >= 4
