"""One sweep of the collapsed Gibbs sampler, and a run of sweeps."""

import math
from typing import NamedTuple

import numpy as np

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.network.kernels.paper.dimensions import dimension_fits, update_lambdas
from bnsp_dask.network.kernels.paper.latent import invert_factor, update_latent
from bnsp_dask.network.kernels.paper.nodes import update_nodes, update_precision
from bnsp_dask.network.kernels.paper.noise import update_noise, update_noise_alone
from bnsp_dask.network.kernels.paper.state import Data, Prior, State, Workspace, new_workspace
from bnsp_dask.network.kernels.paper.unstructured import (
    update_effects,
    update_horseshoe,
    update_local_variances,
    update_rate,
)
from bnsp_dask.numerics.jit import jit, kernel


class Trace(NamedTuple):
    """Draws, on the first axis, in the sampler's units."""

    effects: Floats
    coefficients: Floats
    active: Integers
    positions: Floats
    lambdas: Floats
    noise_variance: Floats


def empty_trace(draws: int, data: Data, state: State) -> Trace:
    """A trace of zeros, for `run_sweeps` to fill."""
    return Trace(
        effects=np.zeros((draws, len(data.design))),
        coefficients=np.zeros((draws, len(data.covariates))),
        active=np.zeros((draws, len(state.active)), np.int64),
        positions=np.zeros((draws, *state.positions.shape)),
        lambdas=np.zeros((draws, len(state.lambdas))),
        noise_variance=np.zeros(draws),
    )


@jit
def sweep(
    data: Data,
    prior: Prior,
    state: State,
    work: Workspace,
    rng: np.random.Generator,
    tuning: float,
    hold_lambdas: bool,
    opens: bool,
    closes: bool,
) -> None:
    """Update every parameter once. `opens` and `closes` mark a cycle's first and last sweep."""
    # These updates integrate the unstructured part out ...
    if opens:
        update_noise(data, prior, state, work, rng, tuning)
    else:
        update_noise_alone(data, prior, state, work, rng)
    if math.isnan(state.noise_variance[0]):
        return
    if prior.latent:
        if opens:
            invert_factor(work)
        update_latent(data, state, work, rng)
    if len(state.lambdas):
        update_nodes(data, state, work, rng)
        update_precision(prior, state, rng)
        if not hold_lambdas:
            update_lambdas(state, work, dimension_fits(data, state, work), rng)
    # ... so it is redrawn before anything conditions on it.
    update_effects(data, state, work, rng)
    if closes and prior.horseshoe:
        update_horseshoe(state, work, rng)
    elif closes:
        update_local_variances(state, work, rng)
        update_rate(prior, state, rng)


@kernel
def run_sweeps(
    data: Data,
    prior: Prior,
    state: State,
    rng: np.random.Generator,
    first: int,
    thin: int,
    warmup: int,
    trace: Trace,
) -> bool:
    """Fill the trace, from sweep number `first`. Returns False if the arithmetic broke down."""
    work, end = new_workspace(data), first + len(trace.effects) * thin
    for draw in range(len(trace.effects)):
        for number in range(first + draw * thin, first + (draw + 1) * thin):
            tuning = 1 / math.sqrt(number + 4) if number < warmup else 0.0
            # A dimension that is switched off early seldom returns.
            hold_lambdas = number < warmup // 2
            opens = (number - first) % data.cycle == 0
            closes = (number + 1 - first) % data.cycle == 0 or number + 1 == end
            sweep(data, prior, state, work, rng, tuning, hold_lambdas, opens, closes)
            if not math.isfinite(state.noise_variance[0] + state.rate[0]):
                return False
        _record(state, work, trace, draw)
    return True


@jit
def _record(state: State, work: Workspace, trace: Trace, draw: int) -> None:
    for edge, effect in enumerate(work.effects):
        trace.effects[draw, edge] = effect
    for index, coefficient in enumerate(work.coefficients):
        trace.coefficients[draw, index] = coefficient
    for node, active in enumerate(state.active):
        trace.active[draw, node] = active
        for dimension in range(len(state.lambdas)):
            trace.positions[draw, node, dimension] = state.positions[node, dimension]
    for dimension, lambda_r in enumerate(state.lambdas):
        trace.lambdas[draw, dimension] = lambda_r
    trace.noise_variance[draw] = state.noise_variance[0]
