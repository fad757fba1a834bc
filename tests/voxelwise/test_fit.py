import numpy as np
import pandas as pd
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
    assert maps.attrs["pooling"]["held_fixed"][0] == "age"
    assert maps.prior_probability.sel(term="age") == pytest.approx(corner.mean(), rel=0.3)
    assert maps.prior_probability.drop_sel(term="age").max() < 0.01


@pytest.mark.slow
def test_one_worker_gives_what_two_do(image_cohort, voxelwise_result, tmp_path):
    alone = bnsp.fit_voxelwise(
        image_cohort, "age,site,snp*", tmp_path / "one.zarr", method="informed", workers=1
    )
    xr.testing.assert_identical(alone, bnsp.open_store(voxelwise_result))


@pytest.mark.filterwarnings("ignore:.* could not be held fixed")  # two real terms are linked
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
    reasons = bnsp.open_store(tmp_path / "maps.zarr", "participants").left_out.to_series()
    assert reasons[reasons != ""].to_dict() == {"sub-04": "no snp1", "sub-281": "no snp1"}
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
    assert list(holed.n_subjects.values) == [30, 29, 30]
    assert list(whole.n_subjects.values) == [30, 30, 30]


def test_zeros_that_adjoin_the_values_need_no_option(rng, tmp_path):
    values = rng.uniform(-1, 1, (30, 20)).clip(0)
    maps = bnsp.fit_voxelwise(
        cohort_of(values, participants(rng, 30), tmp_path), "age", tmp_path / "m"
    )
    assert set(maps.n_subjects.values) <= {0, 30}  # a voxel in doubt is unfitted, and not biased
    assert maps.attrs["voxels_fitted"] >= 18


@pytest.mark.parametrize("kind", ["lesions", "counts", "mostly zero"])
def test_where_zeros_are_common_and_stand_apart_the_user_must_choose(kind, rng, tmp_path):
    sizes = {
        "lesions": 1,
        "counts": rng.poisson(30, (30, 20)),
        "mostly zero": rng.uniform(1, 2, (30, 20)),
    }
    values = sizes[kind] * (rng.random((30, 20)) < (0.9 if kind == "counts" else 0.4))
    cohort = cohort_of(values, participants(rng, 30), tmp_path)
    with pytest.raises(bnsp.BnspError, match="zeros='value'"):
        bnsp.fit_voxelwise(cohort, "age", tmp_path / "maps.zarr")
    maps = bnsp.fit_voxelwise(cohort, "age", tmp_path / "maps.zarr", zeros="value")
    assert (maps.n_subjects == 30).all()


@pytest.mark.slow
def test_a_hole_in_one_carrier_of_a_rare_allele_is_no_discovery(rng, tmp_path):
    table, values = participants(rng, 40), rng.normal(0.5, 0.05, (40, 12, 12, 12))
    table["rare"] = [1, 1] + [0] * 38
    values[0, 3:8, 3:8, 3:8] = 0
    cohort = bnsp.ingest_images(as_images(values, table["participant_id"]), table, tmp_path / "c")
    hole = (cohort.value[0] == 0).values
    assert hole.sum() == 125
    with (
        pytest.warns(bnsp.StatisticalWarning, match="only 2 subjects differ from the rest in rare"),
        pytest.warns(bnsp.StatisticalWarning, match="so few subjects decide rare"),
    ):
        maps = bnsp.fit_voxelwise(cohort, "age,rare", tmp_path / "missing").sel(term="rare")
        fooled = bnsp.fit_voxelwise(cohort, "age,rare", tmp_path / "value", zeros="value")
    assert not maps.significant[hole].any()
    assert (maps.n_subjects[hole] == 39).all()
    assert fooled.z_score.sel(term="rare")[hole].mean() < -4


@pytest.mark.slow
def test_relabelling_levels_changes_no_probability_and_no_qvalue(rng, tmp_path):
    table, results = participants(rng, 45), []
    values = rng.normal(size=(45, 60)) + np.outer(table["site"] == "B", np.arange(60) < 20)
    for name, sites in (
        ("a", table["site"]),
        ("b", table["site"].map({"A": "z", "B": "x", "C": "y"})),
    ):
        cohort = cohort_of(values, table.assign(site=sites), tmp_path / name)
        results.append(bnsp.fit_voxelwise(cohort, "age,site", tmp_path / name / "maps"))
    assert results[0].significant.sel(term="site").sum() > 10
    np.testing.assert_allclose(results[0].pip, results[1].pip, atol=1e-4)
    np.testing.assert_allclose(results[0].qvalue, results[1].qvalue, atol=0.02)


