from types import SimpleNamespace

import numpy as np
import pytest
from scipy import optimize, stats

from bnsp_dask.datasets.networks import low_rank_truth, simulate_subjects
from bnsp_dask.network.chain import advance, dispersed_start, posterior_draws
from bnsp_dask.network.convergence import ChainsInMemory, judge, sample_until_converged
from bnsp_dask.network.likelihoods import Normal, Probit
from bnsp_dask.network.model import Sample, edge_scales, make_model
from bnsp_dask.network.positions import aligned_positions
from bnsp_dask.network.schedule import make_schedule
from bnsp_dask.network.settings import NetworkSettings
from bnsp_dask.network.summaries import edge_qvalues, node_probabilities
from bnsp_dask.numerics.diagnostics import diagnose
from tests.cohorts import symmetric

NORMAL = Normal("y")


def sample(subjects, rng, draws, likelihood=NORMAL, **options):
    settings = NetworkSettings(response="y", **options)
    model = make_model(Sample(*subjects, likelihood), settings)
    state = dispersed_start(model, settings.rank, rng)
    advance(model, state, rng, range(1000), 1000)
    trace = advance(model, state, rng, range(1000, 1000 + draws), 1000)
    return posterior_draws(model, trace, rng)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_long_chain_that_can_fit_the_response_exactly_stays_finite(preset, rng):
    subjects = simulate_subjects(rng, low_rank_truth(rng, 20, 2, 0.5), 15)
    draws = sample(subjects, rng, 40_000, preset=preset)
    assert np.isfinite(draws["edge_effect"]).all()
    assert draws["noise_sd"].min() > 1e-8 * subjects.response.std()


@pytest.mark.slow
def test_simulation_1_case_1_has_the_papers_error():
    errors = []
    for rng in map(np.random.default_rng, range(10)):
        truth = low_rank_truth(rng, 20, 2, 0.5)
        options = {"preset": "paper", "rank": 2, "standardize": False}
        draws = sample(simulate_subjects(rng, truth, 70), rng, 2000, **options)
        errors.append(np.mean((draws["edge_effect"].mean(axis=0) - truth.effects) ** 2))
    assert np.median(errors) < 0.012


@pytest.mark.parametrize("standardize", [True, False])
def test_with_many_subjects_the_posterior_is_least_squares(standardize, rng):
    subjects, scales = 4000, 10 ** rng.uniform(2, 3, 10)
    weights = rng.normal(3, 1, (subjects, 10)) * scales
    adjustment = rng.normal(40, 5, (subjects, 2)) + weights[:, :2] / scales[:2] * 4
    design = np.column_stack([np.ones(subjects), adjustment, weights])
    response = design @ [7, 2, -1, *rng.normal(0, 5, 10) / scales] + rng.normal(0, 3, subjects)
    estimate, (squares,), *_ = np.linalg.lstsq(design, response)
    noise_sd = np.sqrt(squares / (subjects - 13))
    errors = noise_sd * np.sqrt(np.diag(np.linalg.inv(design.T @ design)))

    draws = sample((weights, adjustment, response), rng, 4000, standardize=standardize)
    ours = np.column_stack(
        [draws[name] for name in ("intercept", "adjustment_effect", "edge_effect")]
    )
    assert np.abs((ours.mean(axis=0) - estimate) / errors).max() < 0.3
    np.testing.assert_allclose(ours.std(axis=0), errors, rtol=0.08)
    assert draws["noise_sd"].mean() == pytest.approx(noise_sd, rel=0.005)


def test_with_many_subjects_a_binary_posterior_is_the_probit_likelihood(rng):
    weights, adjustment = rng.normal(3, 2, (300, 3)), rng.normal(40, 10, (300, 1))
    design = np.column_stack([np.ones(300), adjustment, weights])
    labels = design @ [-2, 0.05, 0.3, -0.3, 0.1] + rng.normal(size=300) > 0
    best = optimize.minimize(
        lambda b: -stats.norm.logcdf((2 * labels - 1) * (design @ b)).sum(), np.zeros(5)
    )
    linear = design @ best.x
    information = stats.norm.pdf(linear) ** 2 / stats.norm.cdf(linear) / stats.norm.sf(linear)
    errors = np.sqrt(np.diag(np.linalg.inv(design.T * information @ design)))
    draws = sample((weights, adjustment, labels * 1.0), rng, 1000, Probit("y", ["0", "1"]))
    ours = np.column_stack(
        [draws[name] for name in ("intercept", "adjustment_effect", "edge_effect")]
    )
    assert np.abs((ours.mean(axis=0) - best.x) / errors).max() < 0.5
    np.testing.assert_allclose(ours.std(axis=0), errors, rtol=0.15)


