"""Traits as real cohorts have them: outlying, skewed, ordered, of several classes, and many."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bnsp_dask as bnsp
from bnsp_dask.design.dependence import Nesting
from bnsp_dask.network import convergence, regression, tasks
from bnsp_dask.network.regression import Sample
from tests.cohorts import participants, symmetric
from tests.network.fits import NORMAL, regression_of, sample

LEVELS = ["none", "mild", "severe"]
SHORT = {"chains": 2, "warmup": 200, "draws": 400}


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """The first edge raises y, and so the grade. The second marks one of three types."""
    rng = np.random.default_rng(4)
    table, weights = participants(rng, 150), rng.normal(size=(150, 15))
    table["y"] = 2 * weights[:, 0] + rng.normal(size=150)
    table["grade"] = np.array(LEVELS)[np.digitize(table["y"], [-1, 1])]
    marked = weights[:, 1] + 0.5 * rng.normal(size=150) > 0.5
    table["type"] = np.where(marked, "a/b", rng.choice(["c", "d"], 150))
    table["fewer"] = table["y"].where(table.index > 4)
    weights[:9, 3] = weights[:40, 4] = np.nan
    weights[5:, 6] = 0
    matrices = dict(zip(table["participant_id"], symmetric(weights), strict=True))
    return bnsp.ingest_connectomes(matrices, table, tmp_path_factory.mktemp("traits") / "c.zarr")


def test_one_wild_value_changes_neither_the_effects_nor_the_noise(rng):
    weights = rng.normal(size=(80, 45))
    trait = weights[:, 0] + weights[:, 1] + rng.normal(size=80)
    clean = sample((weights[1:], weights[1:, :0], trait[1:]), 2000)
    trait[0] = 9999
    wild = sample((weights, weights[:, :0], trait), 2000)
    gaps = wild["edge_effect"].mean(axis=0) - clean["edge_effect"].mean(axis=0)
    assert np.abs(gaps / clean["edge_effect"].std(axis=0)).max() < 0.5
    assert wild["noise_sd"].mean() == pytest.approx(clean["noise_sd"].mean(), rel=0.2)
    assert wild["intercept"].mean() == pytest.approx(clean["intercept"].mean(), abs=0.15)


def test_an_edge_that_only_the_top_scorer_has_makes_no_region_influential(rng):
    weights, trait = 1.0 * (rng.random((100, 66)) < 0.3), rng.normal(size=100)
    weights[:, 0], trait[0] = np.arange(100) == 0, 12
    assert sample((weights, weights[:, :0], trait), 2000)["node_influential"].mean(0).max() < 0.3


def test_repeat_visits_add_no_support_to_an_edge(rng):
    person, weights = np.arange(300) // 5, rng.normal(size=(300, 10))
    weights[:, 0] = person < 2
    subjects = Sample(weights, weights[:, :0], weights[:, 1], NORMAL, None, Nesting(person, person))
    described = regression_of(subjects._replace(response=rng.normal(size=300)))[0].weights
    assert (described.support[:2].tolist(), described.supported[0]) == ([2, 60], False)


@pytest.mark.parametrize("noise_sd", [1, 0.3])
def test_two_edges_that_are_the_same_share_an_effect(noise_sd, rng):
    weights = rng.normal(size=(150, 66))
    weights[:, 60] = weights[:, 0]
    trait = weights[:, 0] + noise_sd * rng.normal(size=150)
    effects = sample((weights, weights[:, :0], trait), 20_000)["edge_effect"].mean(axis=0)
    assert effects[[0, 60]].min() > 0.35
    assert effects[[0, 60]].sum() == pytest.approx(1, abs=0.25 * noise_sd)


def test_a_regions_part_does_not_depend_on_standardising(rng):
    weights = rng.normal(size=(100, 66))
    trait, weights[:, 0] = weights[:, 0] + rng.normal(size=100), 30 * weights[:, 0]
    draws = sample((weights, weights[:, :0], trait), 2000, standardize=False)
    shown = draws["node_influential"].mean(axis=0)
    assert shown[:2].min() > 2 * shown[2:].max()


def test_a_trait_that_is_mostly_zero_is_not_all_outliers(rng):
    weights = rng.normal(size=(200, 15))
    trait = np.maximum(weights[:, 0] + 0.5 * rng.normal(size=200) - 0.9, 0)
    draws = sample((weights, weights[:, :0], trait), 2000)
    assert np.mean(trait == 0) > 0.7
    assert np.quantile(draws["edge_effect"][:, 0], 0.01) > 0.05


@pytest.mark.filterwarnings("ignore::bnsp_dask.ConvergenceWarning")
def test_several_traits_give_what_each_does_alone_from_one_decomposition(
    cohort, tmp_path, monkeypatch
):
    rotated, rotate = [], regression.rotate
    monkeypatch.setattr(regression, "rotate", lambda *a: rotated.append(1) or rotate(*a))
    fits = bnsp.fit_network(cohort, "y,fewer,type", tmp_path / "all", **SHORT)
    assert list(fits) == ["y", "fewer", "type-a_b", "type-c", "type-d"]
    assert len(rotated) == 2  # the second is for the trait that fewer have
    assert fits["type-a_b"].attrs["classes"] == ["the rest", "a/b"]
    assert fits["type-a_b"].edge_selected.values[1]
    alone = bnsp.fit_network(cohort, "type", tmp_path / "alone", positive="c", **SHORT)
    xr.testing.assert_identical(fits["type-c"], alone)
    bnsp.fit_network(cohort, "y,fewer,type", tmp_path / "all", **SHORT)
    assert len(rotated) == 3

    result = fits["y"]
    assert result.attrs["values_imputed"] == 9
    assert result.edge_missing.values[3:5].tolist() == [9, 40]
    assert np.isnan(result.edge_mean.values).nonzero()[0].tolist() == [4]
    assert (result.edge_support.values[6], result.edge_qvalue.values[6]) == (5, 1)
    assert bnsp.predict(fits["type-a_b"], cohort).attrs["scores"]["auc"] > 0.85
    with pytest.raises(bnsp.BnspError, match="Name one: fewer"):
        bnsp.info(tmp_path / "all")
    with pytest.raises(bnsp.BnspError, match="is a store, but this needs a folder"):
        bnsp.fit_network(cohort, "y,fewer", tmp_path / "alone", overwrite=True)


def test_a_failure_of_one_trait_stops_all_and_the_same_call_resumes(cohort, tmp_path, monkeypatch):
    def failing(regression, rng):
        raise bnsp.BnspError("planted")

    with monkeypatch.context() as patch:
        patch.setattr(tasks, "association_p", failing)
        with pytest.raises(bnsp.BnspError, match="planted"):
            bnsp.fit_network(cohort, "y,fewer", tmp_path)
    assert all(
        fit.edge_selected[0] for fit in bnsp.fit_network(cohort, "y,fewer", tmp_path).values()
    )


def test_an_ordinal_trait_is_fitted_in_its_order_and_predicted_by_class(command, cohort, tmp_path):
    source, out = cohort.encoding["source"], tmp_path / "r.zarr"
    options = ("--response", "grade", "--order", ",".join(LEVELS), "--out", out)
    status, printed = command("network", source, *options)
    assert (status, "ordinal: none < mild < severe" in printed) == (0, True)
    result, draws = bnsp.open_store(out), bnsp.open_store(out, "posterior")
    assert abs(result.edge_mean[0] - 2) < 3 * result.edge_sd[0]
    assert abs(draws.cutpoints[..., 1].mean() - 2) < 3 * draws.cutpoints[..., 1].std()
    found = bnsp.predict(out, source, tmp_path / "p.tsv")
    np.testing.assert_allclose(found.probability.sum("class"), 1)
    np.testing.assert_allclose(found.probability.values @ [1, 2, 3], found.prediction)
    assert np.mean(found.probability.values.argmax(axis=1) + 1 == found.observed) > 0.65
    assert "probability_mild" in pd.read_csv(tmp_path / "p.tsv", sep="\t")
    bnsp.report(out, tmp_path / "report.html")
    assert "ordered probit" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_an_ordinal_trait_is_validated_beside_rivals_that_take_it_as_numbers(cohort, tmp_path):
    options = {"order": LEVELS, "folds": 3, "methods": "bnsp,ridge,bayesian-lasso,cpm"}
    result = bnsp.validate(cohort, "grade", tmp_path / "v", **options)
    assert (result.score.sel(metric="r2") > 0.5).all()


@pytest.mark.slow
def test_a_pipeline_has_a_step_for_each_trait_and_continues_those_that_need_it(
    rng, tmp_path, monkeypatch
):
    table = participants(rng, 40).assign(a=rng.normal(size=40), b=rng.normal(size=40))
    table.to_csv(tmp_path / "participants.tsv", sep="\t", index=False)
    for who, matrix in zip(
        table["participant_id"], symmetric(rng.normal(size=(40, 10))), strict=True
    ):
        np.savetxt(tmp_path / f"{who}.csv", matrix, delimiter=",")

    def run(limit):
        (tmp_path / "study.toml").write_text(
            'out = "out"\n[ingest.connectomes]\nfiles = "sub-*.csv"\n'
            'participants = "participants.tsv"\n'
            f'[network.fit]\nresponse = ["a", "b"]\nchains = 2\nmax_draws = {limit}\n'
        )
        return bnsp.run(tmp_path / "study.toml").drop("cohort")

    with monkeypatch.context() as patch, pytest.warns(bnsp.ConvergenceWarning):
        patch.setattr(convergence, "ESS_FOR_MOST", 1e9)
        first = run(1000)
    second = run(100_000)
    assert list(second.index) == ["fit-a", "fit-b"]
    assert list(first["store"]) == list(second["store"])
    assert (first["converged"].any(), second["converged"].all()) == (False, True)
    for store in second["store"]:
        exported = pd.read_csv(store.replace("result.zarr", "export/edges.tsv"), sep="\t")
        assert exported["converged"].all()
        assert "not converge" not in Path(store).with_name("report.html").read_text()


def test_the_work_that_an_unconverged_fit_keeps_does_not_tell_anyones_class(
    cohort, tmp_path, monkeypatch
):
    monkeypatch.setattr(convergence, "ESS_FOR_MOST", 1e9)
    with pytest.warns(bnsp.ConvergenceWarning):
        bnsp.fit_network(cohort, "type", tmp_path / "r", positive="a/b", chains=2, max_draws=1000)
    cases = bnsp.open_store(cohort.encoding["source"], "participants")["type"].values == "a/b"
    work = tmp_path / "r" / "work"
    with np.load(work / "checkpoints" / "0-2.npz") as state:
        assert (state["shifts"] > 0).sum() == cases.sum()
        assert abs(np.corrcoef(state["shifts"], cases)[0, 1]) < 3.5 / np.sqrt(150)
    with np.load(work / "averages" / "0-2.npz") as averages:
        assert abs(np.corrcoef(averages["prediction"], cases)[0, 1]) < 3.5 / np.sqrt(150)