@pytest.mark.slow
def test_with_a_given_prior_and_no_pooling_the_rule_is_the_bayesian_one_on_fitted_voxels(
    rng, tmp_path
):
    table, values = participants(rng, 40), rng.normal(size=(40, 30))
    values[:, :10] += 0.06 * table[["age"]].to_numpy()
    values[:, 10], values[:20, 11] = 1.0, np.nan
    cohort = cohort_of(values, table, tmp_path)
    with pytest.warns(bnsp.StatisticalWarning, match="only as far as the prior is right"):
        maps = bnsp.fit_voxelwise(cohort, "age,snp1", tmp_path / "m", spatial=False, inclusion=0.3)
    maps = maps.sel(term="age").load()
    expected = [np.mean(1 - maps.pip[maps.pip >= each]) for each in maps.pip.dropna("voxel")]
    np.testing.assert_allclose(maps.qvalue.dropna("voxel"), expected)
    assert maps.qvalue[10:12].isnull().all()


@pytest.mark.slow
def test_more_terms_than_subjects_and_linked_pairs_are_named(rng, tmp_path):
    variants = pd.DataFrame(rng.binomial(2, 0.4, (30, 40))).add_prefix("rs")
    table = participants(rng, 30)[["participant_id"]].join(variants)
    table["rs1"] = table["rs0"].where(table.index > 0, (table["rs0"] + 1) % 2)
    values = rng.normal(size=(30, 80)) + 2 * np.outer(table["rs7"], np.arange(80) < 30)
    with pytest.warns(bnsp.StatisticalWarning):
        maps = bnsp.fit_voxelwise(cohort_of(values, table, tmp_path), "rs*", tmp_path / "m").load()
    assert maps.attrs["cautions"][0].startswith("rs0 and rs1 are linked")
    assert maps.significant.sel(term="rs7")[:30].all()
    assert maps.pip.sel(term="rs7")[:30].mean() > 0.9


@pytest.mark.slow
def test_collinear_terms_are_named_and_enumerated(rng, tmp_path):
    table = reference("covariates").iloc[:, :18]
    table["total"] = table["snp01"] + table["snp05"] + table["snp09"]
    cohort = cohort_of(rng.normal(size=(58, 4)), table, tmp_path)
    with pytest.warns(bnsp.StatisticalWarning) as caught:
        assert (
            bnsp.fit_voxelwise(cohort, "*", tmp_path / "m", inclusion=0.2).attrs["method"]
            == "exact"
        )
    assert "snp01, snp05, snp09, total are collinear, or nearly so." in [
        str(each.message) for each in caught
    ]


def test_the_preset_is_the_papers(rng, tmp_path):
    cohort = cohort_of(rng.normal(size=(58, 4)), reference("covariates"), tmp_path)
    with pytest.warns(bnsp.StatisticalWarning):
        attrs = bnsp.fit_voxelwise(cohort, "*", tmp_path / "maps.zarr", preset="paper").attrs
    assert (attrs["g"], attrs["inclusion"], attrs["method"]) == (576, 0.5, "birth-death")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"terms": "agee"}, "Did you mean 'age'"),
        ({"terms": "rs*"}, r"no column\s+'rs\*'"),
        ({"terms": "age,flat"}, "same value of flat"),
        ({"terms": "site,first"}, "site and first"),
        ({"terms": "twin", "adjust": "snp1"}, "twin can be computed"),
        ({"terms": "age", "adjust": "age"}, "both a term and adjusted"),
        ({"terms": "age,note"}, "note has 20"),
        ({"terms": "age", "diagnostics": True}, "method='birth-death'"),
        ({"terms": "age", "smoothing": 1e4}, "Lower `smoothing`"),
        ({"terms": "age", "fdr": 5}, "`fdr` is 5, but should be less than 1"),
        ({"terms": "age", "method": "fast"}, "'informed' or 'birth-death'"),
    ],
)
def test_a_bad_design_is_named_before_anything_is_written(options, message, rng, tmp_path):
    table = participants(rng, 20)
    table = table.assign(
        flat=1,
        twin=2 - table["snp1"],
        first=table["site"] == "A",
        note=[f"n{n}" for n in range(20)],
    )
    cohort = cohort_of(rng.normal(size=(20, 2)), table, tmp_path)
    with pytest.raises(bnsp.BnspError, match=message):
        bnsp.fit_voxelwise(cohort, out=tmp_path / "maps.zarr", **options)
    assert not (tmp_path / "maps.zarr").exists()
