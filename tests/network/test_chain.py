import numpy as np
import pytest
from scipy import stats

from bnsp_dask.datasets.networks import low_rank_truth, simulate_subjects
from bnsp_dask.design.dependence import Nesting
from bnsp_dask.network.convergence import judge
from bnsp_dask.network.likelihoods import Ordinal
from bnsp_dask.network.positions import aligned_positions
from bnsp_dask.network.regression import Sample, prepare
from bnsp_dask.network.samplers.paper import PaperModel
from bnsp_dask.network.schedule import make_schedule
from bnsp_dask.network.settings import NetworkSettings
from bnsp_dask.network.summaries import edge_qvalues, node_qvalues, papers_qvalues
from bnsp_dask.network.weights import edge_scales
from bnsp_dask.numerics.diagnostics import diagnose
from tests.cohorts import symmetric
from tests.network.fits import BINARY, draws_of, run_chains, sample


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_long_chain_that_can_fit_the_response_exactly_stays_finite(preset, rng):
    subjects = simulate_subjects(rng, low_rank_truth(rng, 20, 2, 0.5), 15)
    draws = sample(subjects, 20_000, preset=preset)
    assert np.isfinite(draws["edge_effect"]).all()
    assert draws["noise_sd"].min() > 1e-8 * subjects.response.std()


@pytest.mark.slow
def test_simulation_1_case_1_has_the_papers_error():
    errors = []
    for rng in map(np.random.default_rng, range(10)):
        truth = low_rank_truth(rng, 20, 2, 0.5)
        options = {"preset": "paper", "rank": 2, "standardize": False}
        draws = sample(simulate_subjects(rng, truth, 70), 1000, **options)
        errors.append(np.mean((draws["edge_effect"].mean(axis=0) - truth.effects) ** 2))
    assert np.median(errors) < 0.012


@pytest.mark.parametrize("options", [{}, {"standardize": False}, {"preset": "paper"}])
def test_with_many_subjects_the_posterior_is_least_squares(options, rng):
    subjects, scales = 4000, 10 ** rng.uniform(2, 3, 10)
    weights = rng.normal(3, 1, (subjects, 10)) * scales
    adjustment = rng.normal(40, 5, (subjects, 2)) + weights[:, :2] / scales[:2] * 4
    design = np.column_stack([np.ones(subjects), adjustment, weights])
    response = design @ [
        7,
        2,
        -1,
        *rng.uniform(1, 5, 10) * rng.choice([-1, 1], 10) / scales,
    ] + rng.normal(0, 3, subjects)
    estimate, (squares,), *_ = np.linalg.lstsq(design, response)
    noise_sd = np.sqrt(squares / (subjects - 13))
    errors = noise_sd * np.sqrt(np.diag(np.linalg.inv(design.T @ design)))

    draws = sample((weights, adjustment, response), 4000, **options)
    ours = np.column_stack(
        [draws[name] for name in ("intercept", "adjustment_effect", "edge_effect")]
    )
    assert np.abs((ours.mean(axis=0) - estimate) / errors).max() < 0.3
    np.testing.assert_allclose(ours.std(axis=0), errors, rtol=0.08)
    assert draws["noise_sd"].mean() == pytest.approx(noise_sd, rel=0.005)


