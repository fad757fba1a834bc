import numpy as np
import pytest

from bnsp_dask.network.chain import advance, dispersed_start, posterior_draws
from bnsp_dask.network.convergence import diagnose_edges, verdict
from bnsp_dask.network.model import make_model
from bnsp_dask.network.settings import NetworkSettings
from bnsp_dask.network.simulation import low_rank_truth, simulate_subjects
from bnsp_dask.network.summaries import edge_qvalues, node_probabilities


def sample(weights, response, rng, draws, adjustment=None, **options):
    settings = NetworkSettings(response="y", **options)
    adjustment = np.zeros((len(response), 0)) if adjustment is None else adjustment
    model = make_model(weights, response, adjustment, settings)
    state = dispersed_start(model, settings.rank, rng)
    advance(model, state, rng, range(1000), 1000)
    trace = advance(model, state, rng, range(1000, 1000 + draws), 1000)
    return posterior_draws(model, trace, rng)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_long_chain_that_can_fit_the_response_exactly_stays_finite(preset, rng):
    weights, response = simulate_subjects(rng, low_rank_truth(rng, 20, 2, 0.5), 15)
    draws = sample(weights, response, rng, 40_000, preset=preset)
    assert np.isfinite(draws["edge_effect"]).all()
    assert draws["noise_sd"].min() > 1e-8 * response.std()


def test_simulation_1_case_1_has_the_papers_error():
    errors = []
    for rng in map(np.random.default_rng, range(10)):
        truth = low_rank_truth(rng, 20, 2, 0.5)
        options = {"preset": "paper", "rank": 2, "standardize": False}
        draws = sample(*simulate_subjects(rng, truth, 70), rng, 2000, **options)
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

    draws = sample(weights, response, rng, 4000, adjustment, standardize=standardize)
    ours = np.column_stack(
        [draws[name] for name in ("intercept", "adjustment_effect", "edge_effect")]
    )
    assert np.abs((ours.mean(axis=0) - estimate) / errors).max() < 0.3
    np.testing.assert_allclose(ours.std(axis=0), errors, rtol=0.08)
    assert draws["noise_sd"].mean() == pytest.approx(noise_sd, rel=0.005)


def test_edges_that_are_constant_or_have_gaps_are_left_out(rng):
    weights = rng.normal(size=(30, 10))
    weights[:, :4], weights[7, 5] = 0.1, np.nan  # all of the first node's edges, and one more
    draws = sample(weights, rng.normal(size=30), rng, 50)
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
        qvalues = edge_qvalues({"mean": means, "unit": 1.0}, "paper")
        assert (np.diff(qvalues[np.argsort(np.abs(means))]) <= 1e-12).all()
        assert (qvalues[np.abs(truth) > 1] <= 0.05).all()


def test_the_verdict_sees_one_stuck_edge_and_one_disputed_node(rng):
    effects, agreed = rng.normal(size=(4, 1000, 40)), np.full((4, 3), 0.5)
    assert verdict(**diagnose_edges(effects), node_probabilities=agreed)["converged"]
    disputed = np.array([[1.0], [1.0], [1.0], [0.0]])
    assert not verdict(**diagnose_edges(effects), node_probabilities=disputed)["converged"]
    effects[0, :, 0] += 1
    assert not verdict(**diagnose_edges(effects), node_probabilities=agreed)["converged"]
