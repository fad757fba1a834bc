import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import r2_score

import bnsp_dask as bnsp
from tests.cohorts import participants, symmetric

NODES = [f"node{n + 1}" for n in range(8)]


@pytest.fixture
def new(rng):
    """More subjects than one chunk holds, from the law of the `connectome_cohort` fixture."""
    table, weights = participants(rng, 300), rng.normal(5, 2, (300, 28))
    table["truth"] = 10 + 3 * weights[:, [0, 1, 7]].sum(axis=1) + 0.5 * table["age"]
    return table.set_index("participant_id"), weights


def ingest(table, weights, out, order=NODES, names=NODES):
    frames = (pd.DataFrame(matrix, names, names).loc[order, order] for matrix in symmetric(weights))
    return bnsp.ingest_connectomes(dict(zip(table.index, frames, strict=True)), table, out)


def test_predictions_follow_the_draws_whatever_the_order_of_regions(network_result, new, tmp_path):
    table, weights = new
    cohort = ingest(table, weights, tmp_path / "new.zarr", order=NODES[::-1])
    found = bnsp.predict(network_result, cohort, tmp_path / "p.tsv").sel(subject=list(table.index))

    draws = bnsp.open_store(network_result, "posterior").load().stack(all=["chain", "draw"])
    covariates = np.column_stack([table["age"], table["site"] == "B", table["site"] == "C"])
    linear = (
        weights @ draws.edge_effect.fillna(0).values + covariates @ draws.adjustment_effect.values
    )
    result = bnsp.open_store(network_result)
    correction = np.column_stack([np.ones(300), covariates]) @ result.attrs["covariate_correction"]
    correction += weights @ result.edge_correction.fillna(0).values
    linear += draws.intercept.values + correction[:, None]
    np.testing.assert_allclose(found.prediction, linear.mean(axis=1), rtol=1e-9)
    for end, level in ((found.lower, 0.025), (found.upper, 0.975)):
        reached = stats.norm.cdf(end.values[:, None], linear, draws.noise_sd.values).mean(axis=1)
        np.testing.assert_allclose(reached, level, atol=1e-6)
    written = pd.read_csv(tmp_path / "p.tsv", sep="\t")
    assert list(written.columns) == ["participant_id", "prediction", "lower", "upper"]


@pytest.mark.slow
def test_a_binary_fit_gives_probabilities(binary_result, new, tmp_path):
    table, weights = new
    found = bnsp.predict(binary_result, ingest(table, weights, tmp_path / "new.zarr"))
    probability = found.prediction.sel(subject=list(table.index)).values
    assert ((probability >= 0) & (probability <= 1)).all()
    assert np.mean((probability > 0.5) == (table["truth"] > 75)) > 0.8


def test_a_few_gaps_are_imputed_and_widen_the_interval_but_many_give_no_prediction(
    network_result, new, tmp_path, caplog
):
    table, weights = new[0][:6].copy(), new[1][:6]
    mean = bnsp.open_store(network_result).weight_mean.values[0]
    weights[2], table.iloc[2] = weights[4], table.iloc[4]
    weights[2, 0], weights[4, [0, -1]], weights[3, :6] = mean, np.nan, np.nan
    table.loc["sub-02", "age"] = np.nan
    found = bnsp.predict(network_result, ingest(table, weights, tmp_path / "new.zarr"))
    assert list(found.subject[found.prediction.isnull()].values) == ["sub-02", "sub-04"]
    assert all(who in caplog.text for who in ("sub-02", "edges (1): sub-04", "imputed (1): sub-05"))
    assert found.prediction[4].item() == pytest.approx(found.prediction[2].item())
    sds = (found.upper - found.lower).values / 3.92
    # The edge has an sd of 2, and an effect of 3.
    assert np.sqrt(sds[4] ** 2 - sds[2] ** 2) == pytest.approx(6, rel=0.25)