@pytest.mark.parametrize("cutpoints", [[0], [0, 0.6, 1.5]])
def test_with_many_subjects_classes_have_the_probit_likelihood(cutpoints, rng):
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    weights, adjustment = rng.normal(3, 2, (1000, 3)), rng.normal(40, 10, (1000, 1))
    design = np.column_stack([adjustment, weights])
    classes = np.digitize(design @ [0.05, 0.3, -0.3, 0.2] - 2 + rng.normal(size=1000), cutpoints)
    oracle = OrderedModel(classes, design).fit(method="newton", disp=False)
    names = [str(n) for n in range(len(cutpoints) + 1)]
    likelihood = BINARY if len(names) == 2 else Ordinal("y", names)
    draws = sample((weights, adjustment, classes * 1.0), 4000, likelihood)
    ours = np.column_stack([draws["adjustment_effect"], draws["edge_effect"], -draws["intercept"]])
    assert np.abs((ours.mean(axis=0) - oracle.params[:5]) / oracle.bse[:5]).max() < 0.5
    np.testing.assert_allclose(ours.std(axis=0), oracle.bse[:5], rtol=0.15)
    gaps = np.log(np.diff(draws["cutpoints"]))
    assert (np.abs(gaps.mean(axis=0) - oracle.params[5:]) < 0.5 * oracle.bse[5:]).all()


@pytest.mark.parametrize("families", [False, True])
def test_the_rivals_binary_model_agrees_with_the_default_in_a_large_cohort(families, rng):
    weights, adjustment = rng.normal(3, 2, (240, 3)), rng.normal(40, 10, (240, 1))
    family = np.arange(240) // (3 if families else 1)
    latent = weights @ [0.4, -0.4, 0.3] + 0.05 * adjustment[:, 0] - 3 + rng.normal(size=240)
    classes = 1.0 * (latent + families * rng.normal(size=240)[family] > 0)
    subjects = Sample(weights, adjustment, classes, BINARY, nesting=Nesting(np.arange(240), family))
    settings = NetworkSettings(response="y", chains=2, warmup=100, draws=300)
    settings = settings.model_copy(update={"rank": 0})
    rival = draws_of(run_chains(PaperModel(prepare(subjects, settings), settings)))
    ours = sample(subjects, 2000)
    for name in ("intercept", "adjustment_effect", "edge_effect"):
        gap = np.abs(rival[name].mean(axis=0) - ours[name].mean(axis=0))
        assert (gap < 0.5 * ours[name].std(axis=0)).all()


def test_with_nothing_structured_the_effects_are_those_of_ridge_regression(rng):
    """Given each draw's variances, the diffuse part is normal, and whitens to unit variance."""
    weights, adjustment = (
        rng.normal(size=(20, 45)) * rng.uniform(1, 3, 45),
        rng.normal(size=(20, 1)),
    )
    response = 5 + weights @ rng.normal(0, 0.1, 45) + adjustment[:, 0]
    model = run_chains((weights, adjustment, response), draws=10).model
    state = model.start(0, rng)
    trace = model.advance(state, make_schedule(model.settings).segments[-1], rng)
    trace = type(trace)(*(np.repeat(each[:1], 4000, axis=0) for each in trace))
    trace.effects[:], trace.shifts[:], trace.residual[:] = 0, 0, model.data.response
    trace.residual_variance[:], trace.diffuse_logit[:] = 1, 0  # half diffuse, and half noise
    draws, _ = model.read(trace, rng)

    fixed, scaled = np.column_stack([np.ones(20), adjustment]), weights / edge_scales(weights)
    left = scaled - fixed @ np.linalg.lstsq(fixed, scaled)[0]
    penalty = np.square(left).sum() / 18 * edge_scales(weights) ** 2
    design = np.column_stack([fixed, weights])
    precision = design.T @ design + np.diag([0, 0, *penalty])
    ours = np.column_stack([draws[x] for x in ("intercept", "adjustment_effect", "edge_effect")])
    errors = ours - np.linalg.solve(precision, design.T @ response)
    white = errors @ np.linalg.cholesky(precision) / (model.response_scale * 0.5**0.5)
    assert np.abs(white.mean(axis=0)).max() < 4.5 / np.sqrt(4000)
    assert np.abs(np.cov(white.T) - np.eye(47)).max() < 6 / np.sqrt(4000)


