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

NODES, RANK, SUBJECTS, SWEEPS = 4, 2, 5, 6
NODE_A, NODE_B = (ends[:-1].copy() for ends in np.triu_indices(NODES, 1))  # one edge is absent
EDGES = len(NODE_A)
PRIORS = {
    "default": Prior(1.0, True, 3.0, 4.0, 3.0),
    "paper": Prior(0.3, False, 1.0, 3.0, 1.0),
}
LIMIT = 4.2  # in standard errors, for about 20 statistics


def make_data(rng):
    edge_of = np.full((NODES, NODES), -1)
    edge_of[NODE_A, NODE_B] = edge_of[NODE_B, NODE_A] = np.arange(EDGES)
    design = rng.standard_normal((EDGES, SUBJECTS))
    design[:, -1] = 0  # this row stands for three subjects, as when they outnumber the edges
    return Data(design, np.zeros(SUBJECTS), SUBJECTS + 2, NODE_A, NODE_B, edge_of)


def low_rank(state):
    products = state.positions[NODE_A] * state.positions[NODE_B]
    return state.scale * (products @ state.signs)


def prior_draws(prior, count, rng):
    precisions = stats.wishart(prior.wishart_freedom, np.eye(RANK)).rvs(count, random_state=rng)
    totals = stats.betaprime(0.5, 1).rvs(count, random_state=rng)
    for precision, total in zip(precisions, totals, strict=True):
        active = (rng.random(NODES) < rng.beta(1, prior.inactive_weight)).astype(np.int64)
        root = np.linalg.cholesky(np.linalg.inv(precision))
        chances = [rng.dirichlet([(r + 1) ** 1.01, 1, 1]) for r in range(RANK)]
        rate = 2 * EDGES / total if prior.adaptive else rng.exponential()
        scale = abs(prior.low_rank_scale * rng.standard_cauchy()) if prior.adaptive else 1.0
        state = State(
            positions=rng.standard_normal((NODES, RANK)) @ root.T * active[:, None],
            active=active,
            signs=np.array([rng.multinomial(1, p) @ [0.0, 1.0, -1.0] for p in chances]),
            precision=precision,
            scale=np.array([scale]),
            local_variances=rng.exponential(2 / rate, EDGES),
            rate=np.array([rate]),
            noise_variance=(prior.noise_scale * rng.standard_cauchy(1)) ** 2,
            rescale_step=np.array([1.5]),
        )
        spread = np.sqrt(state.noise_variance * state.local_variances)
        yield state, low_rank(state) + spread * rng.standard_normal(EDGES)


def simulate_response(data, state, effects, rng):
    noise = rng.standard_normal(SUBJECTS)
    noise[-1] = np.sqrt(rng.chisquare(3))
    data.response[:] = effects @ data.design + np.sqrt(state.noise_variance) * noise


def statistics(data, state, effects):
    noise_variance, signs = state.noise_variance[0], state.signs
    residual = data.response - effects @ data.design
    departure = effects - low_rank(state)
    squares = np.einsum("kr,rs,ks->", state.positions, state.precision, state.positions)
    logs = np.log([noise_variance, state.rate[0], state.scale[0], np.linalg.det(state.precision)])
    return [
        *logs,
        *np.tanh(logs / 2) ** 2,
        *np.abs(signs),
        signs.prod(),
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
    trace = empty_trace(1, state)
    assert run_sweeps(data, prior, state, rng, 0, 0, trace)
    return trace.effects[0]


def largest_drift(prior, chains, step=real_sweep, believed=None):
    rng = np.random.default_rng(0)
    data, drifts = make_data(rng), []
    for state, effects in prior_draws(prior, chains, rng):
        simulate_response(data, state, effects, rng)
        before = statistics(data, state, effects)
        for _ in range(SWEEPS):
            simulate_response(data, state, effects, rng)
            effects = step(data, believed or prior, state, rng)
        drifts.append(np.subtract(statistics(data, state, effects), before))
    errors = np.std(drifts, axis=0) / np.sqrt(chains)
    return np.abs(np.mean(drifts, axis=0) / (errors + 1e-12)).max()


@pytest.mark.parametrize("chains", [5000, pytest.param(60_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", PRIORS)
def test_the_sampler_keeps_the_joint_distribution(name, chains):
    assert largest_drift(PRIORS[name], chains) < LIMIT


@pytest.mark.parametrize(
    "fault", [{"wishart_freedom": 4.5}, {"inactive_weight": 2.0}, {"low_rank_scale": 4.0}]
)
def test_a_conditional_with_a_wrong_constant_is_caught(fault):
    prior = PRIORS["default"]
    assert largest_drift(prior, 3000, believed=prior._replace(**fault)) > LIMIT


@pytest.mark.slow
@pytest.mark.parametrize("name", PRIORS)
def test_updating_nodes_against_a_stale_residual_is_caught(name, monkeypatch):
    update_nodes = sweep_module.update_nodes

    def forgetful(data, prior, state, work, rng):
        update_nodes(data, prior, state, work._replace(residual=work.residual.copy()), rng)

    def broken_sweep(data, prior, state, rng):
        work = new_workspace(data)
        sweep_module.sweep.py_func(data, prior, state, work, rng, 0.0, False)
        return work.effects

    monkeypatch.setattr(sweep_module, "update_nodes", forgetful)
    assert largest_drift(PRIORS[name], 5000, step=broken_sweep) > LIMIT
