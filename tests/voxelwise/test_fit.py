import numpy as np
import pytest
import xarray as xr

import bnsp_dask as bnsp
from tests.cohorts import as_images, participants, reference
from tests.voxelwise.oracle import brute_force


def cohort_of(values, table, folder):
    images = as_images(values[..., None, None], table["participant_id"])
    return bnsp.ingest_images(images, table, folder / "cohort.zarr")


def test_the_planted_corner_is_found_in_the_users_units(voxelwise_result):
    maps = bnsp.open_store(voxelwise_result).load()
    corner = ((maps.i < 5) & (maps.j < 5) & (maps.k < 5)).values
    assert maps.significant.sel(term="age")[corner].all()
    assert maps.effect_mean.sel(coefficient="age")[corner].mean() == pytest.approx(0.3, rel=0.05)
    assert list(maps.coefficient.values) == ["age", "site[B]", "site[C]", "snp1", "snp2", "snp3"]
    assert (maps.significant == (maps.qvalue <= 0.1)).all()


def test_one_worker_gives_what_two_do(image_cohort, voxelwise_result, tmp_path):
    alone = bnsp.fit_voxelwise(
        image_cohort, "age,site,snp*", tmp_path / "one.zarr", method="informed", workers=1
    )
    xr.testing.assert_identical(alone, bnsp.open_store(voxelwise_result))


def test_files_to_store_matches_bms(tmp_path):
    table, responses = reference("covariates"), reference("responses", index_col=0)
    cohort = cohort_of(responses.to_numpy(), table, tmp_path)
    terms = list(table.columns[1:13])
    maps = bnsp.fit_voxelwise(cohort, terms, tmp_path / "maps.zarr", g=144, inclusion=0.5)
    bms = reference("bms_exact_12").query("prior == 'g144_uniform'")
    for name, column in (("pip", "pip"), ("effect_mean", "mean"), ("effect_sd", "sd")):
        expected = bms.pivot(index="term", columns="response", values=column).loc[terms]
        np.testing.assert_allclose(maps[name], expected, rtol=1e-8)


def test_subjects_stream_over_chunks_and_those_with_gaps_are_left_out(rng, tmp_path):
    table = participants(rng, 300)
    table.loc[[3, 280], "snp1"] = np.nan
    values = (rng.normal(size=(300, 2)) + 0.01 * table[["age"]].to_numpy()).astype(np.float32)
    cohort = cohort_of(values, table, tmp_path)
    maps = bnsp.fit_voxelwise(cohort, "*", tmp_path / "maps.zarr", adjust="site", inclusion=0.3)
    assert maps.attrs["subjects_left_out"] == {"sub-04": "no snp1", "sub-281": "no snp1"}
    kept = table.dropna()
    terms = kept[["age", "snp1", "snp2", "snp3"]].to_numpy()
    sites = np.column_stack([kept["site"] == "A", kept["site"] == "B"])
    pip, mean, _ = brute_force(terms, [1] * 4, sites, values[kept.index, 1].astype(float), 298, 0.3)
    np.testing.assert_allclose(maps.pip[:, 1], pip, rtol=1e-8)
    np.testing.assert_allclose(maps.effect_mean[:, 1], mean, rtol=1e-8)


def test_a_zero_is_a_hole_unless_it_is_declared_a_value(rng, tmp_path):
    values = rng.normal(10, 1, (30, 3))
    values[4, 1] = 0
    cohort = cohort_of(values, participants(rng, 30), tmp_path)
    holed = bnsp.fit_voxelwise(cohort, "age", tmp_path / "holed.zarr")
    whole = bnsp.fit_voxelwise(cohort, "age", tmp_path / "whole.zarr", zeros="value")
    assert list(holed.n_subjects.values) == [30, 0, 30]
    assert list(whole.n_subjects.values) == [30, 30, 30]


def test_tangled_terms_are_named_and_enumerated(rng, tmp_path, caplog):
    table = reference("covariates").iloc[:, :18]
    table["total"] = table["snp01"] + table["snp05"] + table["snp09"]
    cohort = cohort_of(rng.normal(size=(58, 4)), table, tmp_path)
    assert bnsp.fit_voxelwise(cohort, "*", tmp_path / "maps.zarr").attrs["method"] == "exact"
    assert "determine snp01, snp05, snp09, total" in caplog.text


def test_the_preset_is_the_papers(rng, tmp_path):
    cohort = cohort_of(rng.normal(size=(58, 4)), reference("covariates"), tmp_path)
    attrs = bnsp.fit_voxelwise(cohort, "*", tmp_path / "maps.zarr", preset="paper").attrs
    assert (attrs["g"], attrs["inclusion"], attrs["method"]) == (576, 0.5, "birth-death")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"terms": "agee"}, "Did you mean 'age'"),
        ({"terms": "rs*"}, r"no column\s+'rs\*'"),
        ({"terms": "age,flat"}, "same value of flat"),
        ({"terms": "snp1,twin"}, "snp1 and twin"),
        ({"terms": "twin", "adjust": "snp1"}, "twin can be computed"),
        ({"terms": "age", "adjust": "age"}, "both a term and adjusted"),
        ({"terms": "age,note"}, "note has 20"),
        ({"terms": "age", "fdr": 5}, "fdr is 5, but should be less than 1"),
        ({"terms": "age", "method": "fast"}, "'informed' or 'birth-death'"),
    ],
)
def test_a_bad_design_is_named_before_anything_is_written(options, message, rng, tmp_path):
    table = participants(rng, 20)
    table = table.assign(flat=1, twin=2 - table["snp1"], note=[f"n{n}" for n in range(20)])
    cohort = cohort_of(rng.normal(size=(20, 2)), table, tmp_path)
    with pytest.raises(bnsp.BnspError, match=message):
        bnsp.fit_voxelwise(cohort, out=tmp_path / "maps.zarr", **options)
    assert not (tmp_path / "maps.zarr").exists()
