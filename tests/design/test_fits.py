"""Designs through the public functions, with statsmodels as the oracle."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
import xarray as xr

import bnsp_dask as bnsp
from tests.cohorts import FORCED, participants, symmetric, visits_and_families

pytestmark = pytest.mark.filterwarnings(
    "ignore:The Bayesian rule holds", "ignore::bnsp_dask.ConvergenceWarning"
)
SHORT = {"chains": 2, "warmup": 300, "draws": 600}  # a probit's sweep is cubic in the scans


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A cohort of three features, and its table with the first one as `y`."""
    rng = np.random.default_rng(3)
    table = participants(rng, 90).assign(dx=rng.choice(["control", "patient"], 90))
    table["volume"] = rng.lognormal(7, 0.3, 90)
    mean = 2 * (table["site"] == "A") + 0.1 * (table["age"] - 40) * (table["dx"] == "patient")
    values = (mean.to_numpy()[:, None] * [1, 1, 0] + rng.normal(size=(90, 3))).astype("float32")
    features = pd.DataFrame(values, table["participant_id"], ["y", "z", "noise"])
    cohort = bnsp.ingest_table(features, table, tmp_path_factory.mktemp("study") / "cohort")
    return cohort, table.assign(y=values[:, 0].astype(float))


def assert_matches(fit, coefficient, test, terms_columns):
    """The posterior's variance has d - 2 below the line, where least squares has d - k."""
    ours = fit.isel(voxel=0).sel(coefficient=coefficient)
    inflation = np.sqrt(test.df_denom / (test.df_denom + terms_columns - 2))
    assert ours.effect_mean.values == pytest.approx(test.effect.item(), rel=1e-5)
    assert ours.effect_sd.values == pytest.approx(test.sd.item() * inflation, rel=1e-5)
    interval = [ours.effect_lower.values, ours.effect_upper.values]
    np.testing.assert_allclose(interval, test.conf_int()[0], atol=0.1 * test.sd.item())


def test_interactions_logs_and_contrasts_match_statsmodels(study, tmp_path):
    (cohort, table), contrasts = study, ["site[C] - site[B]", "site[A] - (site[B] + site[C]) / 2"]
    fit = bnsp.fit_voxelwise(
        cohort,
        "dx:age,log(volume),site",
        tmp_path / "fit",
        contrast=contrasts,
        reference="dx=patient",
        **FORCED,
    )
    model = smf.ols("y ~ C(dx, Treatment('patient')) * age + np.log(volume) + site", table).fit()
    dx, b, c, age, both, volume = np.eye(7)[1:]
    expected = {
        "dx[control]": dx + table["age"].mean() * both,
        "age": age + (table["dx"] == "control").mean() * both,
        "dx[control]:age": both,
        "log(volume)": volume,
        contrasts[0]: c - b,
        contrasts[1]: -(b + c) / 2,
    }
    for name, weights in expected.items():
        assert_matches(fit, name, model.t_test(weights), 5 if name in contrasts else 6)


def test_a_spline_is_the_natural_one_and_its_coefficients_are_heights(study, tmp_path):
    cohort, table = study
    fit = bnsp.fit_voxelwise(
        cohort, "spline(age, 3)", tmp_path / "f", adjust="poly(volume,2)", **FORCED
    )
    knots = table["age"].quantile([0, 1 / 3, 2 / 3, 1]).tolist()
    # Without an intercept, patsy's coefficients are the curve's heights at the knots.
    curve = f"cr(age, knots={knots[1:-1]}) - 1"
    model = smf.ols(f"y ~ {curve} + scale(volume) + I(scale(volume) ** 2)", table).fit()
    assert fit.term.values.tolist() == ["spline(age, 3)"]
    for knot, rise in enumerate(np.eye(6)[1:4] - np.eye(6)[0], 1):
        assert_matches(fit, f"spline(age, 3)[{knot}]", model.t_test(rise), 3)


