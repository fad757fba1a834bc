import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xarray as xr
from scipy import special, stats
from sklearn.metrics import accuracy_score, brier_score_loss, log_loss, r2_score, roc_auc_score

import bnsp_dask as bnsp
from bnsp_dask.network import scores
from bnsp_dask.network.evaluation.competitors import COMPETITORS
from bnsp_dask.network.evaluation.folds import split_off
from bnsp_dask.network.likelihoods import Normal
from bnsp_dask.network.regression import Sample
from bnsp_dask.network.settings import NetworkSettings
from tests.cohorts import participants, symmetric

ALL = "bnsp,bnsp-paper,ridge,lasso,bayesian-lasso,horseshoe,network-lasso,baseline"


@pytest.mark.slow
def test_every_method_beats_the_baseline_where_edges_matter(connectome_cohort, tmp_path):
    options = {"adjust": "age,site", "folds": 3, "groups": "family", "methods": ALL}
    result = bnsp.validate(connectome_cohort, "score", tmp_path / "v.zarr", **options).load()
    r2 = result.score.sel(metric="r2").to_series()
    assert r2.drop("baseline").min() > 0.7
    assert r2["baseline"] < 0.3
    assert r2["bnsp"] == pytest.approx(r2_score(result.observed, result.prediction[0, 0]))
    covered = (result.lower <= result.observed) & (result.observed <= result.upper)
    np.testing.assert_allclose(
        result.score.sel(metric="coverage"), covered.mean(["repeat", "subject"])
    )
    assert (result.fold.values.reshape(20, 3).std(axis=1) == 0).all()
    bnsp.export(result, tmp_path / "tables")
    written = pd.read_csv(tmp_path / "tables" / "scores.tsv", sep="\t", index_col="method")
    np.testing.assert_allclose(written["r2"], r2, rtol=1e-6)


@pytest.mark.slow
def test_a_binary_trait_gets_stratified_repeats(command, connectome_cohort, tmp_path):
    out = tmp_path / "v.zarr"
    options = ("--response", "case", "--folds", 3, "--repeats", 2, "--out", out)
    status, printed = command("validate", connectome_cohort, *options)
    result = bnsp.open_store(out).load()
    assert (status, "positive class is yes" in printed) == (0, True)
    assert list(result.method.values) == ["bnsp", "ridge", "lasso", "baseline"]
    by_repeat = [
        np.mean([roc_auc_score(result.observed[fold == n], predicted[fold == n]) for n in range(3)])
        for predicted, fold in zip(
            result.prediction.loc["bnsp"].values, result.fold.values, strict=True
        )
    ]
    assert result.score.loc["baseline", "auc"] == 0.5
    assert result.score.loc["bnsp", "auc"] == pytest.approx(np.mean(by_repeat))
    assert np.mean(by_repeat) > 0.5 + 2.5 * 0.075  # the standard error under chance
    assert (result.fold[0] != result.fold[1]).any()
    assert list(np.bincount(result.fold[1][result.observed == 1])) == [10, 10, 10]


@pytest.mark.slow
def test_nothing_of_a_tested_subject_reaches_the_fit(rng, tmp_path):
    table, weights = participants(rng, 30), rng.normal(size=(30, 21))
    table["y"] = weights[:, 0] + rng.normal(size=30)
    table.loc[0, "site"] = "lonely"

    def run(name, workers):
        matrices = dict(zip(table["participant_id"], symmetric(weights), strict=True))
        cohort = bnsp.ingest_connectomes(matrices, table, tmp_path / f"{name}.zarr")
        options = {"adjust": "age,site", "folds": 3, "workers": workers, "keep": "sub-01"}
        with pytest.warns(bnsp.StatisticalWarning, match="lonely"):
            return bnsp.validate(cohort, "y", tmp_path / f"{name}-v.zarr", **options).load()

    before = run("before", 1)
    table.loc[0, ["y", "age"]], weights[0] = 1000, 50
    after = run("after", 2)
    mates = np.flatnonzero(before.fold[0] == before.fold[0, 0])[1:]
    xr.testing.assert_allclose(
        before.prediction[..., mates], after.prediction[..., mates], rtol=1e-9
    )


