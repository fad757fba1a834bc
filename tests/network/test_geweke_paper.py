"""Geweke's (2004) joint-distribution test of the paper's sampler, which the rivals share.

A draw from the prior, with data simulated from it, is a draw from the posterior. So if every
update is right, sweeps that alternate with fresh data leave each statistic's mean where it was.
The priors' tails are heavy, so the chains are short and many, and the statistics are tame.

The chains advance together: in `states`, and in what goes with it, each array has the chain as its
first axis. The prior, the data and the statistics are plain NumPy, and use none of the kernels.
"""

import numba
import numpy as np
import pytest
from scipy import stats

from bnsp_dask.network.kernels.paper import sweep as sweep_module
from bnsp_dask.network.kernels.paper.state import Data, Prior, State, new_workspace
from bnsp_dask.network.kernels.paper.sweep import empty_trace, run_sweeps
from bnsp_dask.network.kernels.paper.unstructured import LONGEST_TAIL

NODES, RANK, SUBJECTS, SWEEPS = 4, 2, 5, 6
NODE_A, NODE_B = (ends[:-1].copy() for ends in np.triu_indices(NODES, 1))  # one edge is absent
EDGES = len(NODE_A)
LASSO = Prior(
    paper=False,
    latent=False,
    horseshoe=False,
    noise_scale=1.0,
    unstructured_scale=2.0,
    wishart_dof=4.0,
)
PRIORS = {
    "paper": LASSO._replace(paper=True, noise_scale=0.3, wishart_dof=3.0),
    "lasso": LASSO,
    "horseshoe": LASSO._replace(horseshoe=True),
    "binary": LASSO._replace(latent=True),
}
NAMES = list(PRIORS)
LIMIT = 4.2  # in standard errors, for about 20 statistics


def make_data(prior, rng):
    edge_of = np.full((NODES, NODES), -1)
    edge_of[NODE_A, NODE_B] = edge_of[NODE_B, NODE_A] = np.arange(EDGES)
    design, covariates = rng.standard_normal((EDGES, SUBJECTS)), rng.standard_normal((2, SUBJECTS))
    if prior.latent:
        return Data(design, covariates, np.zeros(SUBJECTS), SUBJECTS, NODE_A, NODE_B, edge_of)
    design[:, -1] = 0  # this row stands for three subjects, as when they outnumber the edges
    return Data(design, covariates[:0], np.zeros(SUBJECTS), SUBJECTS + 2, NODE_A, NODE_B, edge_of)


def low_rank(states):
    products = states.positions[:, NODE_A] * states.positions[:, NODE_B]
    return np.einsum("cer,cr->ce", products, states.lambdas)


def prior_draws(prior, count, rng):
    """States, with their effects and their coefficients."""
    precision = stats.wishart(prior.wishart_dof, np.eye(RANK)).rvs(count, random_state=rng)
    root = np.linalg.cholesky(np.linalg.inv(precision))
    active = rng.random((count, NODES)) < rng.random((count, 1))
    positions = np.einsum("crs,cks->ckr", root, rng.standard_normal((count, NODES, RANK)))

    chances = [rng.dirichlet([(r + 1) ** 1.01, 1, 1], count) for r in range(RANK)]
    signs = rng.multinomial(1, np.stack(chances, axis=1)) @ [0.0, 1.0, -1.0]

    totals = (
        stats.chi2(1, scale=prior.unstructured_scale**2)
        if prior.latent
        else stats.betaprime(0.5, 1)
    )
    total = totals.rvs((count, 1), random_state=rng)
    rate = rng.exponential(size=(count, 1)) if prior.paper else 2 * EDGES / total
    by_edge = (count, EDGES)
    local = rng.standard_cauchy(by_edge) ** 2 if prior.horseshoe else rng.exponential(size=by_edge)

    states = State(
        positions=np.ascontiguousarray(positions * active[:, :, None]),
        active=active.astype(np.int64),
        lambdas=signs,
        precision=np.ascontiguousarray(precision),
        local_variances=2 / rate * np.minimum(local, LONGEST_TAIL / 2),
        rate=rate,
        noise_variance=np.ones((count, 1))
        if prior.latent
        else (prior.noise_scale * rng.standard_cauchy((count, 1))) ** 2,
        response=np.zeros((count, SUBJECTS)),
        rescale_step=np.full((count, 1), 1.5),
    )
    if prior.latent:  # which has no low-rank part
        states = states._replace(
            positions=np.zeros((count, NODES, 0)),
            lambdas=np.zeros((count, 0)),
            precision=np.zeros((count, 0, 0)),
        )
    sd = np.sqrt(states.noise_variance * states.local_variances)
    effects = low_rank(states) + sd * rng.standard_normal(by_edge)
    return states, effects, rng.standard_normal((count, 2 if prior.latent else 0))


def simulate_responses(data, states, effects, coefficients, rng):
    """Gives the states fresh responses, and returns what is observed of them."""
    noise = rng.standard_normal(states.response.shape)
    if data.dof > SUBJECTS:
        noise[:, -1] = np.sqrt(rng.chisquare(3, len(noise)))
    mean = effects @ data.design + coefficients @ data.covariates
    states.response[:] = mean + np.sqrt(states.noise_variance) * noise
    return np.sign(states.response) if len(data.covariates) else states.response.copy()