def test_the_intercept_is_the_mean_at_the_covariates_means(study, tmp_path):
    cohort, table = study
    fit = bnsp.fit_voxelwise(cohort, "intercept", tmp_path / "fit", adjust="age", **FORCED)
    assert_matches(fit, "intercept", smf.ols("y ~ center(age)", table).fit().t_test([1, 0]), 1)


@pytest.mark.slow
def test_a_large_mean_is_not_shrunk_and_hides_no_other_term(study, tmp_path):
    table = study[1]
    raised = pd.DataFrame({"y": 100 + table["y"].to_numpy()}, table["participant_id"])
    cohort = bnsp.ingest_table(raised, table.drop(columns="y"), tmp_path / "cohort")
    fit = bnsp.fit_voxelwise(cohort, "intercept,site", tmp_path / "fit")
    assert (fit.pip > 0.99).all()
    model = smf.ols("y ~ site", table.assign(y=100 + table["y"])).fit()
    assert_matches(fit, "intercept", model.t_test([1, 1 / 3, 1 / 3]), 1)


@pytest.mark.slow
def test_a_contrast_has_its_own_map_and_an_interaction_keeps_its_parents(study, tmp_path):
    contrast = "site[C] - site[B],site[B] - site[A]"
    fit = bnsp.fit_voxelwise(study[0], "dx:age", tmp_path / "fit", adjust="site", contrast=contrast)
    significant, pip = fit.significant.to_pandas(), fit.pip.to_pandas()
    assert significant.loc["site[B] - site[A]"].tolist() == [True, True, False]
    assert significant.loc["dx:age"].tolist() == [True, True, False]
    assert not significant.loc["site[C] - site[B]"].any()
    assert (fit.z_score.sel(term="site[B] - site[A]")[:2] < -4).all()
    assert (pip.loc["dx:age"] <= pip.loc[["dx", "age"]].min() + 1e-12).all()


@pytest.mark.slow
def test_a_slice_a_condition_and_an_exclusion_are_one_fit(study, tmp_path):
    (cohort, table), how = study, {"terms": "age", "adjust": "site", **FORCED}
    patients = (table["dx"] == "patient").to_numpy()
    sliced = cohort.isel(subject=patients, voxel=[2, 0])
    fits = {
        "an id outside the selection": bnsp.fit_voxelwise(sliced, out=tmp_path / "a", **how),
        'values that fail dx == "patient"': bnsp.fit_voxelwise(
            cohort, out=tmp_path / "b", where='dx == "patient"', **how
        ).isel(voxel=[0, 2]),
        "an id that was excluded": bnsp.fit_voxelwise(
            cohort, out=tmp_path / "c", exclude=list(table["participant_id"][~patients]), **how
        ).isel(voxel=[0, 2]),
    }
    expected = smf.ols("y ~ age + site", table[patients]).fit().params["age"]
    for reason, fit in fits.items():
        assert fit.feature.values.tolist() == ["y", "noise"]
        assert fit.effect_mean.values[0, 0] == pytest.approx(expected, rel=1e-5)
        assert fit.attrs["left_out"] == {reason: (~patients).sum()}
        assert "sub-" not in str(fit.attrs)
    with pytest.raises(bnsp.BnspError, match="other"):
        bnsp.fit_voxelwise(cohort.isel(subject=patients), out=tmp_path / "a", **how)
    for changed in (sliced.assign(value=sliced.value + 1), cohort.isel(subject=[0, 0, 1])):
        with pytest.raises(bnsp.BnspError, match=r"ingest them first|more than once"):
            bnsp.fit_voxelwise(changed, out=tmp_path / "d", **how)