@pytest.mark.slow
def test_a_rare_edge_and_an_unseen_levels_name_do_not_sway_predictions(rng, tmp_path):
    table, weights = participants(rng, 40), rng.normal(size=(40, 10))
    table["y"] = weights[:, 0] + 3 * (table["site"] == "B") + rng.normal(size=40)
    weights[:, 9] = [1, 5000] + [0] * 38
    results = []
    for name in ("AA", "0", "Z"):
        table.loc[5, "site"] = name
        matrices = dict(zip(table["participant_id"], symmetric(weights), strict=True))
        cohort = bnsp.ingest_connectomes(matrices, table, tmp_path / name)
        options = {"adjust": "site", "folds": 8, "methods": "ridge,baseline"}
        with pytest.warns(bnsp.StatisticalWarning, match=rf"average level: site\[{name}\]"):
            results.append(bnsp.validate(cohort, "y", tmp_path / f"{name}-v", **options).prediction)
    assert abs(results[0]).max() < 10
    np.testing.assert_allclose(results[1:], [results[0]] * 2, atol=1e-2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": "site"}, "only 3 groups of site"),
        ({"groups": "site", "adjust": "site", "folds": 3}, "both `groups` and adjusted"),
        ({"folds": 61}, "only 60 subjects"),
        ({"methods": "bnsp,forest"}, "'forest' is no method"),
        ({"fold_column": "site", "repeats": 2}, "^With `fold_column`, leave out"),
        ({"fold_column": "sparse"}, "Some subjects have no sparse"),
        ({"fold_column": "site", "groups": "family"}, "folds of site part"),
        ({"fold_column": "everyone"}, "only one fold"),
        ({"response": "case", "methods": "bnsp-paper"}, "numeric traits only"),
    ],
)
def test_a_bad_request_is_named(options, message, connectome_cohort, tmp_path):
    with pytest.raises(bnsp.BnspError, match=message):
        bnsp.validate(connectome_cohort, out=tmp_path / "v", **({"response": "score"} | options))
    assert not (tmp_path / "v").exists()


def test_without_standardising_an_edge_of_small_scale_counts_for_less(rng, tmp_path):
    table, weights = participants(rng, 60), rng.normal(size=(60, 45))
    table["y"] = weights[:, 0] + 0.3 * rng.normal(size=60)
    weights[:, 0] /= 1000
    matrices = dict(zip(table["participant_id"], symmetric(weights), strict=True))
    cohort, options = (
        bnsp.ingest_connectomes(matrices, table, tmp_path / "c"),
        {"folds": 3, "methods": "lasso"},
    )
    scaled = bnsp.validate(cohort, "y", tmp_path / "scaled", **options)
    raw = bnsp.validate(cohort, "y", tmp_path / "raw", standardize=False, **options)
    assert scaled.score.loc["lasso", "r2"] > 0.8
    assert raw.score.loc["lasso", "r2"] < 0.2