def test_a_cohort_that_has_the_trait_is_scored(network_result, new, rng, tmp_path, caplog):
    table, weights = new
    table["score"] = table["truth"] + rng.normal(0, 2, 300)
    table.loc["sub-03", "score"] = np.nan
    found = bnsp.predict(network_result, ingest(table, weights, tmp_path / "new.zarr"))
    both = found.to_dataframe().dropna()
    assert len(both) == 299
    assert found.attrs["scores"]["r2"] == pytest.approx(r2_score(both.observed, both.prediction))
    assert found.attrs["scores"]["r2"] > 0.9
    assert "60 of them have the ids of fitted people" in caplog.text


def test_codes_for_missing_are_not_scored(network_result, new, tmp_path):
    table, weights = new
    table["score"] = table["truth"].mask(np.arange(300) < 3, -999)
    with pytest.warns(bnsp.StatisticalWarning, match="codes for missing: score, sub-01: -999"):
        found = bnsp.predict(network_result, ingest(table, weights, tmp_path / "new.zarr"))
    assert found.observed.count() == 297
    assert found.attrs["scores"]["r2"] > 0.9


@pytest.mark.filterwarnings("ignore::bnsp_dask.ConvergenceWarning")
def test_only_the_fits_own_classes_count_as_the_rest(new, tmp_path):
    table, weights = new[0][:30], new[1][:30]
    table = table.assign(dx=["control", "mci", "ad"] * 10)
    cohort = ingest(table, weights, tmp_path / "cohort.zarr")
    fit = bnsp.fit_network(cohort, "dx", tmp_path / "fit.zarr", positive="ad", warmup=10, draws=10)
    other = ingest(table.replace("control", "healthy"), weights, tmp_path / "other.zarr")
    with pytest.warns(bnsp.StatisticalWarning, match="no such value: healthy"):
        found = bnsp.predict(fit, other)
    np.testing.assert_array_equal(found.observed[:3], [np.nan, 0, 1])


@pytest.mark.parametrize(
    ("change", "names", "message"),
    [
        (lambda table: table, [*NODES[:7], "pons"], "lacks node8, and adds pons"),
        (lambda table: table.assign(site="D"), NODES, "site has the level D"),
        (lambda table: table.drop(columns="age"), NODES, "adjusts for age"),
        (lambda table: table.assign(age="old"), NODES, "age was numeric"),
    ],
)
def test_a_cohort_unlike_the_fits_is_refused(change, names, message, network_result, new, tmp_path):
    cohort = ingest(change(new[0][:4]), new[1][:4], tmp_path / "new.zarr", names, names)
    with pytest.raises(bnsp.BnspError, match=message):
        bnsp.predict(network_result, cohort)


def test_a_wild_weight_is_capped_and_a_cohort_in_other_units_is_refused(
    network_result, new, tmp_path
):
    table, weights = new[0][:4], new[1][:4].copy()
    weights[0, 0] = 1e6
    with pytest.warns(bnsp.StatisticalWarning, match="capped.* in: sub-01"):
        found = bnsp.predict(network_result, ingest(table, weights, tmp_path / "a"))
    assert 50 < found.prediction[0] < 150
    with pytest.raises(bnsp.BnspError, match="same units"):
        bnsp.predict(network_result, ingest(table, 1000 * weights, tmp_path / "b"))


def test_another_file_is_not_replaced_unasked(command, network_result, connectome_cohort, tmp_path):
    out = tmp_path / "participants.tsv"
    out.write_text("precious")
    arguments = ("predict", network_result, connectome_cohort, "--out", out)
    assert (command(*arguments)[0], out.read_text()) == (2, "precious")
    assert command(*arguments, "--overwrite")[0] == command(*arguments)[0] == 0


def test_without_a_file_the_command_prints_the_table(
    command, network_result, connectome_cohort, tmp_path
):
    command("predict", network_result, connectome_cohort, "--out", tmp_path / "p.tsv")
    assert (tmp_path / "p.tsv").read_text() in command(
        "predict", network_result, connectome_cohort
    )[1]