def statistics(data, observed, states, effects, coefficients):
    """A row for each chain, and a column for each statistic."""
    noise_variance, signs = states.noise_variance, np.sign(states.lambdas)
    residual = states.response - effects @ data.design - coefficients @ data.covariates
    departure = effects - low_rank(states)
    squares = np.einsum("ckr,crs,cks->c", states.positions, states.precision, states.positions)
    sizes = [
        noise_variance,
        states.rate,
        1 + np.abs(states.lambdas).sum(axis=1),
        np.linalg.det(states.precision),
    ]
    logs = np.log(np.column_stack(sizes))
    return np.column_stack(
        [
            logs,
            np.tanh(logs / 2) ** 2,
            np.abs(signs),
            signs.prod(axis=1),
            (coefficients**2).sum(axis=1),
            (np.sign(states.response) == np.sign(observed)).mean(axis=1),
            states.active.sum(axis=1),
            states.active.sum(axis=1) * np.abs(signs).sum(axis=1),
            np.log(states.local_variances * states.rate).mean(axis=1),
            np.log(np.abs(effects)).mean(axis=1),
            np.log1p(np.abs(low_rank(states))).mean(axis=1),
            np.tanh(effects[:, 0] * effects[:, 1] * effects[:, 3]),
            np.log1p(squares),
            np.log1p(departure**2 / states.local_variances / noise_variance).mean(axis=1),
            np.log((residual**2 / noise_variance).sum(axis=1)),
        ]
    )


@numba.njit
def select_chain(chain, data, observed, states):
    """Puts one chain's response in the data, and gives its state, as views."""
    for subject in range(SUBJECTS):
        data.response[subject] = observed[chain, subject]
    return State(
        positions=states.positions[chain],
        active=states.active[chain],
        lambdas=states.lambdas[chain],
        precision=states.precision[chain],
        local_variances=states.local_variances[chain],
        rate=states.rate[chain],
        noise_variance=states.noise_variance[chain],
        response=states.response[chain],
        rescale_step=states.rescale_step[chain],
    )


@numba.njit
def sweep_chains(data, observed, prior, states, rng, sweeps, trace):
    """Compiled, because a call from Python costs several times as much as so small a sweep."""
    first = warmup = np.int64(0)  # for a literal 0, numba would compile the sampler anew
    effects = np.zeros((len(observed), EDGES))
    coefficients = np.zeros((len(observed), len(data.covariates)))
    for chain in range(len(observed)):
        state = select_chain(chain, data, observed, states)
        if not run_sweeps(data, prior, state, rng, first, sweeps, warmup, trace):
            raise FloatingPointError("The arithmetic of a sweep broke down.")
        for edge in range(EDGES):
            effects[chain, edge] = trace.effects[0, edge]
        for index in range(len(data.covariates)):
            coefficients[chain, index] = trace.coefficients[0, index]
    return effects, coefficients


def real_sweep(data, observed, prior, states, rng, sweeps=1):
    trace = empty_trace(1, data, select_chain(0, data, observed, states))
    return sweep_chains(data, observed, prior, states, rng, sweeps, trace)


def cycle_of_sweeps(data, observed, prior, states, rng):
    return real_sweep(data._replace(cycle=3), observed, prior, states, rng, sweeps=4)


def largest_drift(prior, chains, step=real_sweep, believed=None):
    rng = np.random.default_rng(0)
    data = make_data(prior, rng)
    states, *effects = prior_draws(prior, chains, rng)
    observed = simulate_responses(data, states, *effects, rng)
    before = statistics(data, observed, states, *effects)
    for _ in range(SWEEPS):
        observed = simulate_responses(data, states, *effects, rng)
        effects = step(data, observed, believed or prior, states, rng)
    drifts = statistics(data, observed, states, *effects) - before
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


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("paper", {"wishart_dof": 3.5}),
        ("lasso", {"noise_scale": 1.5}),
        ("binary", {"unstructured_scale": 2.5}),
    ],
)
def test_a_conditional_with_a_wrong_constant_is_caught(name, fault):
    prior = PRIORS[name]
    assert largest_drift(prior, 3000, believed=prior._replace(**fault)) > LIMIT


@pytest.mark.slow
def test_updating_nodes_against_a_stale_residual_is_caught(monkeypatch):
    update_nodes = sweep_module.update_nodes

    def forgetful(data, state, work, rng):
        update_nodes(data, state, work._replace(residual=work.residual.copy()), rng)

    def broken_sweep(data, observed, prior, states, rng):
        effects, coefficients = [], []
        for chain in range(len(observed)):
            state, work = select_chain(chain, data, observed, states), new_workspace(data)
            sweep_module.sweep.py_func(data, prior, state, work, rng, 0.0, False, True, True)
            effects.append(work.effects)
            coefficients.append(work.coefficients)
        return np.array(effects), np.array(coefficients)

    monkeypatch.setattr(sweep_module, "update_nodes", forgetful)
    assert largest_drift(PRIORS["paper"], 5000, step=broken_sweep) > LIMIT
