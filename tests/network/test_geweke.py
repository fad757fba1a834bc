"""Geweke's (2004) joint-distribution test.

A draw from the prior, with data simulated from it, is a draw from the posterior. So if every
update is right, sweeps that alternate with fresh data leave each statistic's mean where it was.
The priors' tails are heavy, so the chains are short and many, and the statistics are tame.
"""

import numpy as np
import pytest
from scipy import stats

from bnsp_dask.network.kernels import sweep as sweep_module
from bnsp_dask.network.kernels.state import Data, Prior, State, new_workspace
from bnsp_dask.network.kernels.sweep import empty_trace, run_sweeps
from bnsp_dask.network.kernels.unstructured import LONGEST_TAIL

NODES, RANK, SUBJECTS, SWEEPS = 4, 2, 5, 6
NODE_A, NODE_B = (ends[:-1].copy() for ends in np.triu_indices(NODES, 1))  # one edge is absent
EDGES = len(NODE_A)
DEFAULT = Prior(
    paper=False,
    latent=False,
    light_tails=False,
    horseshoe=False,
    noise_scale=1.0,
    unstructured_scale=2.0,
    lambda_scale=3.0,
    wishart_dof=4.0,
    inactive_shape=1.5,
)
PRIORS = {
    "default": DEFAULT,
    "paper": DEFAULT._replace(paper=True, noise_scale=0.3, wishart_dof=3.0, inactive_shape=1.0),
    "binary": DEFAULT._replace(latent=True, light_tails=True, wishart_dof=6.0, lambda_scale=8.0),
    "horseshoe": DEFAULT._replace(horseshoe=True),
    "latent alone": DEFAULT._replace(latent=True),
    "light tails alone": DEFAULT._replace(light_tails=True),
}
SPLIT = ("latent alone", "light tails alone")  # no fit uses these two, so one test does for them
NAMES = [name for name in PRIORS if name not in SPLIT]
LIMIT = 4.2  # in standard errors, for about 20 statistics


def make_data(prior, rng):
    edge_of = np.full((NODES, NODES), -1)
    edge_of[NODE_A, NODE_B] = edge_of[NODE_B, NODE_A] = np.arange(EDGES)
    design, covariates = rng.standard_normal((EDGES, SUBJECTS)), rng.standard_normal((2, SUBJECTS))
    if prior.latent:
        return Data(design, covariates, np.zeros(SUBJECTS), SUBJECTS, NODE_A, NODE_B, edge_of)
    design[:, -1] = 0  # this row stands for three subjects, as when they outnumber the edges
    return Data(design, covariates[:0], np.zeros(SUBJECTS), SUBJECTS + 2, NODE_A, NODE_B, edge_of)


def low_rank(state):
    return state.positions[NODE_A] * state.positions[NODE_B] @ state.lambdas


def prior_draws(prior, count, rng):
    """States, with their effects and their coefficients."""
    precisions = stats.wishart(prior.wishart_dof, np.eye(RANK)).rvs(count, random_state=rng)
    totals = (
        stats.chi2(1, scale=prior.unstructured_scale**2)
        if prior.light_tails
        else stats.betaprime(0.5, 1)
    )
    slab = rng.standard_normal if prior.light_tails else rng.standard_cauchy
    for precision, total in zip(precisions, totals.rvs(count, random_state=rng), strict=True):
        active = (rng.random(NODES) < rng.beta(1, prior.inactive_shape)).astype(np.int64)
        root = np.linalg.cholesky(np.linalg.inv(precision))
        chances = [rng.dirichlet([(r + 1) ** 1.01, 1, 1]) for r in range(RANK)]
        signs = np.array([rng.multinomial(1, p) @ [0.0, 1.0, -1.0] for p in chances])
        rate = rng.exponential() if prior.paper else 2 * EDGES / total
        local = rng.standard_cauchy(EDGES) ** 2 if prior.horseshoe else rng.exponential(size=EDGES)
        state = State(
            positions=rng.standard_normal((NODES, RANK)) @ root.T * active[:, None],
            active=active,
            lambdas=signs if prior.paper else signs * prior.lambda_scale * slab(RANK),
            precision=precision,
            local_variances=2 / rate * np.minimum(local, LONGEST_TAIL / 2),
            rate=np.array([rate]),
            noise_variance=np.ones(1)
            if prior.latent
            else (prior.noise_scale * rng.standard_cauchy(1)) ** 2,
            response=np.zeros(SUBJECTS),
            rescale_step=np.array([1.5]),
        )
        sd = np.sqrt(state.noise_variance * state.local_variances)
        effects = low_rank(state) + sd * rng.standard_normal(EDGES)
        yield state, effects, rng.standard_normal(2 if prior.latent else 0)


