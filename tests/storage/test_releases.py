"""Stores outlive the release that wrote them."""

import dataclasses
import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bnsp_dask as bnsp
from bnsp_dask.cohort.participants import read_participants
from bnsp_dask.design.participants import table_fingerprint
from bnsp_dask.options import option
from bnsp_dask.pipelines import file as pipeline_file
from bnsp_dask.registry import analysis_of
from bnsp_dask.storage.opening import open_whole
from bnsp_dask.voxelwise import fit as voxelwise
from bnsp_dask.voxelwise.settings import VoxelwiseSettings
from tests.cohorts import as_images, rewrite_attributes, snapshot, symmetric
from tests.projects import CHECKOUT, write_project

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::bnsp_dask.StatisticalWarning")]

SHORT = {"chains": 2, "warmup": 10, "draws": 10}
# The calls that made the frozen results.
FITS = {
    "maps": lambda at, out, **prior: bnsp.fit_voxelwise(
        at / "images.zarr", "age", out, adjust="site", **prior
    ),
    "network": lambda at, out: bnsp.fit_network(
        at / "connectomes.zarr", "age", out, adjust="site", **SHORT
    ),
    "validation": lambda at, out: bnsp.validate(
        at / "connectomes.zarr", "age", out, folds=4, methods="baseline"
    ),
    "study": lambda at, out: bnsp.study(
        {"small": {"nodes": 4, "subjects": 20}}, out, repeats=1, methods="bnsp", **SHORT
    ),
}


@pytest.fixture(params=["v1", "v2"])
def frozen(request, tmp_path):
    return shutil.copytree(CHECKOUT / "storage" / request.param, tmp_path / "frozen")


