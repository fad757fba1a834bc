import arviz
import numpy as np
import pytest
import xarray as xr

import bnsp_dask as bnsp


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


def test_one_worker_gives_what_two_do(connectome_cohort, network_result, tmp_path):
    bnsp.fit_network(
        connectome_cohort, "score", tmp_path / "one.zarr", adjust="age,site", workers=1
    )
    for group in ("", "posterior"):
        xr.testing.assert_identical(
            bnsp.open_store(tmp_path / "one.zarr", group), bnsp.open_store(network_result, group)
        )


def test_a_short_run_warns_and_its_chains_differ(connectome_cohort, tmp_path):
    with pytest.warns(bnsp.ConvergenceWarning, match="effective draws"):
        result = bnsp.fit_network(
            connectome_cohort, "score", tmp_path / "r.zarr", warmup=0, draws=20, preset="paper"
        )
    assert not result.attrs["converged"]
    assert len(np.unique(bnsp.open_store(tmp_path / "r.zarr", "posterior").noise_sd)) == 80


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"response": "Score"}, "Did you mean 'score'"),
        ({"response": "site"}, "site holds A, B, C"),
        ({"response": "snp*"}, "one column"),
        ({"response": "score", "adjust": "score"}, "score can be computed"),
        ({"response": "score", "rank": 0}, "rank is 0"),
    ],
)
def test_a_bad_request_is_named_before_anything_is_written(
    options, message, connectome_cohort, tmp_path
):
    with pytest.raises(bnsp.BnspError, match=message):
        bnsp.fit_network(connectome_cohort, out=tmp_path / "r.zarr", **options)
    assert not (tmp_path / "r.zarr").exists()