def simulate_response(data, state, effects, coefficients, rng):
    noise = rng.standard_normal(SUBJECTS)
    if data.dof > SUBJECTS:
        noise[-1] = np.sqrt(rng.chisquare(3))
    mean = effects @ data.design + coefficients @ data.covariates
    state.response[:] = mean + np.sqrt(state.noise_variance) * noise
    data.response[:] = np.sign(state.response) if len(coefficients) else state.response


def statistics(data, state, effects, coefficients):
    noise_variance, signs = state.noise_variance[0], np.sign(state.lambdas)
    residual = state.response - effects @ data.design - coefficients @ data.covariates
    departure = effects - low_rank(state)
    squares = np.einsum("kr,rs,ks->", state.positions, state.precision, state.positions)
    logs = np.log(
        [
            noise_variance,
            state.rate[0],
            1 + np.abs(state.lambdas).sum(),
            np.linalg.det(state.precision),
        ]
    )
    return [
        *logs,
        *np.tanh(logs / 2) ** 2,
        *np.abs(signs),
        signs.prod(),
        coefficients @ coefficients,
        np.mean(np.sign(state.response) == np.sign(data.response)),
        state.active.sum(),
        state.active.sum() * np.abs(signs).sum(),
        np.log(state.local_variances * state.rate).mean(),
        np.log(np.abs(effects)).mean(),
        np.log1p(np.abs(low_rank(state))).mean(),
        np.tanh(effects[0] * effects[1] * effects[3]),
        np.log1p(squares),
        np.log1p(departure**2 / state.local_variances / noise_variance).mean(),
        np.log(residual @ residual / noise_variance),
    ]


def real_sweep(data, prior, state, rng):
    trace = empty_trace(1, data, state)
    assert run_sweeps(data, prior, state, rng, 0, 1, 0, trace)
    return trace.effects[0], trace.coefficients[0]


def cycle_of_sweeps(data, prior, state, rng):
    trace = empty_trace(1, data, state)
    assert run_sweeps(data._replace(cycle=3), prior, state, rng, 0, 4, 0, trace)
    return trace.effects[0], trace.coefficients[0]


def largest_drift(prior, chains, step=real_sweep, believed=None):
    rng = np.random.default_rng(0)
    data, drifts = make_data(prior, rng), []
    for state, *effects in prior_draws(prior, chains, rng):
        simulate_response(data, state, *effects, rng)
        before = statistics(data, state, *effects)
        for _ in range(SWEEPS):
            simulate_response(data, state, *effects, rng)
            effects = step(data, believed or prior, state, rng)
        drifts.append(np.subtract(statistics(data, state, *effects), before))
    errors = np.std(drifts, axis=0) / np.sqrt(chains)
    return np.abs(np.mean(drifts, axis=0) / (errors + 1e-12)).max()


@pytest.mark.parametrize("chains", [5000, pytest.param(60_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", NAMES)
def test_the_sampler_keeps_the_joint_distribution(name, chains):
    assert largest_drift(PRIORS[name], chains) < LIMIT


@pytest.mark.parametrize("chains", [2000, pytest.param(30_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", NAMES)
def test_so_do_sweeps_that_share_a_factor(name, chains):
    assert largest_drift(PRIORS[name], chains, cycle_of_sweeps) < LIMIT


@pytest.mark.slow
@pytest.mark.parametrize("name", SPLIT)
def test_the_tails_follow_their_flag_and_not_the_likelihood(name):
    prior = PRIORS[name]
    assert largest_drift(prior, 5000) < LIMIT
    assert largest_drift(prior, 700, believed=prior._replace(light_tails=prior.latent)) > LIMIT


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("default", {"wishart_dof": 4.5}),
        ("default", {"lambda_scale": 4.5}),
        ("paper", {"inactive_shape": 1.5}),
        ("binary", {"unstructured_scale": 2.5}),
    ],
)
def test_a_conditional_with_a_wrong_constant_is_caught(name, fault):
    prior = PRIORS[name]
    assert largest_drift(prior, 3000, believed=prior._replace(**fault)) > LIMIT


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_updating_nodes_against_a_stale_residual_is_caught(name, monkeypatch):
    update_nodes = sweep_module.update_nodes

    def forgetful(data, prior, state, work, rng):
        update_nodes(data, prior, state, work._replace(residual=work.residual.copy()), rng)

    def broken_sweep(data, prior, state, rng):
        work = new_workspace(data)
        sweep_module.sweep.py_func(data, prior, state, work, rng, 0.0, False, True, True)
        return work.effects, work.coefficients

    monkeypatch.setattr(sweep_module, "update_nodes", forgetful)
    assert largest_drift(PRIORS[name], 5000, step=broken_sweep) > LIMIT
