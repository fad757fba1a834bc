import json
import shutil
import warnings
from pathlib import Path

import pytest
import xarray as xr

import bnsp_dask as bnsp
from bnsp_dask.storage.location import Location
from bnsp_dask.storage.opening import open_whole
from bnsp_dask.storage.variables import FORMAT_VERSION, KINDS, variables_of
from tests.cohorts import begin, snapshot
from tests.storage.specification import variable_tables

FORMAT = Path(__file__).parents[2] / "storage"


@pytest.mark.parametrize(
    "name", ["image_cohort", "connectome_cohort", "network_result", "voxelwise_result"]
)
def test_plain_xarray_reads_the_tables_variables_with_no_warning(name, request):
    store = request.getfixturevalue(name)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        attrs = xr.open_zarr(store).attrs
        table = variables_of(attrs["kind"])
        table = [entry for entry in table if (store / entry.path).exists() or not entry.optional]
    groups = {entry.group: xr.open_zarr(store, group=entry.group or None) for entry in table}
    for entry in table:
        if not entry.optional or entry.name in groups[entry.group]:
            found = groups[entry.group][entry.name]
            assert (found.dims, found.attrs["description"]) == (entry.dims, entry.meaning)
            assert (entry.name in groups[entry.group].coords) == entry.coordinate
    assert attrs["format_version"] == FORMAT_VERSION
    assert not (store / "work").exists()


def test_labels_can_be_the_answer_to_a_query(voxelwise_result):
    assert bnsp.open_store(voxelwise_result).pip.idxmax("term").values[0] == "age"


def test_the_specification_is_the_table():
    assert variable_tables() in (FORMAT / "README.md").read_text()


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_every_frozen_store_opens_whole(version):
    stores = {path: bnsp.open_store(path).load() for path in (FORMAT / version).glob("*.zarr")}
    later = {"surface cohort", "screen result"} if version == "v1" else set()
    assert {store.attrs["kind"] for store in stores.values()} == set(KINDS) - later
    for path in stores:
        for group in xr.open_datatree(path, engine="zarr").subtree:
            ours = bnsp.open_store(path, group.path.strip("/"))
            xr.testing.assert_equal(ours, xr.open_zarr(path, group=group.path.strip("/") or None))
        assert bnsp.verify(path)["Verdict"].startswith("readable" if version == "v1" else "whole")
        heading, text = ("Methods", "bnsp") if path.stem == "study" else ("Subjects", "20")
        assert bnsp.info(path)[heading] == ("30" if path.stem == "screen" else text)


def test_the_same_run_is_done_and_another_needs_overwrite(image_cohort, tmp_path):
    out = tmp_path / "maps.zarr"
    bnsp.fit_voxelwise(image_cohort, "age,snp1", out)
    (out / "notes.txt").write_text("mine")
    written = {path: path.stat().st_mtime_ns for path in out.rglob("*")}
    bnsp.fit_voxelwise(image_cohort, "age,snp1", out)
    with pytest.raises(bnsp.BnspError, match="seed was 0, now 1"):
        bnsp.fit_voxelwise(image_cohort, "age,snp1", out, seed=1)
    with pytest.raises(bnsp.BnspError, match="no column"):
        bnsp.fit_voxelwise(image_cohort, "height", out, overwrite=True)
    assert written == {path: path.stat().st_mtime_ns for path in out.rglob("*")}
    assert bnsp.fit_voxelwise(image_cohort, "age", out, overwrite=True).sizes["term"] == 1
    assert (out / "notes.txt").read_text() == "mine"


def test_overwrite_spares_cohorts_and_what_is_not_ours(image_cohort, tmp_path):
    (tmp_path / "thesis.tex").write_text("years of work")
    xr.Dataset({"pip": 1}).to_zarr(tmp_path / "theirs.zarr", consolidated=False)
    before = snapshot(tmp_path), snapshot(image_cohort)
    for out in (tmp_path, tmp_path / "thesis.tex", tmp_path / "theirs.zarr", image_cohort):
        with pytest.raises(bnsp.BnspError, match="Choose another `out`"):
            bnsp.fit_voxelwise(image_cohort, "age", out, overwrite=True)
    assert before == (snapshot(tmp_path), snapshot(image_cohort))


def test_a_changed_dataset_is_not_mistaken_for_its_store(image_cohort, tmp_path):
    cohort = bnsp.open_store(image_cohort)
    renamed = cohort.assign_coords(subject=cohort["subject"].values[::-1])
    for changed in (renamed, cohort.assign(value=cohort.value * 2)):
        with pytest.raises(bnsp.BnspError, match="not a stored cohort"):
            bnsp.fit_voxelwise(changed, "age", tmp_path / "maps.zarr")


def test_a_task_of_an_abandoned_run_cannot_write_into_the_next(tmp_path):
    location = Location.of(tmp_path / "maps.zarr")
    old = begin(location, "voxelwise result", "cohort", {"seed": 0})
    new = begin(location, "voxelwise result", "cohort", {"seed": 1})
    new.put({"model_size": [1.0]})
    with pytest.raises(bnsp.BnspError, match="not this run's"):
        old.write("model_size", 0, 2.0)
    assert new.read("model_size")[0] == 1


def test_a_cohort_that_is_being_replaced_is_not_read_as_missing(image_cohort, tmp_path):
    cohort = open_whole(shutil.copytree(image_cohort, tmp_path / "c.zarr"), "image cohort")
    assert cohort.read("value").any()
    draft = begin(cohort.location, "image cohort", "again", {})
    draft.create("value", {"subject": 40, "voxel": 10})
    with pytest.raises(bnsp.BnspError, match="replaced, moved or deleted"):
        cohort.read("value", ...)


def test_a_wrong_scheduler_does_not_cost_the_old_result(image_cohort, voxelwise_result):
    before = snapshot(voxelwise_result)
    with pytest.raises(bnsp.BnspError, match="No Dask scheduler"):
        bnsp.fit_voxelwise(
            image_cohort, "age", voxelwise_result, overwrite=True, scheduler="tpc://127.0.0.1:1"
        )
    assert snapshot(voxelwise_result) == before


def test_a_later_format_and_a_wrong_kind_are_refused(connectome_cohort, image_cohort, tmp_path):
    with pytest.raises(bnsp.BnspError, match="'image cohort', not 'connectome cohort'"):
        bnsp.fit_network(image_cohort, "age", tmp_path / "maps.zarr")
    root = shutil.copytree(connectome_cohort, tmp_path / "later.zarr") / "zarr.json"
    metadata = json.loads(root.read_text())
    metadata["attributes"]["format_version"] = FORMAT_VERSION + 1
    root.write_text(json.dumps(metadata))
    with pytest.raises(bnsp.BnspError, match="Upgrade"):
        bnsp.open_store(root.parent)
