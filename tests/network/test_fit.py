import shutil

import arviz
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bnsp_dask as bnsp
from bnsp_dask.network import convergence
from tests.cohorts import snapshot
from tests.network.fits import run_chains


def test_the_planted_triangle_is_found_in_the_users_units(network_result):
    result = bnsp.open_store(network_result).load()
    assert result.attrs["converged"]
    assert list(result.node[result.node_selected].values) == ["node1", "node2", "node3"]
    triangle = result.sel(edge=["node1--node2", "node1--node3", "node2--node3"])
    assert triangle.edge_selected.all()
    assert (np.abs(triangle.edge_mean - 3) < 3.5 * triangle.edge_sd).all()
    assert (triangle.edge_sd < 0.2).all()
    assert result.rank_probability.sum() == pytest.approx(1)


def test_a_constant_edge_is_reported_and_not_selected(network_result):
    constant = bnsp.open_store(network_result).sel(edge="node7--node8")
    assert np.isnan(constant.edge_mean)
    assert not constant.edge_selected
    assert "1 left out" in bnsp.info(network_result)["Edges fitted"]


def test_arviz_reads_the_draws(network_result):
    posterior = xr.open_zarr(network_result, group="posterior").load()
    summary = arviz.summary(posterior, var_names=["adjustment_effect", "noise_sd"], round_to="none")
    age = summary.loc["adjustment_effect[age]"]
    assert abs(age["mean"] - 0.5) < 3.5 * age["sd"] < 0.15
    assert summary["r_hat"].max() < 1.02
    assert "adjustment_effect[site[C]]" in summary.index
    assert xr.open_datatree(network_result, engine="zarr")["posterior"].sizes["chain"] == 4


@pytest.mark.slow
def test_one_worker_gives_what_two_do(connectome_cohort, network_result, tmp_path):
    bnsp.fit_network(
        connectome_cohort, "score", tmp_path / "one.zarr", adjust="age,site", workers=1
    )
    for group in ("", "posterior"):
        xr.testing.assert_identical(
            bnsp.open_store(tmp_path / "one.zarr", group), bnsp.open_store(network_result, group)
        )


def test_a_short_run_warns_and_its_chains_differ(connectome_cohort, tmp_path):
    with (
        pytest.warns(bnsp.ConvergenceWarning, match="effective draws"),
        pytest.warns(bnsp.StatisticalWarning, match="even in pure noise"),
    ):
        result = bnsp.fit_network(
            connectome_cohort, "score", tmp_path / "r.zarr", warmup=0, draws=20, preset="paper"
        )
    assert not result.attrs["converged"]
    assert len(np.unique(bnsp.open_store(tmp_path / "r.zarr", "posterior").noise_sd)) == 80


def test_the_fit_on_dask_is_the_fit_in_memory(connectome_cohort, tmp_path):
    options = {"response": "score", "draws": 4100, "warmup": 100, "chains": 2}
    result = bnsp.fit_network(connectome_cohort, out=tmp_path / "r.zarr", **options)
    assert (result.attrs["thinning"], result.attrs["draws"]) == (3, 1366)
    scores = bnsp.open_store(connectome_cohort, "participants").score.values
    weights = bnsp.open_store(connectome_cohort).weight.values
    chains = run_chains((weights, weights[:, :0], scores), **options)
    draws = chains.draws("edge_effect", "noise_sd")
    stored = bnsp.open_store(tmp_path / "r.zarr", "posterior")
    np.testing.assert_allclose(stored.edge_effect, draws["edge_effect"], rtol=1e-5, atol=1e-8)
    np.testing.assert_allclose(stored.noise_sd, draws["noise_sd"], rtol=1e-8)


def test_chains_are_extended_until_they_converge_or_reach_the_cap(
    connectome_cohort, tmp_path, monkeypatch
):
    monkeypatch.setattr(convergence, "ESS_FOR_MOST", 1e9)
    with pytest.warns(bnsp.ConvergenceWarning):
        result = bnsp.fit_network(connectome_cohort, "score", tmp_path / "r.zarr", max_draws=20_000)
    assert [result.attrs[name] for name in ("sweeps", "thinning", "draws")] == [21_000, 16, 985]
    with pytest.warns(bnsp.ConvergenceWarning):
        tables = [path for path in bnsp.export(result, tmp_path / "out") if path.endswith(".tsv")]
    assert len(tables) == 4
    assert not any(pd.read_csv(path, sep="\t")["converged"].any() for path in tables)