@pytest.mark.slow
def test_units_and_the_order_of_subjects_and_nodes_change_nothing(rng):
    subjects = simulate_subjects(rng, low_rank_truth(rng, 10, 1, 0.5), 40)
    weights = subjects.weights * rng.uniform(0.5, 2, 45)
    rows, nodes, upper = rng.permutation(40), rng.permutation(10), np.triu_indices(10, 1)
    edges = symmetric(np.arange(45)[None])[0][np.ix_(nodes, nodes)][upper].astype(int)
    settings = NetworkSettings(response="y", draws=2000)

    def effects(weights, response):
        model = make_model(Sample(weights, weights[:, :0], response, NORMAL), settings)
        sample_until_converged(chains := ChainsInMemory(model, settings))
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
    assert 0 <= warmup + length - ranges[-1].stop < 2 * ranges[-1].step
    assert schedule.checks
    for done in schedule.checks:
        sweeps = schedule.window(done).sweeps
        assert len(set(np.diff(sweeps))) == 1
        assert sweeps[0] >= warmup
        assert min(length, 700) <= len(sweeps) <= 2000


def test_edges_that_are_constant_or_have_gaps_are_left_out(rng):
    weights = rng.normal(size=(30, 10))
    weights[:, :4], weights[7, 5] = 0.1, np.nan  # all of the first node's edges, and one more
    draws = sample((weights, weights[:, :0], rng.normal(size=30)), rng, 50)
    assert list(np.flatnonzero(np.isnan(draws["edge_effect"]).any(axis=0))) == [0, 1, 2, 3, 5]
    assert not draws["node_active"][:, 0].any()


def test_a_node_with_no_partner_or_no_dimension_is_not_influential():
    active, ranks = (
        np.array([[[1, 1, 0], [1, 0, 0], [1, 1, 1], [0, 1, 1]]]),
        np.array([[1, 1, 0, 2]]),
    )
    assert node_probabilities(active, ranks, "default").tolist() == [[0.25, 0.5, 0.25]]
    assert node_probabilities(active, ranks, "paper").tolist() == [[0.75, 0.75, 0.5]]


def test_the_papers_rule_selects_the_large_means_and_never_skips_a_larger_one():
    for rng in map(np.random.default_rng, range(20)):
        truth = low_rank_truth(rng, 20, 2, 0.5).effects
        means = truth + rng.laplace(0, 0.03, 190)
        qvalues = edge_qvalues(
            {"mean": means}, None, SimpleNamespace(fitted_edges=..., edge_scales=1), "paper"
        )
        assert (np.diff(qvalues[np.argsort(np.abs(means))]) <= 1e-12).all()
        assert (qvalues[np.abs(truth) > 1] <= 0.05).all()
        assert (qvalues[truth == 0] <= 0.05).mean() < 0.1


def test_edges_between_influential_nodes_are_favoured_but_need_their_own_evidence():
    units, tails = SimpleNamespace(fitted_edges=np.ones(190, bool)), np.full(190, 0.9)
    tails[[0, 1, 189]], tails[100:130] = (0.02, 0.3, 0.02), 1e-6
    plain = edge_qvalues({"two_sided": tails}, np.zeros(20), units, "default")
    np.testing.assert_allclose(plain, stats.false_discovery_control(tails))
    qvalues = edge_qvalues({"two_sided": tails}, np.arange(20) < 3, units, "default")
    assert list(qvalues[[0, 1, 189]] <= 0.05) == [True, False, False]


def test_the_verdict_sees_one_stuck_edge_and_one_disputed_node(rng):
    effects, agreed = rng.normal(size=(4, 1000, 40)), np.full((4, 3), 0.5)
    assert judge(**diagnose(effects), by_chain=agreed).converged
    disputed = np.array([[1.0], [1.0], [1.0], [0.0]])
    assert not judge(**diagnose(effects), by_chain=disputed).converged
    effects[0, :, 0] += 1
    assert not judge(**diagnose(effects), by_chain=agreed).converged