@pytest.mark.slow
def test_units_and_the_order_of_subjects_and_nodes_change_nothing(rng):
    subjects = simulate_subjects(rng, low_rank_truth(rng, 10, 1, 0.5), 40)
    weights = subjects.weights * rng.uniform(0.5, 2, 45)
    rows, nodes, upper = rng.permutation(40), rng.permutation(10), np.triu_indices(10, 1)
    edges = symmetric(np.arange(45)[None])[0][np.ix_(nodes, nodes)][upper].astype(int)

    def effects(weights, response):
        chains = run_chains((weights, weights[:, :0], response), chains=4, draws=8000)
        draws = chains.draws("edge_effect")["edge_effect"]
        assert diagnose(draws)["ess"].min() > 200
        return draws.mean(axis=(0, 1)), draws.std(axis=(0, 1)) / np.sqrt(diagnose(draws)["ess"])

    mean, error = effects(weights, subjects.response)
    for changed, restored, order in (
        ((weights * 1000, subjects.response), 1000, ...),
        ((weights, subjects.response * 1000), 1e-3, ...),
        ((weights[rows][:, edges], subjects.response[rows]), 1, edges),
    ):
        other, other_error = np.multiply(effects(*changed), restored)
        assert np.abs((other - mean[order]) / np.hypot(error[order], other_error)).max() < 4.5


def test_edges_keep_real_differences_in_scale_and_lose_chance_ones(rng):
    weights, scales = rng.normal(size=(70, 500)), np.geomspace(1, 1000, 500)
    assert np.log(edge_scales(weights)).std() < 0.2 * np.log(weights.std(axis=0)).std()
    np.testing.assert_allclose(
        edge_scales(weights * scales), (weights * scales).std(axis=0, ddof=1), rtol=0.02
    )


def test_positions_are_recovered_through_any_rotation_order_and_scale(rng):
    truth = np.linalg.qr(rng.normal(size=(12, 3))).Q * [3, 2, 1]  # the second is negative
    positions, weights = np.zeros((50, 12, 4)), np.zeros((50, 4))
    for draw in range(50):
        turned, order, scales = truth.copy(), rng.permutation(4), rng.uniform(0.2, 5, 4)
        turned[:, ::2] = turned[:, ::2] @ stats.ortho_group.rvs(2, random_state=rng)
        positions[draw] = (np.column_stack([turned, rng.normal(size=12)]) / scales)[:, order]
        weights[draw] = (scales**2 * [1, -1, 1, 0])[order]
    found = aligned_positions(positions, weights)
    assert list(found["dimension_sign"][:3]) == [1, -1, 1]
    np.testing.assert_allclose(np.abs(found["latent_position"][:, :3]), np.abs(truth), atol=1e-6)
    assert found["latent_position_sd"].max() < 1e-6


@pytest.mark.parametrize("seed", range(20))
def test_a_schedule_tiles_the_sweeps_and_its_windows_are_even_and_small(seed):
    rng = np.random.default_rng(seed)
    warmup, length = int(rng.integers(3000)), int(10 ** rng.uniform(1, 5.5))
    option = {["draws", "max_draws"][seed % 2]: length}
    schedule = make_schedule(NetworkSettings(response="y", warmup=warmup, **option))
    ranges = [segment.sweeps for segment in schedule.segments]
    assert [each.start for each in ranges] == [0] + [each.stop for each in ranges[:-1]]
    short = warmup + length - ranges[-1].stop
    if "draws" in option:
        assert 0 <= short < 2 * ranges[-1].step
    else:  # whole segments, and at least one
        assert short < 2 * 250 * ranges[-1].step
        assert short >= 0 or length < 1000
    assert schedule.checks
    for done in schedule.checks:
        sweeps = schedule.window(done).sweeps
        assert len(set(np.diff(sweeps))) == 1
        assert sweeps[0] >= warmup
        assert min(length, 700) / (1 if seed % 2 == 0 else 8) <= len(sweeps) <= 2000