@pytest.mark.parametrize("name", FITS)
def test_a_frozen_result_is_left_alone_and_its_numbers_are_reproduced(name, frozen, tmp_path):
    before, stored = snapshot(frozen), bnsp.open_store(frozen / f"{name}.zarr")
    if stored.attrs.get("revision", 1) == analysis_of(stored.attrs["kind"]).revision:
        FITS[name](frozen, frozen / f"{name}.zarr")
    else:
        with pytest.raises(bnsp.BnspError, match="still opens, but this release would compute"):
            FITS[name](frozen, frozen / f"{name}.zarr")
    assert snapshot(frozen) == before
    prior = {}
    if name == "maps" and "term_qvalue" not in stored:  # all its voxels had one prior
        prior = {"g": stored.attrs["g"], "inclusion": stored.prior_probability.values.item()}
        stored = stored.drop_vars(["qvalue", "z_score"])  # of a test that is no more
    again = FITS[name](frozen, tmp_path / "again", **prior)[list(stored.data_vars)]
    if name == "validation":  # which has gained metrics
        again = again.sel(metric=stored.metric)
    elif name != "maps" and stored.attrs["format_version"] == 1:  # its default model is no more
        assert dict(again.sizes) == dict(stored.sizes)
        return
    xr.testing.assert_allclose(again, stored, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", FITS)
def test_a_frozen_result_is_exported_and_reported(name, frozen, tmp_path):
    assert len(bnsp.export(frozen / f"{name}.zarr", tmp_path / "export")) >= 3
    bnsp.report(frozen / f"{name}.zarr", tmp_path / "report.html")
    assert "The analysis used bnsp-dask" in (tmp_path / "report.html").read_text()


def test_format_1s_qvalues_are_only_as_fine_as_its_permutations():
    maps = bnsp.open_store(CHECKOUT / "storage" / "v1" / "maps.zarr")
    with pytest.raises(bnsp.BnspError, match=r"100 permutations no q-value is below 0\.0099"):
        maps.bnsp.with_fdr(0.005)
    with pytest.warns(bnsp.StatisticalWarning, match="needs 500"):
        maps.bnsp.with_fdr(0.02)


def test_a_frozen_fit_predicts_what_its_draws_say(frozen):
    draws = xr.open_zarr(frozen / "network.zarr", group="posterior").mean(["chain", "draw"])
    site = xr.open_zarr(frozen / "connectomes.zarr", group="participants").site.values
    expected = xr.open_zarr(frozen / "connectomes.zarr").weight.values @ draws.edge_effect.values
    expected += (
        draws.intercept.values
        + np.column_stack([site == "B", site == "C"]) @ draws.adjustment_effect.values
    )
    if "edge_correction" in (result := xr.open_zarr(frozen / "network.zarr")):  # not in format 1
        expected += (
            xr.open_zarr(frozen / "connectomes.zarr").weight.values @ result.edge_correction.values
        )
        columns = np.column_stack([np.ones(len(site)), site == "B", site == "C"])
        expected += columns @ result.attrs["covariate_correction"]
    found = bnsp.predict(frozen / "network.zarr", frozen / "connectomes.zarr").prediction
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize("name", ["images", "features", "connectomes"])
def test_an_append_to_a_frozen_cohort_gives_what_one_ingest_does(name, frozen, rng, tmp_path):
    store = frozen / f"{name}.zarr"
    stored, table = (
        bnsp.open_store(store)["weight" if name == "connectomes" else "value"].values,
        read_participants(open_whole(store)),
    )
    table = pd.concat(
        [table, pd.DataFrame({"age": [30.0, 50], "site": ["A", "B"]}, ["sub-00", "sub-21"])]
    )
    values = np.vstack([stored, rng.normal(size=(2, stored.shape[1]))])

    def ingest(rows, out, **options):
        people = table.index[rows]
        if name == "images":
            return bnsp.ingest_images(
                as_images(values[rows].reshape(-1, 3, 2, 2), people), table, out, **options
            )
        if name == "features":
            return bnsp.ingest_table(
                pd.DataFrame(values[rows], people, list("abc")), table, out, **options
            )
        return bnsp.ingest_connectomes(
            dict(zip(people, symmetric(values[rows]), strict=True)), table, out, **options
        )

    before = snapshot(store)
    ingest(np.s_[:20], store)  # the command that made it is still done
    if name == "connectomes" and bnsp.open_store(store).attrs["format_version"] == 1:
        nodes = {"name": bnsp.open_store(store).node.values, "system": list("aabb")}
        ingest(np.s_[:20], store, nodes=pd.DataFrame(nodes))
    assert snapshot(store) == before
    grown, whole = ingest(np.s_[19:], store, append=True), ingest(np.s_[:], tmp_path / "whole")
    xr.testing.assert_equal(grown, whole)
    assert grown.attrs["fingerprint"] == whole.attrs["fingerprint"]
    assert bnsp.verify(store)["Verdict"] == "whole"
    assert len(snapshot(store)) == len(snapshot(tmp_path / "whole"))


def test_a_cohorts_fingerprint_does_not_depend_on_the_libraries(tmp_path):
    """The frozen digest is of plain numbers and text, so every version must give it again."""
    frozen = CHECKOUT / "storage" / "v2" / "features.zarr"
    stored, table = bnsp.open_store(frozen), read_participants(open_whole(frozen))
    features = pd.DataFrame(stored.value.values, table.index, stored.feature.values)
    again = bnsp.ingest_table(features, table, tmp_path / "again")
    for key in ("fingerprint", "input_fingerprint"):
        assert again.attrs[key] == stored.attrs[key]
    for text in (object, "string"):  # as pandas 2 keeps it, and as pandas 3 does
        assert table_fingerprint(table.astype({"site": text})) == table_fingerprint(table)


@pytest.fixture
def next_release(monkeypatch):
    def release(**changes):
        analysis = dataclasses.replace(voxelwise.ANALYSIS, **changes)
        monkeypatch.setattr(voxelwise, "ANALYSIS", analysis)
        monkeypatch.setitem(pipeline_file._ANALYSES, "voxelwise", analysis)

    return release


class WithNewOption(VoxelwiseSettings):
    novelty: int = option(3, "An option of the next release.")


def test_a_new_option_leaves_a_result_done_and_a_new_method_is_told(frozen, next_release):
    before, revision = (
        snapshot(frozen),
        bnsp.open_store(frozen / "maps.zarr").attrs.get("revision", 1),
    )
    known = voxelwise.ANALYSIS.changes[: revision - 1]
    next_release(settings=WithNewOption, changes=known)
    FITS["maps"](frozen, frozen / "maps.zarr")
    next_release(changes=(*known, "the prior is another"))
    with pytest.raises(bnsp.BnspError, match=r"still opens.*otherwise: the prior is another"):
        FITS["maps"](frozen, frozen / "maps.zarr")
    assert snapshot(frozen) == before


def test_a_pipeline_keeps_its_result_for_a_new_option_and_adds_one_for_a_new_method(
    next_release, tmp_path, caplog
):
    file = write_project(tmp_path, 20, kinds=["images"]) / "voxelwise.toml"
    first = bnsp.run(file).at["result", "store"]
    next_release(settings=WithNewOption)
    assert list(bnsp.run(file)["state"]) == ["unchanged", "unchanged"]
    revision = voxelwise.ANALYSIS.revision
    next_release(changes=(*voxelwise.ANALYSIS.changes, "the prior is another"))
    second = bnsp.run(file).at["result", "store"]
    assert "otherwise: the prior is another. So it gets a new result" in caplog.text
    revisions = [bnsp.open_store(each).attrs["revision"] for each in (first, second)]
    assert revisions == [revision, revision + 1]


def test_the_ids_in_a_format_1_result_stay_out_of_its_export_and_report(tmp_path):
    store = shutil.copytree(CHECKOUT / "storage" / "v1" / "validation.zarr", tmp_path / "store")
    rewrite_attributes(store, subjects_left_out={"sub-77": "no hiv_load", "sub-88": "no data"})
    bnsp.export(store, tmp_path / "out")
    bnsp.report(store, tmp_path / "out" / "report.html")
    written = b"".join(snapshot(tmp_path / "out").values()).decode()
    assert written.count("no hiv_load") == 2
    assert "sub-77" not in written
    assert "sub-88" not in written
    bnsp.export(store, tmp_path / "named", name_participants=True)
    assert list(pd.read_csv(tmp_path / "named" / "left_out.tsv", sep="\t")["participant_id"]) == [
        "sub-77"
    ]