@pytest.mark.slow
def test_a_slice_of_voxels_across_blocks_has_the_whole_fits_values(image_cohort, tmp_path):
    cohort, how = bnsp.open_store(image_cohort), {"g": 40.0, "inclusion": 0.5}
    chosen = (cohort["j"] < 4).values
    whole = bnsp.fit_voxelwise(cohort, "age", tmp_path / "whole", **how)
    part = bnsp.fit_voxelwise(cohort.isel(voxel=chosen), "age", tmp_path / "part", **how)
    xr.testing.assert_allclose(part.effect_mean, whole.effect_mean.isel(voxel=chosen))
    assert part.bnsp.clusters()["voxels"].iloc[0] >= 100


@pytest.mark.slow
def test_predictions_reuse_the_fits_knots_levels_and_centres(connectome_cohort, tmp_path):
    cohort, adjust = bnsp.open_store(connectome_cohort), "spline(age, 3),site:snp1"
    fit = bnsp.fit_network(cohort, "score", tmp_path / "fit", adjust=adjust)
    few = cohort.isel(subject=[4, 7, 31])  # of one site
    xr.testing.assert_allclose(
        bnsp.predict(fit, few), bnsp.predict(fit, cohort).sel(subject=few["subject"].values)
    )
    observed = bnsp.open_store(connectome_cohort, "participants")["score"]
    assert (bnsp.predict(fit, cohort).prediction - observed).std() < 2.2


@pytest.mark.slow
@pytest.mark.parametrize("trait", ["changing", "steady", "class"])
def test_networks_have_random_intercepts_and_folds_keep_families(trait, rng, tmp_path):
    table, noise = visits_and_families(rng, 90, 3, 29)
    edges, person = noise[:, 1:], table["person"]
    table["changing"] = edges[:, [0, 1, 7]].sum(axis=1) + noise[:, 0]
    table["steady"] = table["changing"].groupby(person).transform("mean")
    table.loc[table["person"].duplicated().idxmax(), "steady"] += 0.1
    table["class"] = (table["changing"] > 0) * 1
    matrices = dict(zip(table["participant_id"], symmetric(edges), strict=True))
    cohort = bnsp.ingest_connectomes(matrices, table, tmp_path / "cohort")
    fit = bnsp.fit_network(cohort, trait, tmp_path / "fit", **SHORT)
    assert np.flatnonzero(fit.edge_selected).tolist() == [0, 1, 7]
    np.testing.assert_allclose(fit.edge_mean[[0, 1, 7]], 1, atol=4 * fit.edge_sd.values.max())
    assert fit.attrs["averaged_within"] == ("person" if trait == "steady" else None)
    expected = [0.4, 0.6, 0] if trait == "steady" else [1 / 3] * 3
    np.testing.assert_allclose(fit.variance_share, expected, atol=0.3 if trait == "class" else 0.2)
    tested = bnsp.validate(cohort, trait, tmp_path / "cv", folds=3, methods="bnsp", **SHORT)
    assert (table.assign(fold=tested.fold[0]).groupby("family_id")["fold"].nunique() == 1).all()


@pytest.mark.slow
@pytest.mark.parametrize("level", ["person", "family"])
def test_a_class_that_one_scan_alone_changes_keeps_its_edges(level, rng, tmp_path):
    table, noise = visits_and_families(rng, 150, 3, 28)
    unit = table["person" if level == "person" else "family_id"]
    means = pd.Series(noise[:, [0, 1, 7]].sum(axis=1)).groupby(unit).transform("mean")
    table["dx"] = (means + 0.5 * rng.normal(size=len(table))[unit] > 0) * 1
    table.loc[table["person"].duplicated().idxmax(), "dx"] ^= 1
    matrices = dict(zip(table["participant_id"], symmetric(noise), strict=True))
    fit = bnsp.fit_network(
        bnsp.ingest_connectomes(matrices, table, tmp_path / "c"), "dx", tmp_path / "f", **SHORT
    )
    assert fit.attrs["averaged_within"] == level
    assert np.flatnonzero(fit.edge_selected).tolist() == [0, 1, 7]