def test_edges_that_are_constant_or_often_missing_are_left_out(rng):
    weights = rng.normal(size=(30, 10))
    weights[:, :4] = 0.1  # all of the first node's edges
    weights[:7, 5] = weights[:6, 6] = np.nan  # over a fifth, and a fifth
    draws = sample((weights, weights[:, :0], rng.normal(size=30)), 50)
    assert list(np.flatnonzero(np.isnan(draws["edge_effect"]).any(axis=0))) == [0, 1, 2, 3, 5]
    assert not draws["node_active"][:, 0].any()


def test_a_region_whose_part_is_negligible_is_not_influential(rng):
    positions, weights = np.array([1, 1, 1, 1, 0.02, 0]), rng.normal(size=(500, 15))
    response = weights @ np.outer(positions, positions)[np.triu_indices(6, 1)]
    draws = sample((weights, weights[:, :0], response + 0.05 * rng.normal(size=500)), 1000)
    assert draws["node_active"][:, 4].mean() > 0.95
    assert draws["node_influential"].mean(axis=0).round(1).tolist() == [1, 1, 1, 1, 0, 0]


def test_regions_are_selected_by_their_mean_chance_of_being_false_and_never_if_unlikely():
    found = node_qvalues(np.array([1, 1, 0.4, 0.9, np.nan, 0.7]))
    np.testing.assert_allclose(found, [0, 0, 1, 0.1 / 3, np.nan, 0.1])


@pytest.mark.parametrize("power", [0, 1])
def test_the_data_choose_the_units_in_which_effects_are_of_low_rank(power, rng):
    scales, truth = rng.lognormal(0, 0.8, 45), low_rank_truth(rng, 10, 1, 0.2)
    weights = rng.normal(size=(300, 45)) * scales
    response = weights @ (truth.effects * scales ** (power - 1)) + 2 * rng.normal(size=300)
    draws = sample((weights, weights[:, :0], response), 2000)
    assert draws["scale_power"].mean() == pytest.approx(power, abs=0.3)


def test_the_papers_rule_selects_the_large_means_and_never_skips_a_larger_one():
    for rng in map(np.random.default_rng, range(20)):
        truth = low_rank_truth(rng, 20, 2, 0.5).effects
        means = truth + rng.laplace(0, 0.03, 190)
        qvalues = papers_qvalues(means)
        assert (np.diff(qvalues[np.argsort(np.abs(means))]) <= 1e-12).all()
        assert (qvalues[np.abs(truth) > 1] <= 0.05).all()
        assert (qvalues[truth == 0] <= 0.05).mean() < 0.1


def test_edges_between_influential_nodes_are_favoured_but_need_their_own_evidence():
    supported, tails = np.ones(190, bool), np.full(190, 0.9)
    tails[[0, 1, 189]], tails[100:130] = (0.02, 0.3, 0.02), 1e-6
    plain = edge_qvalues(tails, np.zeros(20), supported)
    np.testing.assert_allclose(plain, stats.false_discovery_control(tails))
    qvalues = edge_qvalues(tails, np.arange(20) < 3, supported)
    assert list(qvalues[[0, 1, 189]] <= 0.05) == [True, False, False]
    supported[[0, 100]] = False  # of which only the first joins regions that other edges show
    qvalues = edge_qvalues(tails, np.arange(20) < 3, supported)
    assert list(qvalues[[0, 100, 101]] <= 0.05) == [True, False, True]


def test_the_verdict_sees_one_stuck_edge_and_one_disputed_node(rng):
    effects, agreed = rng.normal(size=(4, 1000, 40)), np.full((4, 3), 0.5)
    assert judge(**diagnose(effects), by_chain=agreed).converged
    disputed = np.array([[1.0], [1.0], [1.0], [0.0]])
    assert not judge(**diagnose(effects), by_chain=disputed).converged
    effects[0, :, 0] += 1
    assert not judge(**diagnose(effects), by_chain=agreed).converged
