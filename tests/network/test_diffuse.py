"""The answers for diffuse effects: association, leaving one out, the pattern, and systems."""

import arviz
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import bnsp_dask as bnsp
from bnsp_dask.design.dependence import Nesting
from bnsp_dask.network import association
from bnsp_dask.network.leave_one_out import leave_one_out
from bnsp_dask.network.regression import Sample
from bnsp_dask.network.samplers import make_model
from bnsp_dask.network.samplers.model import linear_predictor
from bnsp_dask.network.schedule import make_schedule
from tests.cohorts import participants, symmetric
from tests.network.fits import BINARY, NORMAL, draws_of, regression_of, run_chains

NODES = pd.DataFrame(
    {
        "name": [f"r{n}" for n in range(12)],
        "Yeo": np.repeat(["visual", "motor", "default"], 4),
        "side": [1, 2] * 5 + [1, np.nan],
        "size": np.linspace(1, 2, 12),
        "R": [0, 255] * 6,
    }
)
WITHIN_VISUAL = np.triu_indices(12, 1)[1] < 4


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """The edges within one system share a factor, of which the trait is a noisy measure."""
    rng = np.random.default_rng(3)
    table, factor = participants(rng, 150), rng.normal(size=150)
    weights = 10 * (factor[:, None] * WITHIN_VISUAL + 0.3 * rng.normal(size=(150, 66)))
    table = table.assign(y=factor + 1.2 * rng.normal(size=150), noise=rng.normal(size=150))
    matrices = dict(zip(table["participant_id"], symmetric(weights), strict=True))
    out = tmp_path_factory.mktemp("diffuse") / "cohort.zarr"
    return bnsp.ingest_connectomes(matrices, table, out, nodes=NODES)


@pytest.fixture(scope="module")
def fits(cohort, tmp_path_factory):
    return bnsp.fit_network(cohort, ["y", "noise"], tmp_path_factory.mktemp("fits"))


def test_a_diffuse_effect_is_found_as_a_whole_by_system_and_in_the_pattern(cohort, fits, tmp_path):
    result, trait = fits["y"].load(), bnsp.open_store(cohort.encoding["source"], "participants").y
    assert result.attrs["association_p"] < 0.005
    mean, lower, upper = result.attrs["variance_explained"]
    assert lower < 1 / (1 + 1.2**2) < upper < 0.65
    assert result.attrs["loo_variance_explained"] == pytest.approx(mean, abs=0.1)
    assert not result.edge_selected.any()
    assert list(result.edge_pattern_qvalue.values <= 0.001) == list(WITHIN_VISUAL)
    covariances = np.cov(cohort.weight.values.T, trait.values)[-1, :-1][WITHIN_VISUAL]
    np.testing.assert_allclose(result.edge_pattern[WITHIN_VISUAL], covariances, rtol=0.15)
    pairs = result.bnsp.systems()
    assert list(result.system.sel(grouping="Yeo").values) == list(NODES["Yeo"])
    assert set(pairs["grouping"]) == {"Yeo", "side"}
    assert pairs.groupby("grouping")["edges"].sum().to_dict() == {"Yeo": 66, "side": 55}
    found = pairs.query("grouping == 'Yeo' and effect_qvalue <= 0.05")
    assert list(found.index) == ["Yeo: visual--visual"]
    for name, whole in (("effect", result.edge_mean), ("pattern", result.edge_pattern / 6)):
        assert found[name].item() == pytest.approx(whole[WITHIN_VISUAL].sum().item(), rel=1e-4)
    bnsp.report(result.encoding["source"], tmp_path / "report.html")
    assert "visual to visual" in (tmp_path / "report.html").read_text()