def test_ridge_survives_a_tuning_fold_with_one_class(rng, tmp_path):
    table = participants(rng, 40).assign(family=np.arange(40) // 5, case=np.arange(40) % 20 < 3)
    matrices = dict(zip(table["participant_id"], symmetric(rng.normal(size=(40, 10))), strict=True))
    cohort = bnsp.ingest_connectomes(matrices, table, tmp_path / "c")
    result = bnsp.validate(
        cohort, "case", tmp_path / "v", groups="family", folds=2, methods="ridge"
    )
    assert ((result.prediction > 0) & (result.prediction < 1)).all()


def test_the_users_folds_get_intervals_gains_and_a_permutation_test(connectome_cohort, tmp_path):
    options = {
        "fold_column": "site",
        "methods": "cpm,baseline",
        "adjust": "age",
        "permutations": 19,
    }
    result = bnsp.validate(connectome_cohort, "score", tmp_path / "v", **options).load()
    site = bnsp.open_store(connectome_cohort, "participants").site.values
    assert list(np.array(["A", "B", "C"])[result.fold[0]]) == list(site)
    assert result.permutation_p.values.tolist() == [1 / 20, 1]
    errors = (result.prediction[:, 0] - result.observed).values ** 2
    saved = errors[1] - errors[0]
    gain = result.sel({"method": "baseline", "metric": "mspe"})
    assert gain.gain == pytest.approx(saved.mean())
    oracle = stats.bootstrap([saved], np.mean, method="percentile", random_state=0)
    ends = [gain.gain_lower, gain.gain_upper]
    np.testing.assert_allclose(ends, oracle.confidence_interval, atol=0.35 * oracle.standard_error)
    assert (result.score_lower < result.score).sel(metric="r2").all()
    assert "cpm 0.05" in bnsp.info(result)["Permutation p"]
    bnsp.report(result, tmp_path / "v.html")
    assert "with the folds of site" in (tmp_path / "v.html").read_text()


@pytest.mark.slow
def test_the_permutation_test_holds_its_level_where_a_covariate_drives_both(rng, tmp_path):
    table = participants(rng, 40)
    weights = rng.normal(size=(40, 28)) + table[["age"]].to_numpy() / 10
    table = table.assign(**{f"y{n}": table["age"] / 5 + rng.normal(size=40) for n in range(30)})
    matrices = dict(zip(table["participant_id"], symmetric(weights), strict=True))
    cohort = bnsp.ingest_connectomes(matrices, table, tmp_path / "c")
    options = {"adjust": "age", "folds": 2, "methods": "ridge", "permutations": 4}
    results = bnsp.validate(cohort, "y*", tmp_path / "v", **options)
    pvalues = [each.permutation_p.values.item() for each in results.values()]
    assert np.mean(pvalues) == pytest.approx(0.6, abs=3 * np.sqrt(0.08 / 30))


@pytest.mark.parametrize("seed", range(5))
def test_the_scores_are_those_of_scikit_learn_scipy_and_statsmodels(seed):
    rng = np.random.default_rng(seed)
    predicted, fold = rng.uniform(0.06, 0.94, 90).round(1), np.arange(90) % 3
    observed = 1.0 * (rng.random(90) < predicted)
    weights = [np.prod(np.bincount(observed[fold == n] > 0)) for n in range(3)]
    aucs = [roc_auc_score(observed[fold == n], predicted[fold == n]) for n in range(3)]
    logits = special.logit(predicted)
    logits -= np.array([logits[fold == n].mean() for n in range(3)])[fold]
    slope = sm.Logit(observed, sm.add_constant(logits)).fit(disp=0).params[1]
    assert scores.of_probabilities(observed, predicted, fold) == pytest.approx(
        {
            "auc": np.average(aucs, weights=weights),
            "accuracy": accuracy_score(observed, predicted > 0.5),
            "log_loss": log_loss(observed, predicted),
            "brier": brier_score_loss(observed, predicted),
            "calibration_slope": slope,
        }
    )
    observed += rng.normal(size=90)
    found, line = (
        scores.of_numbers(observed, *[predicted] * 3, 0 * fold),
        stats.linregress(predicted, observed),
    )
    assert found["pearson"] == pytest.approx(line.rvalue)
    assert found["calibration_slope"] == pytest.approx(line.slope)
    assert found["spearman"] == pytest.approx(stats.spearmanr(observed, predicted).statistic)


def test_the_folds_own_levels_do_not_move_the_correlations(rng):
    observed, fold = rng.normal(size=60), np.arange(60) % 10
    means = np.array([observed[fold != n].mean() for n in range(10)])[fold]
    assert stats.pearsonr(observed, means).statistic < -0.2
    assert np.isnan(scores.of_numbers(observed, means, means, means, fold)["pearson"])
    predicted = means + observed + rng.normal(size=60)
    line = sm.OLS(observed, np.column_stack([predicted, np.eye(10)[fold]])).fit()
    found = scores.of_numbers(observed, predicted, predicted, predicted, fold)
    assert found["calibration_slope"] == pytest.approx(line.params[0])
    t = line.tvalues[0]
    assert found["pearson"] == pytest.approx(t / np.sqrt(t**2 + line.df_resid))


def test_folds_of_one_subject_give_no_gain_in_auc(rng, tmp_path):
    table = participants(rng, 20).assign(case=np.arange(20) % 2, own=np.arange(20))
    matrices = dict(zip(table["participant_id"], symmetric(rng.normal(size=(20, 6))), strict=True))
    cohort = bnsp.ingest_connectomes(matrices, table, tmp_path / "cohort.zarr")
    options = {"fold_column": "own", "methods": "cpm,baseline"}
    with pytest.warns(bnsp.StatisticalWarning, match="across folds"):
        result = bnsp.validate(cohort, "case", tmp_path / "cv.zarr", **options)
    gain = result.gain.to_pandas().loc["baseline"]
    assert np.isnan(gain["auc"])
    assert np.isfinite(gain["brier"])
    bnsp.report(result, tmp_path / "cv.html")
    assert "above the baseline" not in (tmp_path / "cv.html").read_text()


def test_cpm_is_a_line_through_the_sums_of_the_correlated_edges(rng):
    weights = rng.normal(size=(90, 45))
    response = weights[:, :6] @ [1, 1, 1, -1, -1, -1] + rng.normal(size=90)
    split = split_off(
        Sample(weights, weights[:, :0], response, Normal("y")), np.arange(90), np.arange(90) >= 80
    )
    found = COMPETITORS["cpm"].fit(split, NetworkSettings(response="y"), rng)
    test = stats.pearsonr(weights[:80], response[:80, None], axis=0)
    chosen = [(test.pvalue < 0.01) & (sign * test.statistic > 0) for sign in (1, -1)]
    sums = sm.add_constant(weights @ np.transpose(chosen))
    expected = sm.OLS(response[:80], sums[:80]).fit().predict(sums[80:])
    np.testing.assert_allclose(found.predictions.prediction, expected)