@pytest.mark.parametrize("preset", ["default", pytest.param("paper", marks=pytest.mark.slow)])
@pytest.mark.filterwarnings("ignore::bnsp_dask.StatisticalWarning")
def test_a_higher_limit_continues_a_fit_to_what_a_fresh_one_gives(
    preset, connectome_cohort, tmp_path, monkeypatch
):
    monkeypatch.setattr(convergence, "ESS_FOR_MOST", 1e9)

    def fit(name, limit):
        options = {"max_draws": limit, "chains": 2, "warmup": 100, "preset": preset}
        return bnsp.fit_network(connectome_cohort, "score", tmp_path / name, **options)

    with pytest.warns(bnsp.ConvergenceWarning, match="`max_draws` at least doubled"):
        assert fit("twice", 2000).attrs["sweeps"] == 2100
    assert not (tmp_path / "twice" / "work" / "subjects").exists()
    assert bnsp.verify(tmp_path / "twice")["Verdict"] == "whole"
    before = snapshot(tmp_path / "twice")
    fit("twice", 2000)
    assert snapshot(tmp_path / "twice") == before
    early = tmp_path / "twice" / "work" / "checkpoints" / "0-1.npz"
    written = early.stat().st_mtime_ns
    assert fit("twice", 9000).attrs["sweeps"] > 7000
    assert early.stat().st_mtime_ns == written
    fit("once", 9000)
    for group in ("", "posterior", "log_likelihood"):
        xr.testing.assert_identical(
            *(bnsp.open_store(tmp_path / x, group) for x in ("once", "twice"))
        )
    shutil.rmtree(tmp_path / "once" / "work")
    with pytest.raises(bnsp.BnspError, match="cannot be continued"):
        fit("once", 100_000)
    assert bnsp.verify(tmp_path / "once")["Verdict"] == "whole"
    monkeypatch.undo()
    assert fit("twice", 100_000).attrs["converged"]
    assert not (tmp_path / "twice" / "work").exists()


@pytest.mark.slow
def test_a_binary_trait_is_recognised_and_its_positive_class_sets_the_sign(binary_result, tmp_path):
    result, cohort = bnsp.open_store(binary_result), binary_result.with_name("cohort.zarr")
    assert "the positive class is yes" in bnsp.info(binary_result)["Response"]
    assert result.attrs["converged"]
    assert (result.edge_lower[[0, 1, 7]] > 0).all()
    flipped = bnsp.fit_network(cohort, "coded", tmp_path / "r.zarr", adjust="age", positive=1)
    error = np.sqrt(1 / result.edge_ess + 1 / flipped.edge_ess) * result.edge_sd
    assert (abs(result.edge_mean + flipped.edge_mean) / error).max() < 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"response": "Score"}, "Did you mean 'score'"),
        ({"response": "site", "likelihood": "normal"}, "site holds A, B, C"),
        ({"response": "site", "likelihood": "ordinal"}, "List them from the lowest in `order`"),
        ({"response": "site", "order": "A,B"}, "must list each class of site once"),
        ({"response": "site", "order": "A,B,C", "likelihood": "probit"}, "With `order`, leave out"),
        ({"response": "score", "likelihood": "probit"}, "60 classes, and the limit is 20"),
        ({"response": "score", "positive": "1"}, "taken as ordered"),
        ({"response": "score,Age"}, "Did you mean 'age'"),
        ({"response": "score,flat"}, "flat is constant"),
        ({"response": "flat"}, "flat is constant"),
        ({"response": "everyone"}, "one value or class is yes"),
        ({"response": "rare"}, "class 1 of rare has 2"),
        ({"response": "sparse"}, "Too few subjects: there are 8"),
        ({"response": "score", "adjust": "double"}, "score can be computed"),
        ({"response": "case", "adjust": "coded"}, "case can be computed"),
        ({"response": "case", "positive": "Yes"}, "Did you mean 'yes'"),
        ({"response": "case", "preset": "paper"}, "numeric traits only"),
        ({"response": "score", "adjust": "score"}, "score can be computed"),
        ({"response": "score", "rank": 0}, "`rank` is 0"),
    ],
)
def test_a_bad_request_is_named_before_anything_is_written(
    options, message, connectome_cohort, tmp_path
):
    with pytest.raises(bnsp.BnspError, match=message):
        bnsp.fit_network(connectome_cohort, out=tmp_path / "r.zarr", **options)
    assert not (tmp_path / "r.zarr").exists()