def test_what_only_echoes_the_prior_is_no_finding(fits, network_result, tmp_path):
    lines = bnsp.info(fits["noise"])
    assert lines["Association"].startswith("none shown")
    assert not lines.keys() & {"Effective rank", "Variance explained", "Pattern"}
    bnsp.report(fits["noise"], tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "Latent space" not in page
    assert "it explains" not in page
    assert "Variance explained" in bnsp.info(network_result)


def test_an_append_must_not_change_the_systems(cohort, rng):
    table = participants(rng, 151)
    new = {"sub-151": symmetric(rng.normal(size=(1, 66)))[0]}
    with pytest.raises(bnsp.BnspError, match="systems are not those"):
        bnsp.ingest_connectomes(
            new,
            table[-1:],
            cohort.encoding["source"],
            nodes=NODES.assign(Yeo=NODES["Yeo"].values[::-1]),
            append=True,
        )


def test_arviz_computes_loo(fits):
    groups = xr.open_datatree(fits["y"].encoding["source"], engine="zarr").load()
    loo = arviz.loo(arviz.from_datatree(groups), reff=1)
    assert loo.n_data_points == 150
    assert loo.elpd_loo / 150 == pytest.approx(-stats.norm(0, 1.2).entropy(), abs=0.15)


@pytest.mark.parametrize("edges", [10, 66])
@pytest.mark.parametrize("families", [False, True])
def test_each_subjects_density_is_that_of_the_whole_covariance(edges, families, rng):
    weights, adjustment = rng.normal(size=(30, edges)), rng.normal(size=(30, 1))
    family = np.arange(30) // (3 if families else 1)
    response = weights[:, 0] + adjustment[:, 0] + rng.normal(size=30) + rng.normal(size=30)[family]
    response[4] += 15
    subjects = Sample(weights, adjustment, response, NORMAL, nesting=Nesting(np.arange(30), family))
    regression, settings = regression_of(subjects, draws=10, warmup=100)
    model = make_model(regression, settings)
    trace = model.advance(model.start(0, rng), make_schedule(settings).segments[-1], rng)
    draws, fits = model.read(trace, rng)
    found, _ = leave_one_out(regression, draws, fits._replace(outlier_chance=0))
    assert trace.shifts[:, 4].all()

    ratio, unit = regression.subjects.ratios[0], model.response_scale
    noise = (np.diag(regression.scan_noise**2) + ratio * (family[:, None] == family)) / (1 + ratio)
    fixed, scaled = np.column_stack([np.ones(30), adjustment]), weights / regression.edge_scales
    kernel = scaled @ scaled.T * 28 / regression.rotation.squares.sum()
    for draw, share in enumerate(stats.logistic.cdf(trace.diffuse_logit[:, 0])):
        covariance = trace.residual_variance[draw] * ((1 - share) * noise + share * kernel)
        precision = np.linalg.inv(unit**2 * covariance + 1e7 * fixed @ fixed.T)
        shifts = unit * trace.shifts[draw]
        left = response + shifts - unit * scaled @ trace.effects[draw]
        errors = precision @ left / precision.diagonal() - shifts
        expected = stats.norm.logpdf(errors, 0, precision.diagonal() ** -0.5)
        np.testing.assert_allclose(found[draw], expected, rtol=2e-3, atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("likelihood", [NORMAL, BINARY], ids=["numeric", "binary"])
def test_leaving_one_out_gives_what_fitting_again_does(likelihood, rng):
    weights = rng.normal(size=(40, 3)) @ rng.normal(size=(3, 66)) + rng.normal(size=(40, 66))
    response = weights @ rng.normal(0, 0.1, 66) + rng.normal(size=40)
    response = 1.0 * (response > 0) if likelihood.latent else response
    predicted, none = [], weights[:, :0]
    for others in ~np.eye(40, dtype=bool):
        subjects = weights[others], none[others], response[others]
        draws = draws_of(run_chains(subjects, likelihood, draws=2000, warmup=200))
        draws = {name: each for name, each in draws.items() if "/" not in name}
        linear = linear_predictor(draws, weights[~others], none[~others])
        predicted.append(np.mean(stats.norm.cdf(linear) if likelihood.latent else linear))
    explained = 1 - np.mean((response - predicted) ** 2) / (response.var() * (40 / 39) ** 2)
    chains = run_chains((weights, none, response), likelihood, draws=8000)
    assert chains.calibration().explained == pytest.approx(explained, abs=0.04)


@pytest.mark.parametrize("likelihood", [NORMAL, BINARY], ids=["numeric", "binary"])
def test_relatives_are_left_out_together_and_so_predicted_as_strangers_are(likelihood, rng):
    def families(count):
        family = np.arange(3 * count) // 3
        weights = rng.normal(size=(count, 45))[family] + 0.4 * rng.normal(size=(3 * count, 45))
        response = (
            weights @ effects + rng.normal(size=count)[family] + rng.normal(size=3 * count) / 2
        )
        response = 1.0 * (response > 0) if likelihood.latent else response
        return Sample(
            weights,
            weights[:, :0],
            response,
            likelihood,
            None,
            Nesting(np.arange(3 * count), family),
        )

    effects = rng.normal(0, 0.2, 45)
    chains, new = run_chains(families(200), draws=1000, warmup=200), families(2000)
    linear = linear_predictor(draws_of(chains), *new[:2])
    predicted = (stats.norm.cdf(linear) if likelihood.latent else linear).mean(axis=0)
    explained = 1 - np.mean((new.response - predicted) ** 2) / new.response.var()
    assert chains.calibration().explained == pytest.approx(explained, abs=0.12)  # 2.5 errors


def test_the_edges_get_no_credit_for_a_covariates_link(rng):
    weights, age = rng.normal(size=(120, 28)), rng.normal(size=(120, 1))
    case = 1.0 * (3 * age[:, 0] + rng.normal(size=120) > 1.5)
    chains = run_chains((weights, age, case), BINARY, draws=4000)
    assert -0.2 < chains.calibration().explained < 0.05  # a straight line as the rival gives 0.4


@pytest.mark.parametrize("unit", [1e-22, 1e25])
def test_the_traits_units_do_not_change_the_calibration(unit, rng):
    weights = rng.normal(size=(40, 10))
    trait = weights[:, 0] + rng.normal(size=40)
    found = [
        run_chains((weights, weights[:, :0], trait * each), draws=4000).calibration()[:2]
        for each in (1, unit)
    ]
    np.testing.assert_allclose(*found, atol=0.04)


@pytest.mark.slow
def test_calibration_undoes_the_shrinking_that_noisy_edges_cause(rng):
    factor = rng.normal(size=1100)
    weights = 0.12 * factor[:, None] * rng.choice([-1, 1], 990) + rng.normal(size=(1100, 990))
    response, none = factor + 0.3 * rng.normal(size=1100), weights[:, :0]
    chains = run_chains((weights[:100], none[:100], response[:100]), draws=1000, warmup=200)
    plain = linear_predictor(draws_of(chains), weights[100:], none[100:]).mean(axis=0)
    calibrated = plain + chains.calibration().correction(weights[100:], none[100:])
    slopes = [stats.linregress(each, response[100:]).slope for each in (plain, calibrated)]
    assert slopes[0] > 1.3
    assert abs(slopes[1] - 1) < (slopes[0] - 1) / 2


def association_p(subjects, rng):
    return association.association_p(regression_of(subjects)[0], rng)


@pytest.mark.parametrize("kind", ["skewed", "confounded", "families", "sites"])
def test_the_test_of_association_holds_its_level(kind, rng, monkeypatch):
    monkeypatch.setattr(association, "PERMUTATIONS", 99)
    family, pvalues = np.arange(45) // 3, []
    for _ in range(100):
        age, trait, weights = (
            rng.normal(size=(45, 1)),
            rng.normal(size=45),
            rng.normal(size=(45, 28)),
        )
        nesting = Nesting(np.arange(45), family) if kind == "families" else None
        if kind == "skewed":
            trait, weights = np.exp(1.5 * trait), np.exp(weights)
        elif kind == "sites":  # of which one varies more in both
            age = 1.0 * (age > 0.5)
            trait, weights = trait * (1 + age[:, 0]), weights * (1 + 0.25 * age)
        elif kind == "confounded":
            trait, weights = trait + 3 * age[:, 0], weights + age
        else:
            trait, weights = (
                trait + rng.normal(size=15)[family],
                weights + rng.normal(size=(15, 28))[family],
            )
        pvalues.append(association_p(Sample(weights, age, trait, NORMAL, nesting=nesting), rng))
    assert stats.kstest(pvalues, "uniform").pvalue > 0.005


@pytest.mark.parametrize("edges", [np.s_[:1], np.s_[:29], np.s_[:]], ids=["edge", "region", "all"])
def test_it_sees_one_edge_one_region_and_all(edges, rng):
    weights = rng.normal(size=(200, 435))
    signal = weights[:, edges].sum(axis=1)
    trait = signal / signal.std() + rng.normal(size=200)
    assert association_p((weights, weights[:, :0], trait), rng) < 0.02


@pytest.mark.parametrize("seed", range(10))
def test_exchanges_keep_people_and_families_together(seed):
    rng = np.random.default_rng(seed)
    person = rng.permutation(np.repeat(np.arange(30), rng.integers(1, 3, 30)))
    nesting = Nesting(person, rng.integers(0, 15, 30)[person]).among(np.s_[:])
    adjustment = np.column_stack([rng.normal(size=len(person)), person % 2 - 0.5])
    for order in association.exchanges(nesting, adjustment, rng, 3):
        assert (adjustment[order, 1] == adjustment[:, 1]).all()
        assert sorted(order) == list(range(len(person))) != list(order)
        for unit in nesting:
            assert ((unit[:, None] == unit) == (unit[order, None] == unit[order])).all()
