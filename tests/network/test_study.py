import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bnsp_dask as bnsp
from bnsp_dask.datasets.networks import Truth, full_rank_truth, simulate_subjects
from bnsp_dask.network.evaluation.folds import split_off
from bnsp_dask.network.evaluation.penalised import fit_penalised
from bnsp_dask.network.likelihoods import Normal
from bnsp_dask.network.regression import Sample
from bnsp_dask.network.settings import NetworkSettings

EASY = {"nodes": 8, "subjects": 120, "true_rank": 1, "rank": 2, "test_subjects": 1000}
NOISE = {"nodes": 5, "subjects": 30, "node_sparsity": 1}
METHODS = ["bnsp", "lasso", "baseline"]


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    out = tmp_path_factory.mktemp("study") / "study.zarr"
    return bnsp.study({"<b>easy": EASY, "=noise": NOISE}, out, repeats=2, methods=METHODS).load()


@pytest.mark.slow
def test_an_easy_case_scores_as_theory_says(result):
    easy = result.sel(case="<b>easy").drop_dims("rank")
    ours, lasso, nothing = (easy.score.sel({"method": name}).to_pandas() for name in METHODS)
    # Least squares would err by 1 / (n - q - 2), and intervals are at least 2 * 1.96 noise sds.
    assert (pd.concat([ours, lasso])["error"] < 1.5 / 90).all()
    assert ours["interval_length"].mean() == pytest.approx(4, rel=0.15)
    assert nothing["relative_mspe"].mean() == pytest.approx(1, abs=0.05)
    # With unit weights, the variance of the response is one more than the squared effects.
    variance = (nothing["interval_length"] / 4) ** 2
    assert list(28 * nothing["error"] + 1) == pytest.approx(list(variance), rel=0.4)
    assert (easy.node_active.sum("node") == 4).all()
    assert ours["node_auc"].mean() > 0.85


@pytest.mark.slow
def test_a_case_keeps_its_numbers_whatever_else_is_studied(result, tmp_path):
    alone = bnsp.study({"=noise": NOISE}, tmp_path / "s", repeats=2, methods="lasso").score
    xr.testing.assert_equal(alone, result.score.sel({"case": ["=noise"], "method": ["lasso"]}))
    assert alone.sel(metric="true_positive_rate").isnull().all()


@pytest.mark.slow
def test_a_study_is_described_exported_and_reported_with_its_names_as_text(result, tmp_path):
    assert bnsp.info(result)["Methods"] == "bnsp, lasso, baseline"
    bnsp.export(result, tmp_path)
    summary = pd.read_csv(tmp_path / "summary.tsv", sep="\t", index_col=[0, 1, 2])
    errors = result.score.sel({"case": "=noise", "method": "lasso", "metric": "error"})
    assert summary.at[("error", "'=noise", "lasso"), "max"] == pytest.approx(errors.max().item())
    bnsp.report(result, tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert ("&lt;b&gt;easy" in page, "<b>easy" in page) == (True, False)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ({"subject": 5}, "cases`.a: subject is not a setting. Did you mean 'subjects'"),
        ({"true_rank": 2, "edge_sparsity": 0.5}, "cases`.a: edge_sparsity would spoil"),
    ],
)
def test_a_faulty_case_is_named(case, message, tmp_path):
    with pytest.raises(bnsp.BnspError, match=message):
        bnsp.study({"a": case}, tmp_path / "s")


@pytest.mark.parametrize(("kind", "sizes"), [("modular", [6, 7, 7]), ("joined", [5, 8, 7])])
def test_block_weights_have_the_papers_moments(kind, sizes, rng):
    weights = simulate_subjects(rng, Truth(np.zeros(20), np.zeros(190)), 4000, kind=kind).weights
    a, b = np.repeat([1, 2, 3], sizes)[np.array(np.triu_indices(20, 1))]
    between = {"modular": (0, 0.1**0.5), "joined": (a + b + 1, 1)}[kind]
    np.testing.assert_allclose(weights.mean(0), np.where(a == b, a, between[0]), atol=0.2)
    np.testing.assert_allclose(weights.std(0), np.where(a == b, a, between[1]), atol=0.15)


@pytest.mark.parametrize("method", ["ridge", "lasso", "network-lasso"])
def test_a_penalised_fits_effects_give_its_predictions(method, rng):
    sample = simulate_subjects(rng, full_rank_truth(rng, 6, 0.3), 40, kind="joined")
    sample.weights[:, 3] = 2
    split = split_off(Sample(*sample, Normal("y")), np.arange(40), np.arange(40) < 8)
    outcome = fit_penalised(method, split, NetworkSettings(response="y"), rng)
    assert (
        np.ptp(outcome.predictions.prediction - np.nan_to_num(split.weights) @ outcome.effects)
        < 1e-9
    )
